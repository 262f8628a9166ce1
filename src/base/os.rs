//! What several modules need of the operating system.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Raises the soft limit on open files to the hard limit, and returns the limit that is then in force.
pub fn raise_open_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// A short path to a Unix socket, whose own path may be over the limit of 108 bytes. It leads through a descriptor of
/// the socket's folder, and so is valid only until it is dropped.
pub struct SocketPath {
    _folder: File,
    short: PathBuf,
}

impl SocketPath {
    pub fn to(socket: &Path) -> io::Result<SocketPath> {
        let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let folder = File::open(folder)?;
        Ok(SocketPath {
            short: Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
            _folder: folder,
        })
    }

    pub fn as_path(&self) -> &Path {
        &self.short
    }
}
