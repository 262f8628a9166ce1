//! Sends the requests whose response is a container's output, without bollard.
//!
//! bollard guesses from the output itself whether it has frames, and so garbles the output of a terminal. It also
//! searches that output for a newline from the start after every read.

use std::io;

use bytes::Bytes;
use futures::TryStreamExt;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::http::request::Builder;
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::io::StreamReader;

use super::error::CallError;
use crate::ports::runtime::{Result, RuntimeError, WRITE_TIMEOUT};

/// The body of one of Docker's error responses.
#[derive(Deserialize)]
struct ErrorBody {
    message: String,
}

/// Reports a transport error.
pub fn unavailable(error: impl ToString) -> RuntimeError {
    RuntimeError::Unavailable(error.to_string())
}

/// Sends a GET request, and returns the body of the response.
pub async fn get(address: &str, path: &str) -> Result<impl AsyncRead + Send + use<>> {
    let body = send(address, Request::get(path)).await?.into_body();
    Ok(StreamReader::new(TryStreamExt::map_err(body.into_data_stream(), io::Error::other)))
}

/// Sends a POST request that upgrades the connection to a raw stream, and returns that stream.
pub async fn upgrade(address: &str, path: &str) -> Result<TokioIo<Upgraded>> {
    let request = Request::post(path).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "tcp");
    hyper::upgrade::on(send(address, request).await?).await.map(TokioIo::new).map_err(unavailable)
}

async fn send(address: &str, request: Builder) -> Result<Response<Incoming>> {
    let exchange = async {
        let request = request.header(header::HOST, "docker").body(Empty::new()).map_err(unavailable)?;
        let response = connect(address).await.map_err(unavailable)?.send_request(request).await.map_err(unavailable)?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let body = response.into_body().collect().await.map_err(unavailable)?.to_bytes();
        let message = match serde_json::from_slice(&body) {
            Ok(ErrorBody { message }) => message,
            Err(_) => String::from_utf8_lossy(&body).into_owned(),
        };
        let error = bollard::errors::Error::DockerResponseServerError { status_code: status.as_u16(), message };
        Err(CallError::Client(error).into())
    };
    tokio::time::timeout(WRITE_TIMEOUT, exchange)
        .await
        .map_err(|_| RuntimeError::from(CallError::Timeout(WRITE_TIMEOUT)))?
}

async fn connect(address: &str) -> io::Result<SendRequest<Empty<Bytes>>> {
    match address.split_once("://") {
        Some(("unix", path)) => start_http(UnixStream::connect(path).await?).await,
        Some(("tcp" | "http", host)) => start_http(TcpStream::connect(host.trim_end_matches('/')).await?).await,
        _ => Err(io::Error::other(format!("{address} is neither a unix:// nor a tcp:// address"))),
    }
}

async fn start_http(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<SendRequest<Empty<Bytes>>> {
    let (sender, connection) = handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
