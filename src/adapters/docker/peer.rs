//! Finds the process that serves Docker's API on a Unix socket.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the server's pid, which is 0 if the server is in another pid namespace.
pub async fn server_pid(path: &str) -> Option<i32> {
    let mut socket = UnixStream::connect(path).await.ok()?;
    let creator = socket.peer_cred().ok()?.pid()?;
    if creator == 0 {
        return Some(0);
    }
    // The peer credentials name the process that created the socket. Under socket activation that is systemd, so the
    // process that answers a request is preferred.
    match tokio::time::timeout(PING_TIMEOUT, responder_pid(&mut socket)).await {
        Ok(Ok(Some(responder))) => Some(responder),
        _ => Some(creator),
    }
}

/// Sends a ping, and has the kernel report which process wrote the response.
async fn responder_pid(socket: &mut UnixStream) -> io::Result<Option<i32>> {
    sockopt::set_socket_passcred(&*socket, true)?;
    socket.write_all(b"GET /_ping HTTP/1.0\r\n\r\n").await?;
    let receive = || {
        let mut response = [0; 1024];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = recvmsg(&*socket, &mut [IoSliceMut::new(&mut response)], &mut control, RecvFlags::empty())?;
        // At the end of the stream nothing was written, so the credentials name no process.
        if received.bytes == 0 {
            return Ok(None);
        }
        Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmCredentials(writer) => Some(writer.pid.as_raw_nonzero().get()),
            _ => None,
        }))
    };
    socket.async_io(Interest::READABLE, receive).await
}
