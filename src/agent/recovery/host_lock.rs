//! Keeps a copy of a state directory from running beside its original. Both have the same host id, so both agents would
//! manage the same containers.
//!
//! A state directory records its own path. If that path leads to another directory with the same host id, this one is
//! a copy. If the path leads nowhere, this directory was moved or restored, and it takes over. A running agent also
//! holds a socket that is named after its host id, which stops a copy that does not know where the original is.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::adapters::docker::Connection;
use crate::adapters::linux::StateDir;
use crate::model::HostId;

/// The file in which a state directory records its own path.
const LOCATION_FILE: &str = "location";
/// This is short, because an agent that has containers must start even if Docker or the socket's holder hangs.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// Binding is retried, because the kernel frees a killed agent's socket a moment after it frees the directory's lock.
const BIND_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(20);

/// The state directory is a copy of another that is in use.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(
        "{copy:?} is a copy of the state directory {original:?}, and both would take the same containers for theirs; \
         nothing was changed. To use the copy, stop the original's agent and rename or delete {original:?}"
    )]
    OriginalExists { copy: PathBuf, original: PathBuf },
    #[error(
        "another agent runs on a copy of the state directory {0:?}, and both would take the same containers for \
         theirs; nothing was changed. Stop that agent first"
    )]
    AgentRunning(PathBuf),
}

/// The exclusive right to manage the containers of a host id. Dropping it releases that right.
pub struct HostLock {
    _socket: Option<UnixListener>,
}

impl HostLock {
    /// Takes the lock. The caller must hold the directory's lock, and must not have opened the store yet.
    pub(super) async fn acquire(dir: &StateDir, docker: &Connection, host: &HostId) -> Result<HostLock, CopyError> {
        let recorded = fs::read_to_string(dir.path().join(LOCATION_FILE)).ok().map(PathBuf::from);
        let earlier_paths = match &recorded {
            Some(path) => Some(vec![path.clone()]),
            // Each container has the path in a label too.
            None => timeout(QUERY_TIMEOUT, docker.state_dirs_of(host)).await.ok().and_then(Result::ok),
        };
        if let Some(original) = earlier_paths.iter().flatten().find(|path| is_other_dir_of_host(dir, host, path)) {
            return Err(CopyError::OriginalExists { copy: dir.path().to_owned(), original: original.clone() });
        }
        let socket = bind(dir, docker, host).await?;
        // If Docker did not answer, this may still be a copy, so the path is left for the next start to check.
        if earlier_paths.is_some() && recorded.as_deref() != Some(dir.path()) {
            record_location(dir);
        }
        Ok(HostLock { _socket: socket })
    }
}

/// Records the directory's path in it. A failure is only logged, as a full disk must not keep the agent from starting.
/// The next start tries again.
fn record_location(dir: &StateDir) {
    if let Err(error) = dir.save(LOCATION_FILE, &dir.path().to_string_lossy()) {
        tracing::warn!("cannot note the state directory's path in it: {error}");
    }
}

/// Whether `path` is a directory other than `dir` that has this host id.
fn is_other_dir_of_host(dir: &StateDir, host: &HostId, path: &Path) -> bool {
    let inode = |path: &Path| fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino())).ok();
    let other = StateDir::new(Some(path.to_owned()));
    inode(path) != inode(dir.path()) && other.host_id().is_ok_and(|id| id.as_ref() == Some(host))
}

/// Binds the abstract socket of this host id and this Docker, and fails if another agent holds it.
///
/// An abstract socket leaves no file behind, but any user can take its name. So a holder counts as an agent only if it
/// is root or this user. With any other holder, the agent starts without the socket.
async fn bind(dir: &StateDir, docker: &Connection, host: &HostId) -> Result<Option<UnixListener>, CopyError> {
    let name = format!("longshore/{host}/{}", hex::encode(Sha256::digest(docker.address())));
    let Ok(address) = SocketAddr::from_abstract_name(name) else { return Ok(None) };
    if let Ok(socket) = (|| async { UnixListener::bind_addr(&address) }).retry(BIND_BACKOFF).await {
        return Ok(Some(socket));
    }
    let holder = tokio::task::spawn_blocking(move || {
        rustix::net::sockopt::socket_peercred(UnixStream::connect_addr(&address).ok()?).ok()
    });
    match timeout(QUERY_TIMEOUT, holder).await {
        Ok(Ok(Some(holder))) if holder.uid.is_root() || holder.uid == rustix::process::geteuid() => {
            Err(CopyError::AgentRunning(dir.path().to_owned()))
        }
        _ => Ok(None),
    }
}
