//! The state directory: its lock, the host id, the store's file and the API socket.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use tokio::net::{UnixListener, UnixStream};

use crate::model::HostId;

const LOCK: &str = "agent.lock";
const HOST_ID: &str = "host-id";
const STORE: &str = "store.redb";
const SOCKET: &str = "api.sock";
/// An agent that was killed a moment ago holds its lock until the kernel has cleared it away.
const LOCK_TRIES: u32 = 50;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum StateDirError {
    #[error("another agent is already running on {0}; use that one, stop it, or choose another --state-dir")]
    InUse(PathBuf),
    #[error("cannot use the state directory {0} ({1}); mend that, or choose another --state-dir")]
    Unusable(PathBuf, #[source] io::Error),
}

#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// The one that the user chose, or else the usual one for this user.
    pub fn new(chosen: Option<PathBuf>) -> StateDir {
        let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let own = || absolute("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
        let base = if rustix::process::geteuid().is_root() { None } else { own() };
        let path = chosen.unwrap_or_else(|| base.unwrap_or_else(|| "/var/lib".into()).join("longshore"));
        // One spelling for each directory, because containers are labelled with it.
        StateDir(std::path::absolute(&path).unwrap_or(path).components().collect())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether it is the host's own, which the files in `/etc/longshore` and the systemd units are about.
    pub fn is_system(&self) -> bool {
        self.0 == Path::new("/var/lib/longshore")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join(STORE)
    }

    pub fn unusable(&self, error: io::Error) -> StateDirError {
        StateDirError::Unusable(self.0.clone(), error)
    }

    /// Makes the directory if need be, and claims it for as long as the returned file is open.
    pub fn lock(&self) -> Result<File, StateDirError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        let lock = made.and_then(|()| File::create(self.0.join(LOCK))).map_err(|error| self.unusable(error))?;
        for _ in 0..LOCK_TRIES {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(self.unusable(error)),
            }
        }
        Err(StateDirError::InUse(self.0.clone()))
    }

    pub fn lock_if_free(&self) -> Option<File> {
        File::open(self.0.join(LOCK)).ok().filter(|lock| lock.try_lock().is_ok())
    }

    /// Whether it is certain that no agent has ever been started on it.
    pub fn is_unused(&self) -> bool {
        [LOCK, HOST_ID, STORE].iter().all(|name| matches!(self.0.join(name).try_exists(), Ok(false)))
    }

    /// `None` if its file is missing or garbled.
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

    /// A small file, whole or not at all.
    pub fn save(&self, name: &str, content: &str) -> io::Result<()> {
        self.put(name, |draft| {
            let mut file = File::create(draft)?;
            file.write_all(content.as_bytes())?;
            file.sync_all()
        })
    }

    /// Has `make` write a new store under another name, so that a kill leaves either a whole one or none.
    pub fn save_store(&self, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        self.put(STORE, make)
    }

    fn put(&self, name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let draft = self.0.join(format!("{name}.new"));
        remove_if_there(&draft)?;
        make(&draft)?;
        fs::rename(draft, self.0.join(name))?;
        File::open(&self.0)?.sync_all()
    }

    /// Only for the holder of the lock: it replaces the socket that an earlier agent left.
    pub fn listen(&self) -> io::Result<UnixListener> {
        let (_open, socket) = self.socket()?;
        remove_if_there(&socket)?;
        UnixListener::bind(socket)
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        let (_open, socket) = self.socket()?;
        UnixStream::connect(socket).await
    }

    /// A socket's path may have only 108 bytes, so it is reached through a descriptor of its directory.
    fn socket(&self) -> io::Result<(File, PathBuf)> {
        let directory = File::open(&self.0)?;
        let path = format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd());
        Ok((directory, path.into()))
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
