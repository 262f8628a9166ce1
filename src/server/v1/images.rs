//! The routes by which a client sends images to a host that has no registry.

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use futures::{StreamExt, TryStreamExt};

use super::extract::{JsonResult, QueryParams, docker_error};
use super::table::Table;
use crate::engine::EngineHandle;
use crate::model::ImageSummary;
use crate::model::api_v1::{ErrorCode, ImageQuery, ImageResponse};
use crate::ports::runtime::{ImageTransfer, RuntimeError};
use crate::server::access::Caller;

type Context = (Arc<dyn ImageTransfer>, EngineHandle);

pub fn table() -> Table<Context> {
    Table::new().get("/images", find, "Says what an image's name stands for on the host.").post(
        "/images",
        load,
        "Loads an image into the host's Docker.",
    )
}

async fn find(
    State((docker, _)): State<Context>,
    QueryParams(query): QueryParams<ImageQuery>,
) -> JsonResult<ImageResponse> {
    let (architecture, image) =
        tokio::try_join!(docker.architecture(), docker.summary(&query.name)).map_err(docker_error)?;
    Ok(Json(ImageResponse { architecture, image }))
}

async fn load(
    State((docker, engine)): State<Context>,
    caller: Caller,
    QueryParams(ImageQuery { name }): QueryParams<ImageQuery>,
    archive: Body,
) -> JsonResult<ImageSummary> {
    let archive = archive.into_data_stream().map_err(io::Error::other).boxed();
    docker.load(archive).await.map_err(|error| match error {
        RuntimeError::Refused(why) => ErrorCode::Invalid.because(format!("Docker cannot load image {name}: {why}")),
        error => docker_error(error),
    })?;
    caller.record(&engine, format!("load image {name}")).await?;
    let loaded = docker.summary(&name).await.map_err(docker_error)?;
    loaded
        .map(Json)
        .ok_or_else(|| ErrorCode::Invalid.because(format!("the archive has no image {name}; save it by that name")))
}
