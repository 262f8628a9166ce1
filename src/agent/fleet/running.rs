//! What the parts of a host's fleet share: what is saved, and what runs for the present membership.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

use super::etcd_daemon;
use super::host_calls::Callee;
use crate::adapters::etcd::EtcdClient;
use crate::adapters::fleet::{CallError, FleetSecrets, Manager, Membership, Peers};
use crate::adapters::linux::StateDir;
use crate::base::tls::Mutual;
use crate::engine::EngineHandle;
use crate::fleet::leader::{LeaderHandle, LeaderPorts};
use crate::fleet::member::{Member, stored_orders};
use crate::model::HostId;
use crate::model::api_v1::{ApiError, ErrorCode};
use crate::model::fleet::{Command, Orders};
use crate::ports::Ports;
use crate::ports::secrets::Secrets;
use crate::ports::store::Store;
use crate::spec::AcmeConfig;

/// How long a command waits for a leader. An election after the loss of one takes about half of this.
const ELECTION_WAIT: Duration = Duration::from_secs(15);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(14);

pub fn invalid(message: impl ToString) -> ApiError {
    ErrorCode::Invalid.because(message.to_string())
}

/// What a host has on disk of its fleet. The engine needs its secrets from the first moment.
pub struct Saved {
    pub membership: watch::Sender<Option<Arc<Membership>>>,
    pub orders: watch::Sender<Arc<Orders>>,
}

impl Saved {
    pub async fn load(dir: &StateDir, store: &dyn Store) -> io::Result<Saved> {
        let membership = Membership::load(dir)?;
        let orders = if membership.is_some() {
            stored_orders(store).await.map_err(io::Error::other)?
        } else {
            Orders::default()
        };
        Ok(Saved {
            membership: watch::Sender::new(membership.map(Arc::new)),
            orders: watch::Sender::new(Arc::new(orders)),
        })
    }

    pub fn secrets(&self, others: Arc<dyn Secrets>) -> Arc<dyn Secrets> {
        Arc::new(FleetSecrets { others, membership: self.membership.subscribe(), orders: self.orders.subscribe() })
    }
}

pub struct Context {
    pub dir: StateDir,
    pub saved: Saved,
    pub engine: EngineHandle,
    pub ports: Ports,
    pub callee: Callee,
    pub acme: AcmeConfig,
    pub fence_command: Vec<String>,
    pub running: watch::Sender<Option<Arc<Running>>>,
    /// Is held by a request that changes the membership.
    pub changing: Mutex<()>,
}

impl Context {
    pub fn host_id(&self) -> HostId {
        self.engine.snapshot().host.host_id.clone()
    }

    pub fn save(&self, membership: Option<Membership>) -> Result<(), ApiError> {
        let saved = Membership::save(membership.as_ref(), &self.dir);
        saved.map_err(|error| ErrorCode::Store.because(format!("cannot save the host's membership: {error}")))?;
        self.running.send_replace(None);
        self.saved.membership.send_replace(membership.map(Arc::new));
        Ok(())
    }

    pub async fn running(&self) -> Result<Arc<Running>, ApiError> {
        if self.saved.membership.borrow().is_none() {
            return Err(ErrorCode::Invalid
                .because("this host is in no fleet; run `longshore fleet init` or `longshore fleet join` first"));
        }
        let mut running = self.running.subscribe();
        let started = tokio::time::timeout(Duration::from_secs(5), running.wait_for(Option::is_some)).await;
        let started = started.ok().and_then(Result::ok).and_then(|running| running.clone());
        started.ok_or_else(|| {
            ErrorCode::Unavailable.because("this host cannot take part in its fleet; the agent's log says why")
        })
    }

    pub async fn manager(&self) -> Result<Arc<Running>, ApiError> {
        let running = self.running().await?;
        running.manager()?;
        Ok(running)
    }
}

pub struct Running {
    pub membership: Arc<Membership>,
    pub tls: Mutual,
    pub peers: Arc<Peers>,
    pub member: Member,
    pub leading: Option<(LeaderHandle, Arc<EtcdClient>)>,
    /// The hosts that did not answer when they were last all asked.
    pub silent: std::sync::Mutex<BTreeSet<HostId>>,
}

impl Running {
    /// Also returns the actor that campaigns, which on other hosts than managers does nothing.
    pub fn start(context: &Context, membership: Arc<Membership>) -> io::Result<(Arc<Running>, BoxFuture<'static, ()>)> {
        let Context { engine, ports, saved, .. } = context;
        let tls = Mutual::new(membership.identity().as_bytes()).map_err(io::Error::other)?;
        let peers = Arc::new(Peers::new(
            tls.client.clone(),
            membership.managers.clone(),
            saved.orders.subscribe(),
            context.fence_command.clone(),
        ));
        let (mut leading, mut actor) = (None, std::future::pending().boxed());
        if let Some(manager) = &membership.manager {
            let etcd = Arc::new(etcd_daemon::client(&membership, manager)?);
            let ports = LeaderPorts {
                etcd: etcd.clone(),
                hosts: peers.clone(),
                clock: ports.clock.clone(),
                seed: fastrand::u64(..),
            };
            let (handle, run) = LeaderHandle::new(ports, membership.fleet.clone(), context.host_id());
            (leading, actor) = (Some((handle, etcd)), run.boxed());
        }
        let member = Member {
            engine: engine.clone(),
            store: ports.store.clone(),
            leader: peers.clone(),
            host: context.host_id(),
            boot: ports.host.boot_id(),
            profile: membership.profile.clone(),
            orders: saved.orders.clone(),
            seed: fastrand::u64(..),
            has_left: false.into(),
        };
        Ok((Arc::new(Running { membership, tls, peers, member, leading, silent: Default::default() }), actor))
    }

    pub fn manager(&self) -> Result<&Manager, ApiError> {
        self.membership.manager.as_ref().ok_or_else(|| {
            let managers = crate::base::text::listed(self.member.orders.borrow().managers.values().map(|it| it.ip()));
            ErrorCode::Invalid.because(format!("this host is no manager of its fleet; run this on one of {managers}"))
        })
    }

    /// Has the leader carry out a command, and waits for one to be elected if need be.
    pub async fn command<T: DeserializeOwned>(&self, command: Command, by: Option<String>) -> Result<T, ApiError> {
        let (deadline, request) = (Instant::now() + ELECTION_WAIT, (command, by));
        loop {
            match self.peers.call_leader("command", &request, COMMAND_TIMEOUT).await {
                Err(CallError::NoLeader(_)) if Instant::now() < deadline => {}
                Err(CallError::Lost(_) | CallError::Refused(ApiError { code: ErrorCode::Unavailable, .. }))
                    if request.0.only_reads() && Instant::now() < deadline => {}
                outcome => return Ok(outcome?),
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}
