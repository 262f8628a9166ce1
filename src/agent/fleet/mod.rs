//! Runs a host's part in a fleet on the real adapters, and serves the fleet's routes.
//!
//! All that runs follows from the [`Membership`]. Whatever changes that saves it, and everything is then started anew.

mod certificates;
mod client_api;
mod ecs;
mod ecs_store;
mod enrolment;
mod etcd_daemon;
mod gather;
mod host_calls;
mod image_copies;
mod images;
mod peer_api;
mod running;
#[cfg(feature = "sim")]
pub mod stand_ins;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

pub use self::client_api::table;
use self::ecs::FleetCluster;
pub use self::etcd_daemon::etcd_on_path;
use self::host_calls::Callee;
pub use self::running::Saved;
use self::running::{Context, Running};
use super::certificates::{Answerer, Sharing};
use crate::adapters::fleet::Membership;
use crate::adapters::linux::StateDir;
use crate::engine::EngineHandle;
use crate::model::ingress::Folder;
use crate::ports::Ports;
use crate::server::ecs::backend::{Backend, OneHost};
use crate::server::listener::{Limits, serve_tls};
use crate::spec::Config;

const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Fleet {
    context: Arc<Context>,
    /// The host's own API, which the managers may call.
    for_managers: Router,
}

impl Fleet {
    pub fn new(
        dir: &StateDir,
        saved: Saved,
        engine: EngineHandle,
        ports: Ports,
        config: &Config,
        for_managers: Router,
    ) -> Fleet {
        let host = OneHost { engine: engine.clone(), store: ports.store.clone() };
        let callee = Callee { host, ports: ports.clone(), answerer: Answerer::new(dir.path(), config) };
        let (dir, fence_command) = (dir.clone(), config.fence_command.clone());
        let context = Context {
            dir,
            saved,
            engine,
            ports,
            callee,
            acme: config.acme.clone(),
            fence_command,
            running: watch::Sender::default(),
            changing: Mutex::default(),
        };
        Fleet { context: Arc::new(context), for_managers }
    }

    /// The routes under `/fleet`.
    pub fn routes(&self) -> Router {
        table().into_router(self.context.clone())
    }

    /// Gives the cluster that the ECS API serves, which on a manager is the fleet.
    pub fn clusters(&self) -> impl Fn() -> Arc<dyn Backend> + use<> {
        let context = self.context.clone();
        move || match context.saved.membership.borrow().as_ref().is_some_and(|it| it.manager.is_some()) {
            true => Arc::new(FleetCluster::new(context.clone())),
            false => Arc::new(context.callee.host.clone()),
        }
    }

    pub fn certificates(&self) -> Arc<dyn Sharing> {
        self.context.clone()
    }

    /// Never returns.
    pub async fn run(self) {
        let mut memberships = self.context.saved.membership.subscribe();
        let mut last_error = None;
        loop {
            let membership = memberships.borrow_and_update().clone();
            let serving = async {
                let Some(membership) = membership else { return std::future::pending().await };
                if let Err(error) = Box::pin(self.serve(membership)).await
                    && last_error.replace(error.to_string()) != Some(error.to_string())
                {
                    tracing::warn!("this host cannot take part in its fleet, and keeps trying: {error}");
                }
                sleep(RETRY_DELAY).await;
            };
            tokio::select! {
                biased;
                _ = memberships.changed() => {}
                () = serving => {}
            }
            self.context.running.send_replace(None);
        }
    }

    async fn serve(&self, membership: Arc<Membership>) -> io::Result<()> {
        let context = &self.context;
        let identity = Folder::in_state_dir(context.dir.path()).fleet_identity();
        context.dir.save(&identity.to_string_lossy(), &membership.identity())?;
        etcd_daemon::arrange(&context.dir, &context.engine, Some(&membership)).await?;
        let address = membership.profile.address;
        let listener = TcpListener::bind(address)
            .await
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        let (running, leading) = Running::start(context, membership)?;
        context.running.send_replace(Some(running.clone()));
        let routes = peer_api::routes(running.clone(), context.callee.clone(), self.for_managers.clone());
        tokio::select! {
            () = serve_tls(listener, running.tls.server.clone().into(), routes, Limits::FLEET) => Ok(()),
            () = leading => Ok(()),
            () = running.member.run() => {
                tracing::warn!("this host has been removed from its fleet");
                enrolment::leave(context, &running).await.map_err(io::Error::other)
            }
            outcome = enrolment::renew_when_due(context, &running) => outcome.map_err(io::Error::other),
            outcome = enrolment::step_down_when_told(context, &running) => outcome.map_err(io::Error::other),
        }
    }
}
