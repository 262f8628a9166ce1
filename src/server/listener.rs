//! Accepts connections and serves a router on them, within limits on their number and their time.
//!
//! Each connection has its own task, so one that stalls delays no other. A listener that is at its limit still accepts
//! a new connection, and closes one of the client that has the most. So no single client can keep the others out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use itertools::Itertools;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::base::tls::peer_names;

/// How long a client may take to send the head of a request, and again to send its body. A connection that is idle for
/// this long is closed.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The limits of one listener.
#[derive(Clone, Copy)]
pub struct Limits {
    connections: usize,
    /// How long a client may leave a response unread.
    write_timeout: Duration,
}

impl Limits {
    /// The limits of the Unix socket. Its write timeout is long, because the reader may be a person with a pager.
    pub const SOCKET: Limits = Limits { connections: 4_096, write_timeout: Duration::from_secs(3_600) };
    /// The limits of a fleet's port, at which each host has a connection or two.
    pub const FLEET: Limits = Limits { connections: 8_192, ..Limits::SOCKET };
    /// The limits of the API's listener. Only a client with a token gets a response that is long enough to stall.
    pub const API: Limits = Limits { connections: 1_024, ..Limits::SOCKET };

    /// The limits of every other TCP port.
    pub const TCP: Limits = Limits { connections: 256, write_timeout: REQUEST_TIMEOUT };
}

/// Identifies the client at the other end of a connection, so that its connections can be counted together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ClientId {
    Address(Option<IpAddr>),
    Process(Option<i32>),
}

/// A connection that can identify its client.
pub trait Peer {
    fn client(&self) -> ClientId;
}

impl Peer for TcpStream {
    fn client(&self) -> ClientId {
        ClientId::Address(self.peer_addr().ok().map(|address| address.ip()))
    }
}

impl Peer for UnixStream {
    fn client(&self) -> ClientId {
        ClientId::Process(self.peer_cred().ok().and_then(|peer| peer.pid()))
    }
}

struct Connection {
    client: ClientId,
    opened_at: Instant,
    /// Whether the connection has a request that awaits its response.
    is_busy: Arc<AtomicBool>,
    task: AbortHandle,
}

/// Serves `routes` on `listener`. Never returns.
pub async fn serve(listener: impl Listener<Io: Peer>, routes: Router, limits: Limits) {
    accept(listener, limits, |stream, is_busy| serve_connection(stream, routes.clone(), limits, is_busy)).await
}

/// The names in the certificate of a request's client. There are none if it has shown no certificate.
#[derive(Clone)]
pub struct ClientNames(pub Vec<String>);

/// Does the same as [`serve`], with TLS. Each request has the [`ClientNames`] as an extension.
pub async fn serve_tls(listener: TcpListener, tls: TlsAcceptor, routes: Router, limits: Limits) {
    let serve = |stream: TcpStream, is_busy| {
        let _ = stream.set_nodelay(true);
        let (handshake, routes) = (tokio::time::timeout(REQUEST_TIMEOUT, tls.accept(stream)), routes.clone());
        async move {
            if let Ok(Ok(stream)) = handshake.await {
                let names = Extension(ClientNames(peer_names(stream.get_ref().1)));
                serve_connection(stream, Router::new().fallback_service(routes).layer(names), limits, is_busy).await;
            }
        }
    };
    accept(listener, limits, serve).await
}

async fn accept<L: Listener<Io: Peer>, F>(mut listener: L, limits: Limits, serve: impl Fn(L::Io, Arc<AtomicBool>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    let mut open = HashMap::<Id, Connection>::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            (stream, _) = listener.accept() => {
                if open.len() >= limits.connections {
                    evict_one(&mut open);
                }
                let client = stream.client();
                let is_busy = Arc::new(AtomicBool::new(false));
                let task = tasks.spawn(serve(stream, is_busy.clone()));
                open.insert(task.id(), Connection { client, opened_at: Instant::now(), is_busy, task });
                // This lets the new connection read its request before a flood of others can evict it.
                tokio::task::yield_now().await;
            }
        }
    }
}

/// Closes one connection of the client that has the most: its oldest idle one, or its oldest if all are busy.
fn evict_one(open: &mut HashMap<Id, Connection>) {
    let counts = open.values().counts_by(|connection| connection.client);
    let victim = open.values().min_by_key(|connection| {
        (Reverse(counts[&connection.client]), connection.is_busy.load(Ordering::Relaxed), connection.opened_at)
    });
    if let Some(victim) = victim {
        victim.task.abort();
        open.remove(&victim.task.id());
    }
}

pub(super) async fn serve_connection<S>(stream: S, routes: Router, limits: Limits, is_busy: Arc<AtomicBool>)
where
    S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + 'static,
{
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(limits.write_timeout));
    let service = hyper::service::service_fn(|request| {
        is_busy.store(true, Ordering::Relaxed);
        let response = routes.clone().oneshot(request);
        let is_busy = is_busy.clone();
        async move {
            let response = response.await;
            is_busy.store(false, Ordering::Relaxed);
            response
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    // An error here means that the client has gone or misbehaved, and the agent has nothing to do about that.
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
        let address = listener.local_addr().unwrap();
        let routes = Router::new().fallback(async || "hello");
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
        // If the new client had got in only through a timeout, this older connection would have timed out too.
        assert!(is_answered(&mut early).await);
        assert!(!is_answered(&mut idle[0]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stalls_in_the_head_of_its_request_is_disconnected() {
        let (mut client, server) = tokio::io::duplex(1024);
        let routes = Router::new().fallback(async || "hello");
        tokio::spawn(serve_connection(server, routes, Limits::SOCKET, Arc::default()));
        client.write_all(b"GET /api/v1/sta").await.unwrap();
        let mut response = String::new();
        let closed = tokio::time::timeout(2 * REQUEST_TIMEOUT, client.read_to_string(&mut response)).await;
        assert!(closed.is_ok() && !response.contains("200"), "{response}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_leaves_its_response_unread_is_disconnected() {
        let (mut client, server) = tokio::io::duplex(1024);
        let routes = Router::new().fallback(async || "x".repeat(100_000));
        client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let connection = serve_connection(server, routes, Limits::TCP, Arc::default());
        assert!(tokio::time::timeout(2 * REQUEST_TIMEOUT, connection).await.is_ok());
    }
}
