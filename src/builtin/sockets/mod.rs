//! Keeps listening sockets open in the network daemon, and lends them to the proxy.

use std::io;

use ipnet::Ipv4Net;
use tokio::sync::watch;

use super::agent_link::Received;
use crate::model::ingress::Folder;

/// Serves the folder's lender socket, until that fails. Service addresses are in `subnet`.
pub async fn lend(_folder: Folder, _subnet: Ipv4Net, _tables: watch::Receiver<Received>) -> io::Result<()> {
    std::future::pending().await
}
