//! Puts the whole native API together from its tables, and serves it on the network.

pub mod identity;
pub mod listener;
#[cfg(test)]
mod tests;

use std::path::Path;

use axum::Json;
use axum::extract::State;
use serde_json::Value;

use super::{fleet, stacks_dir};
use crate::model::api_v1::{ApplyResult, ErrorCode, ReloadRequest};
use crate::server::access::Caller;
use crate::server::v1::{self, Api, JsonBody, JsonResult, Table, openapi};

/// The routes that need more than the server's layer has.
pub fn table() -> Table<Api> {
    Table::new().post("/reload", reload, "Has the agent read its stacks directory, and apply it.").get(
        "/openapi.json",
        async |_: Caller| Json(document()),
        "Describes this API in OpenAPI 3.1.",
    )
}

fn document() -> Value {
    let tables = [
        v1::table().into_operations(),
        v1::attach::table().into_operations(),
        v1::images::table().into_operations(),
        v1::tokens::table().into_operations(),
        table().into_operations(),
        fleet::table().into_operations(),
    ];
    openapi::document(&Vec::from_iter(tables.into_iter().flatten()))
}

async fn reload(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<ReloadRequest>,
) -> JsonResult<ApplyResult> {
    let dir =
        api.engine.snapshot().host.stacks_dir.clone().ok_or_else(|| ErrorCode::Invalid.because(stacks_dir::NOT_SET))?;
    let engine = caller.asks(&api.engine, "reload the stacks directory");
    let result = stacks_dir::reload(&engine, Path::new(&dir), &request, caller.name).await?;
    if !request.dry_run {
        api.certificates.note_apply();
    }
    Ok(Json(result))
}
