//! `POST /exec`: starts the command, upgrades the connection, and relays frames between the two.

use std::io;

use axum::extract::State;
use futures::{SinkExt, StreamExt, TryStreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::Framed;

use super::Api;
use super::extract::JsonBody;
use super::upgrade::{Switched, Upgrade};
use crate::model::api_v1::{ApiError, EXEC_PROTOCOL, ErrorCode, ExecRequest, Frame, FrameCodec};
use crate::ports::runtime::{Exec, ExecSession};
use crate::server::access::Caller;

pub async fn exec(
    State(api): State<Api>,
    caller: Caller,
    upgrade: Upgrade,
    JsonBody(request): JsonBody<ExecRequest>,
) -> Result<Switched, ApiError> {
    let switch = upgrade.to(EXEC_PROTOCOL)?;
    let action = request.action();
    let id = api.engine.exec_target(request.target, request.container).await?;
    let session = api.exec.exec(&id, request.command).await;
    let session = session.map_err(|error| ErrorCode::Docker.because(format!("Docker could not run it: {error}")))?;
    caller.record(&api.engine, action).await?;
    Ok(switch.then(move |connection| async move { relay(&*api.exec, session, connection).await }))
}

/// Relays frames in both directions, until the command ends or the client goes away.
async fn relay(
    exec: &dyn Exec,
    ExecSession { id, mut input, mut output }: ExecSession,
    connection: TokioIo<Upgraded>,
) -> io::Result<()> {
    let (mut to_client, mut from_client) = Framed::new(connection, FrameCodec::default()).split();
    let relay_input = async {
        while let Some(frame) = from_client.try_next().await? {
            // A failed write is ignored, because a command that has stopped reading may still have output.
            match frame {
                Frame::Input(bytes) if bytes.is_empty() => {
                    let _ = input.shutdown().await;
                }
                Frame::Input(bytes) => {
                    let _ = input.write_all(&bytes).await;
                }
                Frame::Resize(size) => exec.resize(&id, size).await,
                Frame::Output(..) | Frame::Exit(_) | Frame::Failed(_) => {}
            }
        }
        Ok(())
    };
    let relay_output = async {
        // An error ends the output too, because Docker resets the connection of a command that has left input unread.
        while let Ok(Some((stream, bytes))) = output.try_next().await {
            to_client.send(Frame::Output(stream, bytes)).await?;
        }
        let last_frame = match exec.exit_code(&id).await {
            Ok(code) => Frame::Exit(code),
            Err(error) => Frame::Failed(error.to_string()),
        };
        to_client.send(last_frame).await
    };
    tokio::select! {
        result = relay_input => result,
        result = relay_output => result,
    }
}
