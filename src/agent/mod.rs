//! The running agent: the engine on the real ports, behind its API socket.

mod image_gc;
pub mod preflight;
pub mod recovery;
pub mod stacks_dir;
pub mod systemd;

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, Signal};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::Instrument;

use self::image_gc::ImageGc;
use self::preflight::{Finding, Level, Preflight};
use self::recovery::{Claim, RecoveryError};
use crate::actor::{ActorName, actor_span};
use crate::adapters::csi::Grpc;
use crate::adapters::docker::{Connection, Docker};
use crate::adapters::linux::{Linux, LinuxSandbox, Plugins, StateDir};
use crate::adapters::redb::{StoreFile, Writer};
use crate::adapters::secrets::Sources;
use crate::base::clock::SystemClock;
use crate::engine;
use crate::engine::{EngineHandle, StartError};
use crate::model::State;
use crate::ports::Ports;
use crate::ports::host::Host;
use crate::ports::store::StoreError;
use crate::server::listener::{Limits, serve};
use crate::server::task_endpoint::MetadataSource;
use crate::server::v1::Api;
use crate::server::{ecs, introspection, task_endpoint, v1};
use crate::spec::Config;
use crate::telemetry::metrics;
use crate::telemetry::trace::Ring;

/// How long the first answers are held back for the workers to look at their containers. A container that Docker
/// will not show by then is reported as unknown.
const FIRST_LOOK: Duration = Duration::from_millis(750);

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("cannot learn about this host ({0}); check that /proc is mounted")]
    Host(#[source] io::Error),
    #[error("{0}")]
    Unfit(String),
    #[error("cannot listen on {address} ({error}); free it, or change it under [{section}]")]
    Listen { section: &'static str, address: SocketAddr, error: io::Error },
    #[error("the agent's {0} has failed; the containers run on, and starting the agent again takes them up")]
    Part(&'static str),
}

impl AgentError {
    /// Whether starting the agent again could help.
    pub fn is_retryable(&self) -> bool {
        match self {
            AgentError::Recovery(error) => error.is_retryable(),
            AgentError::Host(_) | AgentError::Unfit(_) => false,
            AgentError::Listen { .. } | AgentError::Part(_) => true,
        }
    }
}

/// What an agent does if Docker does not answer at its start.
#[derive(Clone, Copy, PartialEq)]
pub enum WithoutDocker {
    Fail,
    /// If it has containers to look after. At boot, the agent may well be up before Docker.
    Wait,
}

pub struct Agent {
    pub engine: EngineHandle,
    pub warnings: Vec<Finding>,
    parts: Parts,
    /// Each has its listener, and is yet to be started.
    servers: Vec<(&'static str, BoxFuture<'static, ()>)>,
    began: Instant,
    _locks: (File, Claim),
}

impl Agent {
    /// Restores the engine, which at once takes up its containers. Clients that connect wait for [`Agent::listen`].
    pub async fn start(dir: &StateDir, config: &Config, without_docker: WithoutDocker) -> Result<Agent, AgentError> {
        let began = Instant::now();
        keep_files_private();
        allow_many_connections();
        // A write beyond a limit on file size then fails like one to a full disk, rather than kill the agent.
        let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()));
        let docker = Connection::from_environment();
        let needs_docker = || match StoreFile(dir.store()).read() {
            Ok(records) => !engine::has_runs(&records),
            Err(error) => error == StoreError::Missing,
        };
        if without_docker == WithoutDocker::Fail || needs_docker() {
            docker.hosts_of(dir.path()).await.map_err(RecoveryError::from)?;
        }
        let preflight = Preflight::run(config, dir, &docker).await;
        if let Some(finding) = preflight.fatal().next() {
            return Err(AgentError::Unfit(format!("{}: {}", finding.check, finding.message)));
        }
        let Preflight { findings, capabilities, network } = preflight;
        let unusable = |error| RecoveryError::from(dir.unusable(error));
        let lock = dir.lock().map_err(RecoveryError::from)?;
        let (host_id, database, claim) = recovery::open(dir, &docker).await?;
        let host = Linux::inspect(config, dir.path()).map_err(AgentError::Host)?;
        let monitor = bind("metrics", config.metrics_listen).await?;
        let (ecs, introspection) =
            (bind("ecs", config.ecs.listen).await?, bind("metadata", config.metadata.introspection).await?);
        let listener = dir.listen().map_err(unusable)?;
        let ring = Arc::new(Ring::default());
        let docker_address = docker.address().into();
        let docker = Arc::new(Docker::new(docker, host_id.clone(), dir.path(), config));
        let (images, pulls) = (docker.images(), docker.images().pulls());
        let mut parts = Parts::default();
        let (store, store_thread) = Writer::start(database).map_err(unusable)?;
        parts.spawn("store", store_thread);
        let kernel = LinuxSandbox::new(&host_id, dir.path(), capabilities, Plugins::new(&config.cni), network);
        if let Err(error) = kernel.adopt_slices().await {
            tracing::warn!("a shutdown may stop tasks before the drain ({error}); run `systemctl daemon-reload`");
        }
        let ports = Ports {
            runtime: docker.clone(),
            secrets: Arc::new(Sources::new(&config.secrets, dir.path())),
            csi: Arc::new(Grpc::new(host.layout().clone())),
            store: Arc::new(store),
            clock: Arc::new(SystemClock),
            host: Arc::new(host),
            sandbox: Arc::new(kernel),
            tracer: ring.clone(),
        };

        let (engine, running) = EngineHandle::start(ports.clone(), host_id, engine::Options::of(config))
            .await
            .map_err(|error| match error {
                StartError::Store(error) => RecoveryError::store(dir, error).into(),
                StartError::Spawn(_) => AgentError::Part("engine"),
            })?;
        parts.spawn("engine", running.map(drop));
        let collector =
            ImageGc { images, store: ports.store.clone(), engine: engine.clone(), config: config.images.clone() };
        parts.spawn("image collector", collector.run(pulls).instrument(actor_span(&ActorName::named("collector"))));
        let metadata =
            MetadataSource { engine: engine.clone(), containers: docker.clone(), cluster: config.ecs.cluster.clone() };
        let api = Api {
            engine: engine.clone(),
            runtime: ports.runtime,
            exec: docker.clone(),
            containers: docker.clone(),
            docker_address,
            ring,
        };
        let native = v1::routes(api).merge(introspection::routes(metadata.clone()));
        let mut servers = vec![
            ("API", serve(listener, native, Limits::SOCKET).boxed()),
            ("metadata server", task_endpoint::serve(metadata.clone(), docker.metadata_endpoint()).boxed()),
        ];
        let on_tcp = [
            ("introspection server", introspection, introspection::routes(metadata)),
            ("ECS API", ecs, ecs::routes(engine.clone(), ports.store, &config.ecs)),
            ("metrics server", monitor, v1::monitor_routes(engine.clone())),
        ];
        for (name, listener, routes) in on_tcp {
            servers.extend(listener.map(|listener| (name, serve(listener, routes, Limits::TCP).boxed())));
        }
        let warnings = findings.into_iter().filter(|finding| finding.level == Level::Warning).collect();
        Ok(Agent { engine, warnings, parts, servers, began, _locks: (lock, claim) })
    }

    /// Begins to answer on the socket.
    pub async fn listen(&mut self) {
        let mut snapshots = self.engine.snapshots();
        let seen = snapshots.wait_for(|snapshot| {
            snapshot.host.docker_error.is_some() || snapshot.tasks.iter().all(|task| task.state != State::Unknown)
        });
        drop(tokio::time::timeout(FIRST_LOOK, seen).await);
        metrics::restored(self.began.elapsed());
        self.servers.drain(..).for_each(|(name, server)| self.parts.spawn(name, server.in_current_span()));
    }

    /// Ends only if a part of the agent does.
    pub async fn failure(&mut self) -> AgentError {
        AgentError::Part(self.parts.first_to_end().await)
    }
}

/// The tasks that must run for as long as the agent does. An agent without one of them would look healthy and not work.
#[derive(Default)]
struct Parts(JoinSet<&'static str>);

impl Parts {
    fn spawn(&mut self, name: &'static str, part: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(AssertUnwindSafe(part).catch_unwind().map(move |_| name));
    }

    async fn first_to_end(&mut self) -> &'static str {
        self.0.join_next().await.and_then(Result::ok).unwrap_or("runtime")
    }
}

async fn bind(section: &'static str, address: Option<SocketAddr>) -> Result<Option<TcpListener>, AgentError> {
    let Some(address) = address else { return Ok(None) };
    TcpListener::bind(address).await.map(Some).map_err(|error| AgentError::Listen { section, address, error })
}

/// The socket grants root on the host, and the store holds every task's environment.
pub fn keep_files_private() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

/// Each stop and each followed log holds a connection to Docker. If this is refused, the usual limit stands.
fn allow_many_connections() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_part_that_panics_or_returns_is_named() {
        let mut parts = Parts::default();
        parts.spawn("engine", std::future::pending());
        parts.spawn("store", async { std::panic::resume_unwind(Box::new("a bug")) });
        assert_eq!(parts.first_to_end().await, "store");
        parts.spawn("API", async {});
        assert_eq!(parts.first_to_end().await, "API");
    }
}
