//! Manages the files that a run has on the host: its secret files, and its log router's configuration and socket.
//!
//! The files are on a tmpfs, so they never reach a disk and do not survive a reboot.
//!
//! ```text
//! /dev/shm/longshore-HOST_ID/TASK-ATTEMPT/
//!     secrets-INDEX/              the secret files of the container with that index
//!     file-INDEX                  the inline file with that index
//!     sockets/fluent.sock         the log router's socket
//!     router.conf, external.conf  the log router's configuration
//! ```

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

/// This is the only tmpfs that every Linux system has and that every user can write to.
const TMPFS: &str = "/dev/shm";
const TMPFS_MAGIC: FsWord = 0x0102_1994;

/// The directory that holds the files of all this host's runs.
#[derive(Clone)]
pub struct RunFiles {
    /// Only the agent's user can enter this directory. The files in it can therefore be readable by everyone, which
    /// they must be because a container can run as any user.
    root: PathBuf,
    /// The root is removed with its last run. This lock keeps that from happening while another run's files are
    /// written.
    lock: Arc<Mutex<()>>,
    /// The cluster that a log router's configuration names.
    pub cluster: Cluster,
}

impl RunFiles {
    pub fn new(host: &HostId, cluster: &Cluster) -> RunFiles {
        RunFiles {
            root: Path::new(TMPFS).join(format!("longshore-{host}")),
            lock: Arc::default(),
            cluster: cluster.clone(),
        }
    }

    /// Returns the path of a file in the run's directory.
    pub fn path(&self, run: &RunId, name: &str) -> PathBuf {
        self.run_dir(run).join(name)
    }

    /// Returns the directory of secret files for the container with this index.
    pub fn secrets_dir(&self, run: &RunId, container: usize) -> PathBuf {
        self.path(run, &format!("secrets-{container}"))
    }

    pub fn inline_file(&self, run: &RunId, index: usize) -> PathBuf {
        self.path(run, &format!("file-{index}"))
    }

    /// Returns the directory in which the run's log router creates its socket.
    pub fn socket_dir(&self, run: &RunId) -> PathBuf {
        self.path(run, "sockets")
    }

    pub fn router_socket(&self, run: &RunId) -> PathBuf {
        self.socket_dir(run).join(firelens::SOCKET)
    }

    /// Writes the files that the container mounts.
    pub fn write(&self, container: &Container) -> io::Result<()> {
        let _guard = self.lock();
        self.write_secrets(container)
            .and_then(|()| self.write_inline_files(container))
            .and_then(|()| self.write_router_files(container))
            .map_err(|error| io::Error::other(format!("cannot write its files in {TMPFS}: {error}")))
    }

    /// Returns the content of each of the container's secret files that is text.
    pub fn read_secrets(&self, run: &RunId, container: usize) -> impl Iterator<Item = String> {
        let files = fs::read_dir(self.secrets_dir(run, container)).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_to_string(file.path()).ok())
    }

    /// Removes the run's files, and the root if it is then empty. No container's mount propagates to this directory, so
    /// the recursive removal cannot reach anything else.
    pub fn remove(&self, run: &RunId) {
        let _guard = self.lock();
        let _ = fs::remove_dir_all(self.run_dir(run));
        let _ = fs::remove_dir(&self.root);
    }

    /// Removes the files of every run.
    pub fn remove_all(&self) {
        let _ = fs::remove_dir_all(&self.root);
    }

    /// Listens on the socket of a log router that has exited, until the result is dropped.
    pub fn listen_for_router(&self, run: &RunId) -> io::Result<PlaceholderSocket> {
        let _guard = self.lock();
        let had_files = self.run_dir(run).exists();
        self.create_dir(&self.socket_dir(run), 0o777)?;
        let socket = self.router_socket(run);
        let _ = fs::remove_file(&socket);
        Ok(PlaceholderSocket {
            _listener: UnixListener::bind(socket)?,
            remove_on_drop: if had_files { None } else { Some((self.clone(), run.clone())) },
        })
    }

    fn run_dir(&self, run: &RunId) -> PathBuf {
        self.root.join(run.folder())
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_secrets(&self, container: &Container) -> io::Result<()> {
        let dir = self.secrets_dir(&container.assignment.run, container.index);
        for (name, content) in &container.resolved.files {
            self.create_dir(&dir, 0o755)?;
            write_readable(&dir.join(name), content)?;
        }
        Ok(())
    }

    fn write_inline_files(&self, container: &Container) -> io::Result<()> {
        let run = &container.assignment.run;
        for (index, file) in container.definition().docker.iter().flat_map(|it| it.files.values()).enumerate() {
            let path = self.inline_file(run, index);
            self.create_dir(&self.run_dir(run), 0o700)?;
            let _ = fs::remove_file(&path);
            fs::write(&path, &file.content)?;
            fs::set_permissions(&path, Permissions::from_mode(file.mode))?;
            std::os::unix::fs::chown(&path, file.uid, file.gid)?;
        }
        Ok(())
    }

    fn write_router_files(&self, container: &Container) -> io::Result<()> {
        let Some(router) = &container.definition().firelens else { return Ok(()) };
        let run = &container.assignment.run;
        self.create_dir(&self.socket_dir(run), 0o777)?;
        for file in firelens::files(container, router, &self.cluster) {
            write_readable(&self.path(run, file.name), &file.content)?;
        }
        Ok(())
    }

    /// Creates a directory under the root. Any user can write to the tmpfs, so the root is checked first: someone else
    /// may have created it.
    fn create_dir(&self, dir: &Path, mode: u32) -> io::Result<()> {
        if rustix::fs::statfs(TMPFS)?.f_type != TMPFS_MAGIC {
            return Err(io::Error::other("it is not a tmpfs"));
        }
        let create_private = |path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        create_private(&*self.root)?;
        let root = fs::symlink_metadata(&self.root)?;
        if !root.is_dir() || root.uid() != rustix::process::geteuid().as_raw() || root.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("{:?} is not this user's own; remove it", self.root)));
        }
        create_private(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(mode))
    }
}

fn write_readable(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

/// A socket that listens in the place of a log router, so that Docker can connect to something.
pub struct PlaceholderSocket {
    _listener: UnixListener,
    /// This is set if the run had ended, so that its directory was created again only for this socket.
    remove_on_drop: Option<(RunFiles, RunId)>,
}

impl Drop for PlaceholderSocket {
    fn drop(&mut self) {
        if let Some((run_files, run)) = &self.remove_on_drop {
            run_files.remove(run);
        }
    }
}
