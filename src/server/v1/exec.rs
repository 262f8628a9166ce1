//! `POST /exec`: starts the command, upgrades the connection, and relays frames between the two.

use std::io;

use axum::Extension;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{SinkExt, StreamExt, TryStreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::Framed;

use super::Api;
use super::extract::JsonBody;
use crate::model::api_v1::{ApiError, EXEC_PROTOCOL, ErrorCode, ExecRequest, Frame, FrameCodec};
use crate::ports::runtime::{Exec, ExecSession};

pub async fn exec(
    State(api): State<Api>,
    upgrade: Option<Extension<OnUpgrade>>,
    JsonBody(ExecRequest { target, container, command }): JsonBody<ExecRequest>,
) -> Result<Response, ApiError> {
    let unasked = || ErrorCode::Invalid.because(format!("ask for an upgrade to {EXEC_PROTOCOL}"));
    let Extension(upgrade) = upgrade.ok_or_else(unasked)?;
    let session = api.exec.exec(&api.engine.exec_target(target, container).await?, command).await;
    let session = session.map_err(|error| ErrorCode::Docker.because(format!("Docker could not run it: {error}")))?;
    tokio::spawn(async move { relay(&*api.exec, session, upgrade.await.ok()?).await.ok() });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, EXEC_PROTOCOL)])
        .into_response())
}

async fn relay(
    exec: &dyn Exec,
    ExecSession { id, mut input, mut output }: ExecSession,
    connection: Upgraded,
) -> io::Result<()> {
    let (mut to_client, mut from_client) = Framed::new(TokioIo::new(connection), FrameCodec::default()).split();
    let inward = async {
        while let Some(frame) = from_client.try_next().await? {
            // A command that has stopped reading may still have something to say.
            let _ = match frame {
                Frame::Input(bytes) if bytes.is_empty() => input.shutdown().await,
                Frame::Input(bytes) => input.write_all(&bytes).await,
                Frame::Resize(size) => {
                    exec.resize(&id, size).await;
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
                Ok(None) | Err(_) => break exec.exit_code(&id).await,
            }
        };
        to_client.send(ended.map_or_else(|error| Frame::Failed(error.to_string()), Frame::Exit)).await
    };
    tokio::select! {
        gone = inward => gone,
        ended = outward => ended,
    }
}
