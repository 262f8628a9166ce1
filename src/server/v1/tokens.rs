//! The routes that manage tokens.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};

use super::extract::{JsonBody, JsonResult, parse_name};
use super::table::Table;
use crate::engine::EngineHandle;
use crate::model::api_v1::{CreateTokenRequest, CreatedToken, TokenSummary};
use crate::server::access::{Caller, Tokens};

type Context = (Arc<Tokens>, EngineHandle);

pub fn table() -> Table<Context> {
    Table::new()
        .get("/tokens", list, "Lists the tokens, without their secrets.")
        .post("/tokens", create, "Creates a token.")
        .delete("/tokens/{name}", revoke, "Revokes a token, and ends the streams that it has open.")
}

async fn list(State((tokens, _)): State<Context>) -> Json<Vec<TokenSummary>> {
    Json(tokens.list())
}

async fn create(
    State((tokens, engine)): State<Context>,
    caller: Caller,
    JsonBody(request): JsonBody<CreateTokenRequest>,
) -> JsonResult<CreatedToken> {
    let kind = if request.read_only { "read-only token" } else { "token" };
    let created = tokens.create(request, caller.name.clone(), engine.now()).await?;
    caller.record(&engine, format!("create {kind} {}", created.name)).await?;
    Ok(Json(created))
}

async fn revoke(
    State((tokens, engine)): State<Context>,
    caller: Caller,
    Path(name): Path<String>,
) -> JsonResult<TokenSummary> {
    let revoked = tokens.revoke(&parse_name(&name)?).await?;
    caller.record(&engine, format!("revoke token {name}")).await?;
    Ok(Json(revoked))
}
