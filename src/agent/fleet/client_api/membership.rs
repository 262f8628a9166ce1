//! The handlers that make, join, leave, back up and recover a fleet.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::Value;

use super::{Context, change};
use crate::agent::fleet::enrolment::{self, Token};
use crate::agent::fleet::running;
use crate::model;
use crate::model::api_v1::{ApiError, ErrorCode};
use crate::model::fleet::{Command, InitRequest, JoinRequest, LeaveRequest, Profile, RecoverRequest, TokenRequest};
use crate::server::access::Caller;
use crate::server::v1::{JsonBody, JsonResult};

/// Runs a change of the membership in a task of its own, so that a client that disconnects cannot leave it half done.
async fn to_its_end<T: Send + 'static, F>(
    context: Arc<running::Context>,
    caller: Caller,
    action: &'static str,
    change: impl FnOnce(Arc<running::Context>) -> F,
) -> JsonResult<T>
where
    F: Future<Output = Result<T, ApiError>> + Send + 'static,
{
    let change = change(context.clone());
    let recorded = async move {
        let answer = change.await?;
        caller.record(&context.engine, action).await?;
        Ok(Json(answer))
    };
    tokio::spawn(recorded).await.unwrap_or_else(|_| Err(model::RequestError::Gone.into()))
}

pub async fn is_manager(State(context): Context) -> Json<bool> {
    Json(context.saved.membership.borrow().as_ref().is_some_and(|membership| membership.manager.is_some()))
}

pub async fn init(
    State(context): Context,
    caller: Caller,
    JsonBody(request): JsonBody<InitRequest>,
) -> JsonResult<Profile> {
    to_its_end(context, caller, "make a fleet", async |context| enrolment::init(&context, request).await).await
}

pub async fn join(
    State(context): Context,
    caller: Caller,
    JsonBody(request): JsonBody<JoinRequest>,
) -> JsonResult<Profile> {
    to_its_end(context, caller, "join a fleet", async |context| enrolment::join(&context, request).await).await
}

pub async fn leave(
    State(context): Context,
    caller: Caller,
    JsonBody(LeaveRequest { force }): JsonBody<LeaveRequest>,
) -> JsonResult<()> {
    let running = context.running().await?;
    let orders = context.saved.orders.borrow().clone();
    let others = orders
        .hosts
        .iter()
        .filter(|(id, host)| **id != running.member.host && host.state != model::fleet::HostState::Removed);
    if !force && (running.leading.is_none() || others.count() > 0 || !orders.workloads.is_empty()) {
        let message = "the fleet still has other hosts or workloads; \
            run `longshore host drain` and `longshore host remove` on a manager, or add --force to stop its tasks \
                here without telling it";
        return Err(ErrorCode::InUse.because(message));
    }
    to_its_end(context, caller, "leave the fleet", async move |context| enrolment::leave(&context, &running).await)
        .await
}

pub async fn token(
    State(context): Context,
    caller: Caller,
    JsonBody(request): JsonBody<TokenRequest>,
) -> JsonResult<String> {
    let token = Token::make(&*context.manager().await?, request.manager).await?;
    caller.record(&context.engine, "let a host join the fleet").await?;
    Ok(Json(token))
}

pub async fn recover(
    State(context): Context,
    caller: Caller,
    JsonBody(request): JsonBody<Option<RecoverRequest>>,
) -> JsonResult<()> {
    let recover = async |context: Arc<running::Context>| match request {
        Some(request) => enrolment::replace_manager(&context, request).await,
        None => enrolment::recover(&context).await,
    };
    to_its_end(context, caller, "recover the fleet", recover).await
}

pub async fn adopt(context: Context, caller: Caller) -> JsonResult<Vec<String>> {
    change(&context, &caller, Some("adopt what the hosts run".to_owned()), Command::Adopt).await
}

/// A backup has the managers' keys, without which nothing could open its secrets or speak to its hosts.
pub async fn backup(State(context): Context, caller: Caller) -> JsonResult<BTreeMap<String, Value>> {
    caller.require_full_access("take a backup")?;
    let running = context.manager().await?;
    let mut backup: BTreeMap<String, Value> = running.command(Command::Backup, None).await?;
    backup.insert(enrolment::KEYS_IN_BACKUP.to_owned(), serde_json::json!(running.manager()?.keys));
    caller.record(&context.engine, "take a backup of the fleet").await?;
    Ok(Json(backup))
}

pub async fn restore(
    context: Context,
    caller: Caller,
    JsonBody(backup): JsonBody<BTreeMap<String, Value>>,
) -> JsonResult<[usize; 2]> {
    change(&context, &caller, Some("restore a backup".to_owned()), Command::Restore(backup)).await
}
