//! A task behind the proxy. Its answer is its name, unless the path asks for something else.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};

use super::host::run_id;
use super::until;
use crate::model::ingress::Target;
use crate::spec::AppProtocol;

pub struct App {
    pub address: SocketAddr,
    pub state: Arc<State>,
    task: JoinHandle<()>,
}

pub struct State {
    name: &'static str,
    protocol: AppProtocol,
    /// The heads of the requests, other than checks, with the port that each came from.
    pub requests: Mutex<Vec<(Parts, u16)>>,
    pub last_check: Mutex<Option<Parts>>,
    pub is_healthy: AtomicBool,
    /// `/fragile` closes its connection without an answer.
    pub is_fragile: AtomicBool,
    /// Counts the open connections that have had a request other than a check.
    pub connections: AtomicUsize,
    /// Each permit lets one `/wait` answer, or one `/stream` end.
    gate: Semaphore,
}

impl App {
    pub async fn start(name: &'static str, address: SocketAddr, protocol: AppProtocol) -> App {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(State {
            name,
            protocol,
            requests: Mutex::default(),
            last_check: Mutex::default(),
            is_healthy: true.into(),
            is_fragile: false.into(),
            connections: 0.into(),
            gate: Semaphore::new(0),
        });
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, shared.clone()));
            }
        });
        App { address, state, task }
    }

    pub fn target(&self) -> Target {
        let State { name, protocol, .. } = *self.state;
        Target { run: run_id(name), address: self.address, protocol, check: None, is_confirmed: true, hop: None }
    }

    /// Closes the listener and every connection at once.
    pub async fn kill(&mut self) {
        self.task.abort();
        (&mut self.task).await.unwrap_err();
    }

    pub fn count(&self) -> usize {
        self.state.requests.lock().unwrap().len()
    }

    pub fn last(&self) -> Parts {
        self.state.requests.lock().unwrap().last().unwrap().0.clone()
    }

    pub async fn has_had(&self, count: usize) {
        until("the application has the request", || self.count() >= count).await;
    }

    pub fn release(&self, count: usize) {
        self.state.gate.add_permits(count);
    }
}

async fn serve(stream: TcpStream, state: Arc<State>) {
    if state.protocol == AppProtocol::Tcp {
        return echo(stream).await;
    }
    let Ok(peer) = stream.peer_addr() else { return };
    stream.set_nodelay(true).unwrap();
    let is_counted = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        if request.uri().path() != "/healthz" && !is_counted.swap(true, Ordering::Relaxed) {
            state.connections.fetch_add(1, Ordering::Relaxed);
        }
        answer(request, peer.port(), state.clone())
    });
    let server = auto::Builder::new(TokioExecutor::new());
    let _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
    state.connections.fetch_sub(is_counted.into_inner().into(), Ordering::Relaxed);
}

/// Sends back what comes, and says goodbye once the client has closed its side.
async fn echo(stream: impl AsyncRead + AsyncWrite) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    if tokio::io::copy(&mut reader, &mut writer).await.is_ok() {
        let _ = writer.write_all(b"bye").await;
    }
}

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

async fn answer(mut request: Request<Incoming>, port: u16, state: Arc<State>) -> io::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let path = head.uri.path().to_owned();
    let name = Bytes::from(if head.method == "HEAD" { "" } else { state.name });
    if path == "/healthz" {
        *state.last_check.lock().unwrap() = Some(head);
    } else {
        state.requests.lock().unwrap().push((head, port));
    }
    let mut response = Response::builder();
    match path.as_str() {
        "/healthz" if !state.is_healthy.load(Ordering::Relaxed) => response = response.status(503),
        "/fragile" if state.is_fragile.load(Ordering::Relaxed) => return Err(io::ErrorKind::Other.into()),
        "/error" => response = response.status(500),
        "/hop" => {
            response = response.header("connection", "x-secret").header("x-secret", "1").header("keep-alive", "5")
        }
        "/wait" => state.gate.acquire().await.unwrap().forget(),
        "/early" => return Ok(Response::new(Body::default())),
        "/socket" => {
            tokio::spawn(async { echo(TokioIo::new(upgrade.await.unwrap())).await });
            response = response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
            return Ok(response.body(Body::default()).unwrap());
        }
        "/stream" => {
            let end = async move {
                state.gate.acquire().await.unwrap().forget();
                Bytes::from("end")
            };
            let frames = stream::iter([name]).chain(stream::once(end)).map(|bytes| Ok(Frame::data(bytes)));
            return Ok(Response::new(StreamBody::new(frames).boxed_unsync()));
        }
        "/endless" => {
            let frames = stream::repeat(Bytes::from(vec![0; 65_536])).map(|bytes| Ok(Frame::data(bytes)));
            return Ok(Response::new(StreamBody::new(frames).boxed_unsync()));
        }
        "/echo" => {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let frames = BodyStream::new(body).chain(stream::iter([Ok(Frame::trailers(trailers))]));
            return Ok(Response::new(StreamBody::new(frames).boxed_unsync()));
        }
        _ => {}
    }
    body.collect().await.map_err(io::Error::other)?;
    Ok(response.body(Full::new(name).map_err(|never| match never {}).boxed_unsync()).unwrap())
}
