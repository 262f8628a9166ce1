//! The routes by which a client on another machine attaches to a container. A client on the host asks Docker itself.

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::codec::Framed;

use super::extract::{JsonBody, JsonResult, docker_error};
use super::table::Table;
use super::upgrade::{Switched, Upgrade};
use crate::model::api_v1::{
    ApiError, ContainerResponse, EXEC_PROTOCOL, ErrorCode, Frame, FrameCodec, INPUT_PROTOCOL, OutputRequest,
    ResizeRequest,
};
use crate::model::{ContainerPhase, RuntimeId, Stream};
use crate::ports::runtime::{self, Attach, Backlog, read_output};

type Docker = State<Arc<dyn Attach>>;

pub fn table() -> Table<Arc<dyn Attach>> {
    Table::new()
        .get("/containers/{id}", phase, "Says how far the container with this `runtimeId` has come.")
        .post("/containers/{id}/output", output, "Streams a container's output. It needs `Upgrade: longshore-exec`.")
        .post("/containers/{id}/input", input, "Opens a container's input. It needs `Upgrade: longshore-input`.")
        .post("/containers/{id}/resize", resize, "Sets the size of a container's terminal.")
}

/// The id becomes part of a path in Docker's API, so nothing else may pass for one.
fn parse_id(text: &str) -> Result<RuntimeId, ApiError> {
    if text.len() != 64 || hex::decode(text).is_err() {
        return Err(ErrorCode::Invalid.because("this is not a container's id; give the whole `runtimeId`"));
    }
    Ok(text.into())
}

async fn phase(State(docker): Docker, Path(id): Path<String>) -> JsonResult<ContainerResponse> {
    let phase = docker.phase(&parse_id(&id)?).await.map_err(docker_error)?;
    Ok(Json(ContainerResponse { phase, now: docker.now() }))
}

async fn resize(
    State(docker): Docker,
    Path(id): Path<String>,
    JsonBody(size): JsonBody<ResizeRequest>,
) -> JsonResult<()> {
    docker.resize(&parse_id(&id)?, [size.rows, size.columns]).await.map(Json).map_err(docker_error)
}

async fn input(State(docker): Docker, Path(id): Path<String>, upgrade: Upgrade) -> Result<Switched, ApiError> {
    let switch = upgrade.to(INPUT_PROTOCOL)?;
    let mut input = docker.input(&parse_id(&id)?).await.map_err(docker_error)?;
    Ok(switch.then(move |mut connection| async move {
        tokio::io::copy(&mut connection, &mut input).await?;
        input.shutdown().await
    }))
}

async fn output(
    State(docker): Docker,
    Path(id): Path<String>,
    upgrade: Upgrade,
    JsonBody(request): JsonBody<OutputRequest>,
) -> Result<Switched, ApiError> {
    let (switch, id) = (upgrade.to(EXEC_PROTOCOL)?, parse_id(&id)?);
    let chunks = docker.output(&id, request.terminal).await.map_err(docker_error)?;
    Ok(switch.then(move |connection| async move { relay_output(&*docker, &id, chunks, connection).await }))
}

/// Reads ahead of a slow link, because Docker soon drops what a container that has exited has left unread. The last
/// frame says whether the output is whole.
async fn relay_output(
    docker: &dyn Attach,
    id: &RuntimeId,
    chunks: BoxStream<'static, runtime::Result<(Stream, Bytes)>>,
    connection: impl AsyncRead + AsyncWrite,
) -> io::Result<()> {
    let (mut to_client, mut from_client) = Framed::new(connection, FrameCodec::default()).split();
    let (backlog, (queue, mut queued)) = (&Backlog::default(), mpsc::unbounded_channel());
    let read = async move {
        let deliver = |stream, bytes: Bytes| {
            backlog.add(bytes.len());
            let _ = queue.send(Frame::Output(stream, bytes));
        };
        let summary = read_output(docker, id, chunks, backlog, deliver, std::future::pending()).await;
        let is_late = match docker.phase(id).await {
            Ok(Some(ContainerPhase::Exited { at: Some(at) })) => summary.was_too_late_for(at),
            _ => false,
        };
        let _ = queue.send(match summary.error {
            Some(error) => Frame::Failed(error.to_string()),
            None if is_late => Frame::Failed("the agent has read the output too late".to_owned()),
            None => Frame::Exit(0),
        });
        Ok(())
    };
    let write = async {
        while let Some(frame) = queued.recv().await {
            let bytes = if let Frame::Output(_, bytes) = &frame { bytes.len() } else { 0 };
            to_client.send(frame).await?;
            backlog.remove(bytes);
        }
        io::Result::Ok(())
    };
    tokio::select! {
        relayed = async { tokio::try_join!(read, write) } => relayed.map(drop),
        // The client sends nothing, so this is the end of its connection.
        _ = from_client.next() => Ok(()),
    }
}
