//! Starts the agent: checks the host, opens the store, connects the engine to the real adapters and runs the servers.

mod api;
mod certificates;
pub mod fleet;
mod image_gc;
mod notify;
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
use rustix::process::Signal;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::Instrument;

use self::fleet::Fleet;
use self::image_gc::ImageGc;
use self::preflight::{Finding, Level, Preflight};
use self::recovery::{HostLock, RecoveryError};
use crate::actor::{ActorName, actor_span};
use crate::adapters::csi::CsiClient;
use crate::adapters::docker::{Connection, Docker};
use crate::adapters::ingress::IngressSocket;
use crate::adapters::linux::{Linux, LinuxSandbox, LogDir, Plugins, StateDir, StoredFiles};
use crate::adapters::redb::{StoreFile, Writer};
use crate::adapters::secrets::{RoleSources, Sources};
use crate::archive::{Archive, ArchivingRuntime};
use crate::base::clock::SystemClock;
use crate::base::os;
use crate::engine;
use crate::engine::{EngineHandle, StartError};
use crate::model::State;
use crate::ports::Ports;
use crate::ports::host::Host;
use crate::ports::store::StoreError;
use crate::server::access::Tokens;
use crate::server::listener::{Limits, serve, serve_tls};
use crate::server::task_endpoint::MetadataSource;
use crate::server::v1::Api;
use crate::server::{credentials, ecs, introspection, task_endpoint, tls, v1};
use crate::spec::Config;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::trace::TraceBuffer;

/// How long the API's first responses wait for the task actors to inspect their containers. A container that Docker has
/// not shown by then is reported as unknown.
const FIRST_OBSERVATION_TIMEOUT: Duration = Duration::from_millis(750);
/// This is short, because an agent that has containers to manage must start even if Docker hangs.
const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(2);

/// Why the agent cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("cannot learn about this host ({0}); check that /proc is mounted")]
    Host(#[source] io::Error),
    #[error("{}: {}", .0.check, .0.message)]
    Preflight(Finding),
    #[error("cannot listen on {address} ({error}); free it, or change it under [{section}]")]
    Listen { section: &'static str, address: SocketAddr, error: io::Error },
    #[error("{why}; correct {section}.certificate and {section}.private_key")]
    Certificate { section: &'static str, why: String },
    #[error("the agent's {0} has failed; the containers run on, and starting the agent again takes them up")]
    ComponentEnded(&'static str),
}

impl AgentError {
    /// Whether starting the agent again could help.
    pub fn is_retryable(&self) -> bool {
        match self {
            AgentError::Recovery(error) => error.is_retryable(),
            AgentError::Host(_) | AgentError::Preflight(_) | AgentError::Certificate { .. } => false,
            AgentError::Listen { .. } | AgentError::ComponentEnded(_) => true,
        }
    }
}

/// What an agent does if Docker does not answer at its start.
#[derive(Clone, Copy, PartialEq)]
pub enum WithoutDocker {
    Fail,
    /// Starts anyway if the store has runs to manage, because at boot the agent may be up before Docker.
    Wait,
}

/// A running agent. Dropping it ends its servers and releases its locks.
pub struct Agent {
    pub engine: EngineHandle,
    /// The warnings of the preflight checks.
    pub warnings: Vec<Finding>,
    components: Components,
    /// The servers that [`Agent::listen`] starts. Their listeners are bound already.
    servers: Vec<(&'static str, BoxFuture<'static, ()>)>,
    started_at: Instant,
    _locks: (File, HostLock),
}

impl Agent {
    /// Restores the engine, which adopts its containers at once. Clients that connect wait for [`Agent::listen`].
    pub async fn start(dir: &StateDir, config: &Config, without_docker: WithoutDocker) -> Result<Agent, AgentError> {
        let started_at = Instant::now();
        set_private_umask();
        // Each stop and each followed log holds a connection to Docker.
        os::raise_open_file_limit();
        // With SIGXFSZ handled, a write beyond the file size limit fails as on a full disk, and does not kill the
        // agent.
        let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()));
        let docker = Connection::from_environment();
        if without_docker == WithoutDocker::Fail || has_no_runs(dir) {
            // This call only checks that Docker answers.
            docker.hosts_of(dir.path()).await.map_err(RecoveryError::from)?;
        }
        let preflight = Preflight::run(config, dir, &docker, PREFLIGHT_TIMEOUT).await;
        if let Some(finding) = preflight.fatal().next() {
            return Err(AgentError::Preflight(finding.clone()));
        }
        let Preflight { findings, capabilities, network } = preflight;
        let unusable = |error| RecoveryError::from(dir.unusable(error));

        let dir_lock = dir.lock().map_err(RecoveryError::from)?;
        let (host_id, database, host_lock) = recovery::open(dir, &docker).await?;
        let host = Linux::inspect(config, dir.path()).map_err(AgentError::Host)?;
        let metrics_listener = bind("metrics", config.metrics_listen).await?;
        let ecs_files = config.ecs.listen.and(config.ecs.certificate.clone().zip(config.ecs.private_key.clone()));
        let ecs_tls = ecs_files
            .map(|(certificate, key)| tls::acceptor(certificate, key))
            .transpose()
            .map_err(|why| AgentError::Certificate { section: "ecs", why })?;
        let api_tls =
            api::listener::acceptor(&config.api, dir).map_err(|why| AgentError::Certificate { section: "api", why })?;
        let api_listener = bind("api", config.api.listen).await?;
        let ecs_listener = bind("ecs", config.ecs.listen).await?;
        let introspection_listener = bind("metadata", config.metadata.introspection).await?;
        let listener = dir.listen().map_err(unusable)?;

        let metrics = Arc::new(Metrics::default());
        let ring = Arc::new(TraceBuffer::new(metrics.clone()));
        let connection = docker.clone();
        let docker = Arc::new(Docker::new(docker, host_id.clone(), dir.path(), config, metrics.clone()));
        let images = docker.images();
        // The subscription comes before the engine starts, so that the image collector misses no pull.
        let pulls = images.pulls();
        let mut components = Components::default();
        let (store, store_thread) = Writer::start(database, metrics.clone()).map_err(unusable)?;
        components.spawn("store", store_thread);
        let sandbox = LinuxSandbox::new(&host_id, dir.path(), capabilities, Plugins::new(&config.cni), network);
        if let Err(error) = sandbox.adopt_slices().await {
            tracing::warn!("a shutdown may stop tasks before the drain ({error}); run `systemctl daemon-reload`");
        }
        let (ingress, ingress_socket) = IngressSocket::listen(dir.path()).map_err(unusable)?;
        components.spawn("ingress socket", ingress_socket);
        let archive = Archive::new(Arc::new(LogDir::new(dir.path())), Arc::new(SystemClock), config);
        let runtime = ArchivingRuntime::wrap(docker.clone(), archive.clone());
        let fleet_state = fleet::Saved::load(dir, &store).await.map_err(unusable)?;
        let ports = Ports {
            runtime: runtime.clone(),
            secrets: fleet_state.secrets(Arc::new(Sources::new(&config.secrets, dir.path()))),
            csi: Arc::new(CsiClient::new(host.layout().clone())),
            store: Arc::new(store),
            files: Arc::new(StoredFiles(host.layout().stored_files())),
            clock: Arc::new(SystemClock),
            host: Arc::new(host),
            sandbox: Arc::new(sandbox),
            ingress: Arc::new(ingress),
            tracer: ring.clone(),
            metrics,
        };

        let (engine, running) = EngineHandle::start(ports.clone(), host_id, engine::Options::of(config))
            .await
            .map_err(|error| match error {
                StartError::Store(error) => RecoveryError::store(dir, error).into(),
                StartError::Spawn(_) => AgentError::ComponentEnded("engine"),
            })?;
        components.spawn("engine", running.map(drop));
        let image_gc =
            ImageGc { images, store: ports.store.clone(), engine: engine.clone(), config: config.images.clone() };
        components.spawn("image collector", image_gc.run(pulls).instrument(actor_span(&ActorName::named("collector"))));
        components.spawn("log archive", archive.sweep_forever().instrument(actor_span(&ActorName::named("archive"))));
        let notifier = notify::run(engine.clone(), ports.store.clone(), config, dir.path());
        components.spawn("notifier", notifier.instrument(actor_span(&ActorName::named("notifier"))));
        let certificates = v1::Certificates::default();

        let metadata = MetadataSource {
            engine: engine.clone(),
            containers: docker.clone(),
            cluster: config.ecs.cluster.clone(),
            store: ports.store.clone(),
            orders: fleet_state.orders.subscribe(),
        };
        let api = Api {
            engine: engine.clone(),
            runtime,
            exec: docker.clone(),
            containers: docker.clone(),
            docker_address: connection.address().into(),
            ring,
            certificates: certificates.clone(),
            shutdown_budget: config.shutdown_budget(),
        };
        let attacher = Docker::attacher(connection.address().to_owned());
        let for_managers =
            v1::routes(api.clone()).merge(v1::images::table().into_router((Arc::new(connection), engine.clone())));
        let fleet = Fleet::new(dir, fleet_state, engine.clone(), ports.clone(), config, for_managers.clone());
        let keeper = certificates::Keeper::new(
            dir.path(),
            config,
            ports.secrets.clone(),
            certificates.clone(),
            Some(fleet.certificates()),
        );
        let keeper = keeper.run(engine.clone()).instrument(actor_span(&ActorName::named("certificates")));
        components.spawn("keeper of certificates", keeper);
        let clusters = fleet.clusters();
        let own_dir = dir.clone();
        let tokens = Tokens::load(ports.store.clone(), Box::new(move || api::identity::pin(&own_dir))).await;
        let tokens = Arc::new(tokens.map_err(|error| RecoveryError::store(dir, error))?);
        let native = for_managers
            .merge(v1::attach::table().into_router(attacher))
            .merge(v1::tokens::table().into_router((tokens.clone(), engine.clone())))
            .merge(api::table().into_router(api))
            .merge(fleet.routes());
        let on_socket = native.clone().merge(introspection::routes(metadata.clone()));
        let metadata_routes = task_endpoint::routes(metadata.clone(), docker.metadata_endpoint());
        let mut servers = vec![
            ("fleet member", fleet.run().instrument(actor_span(&ActorName::named("fleet"))).boxed()),
            ("API", serve(listener, on_socket, Limits::SOCKET).boxed()),
            (
                "metadata server",
                task_endpoint::serve(engine.clone(), docker.metadata_endpoint(), metadata_routes).boxed(),
            ),
        ];
        if let Some(listener) = api_listener {
            servers
                .push(("API listener", api::listener::run(listener, api_tls, native, tokens, engine.clone()).boxed()));
        }
        if let Some(endpoint) = docker.credentials_endpoint() {
            let roles = Arc::new(RoleSources::new(config));
            let routes = credentials::routes(engine.clone(), endpoint.clone(), roles, config.roles.clone());
            servers.push(("credentials server", task_endpoint::serve(engine.clone(), endpoint, routes).boxed()));
        }
        if let Some(listener) = ecs_listener {
            let routes = ecs::routes(clusters, config);
            servers.push(match ecs_tls {
                Some(tls) => ("ECS API", serve_tls(listener, tls, routes, Limits::TCP).boxed()),
                None => ("ECS API", serve(listener, routes, Limits::TCP).boxed()),
            });
        }
        let on_tcp = [
            ("introspection server", introspection_listener, introspection::routes(metadata)),
            ("metrics server", metrics_listener, v1::monitor_routes(engine.clone(), certificates)),
        ];
        for (name, listener, routes) in on_tcp {
            if let Some(listener) = listener {
                servers.push((name, serve(listener, routes, Limits::TCP).boxed()));
            }
        }
        let warnings = findings.into_iter().filter(|finding| finding.level == Level::Warning).collect();
        Ok(Agent { engine, warnings, components, servers, started_at, _locks: (dir_lock, host_lock) })
    }

    /// Starts the servers, once every task has been observed or a short timeout has passed.
    pub async fn listen(&mut self) {
        let mut snapshots = self.engine.snapshots();
        let all_observed = snapshots.wait_for(|snapshot| {
            snapshot.host.docker_error.is_some() || snapshot.tasks.iter().all(|task| task.state != State::Unknown)
        });
        let _ = tokio::time::timeout(FIRST_OBSERVATION_TIMEOUT, all_observed).await;
        self.engine.metrics().restored(self.started_at.elapsed());
        for (name, server) in self.servers.drain(..) {
            self.components.spawn(name, server.in_current_span());
        }
    }

    /// Waits until one of the agent's components ends, which is always a failure.
    pub async fn failure(&mut self) -> AgentError {
        AgentError::ComponentEnded(self.components.first_to_end().await)
    }
}

/// The tokio tasks that must run for as long as the agent does. Without one, the agent would look healthy and not work.
#[derive(Default)]
struct Components(JoinSet<&'static str>);

impl Components {
    fn spawn(&mut self, name: &'static str, component: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(AssertUnwindSafe(component).catch_unwind().map(move |_| name));
    }

    async fn first_to_end(&mut self) -> &'static str {
        self.0.join_next().await.and_then(Result::ok).unwrap_or("runtime")
    }
}

/// Whether the store is known to hold no run. A store that cannot be read may hold some.
fn has_no_runs(dir: &StateDir) -> bool {
    match StoreFile(dir.store()).read() {
        Ok(records) => !engine::has_runs(&records),
        Err(error) => error == StoreError::Missing,
    }
}

/// Binds the address that this section of the configuration sets, if it sets one.
async fn bind(section: &'static str, address: Option<SocketAddr>) -> Result<Option<TcpListener>, AgentError> {
    let Some(address) = address else { return Ok(None) };
    TcpListener::bind(address).await.map(Some).map_err(|error| AgentError::Listen { section, address, error })
}

/// Makes new files private to this user, because the socket grants root on the host and the store holds every task's
/// environment.
pub fn set_private_umask() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_component_that_panics_or_returns_is_named() {
        let mut components = Components::default();
        components.spawn("engine", std::future::pending());
        components.spawn("store", async { std::panic::resume_unwind(Box::new("a bug")) });
        assert_eq!(components.first_to_end().await, "store");
        components.spawn("API", async {});
        assert_eq!(components.first_to_end().await, "API");
    }
}
