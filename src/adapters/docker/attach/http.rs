//! The requests to Docker whose answer is a container's output. bollard guesses from the output itself whether that
//! has frames, and so garbles a terminal's, which it also searches for a newline from the start after each read.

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

use crate::adapters::docker::error::Failure;
use crate::base::clock::Roughly;
use crate::ports::runtime::{Result, RuntimeError, SLOW};

pub fn unavailable(error: impl ToString) -> RuntimeError {
    RuntimeError::Unavailable(error.to_string())
}

pub async fn get(address: &str, path: &str) -> Result<impl AsyncRead + Send + use<>> {
    let body = send(address, Request::get(path)).await?.into_body();
    Ok(StreamReader::new(TryStreamExt::map_err(body.into_data_stream(), io::Error::other)))
}

pub async fn upgrade(address: &str, path: &str) -> Result<TokioIo<Upgraded>> {
    let request = Request::post(path).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "tcp");
    hyper::upgrade::on(send(address, request).await?).await.map(TokioIo::new).map_err(unavailable)
}

async fn send(address: &str, request: Builder) -> Result<Response<Incoming>> {
    #[derive(Deserialize)]
    struct RequestError {
        message: String,
    }
    let exchange = async {
        let request = request.header(header::HOST, "docker").body(Empty::new()).map_err(unavailable)?;
        let answer = connect(address).await.map_err(unavailable)?.send_request(request).await.map_err(unavailable)?;
        let status = answer.status();
        if status.is_success() || status.is_informational() {
            return Ok(answer);
        }
        let body = answer.into_body().collect().await.map_err(unavailable)?.to_bytes();
        let message = serde_json::from_slice(&body)
            .map_or_else(|_| String::from_utf8_lossy(&body).into_owned(), |RequestError { message }| message);
        let error = bollard::errors::Error::DockerResponseServerError { status_code: status.as_u16(), message };
        Err(Failure::Client(error).into())
    };
    tokio::time::timeout(SLOW, exchange)
        .await
        .map_err(|_| unavailable(format!("no answer within {}", Roughly(SLOW))))?
}

async fn connect(address: &str) -> io::Result<SendRequest<Empty<Bytes>>> {
    match address.split_once("://") {
        Some(("unix", path)) => speak(UnixStream::connect(path).await?).await,
        Some(("tcp" | "http", host)) => speak(TcpStream::connect(host.trim_end_matches('/')).await?).await,
        _ => Err(io::Error::other(format!("{address} is neither a unix:// nor a tcp:// address"))),
    }
}

async fn speak(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> io::Result<SendRequest<Empty<Bytes>>> {
    let (sender, connection) = handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
