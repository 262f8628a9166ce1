//! `exec`: the connection is upgraded, and then carries frames both ways. A frame is its length in four bytes,
//! big-endian, and then a byte for its kind and its content.

use std::io;

use axum::Extension;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, Bytes, BytesMut};
use futures::{SinkExt, StreamExt, TryStreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{Decoder, Encoder, Framed, LengthDelimitedCodec};

use super::Api;
use super::extract::JsonBody;
use super::wire::{ApiError, ErrorCode, Exec};
use crate::adapters::docker::{Docker, Session};
use crate::ports::runtime::Stream;

pub const PROTOCOL: &str = "longshore-exec";

pub type Channel = Framed<TokioIo<Upgraded>, Frames>;

#[derive(Debug)]
pub enum Frame {
    /// An empty one ends the input.
    Input(Bytes),
    Output(Stream, Bytes),
    /// Rows and columns.
    Resize([u16; 2]),
    Exit(i32),
    Failed(String),
}

#[derive(Default)]
pub struct Frames(LengthDelimitedCodec);

pub fn channel(upgraded: Upgraded) -> Channel {
    Framed::new(TokioIo::new(upgraded), Frames::default())
}

impl Encoder<Frame> for Frames {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, buffer: &mut BytesMut) -> io::Result<()> {
        let (kind, content): (u8, Vec<u8>) = match frame {
            Frame::Input(bytes) => (0, bytes.into()),
            Frame::Output(Stream::Stdout, bytes) => (1, bytes.into()),
            Frame::Output(Stream::Stderr, bytes) => (2, bytes.into()),
            Frame::Resize(size) => (3, size.map(u16::to_be_bytes).concat()),
            Frame::Exit(code) => (4, code.to_be_bytes().into()),
            Frame::Failed(why) => (5, why.into()),
        };
        self.0.encode(Bytes::from([vec![kind], content].concat()), buffer)
    }
}

impl Decoder for Frames {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut content) = self.0.decode(buffer)?.map(BytesMut::freeze) else { return Ok(None) };
        Ok(Some(match content.try_get_u8()? {
            0 => Frame::Input(content),
            1 => Frame::Output(Stream::Stdout, content),
            2 => Frame::Output(Stream::Stderr, content),
            3 => Frame::Resize([content.try_get_u16()?, content.try_get_u16()?]),
            4 => Frame::Exit(content.try_get_i32()?),
            5 => Frame::Failed(String::from_utf8_lossy(&content).into_owned()),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }))
    }
}

pub async fn exec(
    State(api): State<Api>,
    upgrade: Option<Extension<OnUpgrade>>,
    JsonBody(Exec { target, container, command }): JsonBody<Exec>,
) -> Result<Response, ApiError> {
    let unasked = || ErrorCode::Invalid.because(format!("ask for an upgrade to {PROTOCOL}"));
    let Extension(upgrade) = upgrade.ok_or_else(unasked)?;
    let session = api.docker.exec(&api.engine.exec_target(target, container).await?, command).await;
    let session = session.map_err(|error| ErrorCode::Docker.because(format!("Docker could not run it: {error}")))?;
    tokio::spawn(async move { relay(&api.docker, session, channel(upgrade.await.ok()?)).await.ok() });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)])
        .into_response())
}

async fn relay(docker: &Docker, Session { id, mut input, mut output }: Session, channel: Channel) -> io::Result<()> {
    let (mut to_client, mut from_client) = channel.split();
    let inward = async {
        while let Some(frame) = from_client.try_next().await? {
            // A command that has stopped reading may still have something to say.
            let _ = match frame {
                Frame::Input(bytes) if bytes.is_empty() => input.shutdown().await,
                Frame::Input(bytes) => input.write_all(&bytes).await,
                Frame::Resize(size) => {
                    docker.resize(&id, size).await;
                    continue;
                }
                _ => continue,
            };
        }
        Ok(())
    };
    let outward = async {
        let ended = loop {
            match output.try_next().await {
                Ok(Some((stream, bytes))) => to_client.send(Frame::Output(stream, bytes)).await?,
                // Docker resets the connection of a command that has left input unread.
                Ok(None) | Err(_) => break docker.exit_code(&id).await,
            }
        };
        to_client.send(ended.map_or_else(|error| Frame::Failed(error.to_string()), Frame::Exit)).await
    };
    tokio::select! {
        gone = inward => gone,
        ended = outward => ended,
    }
}
