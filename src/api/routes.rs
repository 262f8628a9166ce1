//! The routes. Each is one call on the engine's handle, or a reading of its latest snapshot.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::logs;
use super::wire::{
    ApiError, Applied, DriverState, ErrorCode, LogQuery, PREFIX, Resumed, Shutdown, Started, TasksQuery, TraceQuery,
    WatchQuery,
};
use crate::engine::EngineHandle;
use crate::protocol::{self, DrainCause, DrainPlan, HostStatus, Selection, Snapshot, TaskStatus, VolumeStatus};
use crate::runtime::Runtime;
use crate::spec::Name;
use crate::trace::Ring;

const BODY_MAX: usize = 32 << 20;
/// A watcher of the whole host is sent no more snapshots than people can read. It always gets the last.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
const MEASURE_PATIENCE: Duration = Duration::from_millis(800);

type Answer<T> = Result<Json<T>, ApiError>;
type RequestBody = Result<Bytes, BytesRejection>;
type Parameters<T> = Result<Query<T>, QueryRejection>;

#[derive(Clone)]
struct Api {
    engine: EngineHandle,
    runtime: Arc<dyn Runtime>,
    ring: Arc<Ring>,
}

impl Api {
    fn snapshot(&self) -> Arc<Snapshot> {
        self.engine.snapshots().borrow().clone()
    }
}

pub fn routes(engine: EngineHandle, runtime: Arc<dyn Runtime>, ring: Arc<Ring>) -> Router {
    let native = Router::new()
        .route("/status", get(status))
        .route("/tasks", get(tasks).post(run))
        .route("/watch", get(watch))
        .route("/logs", get(logs))
        .route("/trace", get(trace))
        .route("/drivers/{name}", get(driver).post(ensure_driver))
        .route("/volumes", get(volumes))
        .route("/volumes/{name}", post(act_on_volume))
        .route("/apply", post(apply))
        .route("/stop", post(stop))
        .route("/drain", get(drain_plan).post(drain))
        .route("/shutdown", post(shutdown))
        .route("/resume", post(resume));
    let unknown =
        async || ErrorCode::NotFound.because("this agent has no such route; check its version and the method");
    Router::new()
        .nest(PREFIX, native)
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .layer(DefaultBodyLimit::max(BODY_MAX))
        .with_state(Api { engine, runtime, ring })
}

async fn status(State(api): State<Api>) -> Json<HostStatus> {
    Json(api.snapshot().host.clone())
}

async fn tasks(State(api): State<Api>, query: Parameters<TasksQuery>) -> Answer<Vec<TaskStatus>> {
    let all = parameters(query)?.all;
    Ok(Json(
        api.snapshot().tasks.iter().filter(|task| all || task.state != protocol::State::Stopped).cloned().collect(),
    ))
}

async fn watch(State(api): State<Api>, query: Parameters<WatchQuery>) -> Result<Response, ApiError> {
    let task = parameters(query)?.task;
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

async fn logs(State(api): State<Api>, query: Parameters<LogQuery>) -> Result<Response, ApiError> {
    Ok(json_lines(logs::read(api.engine, api.runtime, parameters(query)?).await?))
}

async fn trace(State(api): State<Api>, query: Parameters<TraceQuery>) -> Result<Response, ApiError> {
    Ok(json_lines(api.ring.read(parameters(query)?.follow)))
}

async fn driver(State(api): State<Api>, Path(name): Path<String>) -> Answer<DriverState> {
    Ok(Json(api.engine.driver_presence(named(&name)?).await?.into()))
}

async fn ensure_driver(State(api): State<Api>, Path(name): Path<String>) -> Answer<DriverState> {
    Ok(Json(api.engine.ensure_driver(named(&name)?).await?.into()))
}

/// Usage is measured only when someone looks. A volume whose driver is slow shows its last figure.
async fn volumes(State(api): State<Api>) -> Answer<Vec<VolumeStatus>> {
    api.engine.measure_volumes().await?;
    let mut snapshots = api.engine.snapshots();
    let measured =
        snapshots.wait_for(|it| it.host.volumes.iter().all(|it| it.waiting.is_none() || it.users.is_empty()));
    drop(tokio::time::timeout(MEASURE_PATIENCE, measured).await);
    Ok(Json(api.snapshot().host.volumes.clone()))
}

async fn act_on_volume(
    State(api): State<Api>,
    Path(name): Path<String>,
    body: RequestBody,
) -> Answer<Option<VolumeStatus>> {
    let name = named(&name)?;
    api.engine.act_on_volume(name.clone(), request(body)?).await?;
    Ok(Json(api.snapshot().volume(&name).cloned()))
}

fn named(text: &str) -> Result<Name, ApiError> {
    text.parse::<Name>().map_err(|invalid| ErrorCode::Invalid.because(invalid.to_string()))
}

async fn apply(State(api): State<Api>, body: RequestBody) -> Answer<Applied> {
    Ok(Json(Applied { changes: api.engine.apply(request(body)?).await? }))
}

async fn run(State(api): State<Api>, body: RequestBody) -> Answer<Started> {
    Ok(Json(Started { id: api.engine.run(request(body)?).await? }))
}

async fn stop(State(api): State<Api>, body: RequestBody) -> Answer<Selection> {
    Ok(Json(api.engine.stop(request(body)?).await?))
}

async fn drain(State(api): State<Api>, body: RequestBody) -> Answer<HostStatus> {
    api.engine.drain(request(body)?).await?;
    Ok(status(State(api)).await)
}

async fn drain_plan(State(api): State<Api>) -> Answer<DrainPlan> {
    Ok(Json(api.engine.drain_plan().await?))
}

async fn shutdown(State(api): State<Api>, body: RequestBody) -> Answer<HostStatus> {
    api.engine.shut_down(request::<Shutdown>(body)?.budget).await?;
    Ok(status(State(api)).await)
}

async fn resume(State(api): State<Api>) -> Answer<Resumed> {
    Ok(Json(Resumed { resumed: api.engine.resume(DrainCause::Operator).await? }))
}

fn parameters<T>(query: Parameters<T>) -> Result<T, ApiError> {
    query.map(|Query(query)| query).map_err(|rejection| ErrorCode::Invalid.because(rejection.body_text()))
}

/// An empty body reads as `{}`, and no content type is asked for, so that a plain `curl -X POST` works.
fn request<T: DeserializeOwned>(body: RequestBody) -> Result<T, ApiError> {
    let body = body.map_err(|rejection| ErrorCode::Invalid.because(rejection.body_text()))?;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|error| ErrorCode::Invalid.because(format!("the request's body is not valid: {error}")))
}

fn json_lines(items: impl Stream<Item: Serialize + Send> + Send + 'static) -> Response {
    let lines = items.map(|item| serde_json::to_string(&item).map(|line| line + "\n"));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.code {
            ErrorCode::Invalid => StatusCode::BAD_REQUEST,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::Drained | ErrorCode::InUse => StatusCode::CONFLICT,
            ErrorCode::Store => StatusCode::INSUFFICIENT_STORAGE,
            ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self)).into_response()
    }
}
