//! The rules for the agent's configuration that involve more than one setting.

use crate::spec::ingress::host_port;
use crate::spec::{Config, EcsConfig, Problem};

impl Config {
    /// Checks the settings against each other. Call it after the last layer has been read, because each of them may
    /// come from a different one.
    pub fn check(&self) -> Option<Problem> {
        if host_port(self.ingress.http).clashes(host_port(self.ingress.https)) {
            return Some(Problem::new("ingress.https", "ingress.http has this port too; change one of them"));
        }
        let EcsConfig { listen, access_key_id, secret_access_key, is_behind_tls, .. } = &self.ecs;
        let address = listen.as_ref()?;
        let message = if access_key_id.is_none() || secret_access_key.is_none() {
            "the ECS API grants root on this host; set access_key_id and secret_access_key too"
        } else if !address.ip().is_loopback() && !is_behind_tls {
            "the ECS API has no TLS; use a loopback address, or put a proxy with TLS in front and set behind_tls = true"
        } else {
            return None;
        };
        Some(Problem::new("ecs.listen", message))
    }
}
