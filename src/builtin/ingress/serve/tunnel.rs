//! Carries the bytes of a TCP connection or a WebSocket in both directions.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper_util::rt::TokioIo;
use tokio::io::ReadBuf;

use super::balancer::Balancer;
use super::client::Client;
use super::progress::{Progress, earlier};
use super::request::Upgrade;
use super::search::Search;
use super::stream::{Duplex, Stream};
use super::worker::Worker;

/// How long a client may be quiet once the target has closed its side. The target may have died, and a client that
/// never notices would otherwise count as an open request for ever.
const TARGET_CLOSED_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn tcp(worker: &Worker, client: &Client, mut stream: impl Duplex, balancer: Rc<Balancer>) {
    client.open_requests.set(1);
    let service = balancer.backend.spec.service.clone();
    worker.record(|records| records.tally.count_connection(&service));
    let mut search = Search::new(balancer, client.last_hop());
    while let Some(lease) = search.next(worker).await {
        match Box::pin(lease.connect(&worker.shared.descriptors, client.is_public)).await {
            Ok((mut target, _descriptor)) => return carry(client, &mut stream, &mut target).await,
            Err(_) => search.avoid(lease),
        }
    }
    worker.record(|records| records.tally.count_error(&service));
}

pub async fn websocket(worker: &Worker, client: &Client, stream: &mut Stream, upgrade: Upgrade) {
    let Upgrade { target, lease: _lease } = upgrade;
    if let Some(Ok(target)) = client.progress.within(target).await {
        let _descriptor = worker.shared.descriptors.count();
        carry(client, stream, &mut TokioIo::new(target)).await;
    }
}

async fn carry(client: &Client, near: &mut dyn Duplex, far: &mut dyn Duplex) {
    let (progress, idle_timeout) = (&*client.progress, client.idle_timeout.get());
    progress.limit(idle_timeout, None);
    let (mut inward, mut outward) = (Direction::default(), Direction::default());
    let both = poll_fn(|cx| {
        let was_open = !outward.is_closed;
        let is_inward_done = inward.poll(cx, near, far, progress)?.is_ready();
        let is_outward_done = outward.poll(cx, far, near, progress)?.is_ready();
        if was_open && is_outward_done {
            progress.limit(earlier(idle_timeout, Some(TARGET_CLOSED_TIMEOUT)), None);
        }
        if is_inward_done && is_outward_done { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
    });
    progress.within(both).await;
}

/// One direction of a tunnel. Unlike tokio's `copy`, it holds a buffer only while the receiver is behind.
#[derive(Default)]
struct Direction {
    unsent: Bytes,
    has_ended: bool,
    is_closed: bool,
}

impl Direction {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut dyn Duplex,
        to: &mut dyn Duplex,
        progress: &Progress,
    ) -> Poll<io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); 64 * 1024];
        while !self.has_ended {
            while !self.unsent.is_empty() {
                match ready!(Pin::new(&mut *to).poll_write(cx, &self.unsent))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => self.unsent.advance(written),
                }
                progress.touch();
            }
            self.unsent = Bytes::new();
            let mut buffer = ReadBuf::uninit(&mut space);
            if Pin::new(&mut *from).poll_read(cx, &mut buffer)?.is_pending() {
                // TLS may still hold what it has been given.
                ready!(Pin::new(&mut *to).poll_flush(cx))?;
                return Poll::Pending;
            }
            progress.touch();
            match buffer.filled() {
                [] => self.has_ended = true,
                bytes => match Pin::new(&mut *to).poll_write(cx, bytes)? {
                    Poll::Ready(written) => self.unsent = Bytes::copy_from_slice(&bytes[written..]),
                    Poll::Pending => self.unsent = Bytes::copy_from_slice(bytes),
                },
            }
        }
        if !self.is_closed {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.is_closed = true;
        }
        Poll::Ready(Ok(()))
    }
}
