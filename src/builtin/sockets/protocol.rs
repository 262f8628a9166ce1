//! The messages on the lender socket. Each is one packet of JSON with at most one descriptor, and each request gets one
//! reply.
//!
//! An upgrade leaves the network daemon running, so these messages must never change. A lender ignores unknown fields,
//! and answers an unknown request with an error.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};

use crate::model::ingress::{AddressIndex, Backend, Table};

const PACKET_BYTES_MAX: usize = 1024;

/// Where a socket listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Endpoint {
    /// A port of a service address, in the network daemon's namespace.
    Service { address: AddressIndex, port: u16 },
    /// A port in the host's namespace.
    Host(SocketAddr),
}

impl Endpoint {
    pub fn of_backend(backend: &Backend) -> impl Iterator<Item = Endpoint> {
        let service = Endpoint::Service { address: backend.address, port: backend.port };
        [service].into_iter().chain(backend.listen.map(Endpoint::Host))
    }

    pub fn of_table(table: &Table) -> impl Iterator<Item = Endpoint> {
        let public = table.http.into_iter().chain(table.https).chain(table.peer_address).map(Endpoint::Host);
        public.chain(table.backends.iter().flat_map(Endpoint::of_backend))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Asks for a socket. The reply has none if it is for a host port that nobody has deposited.
    Borrow(Endpoint),
    /// Comes with a socket for the lender to keep.
    Deposit(Endpoint),
    /// Says that the proxy's table no longer has the socket.
    Release(Endpoint),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub error: Option<String>,
}

/// One end of a connection to the lender socket.
pub struct Channel(UnixStream);

impl Channel {
    pub fn listen(path: &Path) -> io::Result<UnixListener> {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        socket.listen(128)?;
        UnixListener::from_std(OwnedFd::from(socket).into())
    }

    pub async fn accept(listener: &UnixListener) -> io::Result<Channel> {
        Ok(Channel(listener.accept().await?.0))
    }

    pub fn connect(path: &Path) -> io::Result<Channel> {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
        socket.connect(&SockAddr::unix(path)?)?;
        Ok(Channel(UnixStream::from_std(OwnedFd::from(socket).into())?))
    }

    pub async fn send(&self, message: &impl Serialize, socket: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if socket.is_some() {
                control.push(SendAncillaryMessage::ScmRights(socket.as_slice()));
            }
            rustix::net::sendmsg(&self.0, &[IoSlice::new(&json)], &mut control, SendFlags::NOSIGNAL)?;
            Ok(())
        };
        self.0.async_io(Interest::WRITABLE, send).await
    }

    /// Returns the next packet and its descriptor. The end of the connection is an error.
    pub async fn receive(&self) -> io::Result<(Vec<u8>, Option<OwnedFd>)> {
        let receive = || {
            let mut packet = [0; PACKET_BYTES_MAX];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let buffers = &mut [IoSliceMut::new(&mut packet)];
            let length = rustix::net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let socket = match control.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(mut sockets)) => sockets.next(),
                _ => None,
            };
            Ok((packet[..length].to_vec(), socket))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }
}
