//! The routes. Each is one call on the engine's handle, or a reading of its latest snapshot.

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

use super::extract::{JsonBody, QueryParams};
use super::{Api, events, exec, logs, monitor};
use crate::model;
use crate::model::DrainCause;
use crate::model::api_v1::{
    ApiError, ApplyRequest, ApplyResult, AttachedRequest, DescribeResponse, DrainPlan, DrainRequest, DriverResponse,
    ErrorCode, EventQuery, ExplanationResponse, HostStatus, LogQuery, PREFIX, RestartRequest, ResumeResponse,
    RunRequest, RunResponse, Selection, ShutdownRequest, StopRequest, TargetQuery, TaskStatus, TaskUsage, TasksQuery,
    TraceQuery, VolumeAction, VolumeStatus, WatchQuery, WhyQuery,
};
use crate::spec::Name;

/// A watcher of the whole host is sent no more snapshots than people can read. It always gets the last.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
const MEASURE_PATIENCE: Duration = Duration::from_millis(800);

type Answer<T> = Result<Json<T>, ApiError>;

pub fn routes(api: Api) -> Router {
    let native = Router::new()
        .route("/status", get(status))
        .route("/tasks", get(tasks).post(run))
        .route("/attached", post(attached))
        .route("/watch", get(watch))
        .route("/logs", get(logs))
        .route("/events", get(events))
        .route("/why", get(why))
        .route("/describe", get(describe))
        .route("/resolve", get(resolve))
        .route("/usage", get(usage))
        .route("/exec", post(exec::exec))
        .route("/restart", post(restart))
        .route("/trace", get(trace))
        .route("/drivers/{name}", get(driver).post(ensure_driver))
        .route("/volumes", get(volumes))
        .route("/volumes/{name}", post(act_on_volume))
        .route("/apply", post(apply))
        .route("/stop", post(stop))
        .route("/drain", get(drain_plan).post(drain))
        .route("/shutdown", post(shutdown).delete(cancel_shutdown))
        .route("/resume", post(resume));
    let unknown =
        async || ErrorCode::NotFound.because("this agent has no such route; check its version and the method");
    Router::new()
        .merge(monitor::routes(api.engine.clone()))
        .nest(PREFIX, native.with_state(api))
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
}

async fn status(State(api): State<Api>) -> Json<HostStatus> {
    Json(api.engine.snapshot().host.clone())
}

async fn tasks(State(api): State<Api>, QueryParams(query): QueryParams<TasksQuery>) -> Answer<Vec<TaskStatus>> {
    let all = query.all;
    Ok(Json(
        api.engine
            .snapshot()
            .tasks
            .iter()
            .filter(|task| all || task.state != model::State::Stopped)
            .map(|task| (**task).clone())
            .collect(),
    ))
}

async fn watch(State(api): State<Api>, QueryParams(query): QueryParams<WatchQuery>) -> Result<Response, ApiError> {
    let task = query.task;
    let mut snapshots = api.engine.snapshots();
    snapshots.mark_changed();
    let changes = stream::unfold((snapshots, task, None), |(mut snapshots, task, last)| async move {
        if task.is_none() && last.is_some() {
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
        loop {
            snapshots.changed().await.ok()?;
            let whole = snapshots.borrow_and_update().clone();
            let next = task.as_ref().map_or_else(|| whole.clone(), |task| Arc::new(whole.about(task)));
            if last.as_ref() != Some(&next) {
                return Some((next.clone(), (snapshots, task, Some(next))));
            }
        }
    });
    Ok(json_lines(changes))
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
) -> Answer<Vec<ExplanationResponse>> {
    Ok(Json(api.why(target).await?))
}

async fn describe(
    State(api): State<Api>,
    QueryParams(TargetQuery { target }): QueryParams<TargetQuery>,
) -> Answer<DescribeResponse> {
    Ok(Json(api.describe(target).await?))
}

async fn resolve(
    State(api): State<Api>,
    QueryParams(TargetQuery { target }): QueryParams<TargetQuery>,
) -> Answer<Selection> {
    Ok(Json(api.engine.resolve(target).await?))
}

async fn usage(State(api): State<Api>) -> Json<Vec<TaskUsage>> {
    Json(api.usage().await)
}

async fn restart(State(api): State<Api>, JsonBody(request): JsonBody<RestartRequest>) -> Answer<Selection> {
    Ok(Json(api.engine.restart(request.into()).await?))
}

async fn trace(State(api): State<Api>, QueryParams(query): QueryParams<TraceQuery>) -> Result<Response, ApiError> {
    Ok(json_lines(api.ring.read(query.follow)))
}

async fn driver(State(api): State<Api>, Path(name): Path<String>) -> Answer<DriverResponse> {
    Ok(Json(api.engine.driver_presence(named(&name)?).await?.into()))
}

async fn ensure_driver(State(api): State<Api>, Path(name): Path<String>) -> Answer<DriverResponse> {
    Ok(Json(api.engine.ensure_driver(named(&name)?).await?.into()))
}

/// Usage is measured only when someone looks. A volume whose driver is slow shows its last figure.
async fn volumes(State(api): State<Api>) -> Answer<Vec<VolumeStatus>> {
    api.engine.measure_volumes().await?;
    let mut snapshots = api.engine.snapshots();
    let measured =
        snapshots.wait_for(|it| it.host.volumes.iter().all(|it| it.waiting.is_none() || it.users.is_empty()));
    drop(tokio::time::timeout(MEASURE_PATIENCE, measured).await);
    Ok(Json(api.engine.snapshot().host.volumes.clone()))
}

async fn act_on_volume(
    State(api): State<Api>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<VolumeAction>,
) -> Answer<Option<VolumeStatus>> {
    let name = named(&name)?;
    api.engine.act_on_volume(name.clone(), request).await?;
    Ok(Json(api.engine.snapshot().volume(&name).cloned()))
}

fn named(text: &str) -> Result<Name, ApiError> {
    text.parse::<Name>().map_err(|invalid| ErrorCode::Invalid.because(invalid.to_string()))
}

async fn apply(State(api): State<Api>, JsonBody(request): JsonBody<ApplyRequest>) -> Answer<ApplyResult> {
    Ok(Json(api.engine.apply(request.into()).await?))
}

async fn run(State(api): State<Api>, JsonBody(request): JsonBody<RunRequest>) -> Answer<RunResponse> {
    let ignored_limits = api.engine.snapshot().host.ignored_limits.clone();
    Ok(Json(RunResponse {
        id: api.engine.run(request.into()).await?,
        docker: api.docker_address.to_string(),
        ignored_limits,
    }))
}

async fn attached(State(api): State<Api>, JsonBody(request): JsonBody<AttachedRequest>) -> Json<()> {
    api.engine.attached(request.into());
    Json(())
}

async fn stop(State(api): State<Api>, JsonBody(request): JsonBody<StopRequest>) -> Answer<Selection> {
    Ok(Json(api.engine.stop(request.into()).await?))
}

async fn drain(State(api): State<Api>, JsonBody(request): JsonBody<DrainRequest>) -> Answer<HostStatus> {
    api.engine.drain(request.into()).await?;
    Ok(status(State(api)).await)
}

async fn drain_plan(State(api): State<Api>) -> Answer<DrainPlan> {
    Ok(Json(api.engine.drain_plan().await?))
}

async fn shutdown(State(api): State<Api>, JsonBody(request): JsonBody<ShutdownRequest>) -> Answer<HostStatus> {
    api.engine.shut_down(request.budget).await?;
    Ok(status(State(api)).await)
}

async fn resume(State(api): State<Api>) -> Answer<ResumeResponse> {
    Ok(Json(ResumeResponse { resumed: api.engine.resume(DrainCause::Operator).await? }))
}

async fn cancel_shutdown(State(api): State<Api>) -> Answer<ResumeResponse> {
    Ok(Json(ResumeResponse { resumed: api.engine.resume(DrainCause::Shutdown).await? }))
}

fn json_lines(items: impl Stream<Item: Serialize + Send> + Send + 'static) -> Response {
    let lines = items.map(|item| serde_json::to_string(&item).map(|line| line + "\n"));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
