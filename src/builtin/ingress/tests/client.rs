//! The proxy's clients: one that speaks HTTP, and one that sends whatever a test says.

use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::patiently;

pub type Body = UnsyncBoxBody<Bytes, Infallible>;

pub enum Http {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Http {
    pub async fn one(address: SocketAddr) -> Http {
        Http::over(Raw::connect(address).await.0, false).await
    }

    pub async fn two(address: SocketAddr) -> Http {
        Http::over(Raw::connect(address).await.0, true).await
    }

    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, is_http2: bool) -> Http {
        if is_http2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            Http::Two(sender)
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            Http::One(sender)
        }
    }

    /// Sends a request whose line is like `GET /path` or `POST shop.test/path`, and waits for the answer's head.
    pub async fn begin(&mut self, line: &str, headers: &[(&str, &str)], body: Body) -> Response<Incoming> {
        let (method, target) = line.split_once(' ').unwrap();
        let (host, path) = target.split_at(target.find('/').unwrap());
        let host = if host.is_empty() { "web" } else { host };
        let mut request = Request::builder().method(method);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = match self {
            Http::One(sender) => {
                sender.ready().await.unwrap();
                patiently(sender.send_request(request.uri(path).header("host", host).body(body).unwrap())).await
            }
            Http::Two(sender) => {
                patiently(sender.send_request(request.uri(format!("http://{host}{path}")).body(body).unwrap())).await
            }
        };
        response.unwrap()
    }

    pub async fn send(&mut self, line: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let body = Full::new(Bytes::from(body.to_owned())).boxed_unsync();
        let (head, body) = self.begin(line, headers, body).await.into_parts();
        let text = String::from_utf8(patiently(body.collect()).await.unwrap().to_bytes().to_vec()).unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub async fn ask(&mut self, line: &str) -> Reply {
        self.send(line, &[], "").await
    }

    /// Sends one request on a connection of its own.
    pub async fn once(address: SocketAddr, line: &str) -> Reply {
        Http::one(address).await.ask(line).await
    }

    pub fn in_background(address: SocketAddr, line: &'static str) -> JoinHandle<Reply> {
        tokio::spawn(Http::once(address, line))
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Http::One(sender) => sender.is_closed(),
            Http::Two(sender) => sender.is_closed(),
        }
    }
}

pub struct Raw(pub TcpStream);

impl Raw {
    pub async fn connect(address: SocketAddr) -> Raw {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Raw(stream)
    }

    pub async fn sending(address: SocketAddr, text: &str) -> Raw {
        let mut raw = Raw::connect(address).await;
        raw.send(text).await;
        raw
    }

    pub async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// Reads up to the end of a text.
    pub async fn expect(&mut self, end: &str) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(end.as_bytes()) {
            let byte = patiently(self.0.read_u8()).await;
            bytes.push(byte.unwrap_or_else(|_| panic!("no {end:?} in {:?}", String::from_utf8_lossy(&bytes))));
        }
        String::from_utf8(bytes).unwrap()
    }

    /// Reads until the proxy closes the connection.
    pub async fn rest(mut self) -> String {
        let mut bytes = Vec::new();
        let _ = patiently(self.0.read_to_end(&mut bytes)).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub async fn websocket(address: SocketAddr) -> Raw {
        let head = "GET /socket HTTP/1.1\r\nHost: web\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n";
        let mut raw = Raw::sending(address, head).await;
        let answer = raw.expect("\r\n\r\n").await;
        assert!(answer.starts_with("HTTP/1.1 101") && answer.contains("upgrade: websocket"), "{answer}");
        raw
    }
}
