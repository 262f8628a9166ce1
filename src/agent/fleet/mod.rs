//! Runs a host's part in a fleet on the real adapters, and serves the fleet's routes.
//!
//! All that runs follows from the [`Membership`]. Whatever changes that saves it, and everything is then started anew.

mod client_api;
mod enrolment;
mod etcd_daemon;
mod gather;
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

pub use self::running::Saved;
use self::running::{Context, Running};
use crate::adapters::fleet::Membership;
use crate::adapters::linux::StateDir;
use crate::engine::EngineHandle;
use crate::model::ingress::Folder;
use crate::ports::Ports;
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
        let (dir, fence_command) = (dir.clone(), config.fence_command.clone());
        let context = Context {
            dir,
            saved,
            engine,
            ports,
            fence_command,
            running: watch::Sender::default(),
            changing: Mutex::default(),
        };
        Fleet { context: Arc::new(context), for_managers }
    }

    /// The routes under `/fleet` on the agent's socket.
    pub fn routes(&self) -> Router {
        client_api::routes(self.context.clone())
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
        let routes = peer_api::routes(running.clone(), self.for_managers.clone());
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
