//! Lets the leader order the certificates of the fleet's routes, and passes them to the hosts as secrets.

use async_trait::async_trait;
use serde_json::Value;

use super::gather::Gather;
use super::host_calls::HostCall;
use super::running::Context;
use crate::adapters::fleet::seal;
use crate::agent::certificates::Sharing;
use crate::model::api_v1::ApiError;
use crate::model::fleet::{Command, Revision};

#[async_trait]
impl Sharing for Context {
    fn is_shared(&self, host: &str) -> bool {
        let orders = self.saved.orders.borrow();
        orders.workloads.values().any(|order| order.revision.acme_hosts().any(|other| other == host))
    }

    fn shared(&self, host: &str) -> Option<String> {
        let sealed = self.saved.orders.borrow().secrets.get(&Revision::certificate_name(host))?.clone();
        String::from_utf8(self.saved.membership.borrow().as_ref()?.seal_key.open(&sealed)?).ok()
    }

    async fn is_leader(&self) -> bool {
        let leader = self.running.borrow().as_ref().and_then(|running| Some(running.leading.as_ref()?.0.clone()));
        let Some(leader) = leader else { return false };
        leader.host(self.host_id()).await.is_ok()
    }

    async fn share(&self, host: &str, pem: &str) -> Result<(), String> {
        let stored = async {
            let running = self.manager().await?;
            let sealed = seal(&running.manager()?.keys.seal_key.public(), pem.as_bytes());
            running.command::<Value>(Command::SetSecret(Revision::certificate_name(host), sealed), None).await
        };
        stored.await.map(drop).map_err(|error: ApiError| error.message)
    }

    async fn answer_everywhere(&self, host: &str, token: &str, text: &str) {
        let call = HostCall::AnswerChallenge { host: host.to_owned(), token: token.to_owned(), text: text.to_owned() };
        if self.is_shared(host)
            && let Ok(running) = self.manager().await
            && let Ok(mut fleet) = Gather::new(running).await
        {
            fleet.overview.hosts.retain(|other| other.id != self.host_id());
            fleet.call_all::<()>(&call).await;
        }
    }
}
