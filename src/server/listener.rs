//! Serves routes on a listener, within limits. A connection has a task of its own, so one that stalls holds up no other.
//!
//! A listener at its limit still accepts: the client with the most connections loses one, an idle one if it has any.
//! So no one client can keep the others out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use itertools::Itertools;
use tokio::net::{TcpStream, UnixStream};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;
use tokio_io_timeout::TimeoutStream;
use tower::ServiceExt;

/// For the head of a request, and again for its body. A connection that is idle for this long is closed.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Limits {
    connections: usize,
    /// How long a client may leave an answer unread.
    stall: Duration,
}

impl Limits {
    /// Its reader may be a person with a pager.
    pub const SOCKET: Limits = Limits { connections: 4_096, stall: Duration::from_secs(3_600) };
    pub const TCP: Limits = Limits { connections: 256, stall: REQUEST_TIMEOUT };
}

/// Who is at the other end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Client {
    Address(Option<IpAddr>),
    Process(Option<i32>),
}

pub trait Peer {
    fn client(&self) -> Client;
}

impl Peer for TcpStream {
    fn client(&self) -> Client {
        Client::Address(self.peer_addr().ok().map(|address| address.ip()))
    }
}

impl Peer for UnixStream {
    fn client(&self) -> Client {
        Client::Process(self.peer_cred().ok().and_then(|peer| peer.pid()))
    }
}

struct Connection {
    client: Client,
    opened_at: Instant,
    /// It has sent a request that has no answer yet.
    is_busy: Arc<AtomicBool>,
    task: AbortHandle,
}

pub async fn serve(mut listener: impl Listener<Io: Peer>, routes: Router, limits: Limits) {
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::<Id, Connection>::new());
    loop {
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next_with_id() => drop(open.remove(&ended.map_or_else(|it| it.id(), |(id, ())| id))),
            (stream, _) = listener.accept() => {
                if open.len() >= limits.connections {
                    close_one(&mut open);
                }
                let (client, is_busy) = (stream.client(), Arc::new(AtomicBool::new(false)));
                let task = tasks.spawn(answer(stream, routes.clone(), limits, is_busy.clone()));
                open.insert(task.id(), Connection { client, opened_at: Instant::now(), is_busy, task });
                // A connection gets to send its request before a flood of others can close it.
                tokio::task::yield_now().await;
            }
        }
    }
}

/// Closes the oldest idle connection of the client that has the most, or else its oldest.
fn close_one(open: &mut HashMap<Id, Connection>) {
    let counts = open.values().counts_by(|connection| connection.client);
    let rank =
        |it: &Connection| (std::cmp::Reverse(counts[&it.client]), it.is_busy.load(Ordering::Relaxed), it.opened_at);
    let chosen = open.iter().min_by_key(|(_, connection)| rank(connection)).map(|(id, _)| *id);
    if let Some(connection) = chosen.and_then(|id| open.remove(&id)) {
        connection.task.abort();
    }
}

async fn answer<S>(stream: S, routes: Router, limits: Limits, is_busy: Arc<AtomicBool>)
where
    S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + 'static,
{
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(limits.stall));
    let service = hyper::service::service_fn(|request| {
        let is_busy = is_busy.clone();
        is_busy.store(true, Ordering::Relaxed);
        routes.clone().oneshot(request).inspect(move |_| is_busy.store(false, Ordering::Relaxed))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT).max_buf_size(64 << 10);
    // A client that goes away is no error of ours.
    let _ = http.serve_connection(TokioIo::new(Box::pin(stream)), service).with_upgrades().await;
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    async fn is_answered(stream: &mut TcpStream) -> bool {
        let mut answer = Vec::new();
        let _ = stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await;
        let _ = stream.read_to_end(&mut answer).await;
        answer.ends_with(b"hello")
    }

    #[tokio::test]
    async fn a_client_that_fills_the_listener_loses_its_own_connections() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, routes) = (listener.local_addr().unwrap(), Router::new().fallback(async || "hello"));
        tokio::spawn(serve(listener, routes, Limits { connections: 4, ..Limits::TCP }));
        let connect = async |from: &str| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(from.parse().unwrap()).unwrap();
            socket.connect(address).await.unwrap()
        };
        let mut early = connect("127.0.0.2:0").await;
        let mut idle = Vec::new();
        for _ in 0..20 {
            idle.push(connect("127.0.0.3:0").await);
        }
        assert!(is_answered(&mut connect("127.0.0.4:0").await).await);
        // Had the newcomer waited for a timeout, this older connection would have been closed by one too.
        assert!(is_answered(&mut early).await);
        assert!(!is_answered(&mut idle[0]).await);
    }
}
