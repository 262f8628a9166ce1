//! Finds the process behind a Unix socket that speaks Docker's API.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

const PATIENCE: Duration = Duration::from_secs(2);

/// 0 is one in another pid namespace.
pub async fn process(path: &str) -> Option<i32> {
    let mut socket = UnixStream::connect(path).await.ok()?;
    match socket.peer_cred().ok()?.pid()? {
        0 => Some(0),
        // A socket's peer is whoever made it, which under socket activation is systemd.
        maker => match tokio::time::timeout(PATIENCE, answerer(&mut socket)).await {
            Ok(Ok(Some(answerer))) => Some(answerer),
            _ => Some(maker),
        },
    }
}

/// The kernel says which process wrote what is received.
async fn answerer(socket: &mut UnixStream) -> io::Result<Option<i32>> {
    sockopt::set_socket_passcred(&*socket, true)?;
    socket.write_all(b"GET /_ping HTTP/1.0\r\n\r\n").await?;
    let receive = || {
        let (mut answer, mut space) = ([0; 1024], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = recvmsg(&*socket, &mut [IoSliceMut::new(&mut answer)], &mut control, RecvFlags::empty())?;
        // The end of the stream has no writer.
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
