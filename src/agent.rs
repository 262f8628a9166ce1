//! The running agent: the engine on the real ports, behind its API socket.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use tokio::net::UnixListener;
use tokio::task::JoinHandle;

use crate::api;
use crate::clock::SystemClock;
use crate::engine::{EngineHandle, StartError};
use crate::host::{Linux, StateDir, StateDirError};
use crate::ports::Ports;
use crate::protocol::{HostId, State};
use crate::runtime::docker::{Connection, Docker, NoDocker};
use crate::spec::Config;
use crate::store::{Database, StoreError, Writer};
use crate::trace::Ring;

/// How long the first answers are held back for the workers to look at their containers. A container that Docker
/// will not show by then is reported as unknown.
const FIRST_LOOK: Duration = Duration::from_millis(750);

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    NoDocker(#[from] NoDocker),
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    #[error("cannot open the store {path:?}: {error}; {}", store_remedy(error))]
    Store { path: PathBuf, error: StoreError },
    #[error("cannot learn about this host ({0}); check that /proc is mounted")]
    Host(#[source] io::Error),
    #[error("the engine has failed; the containers run on, and starting the agent again takes them up")]
    Engine,
}

fn store_remedy(error: &StoreError) -> &'static str {
    match error {
        StoreError::Io(_) => "check the disk and the file's permissions",
        StoreError::Damaged(_) => "nothing was changed; put back a copy of the file, or choose another --state-dir",
        StoreError::Newer(_) => "upgrade Longshore",
    }
}

impl AgentError {
    /// Whether starting the agent again could help.
    pub fn may_pass(&self) -> bool {
        use AgentError::*;
        matches!(self, NoDocker(_) | Engine | Store { error: StoreError::Io(_), .. })
    }
}

pub struct Agent {
    pub engine: EngineHandle,
    running: JoinHandle<()>,
    routes: Router,
    listener: Option<UnixListener>,
    _lock: File,
}

impl Agent {
    /// Restores the engine, which at once takes up its containers. Clients that connect wait for [`Agent::listen`].
    pub async fn start(dir: &StateDir, config: &Config) -> Result<Agent, AgentError> {
        prepare_process();
        let host = Linux::inspect(config).map_err(AgentError::Host)?;
        let docker = Connection::open().await?;
        let lock = dir.lock()?;
        let listener = dir.listen().map_err(|error| dir.unusable(error))?;
        let (host_id, database) = open_store(dir)?;
        let ring = Arc::new(Ring::default());
        let ports = Ports {
            runtime: Arc::new(Docker::new(docker, host_id.clone(), dir.path())),
            store: Arc::new(Writer::start(database).map_err(|error| dir.unusable(error))?),
            clock: Arc::new(SystemClock),
            host: Arc::new(host),
            tracer: ring.clone(),
        };
        let (engine, running) = EngineHandle::start(ports.clone(), host_id).await.map_err(|error| match error {
            StartError::Store(error) => AgentError::Store { path: dir.store(), error },
            StartError::Spawn(_) => AgentError::Engine,
        })?;
        let routes = api::routes(engine.clone(), ports.runtime, ring);
        Ok(Agent { engine, running, routes, listener: Some(listener), _lock: lock })
    }

    /// Begins to answer on the socket.
    pub async fn listen(&mut self) {
        let Some(listener) = self.listener.take() else { return };
        let mut snapshots = self.engine.snapshots();
        let seen = snapshots.wait_for(|snapshot| snapshot.tasks.iter().all(|task| task.state != State::Unknown));
        drop(tokio::time::timeout(FIRST_LOOK, seen).await);
        tokio::spawn(axum::serve(listener, self.routes.clone()).into_future());
    }

    /// Ends only if the engine does.
    pub async fn failure(&mut self) -> AgentError {
        let _ = (&mut self.running).await;
        AgentError::Engine
    }
}

fn prepare_process() {
    // The socket grants root on the host, and the store holds every task's environment.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    // Each stop and each followed log holds a connection to Docker. If this is refused, the usual limit stands.
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// The host id is written after the store is made and before it is used. So an id without a store is a loss, never a
/// fresh start: taken for one, it would double every daemon that still runs.
fn open_store(dir: &StateDir) -> Result<(HostId, Database), AgentError> {
    let (path, unusable) = (dir.store(), |error| dir.unusable(error));
    let failed = |error| AgentError::Store { path: dir.store(), error };
    let known = dir.host_id().map_err(unusable)?;
    if !path.try_exists().map_err(unusable)? {
        if known.is_some() {
            return Err(failed(StoreError::Damaged("the file is gone".to_owned())));
        }
        dir.save_store(|draft| Database::create(draft).map(drop).map_err(io::Error::other)).map_err(unusable)?;
    }
    let mut database = Database::open(&path).map_err(failed)?;
    let host_id = match known {
        Some(id) => id,
        None if database.is_empty().map_err(failed)? => {
            let id = HostId::random(&mut fastrand::Rng::new());
            dir.save_host_id(&id).map_err(unusable)?;
            id
        }
        None => {
            let lost = "its host-id file is gone, and should hold the longshore.host label of its containers";
            return Err(unusable(io::Error::other(lost)).into());
        }
    };
    Ok((host_id, database))
}
