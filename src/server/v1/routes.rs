//! The table of routes, and the handlers that only call the engine or read its latest snapshot.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;

use super::extract::{JsonBody, QueryParams, User};
use super::{Api, events, exec, logs, monitor};
use crate::model;
use crate::model::api_v1::{
    ApiError, ApplyRequest, ApplyResult, AttachedRequest, DescribeResponse, DrainPlan, DrainRequest, DriverResponse,
    ErrorCode, EventQuery, ExplanationResponse, HistoryQuery, HostStatus, JobResponse, LogQuery, PREFIX,
    ReleaseSummary, RestartRequest, ResumeResponse, RollbackRequest, RoutesResponse, RunJobRequest, RunRequest,
    RunResponse, ScaleRequest, Selection, ShutdownRequest, StopRequest, TargetQuery, TaskUsage, TasksQuery, TraceQuery,
    VolumeAction, VolumeStatus, WatchQuery, WhyQuery,
};
use crate::model::{Apply, DrainCause, Restart, RollBack, RunTask, Scale};
use crate::spec::{Job, Name, Workload};

/// The shortest time between two snapshots for a client that watches the whole host. The client always gets the latest.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// How long `GET /volumes` waits for the drivers to measure their volumes.
const MEASURE_TIMEOUT: Duration = Duration::from_millis(800);

type JsonResult<T> = Result<Json<T>, ApiError>;

/// All the routes of the native API, with those for monitoring.
pub fn routes(api: Api) -> Router {
    let native = Router::new()
        .route("/status", get(status))
        .route("/tasks", get(tasks).post(run))
        .route("/job", get(job).post(run_job))
        .route("/attached", post(attached))
        .route("/watch", get(watch))
        .route("/logs", get(logs))
        .route("/events", get(events))
        .route("/why", get(why))
        .route("/describe", get(describe))
        .route("/resolve", get(resolve))
        .route("/routes", get(service_routes))
        .route("/usage", get(usage))
        .route("/exec", post(exec::exec))
        .route("/restart", post(restart))
        .route("/trace", get(trace))
        .route("/drivers/{name}", get(driver).post(ensure_driver))
        .route("/volumes", get(volumes))
        .route("/volumes/{name}", post(act_on_volume))
        .route("/apply", post(apply))
        .route("/rollback", post(roll_back))
        .route("/scale", post(scale))
        .route("/history", get(history))
        .route("/stop", post(stop))
        .route("/drain", get(drain_plan).post(drain))
        .route("/shutdown", post(shutdown).delete(cancel_shutdown))
        .route("/resume", post(resume));
    let unknown_route =
        async || ErrorCode::NotFound.because("this agent has no such route; check its version and the method");
    Router::new()
        .merge(monitor::routes(api.engine.clone(), api.certificates.clone()))
        .nest(PREFIX, native.with_state(api))
        .fallback(unknown_route)
        .method_not_allowed_fallback(unknown_route)
}

async fn status(State(api): State<Api>) -> Json<HostStatus> {
    Json(api.engine.snapshot().host.clone())
}

async fn tasks(State(api): State<Api>, QueryParams(query): QueryParams<TasksQuery>) -> Response {
    let snapshot = api.engine.snapshot();
    let tasks: Vec<_> = snapshot.tasks.iter().filter(|task| query.all || task.state != model::State::Stopped).collect();
    Json(tasks).into_response()
}

/// Streams the present snapshot, and then each one that differs from the last one sent.
async fn watch(State(api): State<Api>, QueryParams(query): QueryParams<WatchQuery>) -> Response {
    let mut snapshots = api.engine.snapshots();
    snapshots.mark_changed();
    let changes = stream::unfold((snapshots, query.task, None), |(mut snapshots, task, last_sent)| async move {
        if task.is_none() && last_sent.is_some() {
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
        loop {
            snapshots.changed().await.ok()?;
            let mut next = snapshots.borrow_and_update().clone();
            if let Some(task) = &task {
                next = Arc::new(next.about(task));
            }
            if last_sent.as_ref() != Some(&next) {
                return Some((next.clone(), (snapshots, task, Some(next))));
            }
        }
    });
    json_lines(changes)
}

async fn logs(State(api): State<Api>, QueryParams(query): QueryParams<LogQuery>) -> Result<Response, ApiError> {
    if query.follow && query.until.is_some() {
        return Err(ErrorCode::Invalid.because("follow and until cannot be combined; leave one out"));
    }
    Ok(json_lines(logs::read(api.engine, api.runtime, query).await?))
}

async fn events(State(api): State<Api>, QueryParams(query): QueryParams<EventQuery>) -> Result<Response, ApiError> {
    Ok(json_lines(events::read(&api.engine, query).await?))
}

async fn why(
    State(api): State<Api>,
    QueryParams(WhyQuery { target }): QueryParams<WhyQuery>,
) -> JsonResult<Vec<ExplanationResponse>> {
    Ok(Json(api.why(target).await?))
}

async fn describe(
    State(api): State<Api>,
    QueryParams(TargetQuery { target }): QueryParams<TargetQuery>,
) -> JsonResult<DescribeResponse> {
    Ok(Json(api.describe(target).await?))
}

async fn resolve(
    State(api): State<Api>,
    QueryParams(TargetQuery { target }): QueryParams<TargetQuery>,
) -> JsonResult<Selection> {
    Ok(Json(api.engine.resolve(target).await?))
}

async fn service_routes(State(api): State<Api>) -> JsonResult<RoutesResponse> {
    Ok(Json(api.routes().await?))
}

async fn usage(State(api): State<Api>) -> Json<Vec<TaskUsage>> {
    Json(api.usage().await)
}

async fn restart(
    State(api): State<Api>,
    User(by): User,
    JsonBody(request): JsonBody<RestartRequest>,
) -> JsonResult<Selection> {
    Ok(Json(api.engine.restart(Restart { by, ..request.into() }).await?))
}

async fn trace(State(api): State<Api>, QueryParams(query): QueryParams<TraceQuery>) -> Response {
    json_lines(api.ring.read(query.follow))
}

async fn driver(State(api): State<Api>, Path(name): Path<String>) -> JsonResult<DriverResponse> {
    Ok(Json(api.engine.driver_presence(parse_name(&name)?).await?.into()))
}

async fn ensure_driver(State(api): State<Api>, Path(name): Path<String>) -> JsonResult<DriverResponse> {
    Ok(Json(api.engine.ensure_driver(parse_name(&name)?).await?.into()))
}

/// Lists the volumes, after asking their drivers for their usage. A volume whose driver is slow shows its last figure.
async fn volumes(State(api): State<Api>) -> JsonResult<Vec<VolumeStatus>> {
    api.engine.measure_volumes().await?;
    let mut snapshots = api.engine.snapshots();
    let measured = snapshots.wait_for(|snapshot| {
        snapshot.host.volumes.iter().all(|volume| volume.waiting.is_none() || volume.users.is_empty())
    });
    let _ = tokio::time::timeout(MEASURE_TIMEOUT, measured).await;
    Ok(Json(api.engine.snapshot().host.volumes.clone()))
}

async fn act_on_volume(
    State(api): State<Api>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<VolumeAction>,
) -> JsonResult<Option<VolumeStatus>> {
    let name = parse_name(&name)?;
    api.engine.act_on_volume(name.clone(), request).await?;
    Ok(Json(api.engine.snapshot().volume(&name).cloned()))
}

fn parse_name(text: &str) -> Result<Name, ApiError> {
    text.parse::<Name>().map_err(|invalid| ErrorCode::Invalid.because(invalid.to_string()))
}

async fn apply(
    State(api): State<Api>,
    User(by): User,
    JsonBody(request): JsonBody<ApplyRequest>,
) -> JsonResult<ApplyResult> {
    let is_dry_run = request.dry_run;
    let result = api.engine.apply(Apply { by, ..request.into() }).await?;
    if !is_dry_run {
        api.certificates.note_apply();
    }
    Ok(Json(result))
}

async fn roll_back(
    State(api): State<Api>,
    User(by): User,
    JsonBody(request): JsonBody<RollbackRequest>,
) -> JsonResult<ApplyResult> {
    Ok(Json(api.engine.roll_back(RollBack { by, ..request.into() }).await?))
}

async fn scale(
    State(api): State<Api>,
    User(by): User,
    JsonBody(request): JsonBody<ScaleRequest>,
) -> JsonResult<ApplyResult> {
    Ok(Json(api.engine.scale(Scale { by, ..request.into() }).await?))
}

async fn history(
    State(api): State<Api>,
    QueryParams(query): QueryParams<HistoryQuery>,
) -> JsonResult<Vec<ReleaseSummary>> {
    Ok(Json(api.engine.releases(query.stack, query.release, query.show_values).await?))
}

async fn run(State(api): State<Api>, JsonBody(request): JsonBody<RunRequest>) -> JsonResult<RunResponse> {
    start_task(&api, request.into()).await
}

async fn start_task(api: &Api, request: RunTask) -> JsonResult<RunResponse> {
    let ignored_limits = api.engine.snapshot().host.ignored_limits.clone();
    Ok(Json(RunResponse { id: api.engine.run(request).await?, docker: api.docker_address.to_string(), ignored_limits }))
}

async fn job(
    State(api): State<Api>,
    QueryParams(TargetQuery { target }): QueryParams<TargetQuery>,
) -> JsonResult<JobResponse> {
    let (_, job) = find_job(&api, target).await?;
    let mut task = Arc::unwrap_or_clone(job.task);
    task.take_private_values();
    Ok(Json(JobResponse { task }))
}

async fn run_job(State(api): State<Api>, JsonBody(request): JsonBody<RunJobRequest>) -> JsonResult<RunResponse> {
    let RunJobRequest { target, token, attach } = request;
    let (name, Job { task, needs, volumes, .. }) = find_job(&api, target).await?;
    let request = RunRequest { task, needs, volumes, token, attach, stack: None };
    start_task(&api, RunTask { job: Some(name), ..request.into() }).await
}

/// The one job that a target stands for, with its definition in force.
async fn find_job(api: &Api, target: String) -> Result<(Name, Job), ApiError> {
    if let [name] = &api.engine.resolve(target.clone()).await?.workloads[..]
        && let Some(Workload::Job(job)) = api.engine.workload(name.clone()).await?.map(|view| view.spec)
    {
        return Ok((name.clone(), job));
    }
    Err(ErrorCode::NotFound.because(format!("{target:?} is not a job; `longshore status` shows the jobs")))
}

async fn attached(State(api): State<Api>, JsonBody(request): JsonBody<AttachedRequest>) -> Json<()> {
    api.engine.attached(request.into());
    Json(())
}

async fn stop(State(api): State<Api>, JsonBody(request): JsonBody<StopRequest>) -> JsonResult<Selection> {
    Ok(Json(api.engine.stop(request.into()).await?))
}

async fn drain(State(api): State<Api>, JsonBody(request): JsonBody<DrainRequest>) -> JsonResult<HostStatus> {
    api.engine.drain(request.into()).await?;
    Ok(status(State(api)).await)
}

async fn drain_plan(State(api): State<Api>) -> JsonResult<DrainPlan> {
    Ok(Json(api.engine.drain_plan().await?))
}

async fn shutdown(State(api): State<Api>, JsonBody(request): JsonBody<ShutdownRequest>) -> JsonResult<HostStatus> {
    api.engine.shut_down(request.budget).await?;
    Ok(status(State(api)).await)
}

async fn resume(State(api): State<Api>) -> JsonResult<ResumeResponse> {
    Ok(Json(ResumeResponse { resumed: api.engine.resume(DrainCause::Operator).await? }))
}

async fn cancel_shutdown(State(api): State<Api>) -> JsonResult<ResumeResponse> {
    Ok(Json(ResumeResponse { resumed: api.engine.resume(DrainCause::Shutdown).await? }))
}

/// Makes a streaming response with one JSON value on each line.
pub fn json_lines(items: impl Stream<Item: Serialize + Send> + Send + 'static) -> Response {
    let lines = items.map(|item| serde_json::to_string(&item).map(|line| line + "\n"));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
