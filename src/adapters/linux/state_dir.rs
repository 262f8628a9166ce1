//! The state directory: its lock, the host id, the store's file and the API socket.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use backon::{BlockingRetryable, ConstantBuilder};
use tokio::net::{UnixListener, UnixStream};

use super::files::{listen_at, replace_atomically, write_atomically};
use crate::base::os::SocketPath;
use crate::model::HostId;
use crate::model::api_v1::SOCKET_FILE;

const LOCK: &str = "agent.lock";
const HOST_ID: &str = "host-id";
const STORE: &str = "store.redb";

/// An agent that has just been killed keeps its lock until the kernel has closed its files, so locking is retried.
const LOCK_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(50);

#[derive(Debug, thiserror::Error)]
pub enum StateDirError {
    #[error("another agent is already running on {0}; use that one, stop it, or choose another --state-dir")]
    InUse(PathBuf),
    #[error("cannot use the state directory {0} ({1}); fix that, or choose another --state-dir")]
    Unusable(PathBuf, #[source] io::Error),
}

/// The absolute path of a state directory, which may not exist yet.
#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// Uses the directory that the user chose, or else the default for the current user.
    pub fn new(chosen: Option<PathBuf>) -> StateDir {
        let path = chosen.unwrap_or_else(|| default_parent().join("longshore"));
        // The path is normalized, because containers are labelled with it and labels are compared as text.
        StateDir(std::path::absolute(&path).unwrap_or(path).components().collect())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether this is the system-wide directory, to which the files in `/etc/longshore` and the systemd units apply.
    pub fn is_system(&self) -> bool {
        self.0 == Path::new("/var/lib/longshore")
    }

    /// The path of the store's file.
    pub fn store(&self) -> PathBuf {
        self.0.join(STORE)
    }

    /// Wraps an I/O error in one that names this directory.
    pub fn unusable(&self, error: io::Error) -> StateDirError {
        StateDirError::Unusable(self.0.clone(), error)
    }

    /// Creates the directory if necessary, and locks it for as long as the returned file is open.
    pub fn lock(&self) -> Result<File, StateDirError> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(|error| self.unusable(error))?;
        let lock = File::create(self.0.join(LOCK)).map_err(|error| self.unusable(error))?;
        let is_held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
        let outcome = (|| lock.try_lock()).retry(LOCK_BACKOFF).sleep(thread::sleep).when(is_held).call();
        match outcome {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => Err(StateDirError::InUse(self.0.clone())),
            Err(TryLockError::Error(error)) => Err(self.unusable(error)),
        }
    }

    /// Takes the lock if its file exists and no agent holds it. This neither waits nor creates anything.
    pub fn lock_if_free(&self) -> Option<File> {
        let lock = File::open(self.0.join(LOCK)).ok()?;
        lock.try_lock().ok()?;
        Some(lock)
    }

    /// Whether it is certain that no agent has ever been started on this directory.
    pub fn is_unused(&self) -> bool {
        [LOCK, HOST_ID, STORE].iter().all(|name| matches!(self.0.join(name).try_exists(), Ok(false)))
    }

    /// Reads the host id. The result is `None` if the file is missing or invalid.
    pub fn host_id(&self) -> io::Result<Option<HostId>> {
        match fs::read(self.0.join(HOST_ID)) {
            Ok(bytes) => Ok(HostId::parse(String::from_utf8_lossy(&bytes).trim())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn save_host_id(&self, id: &HostId) -> io::Result<()> {
        self.save(HOST_ID, &format!("{id}\n"))
    }

    /// Writes a small file atomically.
    pub fn save(&self, name: &str, content: &str) -> io::Result<()> {
        write_atomically(&self.0.join(name), content.as_bytes())
    }

    /// Installs the new store that `make` writes. `make` gets a temporary path, so a crash never leaves a partial
    /// store.
    pub fn save_store(&self, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        replace_atomically(&self.store(), make)
    }

    /// Copies the store, which no agent may have open, to `store.format-N.redb`. Returns the path of the copy.
    pub fn keep_store_of_format(&self, format: &str) -> io::Result<PathBuf> {
        let copy = self.0.join(format!("store.format-{format}.redb"));
        replace_atomically(&copy, |temporary| {
            fs::copy(self.store(), temporary)?;
            File::open(temporary)?.sync_all()
        })?;
        Ok(copy)
    }

    /// Listens on the API socket. The caller must hold the lock, because this replaces an earlier agent's socket.
    pub fn listen(&self) -> io::Result<UnixListener> {
        listen_at(&self.0.join(SOCKET_FILE))
    }

    /// Connects to the API socket.
    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(SocketPath::to(&self.0.join(SOCKET_FILE))?.as_path()).await
    }
}

/// The directory that contains the default state directory: the XDG state directory, or `/var/lib` for root.
fn default_parent() -> PathBuf {
    if !rustix::process::geteuid().is_root() {
        if let Some(path) = env::var_os("XDG_STATE_HOME").map(PathBuf::from)
            && path.is_absolute()
        {
            return path;
        }
        if let Some(home) = env::home_dir() {
            return home.join(".local/state");
        }
    }
    PathBuf::from("/var/lib")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_agent_at_a_time_can_lock_a_directory() {
        let parent = tempfile::tempdir().unwrap();
        let dir = StateDir::new(Some(parent.path().join("state")));
        assert!(dir.is_unused());
        let lock = dir.lock().unwrap();
        assert!(matches!(dir.lock(), Err(StateDirError::InUse(_))));
        assert!(dir.lock_if_free().is_none());
        lock.unlock().unwrap();
        assert!(dir.lock().is_ok());
    }
}
