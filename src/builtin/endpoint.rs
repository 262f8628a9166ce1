//! The address of a Unix or TCP socket, in the syntax of Docker's `fluentd-address` option.

use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use tokio::net::{TcpStream, UnixListener, UnixStream};

#[derive(Clone, Debug)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

#[derive(Debug, thiserror::Error)]
#[error("write unix:///PATH or tcp://IP:PORT")]
pub struct InvalidEndpoint;

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Endpoint, InvalidEndpoint> {
        match text.split_once("://").unwrap_or(("tcp", text)) {
            ("unix", path) if path.starts_with('/') => Ok(Endpoint::Unix(path.into())),
            ("tcp", address) => address.parse().map(Endpoint::Tcp).map_err(|_| InvalidEndpoint),
            _ => Err(InvalidEndpoint),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Endpoint::Unix(path) => write!(f, "unix://{}", path.display()),
            Endpoint::Tcp(address) => write!(f, "tcp://{address}"),
        }
    }
}

impl Endpoint {
    /// Checks that the address accepts a connection.
    pub async fn probe(&self) -> io::Result<()> {
        let connected = match self {
            Endpoint::Unix(path) => UnixStream::connect(path).await.map(drop),
            Endpoint::Tcp(address) => TcpStream::connect(address).await.map(drop),
        };
        connected.map_err(|error| io::Error::other(format!("cannot connect to {self}: {error}")))
    }
}

/// Listens on a Unix socket. A stale socket at `path` is replaced, but a live socket or any other file is not.
pub async fn listen_at(path: &Path) -> io::Result<UnixListener> {
    if UnixStream::connect(path).await.is_ok() {
        return Err(io::Error::other("something listens there already; stop it, or choose another path"));
    }
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}
