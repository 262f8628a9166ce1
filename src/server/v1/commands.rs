//! The handlers of the routes that change something. Each sends one command to the engine, in its caller's name.

use axum::Json;
use axum::extract::{Path, State};

use super::Api;
use super::extract::{JsonBody, JsonResult, parse_name};
use super::queries::{find_job, status};
use crate::engine::EngineHandle;
use crate::model::api_v1::{
    ApplyRequest, ApplyResult, AttachedRequest, DrainRequest, DriverResponse, HostStatus, RestartRequest,
    RestartResponse, ResumeResponse, RollbackRequest, RunJobRequest, RunRequest, RunResponse, ScaleRequest, Selection,
    ShutdownRequest, StopRequest, VolumeAction, VolumeStatus,
};
use crate::model::{Apply, DrainCause, Restart, RollBack, RunTask, Scale, SentFiles};
use crate::server::access::Caller;
use crate::spec::Job;

pub async fn apply(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<ApplyRequest>,
) -> JsonResult<ApplyResult> {
    let is_dry_run = request.dry_run;
    let result = caller.asks(&api.engine, request.action()).apply(Apply { by: caller.name, ..request.into() }).await?;
    if !is_dry_run {
        api.certificates.note_apply();
    }
    Ok(Json(result))
}

pub async fn roll_back(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<RollbackRequest>,
) -> JsonResult<ApplyResult> {
    let engine = caller.asks(&api.engine, request.action());
    Ok(Json(engine.roll_back(RollBack { by: caller.name, ..request.into() }).await?))
}

pub async fn scale(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<ScaleRequest>,
) -> JsonResult<ApplyResult> {
    if request.dry_run {
        return Ok(Json(api.engine.preview_scale(request.into()).await?));
    }
    let engine = caller.asks(&api.engine, request.action());
    Ok(Json(engine.scale(Scale { by: caller.name, ..request.into() }).await?))
}

pub async fn restart(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<RestartRequest>,
) -> JsonResult<RestartResponse> {
    if request.dry_run {
        let (selection, changes) = api.engine.preview_restart(request.into()).await?;
        return Ok(Json(RestartResponse { selection, changes }));
    }
    let engine = caller.asks(&api.engine, request.action());
    let selection = engine.restart(Restart { by: caller.name, ..request.into() }).await?;
    Ok(Json(RestartResponse { selection, changes: Vec::new() }))
}

pub async fn stop(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<StopRequest>,
) -> JsonResult<Selection> {
    Ok(Json(caller.asks(&api.engine, request.action()).stop(request.into()).await?))
}

pub async fn run(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(mut request): JsonBody<RunRequest>,
) -> JsonResult<RunResponse> {
    let engine = caller.asks(&api.engine, format!("run task {}", request.task.family));
    let files = std::mem::take(&mut request.files);
    start_task(&api, engine, request.into(), files).await
}

pub async fn run_job(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<RunJobRequest>,
) -> JsonResult<RunResponse> {
    let RunJobRequest { target, token, attach } = request;
    let (name, Job { task, needs, volumes, .. }) = find_job(&api, target).await?;
    let engine = caller.asks(&api.engine, format!("run job {name}"));
    let request = RunRequest { task, needs, volumes, token, attach, stack: None, files: SentFiles::new() };
    start_task(&api, engine, RunTask { job: Some(name), ..request.into() }, SentFiles::new()).await
}

async fn start_task(api: &Api, engine: EngineHandle, request: RunTask, files: SentFiles) -> JsonResult<RunResponse> {
    let ignored_limits = engine.snapshot().host.ignored_limits.clone();
    let id = engine.run_with_files(request, files).await?;
    Ok(Json(RunResponse { id, docker: api.docker_address.to_string(), ignored_limits }))
}

pub async fn attached(State(api): State<Api>, JsonBody(request): JsonBody<AttachedRequest>) -> Json<()> {
    api.engine.attached(request.into());
    Json(())
}

pub async fn drain(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<DrainRequest>,
) -> JsonResult<HostStatus> {
    caller.asks(&api.engine, "drain the host").drain(request.into()).await?;
    Ok(status(State(api)).await)
}

pub async fn resume(State(api): State<Api>, caller: Caller) -> JsonResult<ResumeResponse> {
    let resumed = caller.asks(&api.engine, "end the drain").resume(DrainCause::Operator).await?;
    Ok(Json(ResumeResponse { resumed }))
}

pub async fn shutdown(
    State(api): State<Api>,
    caller: Caller,
    JsonBody(request): JsonBody<ShutdownRequest>,
) -> JsonResult<HostStatus> {
    let budget = request.budget.unwrap_or(api.shutdown_budget);
    caller.asks(&api.engine, "drain the host for a shutdown").shut_down(budget).await?;
    Ok(status(State(api)).await)
}

pub async fn cancel_shutdown(State(api): State<Api>, caller: Caller) -> JsonResult<ResumeResponse> {
    // The init system sends this at every start of the drain's unit, so only a drain that has ended is recorded.
    let resumed = api.engine.resume(DrainCause::Shutdown).await?;
    if resumed {
        caller.record(&api.engine, "end the drain of a shutdown").await?;
    }
    Ok(Json(ResumeResponse { resumed }))
}

pub async fn ensure_driver(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
) -> JsonResult<DriverResponse> {
    let name = parse_name(&name)?;
    Ok(Json(caller.asks(&api.engine, format!("start driver {name}")).ensure_driver(name).await?.into()))
}

pub async fn act_on_volume(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<VolumeAction>,
) -> JsonResult<Option<VolumeStatus>> {
    let name = parse_name(&name)?;
    caller.asks(&api.engine, request.action(&name)).act_on_volume(name.clone(), request).await?;
    Ok(Json(api.engine.snapshot().volume(&name).cloned()))
}
