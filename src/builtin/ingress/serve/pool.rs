//! One worker's connections to one target.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::stream::Duplex;
use super::upload::Upload;
use crate::builtin::ingress::shared::{Descriptor, Descriptors, LiveTarget};

/// This leaves time for one lost SYN. A target on the same host that takes longer is gone or overloaded.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

/// A new connection costs little on one host, and an idle one can tie up a thread of the application.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// The most streams on one HTTP/2 connection, unless the target allows fewer.
const STREAMS_MAX: usize = 100;

/// The connection's window covers those of all its streams, so that one slow client cannot stall the others.
const STREAM_WINDOW: u32 = 256 * 1024;

/// The most bytes that are buffered in each direction of an HTTP/1.1 connection, and so in the head of an answer.
const BUFFER_BYTES: usize = 128 * 1024;

#[derive(Clone)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}

pub struct Pool {
    pub target: Arc<LiveTarget>,
    /// The idle HTTP/1.1 connections, with the one that was used last at the end.
    idle: RefCell<Vec<(http1::SendRequest<Upload>, Instant)>>,
    /// The HTTP/2 connections. Each open stream holds a reference to its own.
    multiplexed: RefCell<Vec<Rc<Multiplexed>>>,
}

pub struct Multiplexed {
    sender: http2::SendRequest<Upload>,
    streams_max: Rc<Cell<usize>>,
    used_at: Cell<Instant>,
}

/// A connection to a target, which one request has the use of.
pub enum Upstream {
    Http1(http1::SendRequest<Upload>),
    Http2(Rc<Multiplexed>),
}

impl Upstream {
    /// Sends a request. The error gives it back if no byte of it was sent.
    pub async fn send(
        &mut self,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Upload>>> {
        match self {
            Upstream::Http1(sender) => sender.try_send_request(request).await,
            Upstream::Http2(connection) => connection.sender.clone().try_send_request(request).await,
        }
    }
}

impl Pool {
    pub fn new(target: Arc<LiveTarget>) -> Pool {
        Pool { target, idle: RefCell::default(), multiplexed: RefCell::default() }
    }

    /// Takes a connection that is in use, or whose last answer began after `since`.
    pub fn reuse(&self, since: Option<Instant>) -> Option<Upstream> {
        let is_fresh = |used_at| since.is_none_or(|since| used_at > since);
        if !self.target.speaks_http2() {
            let mut idle = self.idle.borrow_mut();
            while let Some((sender, used_at)) = idle.pop() {
                if sender.is_ready() {
                    return is_fresh(used_at).then_some(Upstream::Http1(sender));
                }
            }
            return None;
        }
        let mut connections = self.multiplexed.borrow_mut();
        connections.retain(|one| !one.sender.is_closed() && (streams(one) > 0 || is_fresh(one.used_at.get())));
        let has_room = |one: &&Rc<Multiplexed>| streams(one) < one.streams_max.get();
        connections.iter().find(has_room).cloned().map(Upstream::Http2)
    }

    /// Takes back a connection whose exchange is complete. The target may count its idle time from `answered_at`,
    /// because the whole answer may have fitted in the socket's buffers.
    pub fn put_back(&self, upstream: Upstream, answered_at: Instant) {
        match upstream {
            Upstream::Http1(sender) if !self.target.has_left() && !sender.is_closed() => {
                self.idle.borrow_mut().push((sender, answered_at));
            }
            Upstream::Http1(_) => {}
            Upstream::Http2(connection) => connection.used_at.update(|used_at| used_at.max(answered_at)),
        }
    }

    /// Connects to the target, unless it leaves the table first. Its address may then be another container's.
    pub async fn connect(
        &self,
        descriptors: &Arc<Descriptors>,
        is_public: bool,
    ) -> io::Result<(impl Duplex + Send + use<>, Descriptor)> {
        let descriptor = descriptors.for_target(is_public).ok_or(io::ErrorKind::QuotaExceeded)?;
        let stream = tokio::select! {
            biased;
            () = self.target.left() => return Err(io::ErrorKind::ConnectionAborted.into()),
            connected = timeout(CONNECT_TIMEOUT, self.target.connect()) => connected??,
        };
        Ok((stream, descriptor))
    }

    /// Opens a connection in the target's version of HTTP.
    pub async fn open(&self, descriptors: &Arc<Descriptors>, is_public: bool) -> io::Result<Upstream> {
        let (stream, descriptor) = self.connect(descriptors, is_public).await?;
        let stream = TokioIo::new(stream);
        if !self.target.speaks_http2() {
            let handshake = http1::Builder::new().writev(false).max_buf_size(BUFFER_BYTES).handshake(stream);
            let (sender, connection) = handshake.await.map_err(io::Error::other)?;
            drive(connection.with_upgrades(), descriptor);
            return Ok(Upstream::Http1(sender));
        }
        let handshake = http2::Builder::new(LocalExecutor)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * STREAMS_MAX as u32)
            .max_send_buf_size(BUFFER_BYTES)
            .max_header_list_size(BUFFER_BYTES as u32)
            .handshake(stream);
        let (sender, mut connection) = handshake.await.map_err(io::Error::other)?;
        let streams_max = Rc::new(Cell::new(STREAMS_MAX));
        let allowed = streams_max.clone();
        let connection = poll_fn(move |cx| {
            allowed.set(connection.current_max_send_streams().min(STREAMS_MAX));
            Pin::new(&mut connection).poll(cx)
        });
        drive(connection, descriptor);
        let connection = Rc::new(Multiplexed { sender, streams_max, used_at: Cell::new(Instant::now()) });
        self.multiplexed.borrow_mut().push(connection.clone());
        Ok(Upstream::Http2(connection))
    }

    /// Closes the connections that have been idle for too long, and returns whether any may be left.
    pub fn close_expired(&self) -> bool {
        let is_kept = |used_at: Instant| used_at.elapsed() < IDLE_TIMEOUT;
        let (mut idle, mut multiplexed) = (self.idle.borrow_mut(), self.multiplexed.borrow_mut());
        idle.retain(|(_, used_at)| is_kept(*used_at));
        multiplexed.retain(|one| streams(one) > 0 || is_kept(one.used_at.get()));
        !idle.is_empty() || !multiplexed.is_empty() || self.target.open_requests() > 0
    }

    pub fn close_idle(&self) {
        self.idle.borrow_mut().clear();
        self.multiplexed.borrow_mut().retain(|one| streams(one) > 0);
    }
}

fn streams(connection: &Rc<Multiplexed>) -> usize {
    Rc::strong_count(connection) - 1
}

/// Runs a connection, whose errors reach its requests.
fn drive(connection: impl Future + 'static, descriptor: Descriptor) {
    spawn_local(async move {
        connection.await;
        drop(descriptor);
    });
}
