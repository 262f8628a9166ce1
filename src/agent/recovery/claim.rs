//! Keeps a copy of a state directory from running beside its original. Both have one host id, so each agent would take
//! the same containers for its own.
//!
//! A directory notes its own path. If that leads to another directory with the same host id, this one is a copy. If it
//! leads nowhere, this one was moved or restored, and takes over. A running agent also holds a socket that is named for
//! its host id, which stops a copy that does not know where the original is.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::adapters::docker::Connection;
use crate::adapters::linux::StateDir;
use crate::model::HostId;

/// The file in which a state directory notes its own path.
const LOCATION: &str = "location";
/// An agent that has containers starts without Docker, so it does not wait long for its answer.
const DOCKER_PATIENCE: Duration = Duration::from_secs(2);
/// The kernel frees the socket of an agent that was killed a moment after it frees the lock.
const BIND_TRIES: u32 = 20;
const BIND_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum Copy {
    #[error(
        "{copy:?} is a copy of the state directory {original:?}, and both would take the same containers for theirs; \
         nothing was changed. To use the copy, stop the original's agent and rename or delete {original:?}"
    )]
    Of { copy: PathBuf, original: PathBuf },
    #[error(
        "another agent runs on a copy of the state directory {0:?}, and both would take the same containers for \
         theirs; nothing was changed. Stop that agent first"
    )]
    Running(PathBuf),
}

/// The right to act for a host id. It lasts until it is dropped.
pub struct Claim {
    _socket: Option<UnixListener>,
}

impl Claim {
    /// For the holder of the directory's lock, before the store is opened.
    pub(super) async fn take(dir: &StateDir, docker: &Connection, host: &HostId) -> Result<Claim, Copy> {
        let noted = fs::read_to_string(dir.path().join(LOCATION)).ok().map(PathBuf::from);
        let earlier = match &noted {
            Some(path) => Some(vec![path.clone()]),
            // Each container has the path too.
            None => tokio::time::timeout(DOCKER_PATIENCE, docker.state_dirs_of(host)).await.ok().and_then(Result::ok),
        };
        if let Some(original) = earlier.iter().flatten().find(|path| is_twin(dir, host, path)) {
            return Err(Copy::Of { copy: dir.path().to_owned(), original: original.clone() });
        }
        let socket = bind(docker, host).await.map_err(|()| Copy::Running(dir.path().to_owned()))?;
        if earlier.is_some() && noted.as_deref() != Some(dir.path()) {
            note_location(dir);
        }
        Ok(Claim { _socket: socket })
    }
}

/// A full disk must not keep the agent from starting, and the next start tries again.
fn note_location(dir: &StateDir) {
    if let Err(error) = dir.save(LOCATION, &dir.path().to_string_lossy()) {
        tracing::warn!("cannot note the state directory's path in it: {error}");
    }
}

/// Whether `path` is another directory that has this host id.
fn is_twin(dir: &StateDir, host: &HostId, path: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    let other = StateDir::new(Some(path.to_owned()));
    identity(path) != identity(dir.path()) && other.host_id().is_ok_and(|id| id.as_ref() == Some(host))
}

/// Fails if an agent holds the name. An abstract socket leaves nothing behind, but any user can take its name, so a
/// holder counts only if it is root or this user.
async fn bind(docker: &Connection, host: &HostId) -> Result<Option<UnixListener>, ()> {
    let name = format!("longshore/{host}/{}", hex::encode(Sha256::digest(docker.address())));
    let Ok(address) = SocketAddr::from_abstract_name(name) else { return Ok(None) };
    for _ in 0..BIND_TRIES {
        match UnixListener::bind_addr(&address) {
            Ok(socket) => return Ok(Some(socket)),
            Err(_) => tokio::time::sleep(BIND_PAUSE).await,
        }
    }
    let holder = tokio::task::spawn_blocking(move || {
        rustix::net::sockopt::socket_peercred(UnixStream::connect_addr(&address).ok()?).ok()
    });
    match tokio::time::timeout(DOCKER_PATIENCE, holder).await {
        Ok(Ok(Some(holder))) if holder.uid.is_root() || holder.uid == rustix::process::geteuid() => Err(()),
        _ => Ok(None),
    }
}
