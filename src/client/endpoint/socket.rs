//! Connects to the agent's socket on this machine.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::Path;

use tokio::net::UnixStream;

use crate::client::error::{ClientError, Result};
use crate::model::api_v1::SOCKET_FILE;

pub async fn connect(state_dir: &Path) -> Result<UnixStream> {
    let connected = async {
        // A socket's path may have only 108 bytes, so the socket is reached through a descriptor of its directory.
        let directory = File::open(state_dir)?;
        UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET_FILE}", directory.as_raw_fd())).await
    };
    connected.await.map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => ClientError::Forbidden(state_dir.to_owned()),
        _ => ClientError::NoAgent(state_dir.to_owned()),
    })
}
