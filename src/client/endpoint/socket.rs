//! Connects to the agent's socket on this machine.

use std::io::ErrorKind;
use std::path::Path;

use tokio::net::UnixStream;

use crate::base::os::SocketPath;
use crate::client::error::{ClientError, Result};
use crate::model::api_v1::SOCKET_FILE;

pub async fn connect(state_dir: &Path) -> Result<UnixStream> {
    let connected = async { UnixStream::connect(SocketPath::to(&state_dir.join(SOCKET_FILE))?.as_path()).await };
    connected.await.map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => ClientError::Forbidden(state_dir.to_owned()),
        _ => ClientError::NoAgent(state_dir.to_owned()),
    })
}
