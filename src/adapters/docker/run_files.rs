//! The files that a run has on the host: its secret files, and its log router's configuration and socket. They are in
//! memory, so none reaches a disk or outlives a boot.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::FsWord;

use super::firelens;
use crate::model::{HostId, RunId};
use crate::ports::runtime::Container;
use crate::spec::Cluster;

/// The one tmpfs that every Linux has and every user may write to.
const TMPFS: &str = "/dev/shm";
const TMPFS_MAGIC: FsWord = 0x0102_1994;

#[derive(Clone)]
pub struct RunFiles {
    /// It keeps the host's other users out, so what is in it can be open to whichever user a container runs as.
    root: PathBuf,
    /// The root goes with its last run, and must not while the next is being made.
    turn: Arc<Mutex<()>>,
    /// For the records of a log router.
    pub cluster: Cluster,
}

impl RunFiles {
    pub fn new(host: &HostId, cluster: &Cluster) -> RunFiles {
        RunFiles {
            root: Path::new(TMPFS).join(format!("longshore-{host}")),
            turn: Arc::default(),
            cluster: cluster.clone(),
        }
    }

    fn folder(&self, run: &RunId) -> PathBuf {
        self.root.join(format!("{}-{}", run.task, run.attempt))
    }

    pub fn file(&self, run: &RunId, name: &str) -> PathBuf {
        self.folder(run).join(name)
    }

    pub fn secrets(&self, run: &RunId, container: usize) -> PathBuf {
        self.file(run, &format!("secrets-{container}"))
    }

    pub fn sockets(&self, run: &RunId) -> PathBuf {
        self.file(run, "sockets")
    }

    pub fn socket(&self, run: &RunId) -> PathBuf {
        self.sockets(run).join(firelens::SOCKET)
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn make(&self, folder: &Path, mode: u32) -> io::Result<()> {
        if rustix::fs::statfs(TMPFS)?.f_type != TMPFS_MAGIC {
            return Err(io::Error::other("it is not a tmpfs"));
        }
        let private = |path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        private(&*self.root)?;
        let root = fs::symlink_metadata(&self.root)?;
        if !root.is_dir() || root.uid() != rustix::process::geteuid().as_raw() || root.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("{:?} is not this user's own; remove it", self.root)));
        }
        private(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(mode))
    }

    /// Writes what the container mounts.
    pub fn prepare(&self, container: &Container) -> io::Result<()> {
        let (run, _turn) = (&container.assignment.run, self.lock());
        let write = |path: PathBuf, content: &[u8]| {
            fs::write(&path, content).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
        };
        let prepare = || {
            for (name, content) in &container.resolved.files {
                self.make(&self.secrets(run, container.index), 0o755)?;
                write(self.secrets(run, container.index).join(name), content)?;
            }
            let Some(router) = &container.definition().firelens else { return Ok(()) };
            self.make(&self.sockets(run), 0o777)?;
            firelens::files(container, router, &self.cluster)
                .into_iter()
                .try_for_each(|file| write(self.file(run, file.name), &file.content))
        };
        prepare().map_err(|error: io::Error| io::Error::other(format!("cannot write its files in {TMPFS}: {error}")))
    }

    pub fn secret_files(&self, run: &RunId, container: usize) -> impl Iterator<Item = String> {
        let files = fs::read_dir(self.secrets(run, container)).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_to_string(file.path()).ok())
    }

    /// No mount of a container's shows on the host here, so nothing but these files can go.
    pub fn release(&self, run: &RunId) {
        let _turn = self.lock();
        let _ = fs::remove_dir_all(self.folder(run));
        let _ = fs::remove_dir(&self.root);
    }

    pub fn release_all(&self) {
        let _ = fs::remove_dir_all(&self.root);
    }

    /// Listens in the place of a router that has exited, until the result is dropped.
    pub fn stand_in(&self, run: &RunId) -> io::Result<StandIn> {
        let (socket, _turn) = (self.socket(run), self.lock());
        let had_ended = !self.folder(run).exists();
        self.make(&self.sockets(run), 0o777)?;
        let _ = fs::remove_file(&socket);
        Ok(StandIn {
            _listener: UnixListener::bind(socket)?,
            to_release: had_ended.then(|| (self.clone(), run.clone())),
        })
    }
}

pub struct StandIn {
    _listener: UnixListener,
    to_release: Option<(RunFiles, RunId)>,
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.to_release.iter().for_each(|(scratch, run)| scratch.release(run));
    }
}
