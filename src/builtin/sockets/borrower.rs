//! The proxy's side of the lender socket.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use super::protocol::{Channel, Endpoint, Reply, Request};
use crate::model::ingress::Folder;

/// A network daemon that hangs must not keep the proxy from serving the host's ports.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection to the network daemon. After an I/O error it is of no further use.
pub struct Borrower(Channel);

impl Borrower {
    pub fn connect(folder: &Folder) -> io::Result<Borrower> {
        Channel::connect(&folder.lender_socket()).map(Borrower)
    }

    /// Returns the socket, or the lender's reason for having none.
    pub async fn borrow(&self, endpoint: Endpoint) -> io::Result<Result<OwnedFd, String>> {
        let (reply, socket) = self.call(Request::Borrow(endpoint), None).await?;
        Ok(socket.ok_or_else(|| reply.error.unwrap_or_else(|| "the network daemon has no such socket".to_owned())))
    }

    pub async fn deposit(&self, endpoint: Endpoint, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.call(Request::Deposit(endpoint), Some(socket)).await.map(drop)
    }

    pub async fn release(&self, endpoint: Endpoint) -> io::Result<()> {
        self.call(Request::Release(endpoint), None).await.map(drop)
    }

    /// Completes when the network daemon has ended.
    pub async fn closed(&self) {
        while self.0.receive().await.is_ok() {}
    }

    async fn call(&self, request: Request, socket: Option<BorrowedFd<'_>>) -> io::Result<(Reply, Option<OwnedFd>)> {
        let call = async {
            self.0.send(&request, socket).await?;
            let (json, socket) = self.0.receive().await?;
            Ok((serde_json::from_slice(&json)?, socket))
        };
        tokio::time::timeout(REPLY_TIMEOUT, call).await?
    }
}
