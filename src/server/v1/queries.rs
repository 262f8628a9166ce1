//! The handlers of the routes that read.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};

use super::extract::{JsonResult, QueryParams, parse_name};
use super::lines::Lines;
use super::{Api, events, logs};
use crate::actor::TraceEntry;
use crate::base::os;
use crate::model;
use crate::model::api_v1::{
    ApiError, CallerResponse, DescribeResponse, DrainPlan, DriverResponse, ErrorCode, Event, EventQuery,
    ExplanationResponse, HistoryQuery, HostStatus, JobResponse, LogLine, LogQuery, Needs, ReleaseSummary,
    RoutesResponse, Selection, TargetQuery, TaskStatus, TaskUsage, TasksQuery, TraceQuery, TrafficSummary, UsageQuery,
    VolumeStatus, WhyQuery,
};
use crate::server::access::Caller;
use crate::spec::{Job, Name, Workload};

/// How long `GET /volumes` waits for the drivers to measure their volumes.
const MEASURE_TIMEOUT: Duration = Duration::from_millis(800);

pub async fn caller(caller: Caller) -> Json<CallerResponse> {
    Json(CallerResponse { name: caller.name, read_only: caller.is_read_only, hostname: os::hostname() })
}

pub async fn status(State(api): State<Api>) -> Json<HostStatus> {
    Json(api.engine.snapshot().host.clone())
}

pub async fn tasks(State(api): State<Api>, QueryParams(query): QueryParams<TasksQuery>) -> Json<Vec<Arc<TaskStatus>>> {
    let snapshot = api.engine.snapshot();
    Json(snapshot.tasks.iter().filter(|task| query.all || task.state != model::State::Stopped).cloned().collect())
}

pub async fn logs(
    State(api): State<Api>,
    QueryParams(query): QueryParams<LogQuery>,
) -> Result<Lines<LogLine>, ApiError> {
    if query.follow && query.until.is_some() {
        return Err(ErrorCode::Invalid.because("follow and until cannot be combined; leave one out"));
    }
    Ok(Lines::of(logs::read(api.engine, api.runtime, query).await?))
}

pub async fn events(
    State(api): State<Api>,
    QueryParams(query): QueryParams<EventQuery>,
) -> Result<Lines<Arc<Event>>, ApiError> {
    Ok(Lines::of(events::read(&api.engine, query).await?))
}

pub async fn why(
    State(api): State<Api>,
    QueryParams(query): QueryParams<WhyQuery>,
) -> JsonResult<Vec<ExplanationResponse>> {
    Ok(Json(api.why(query.target).await?))
}

pub async fn needs(State(api): State<Api>) -> JsonResult<Needs> {
    Ok(Json(api.engine.needs().await?))
}

pub async fn describe(
    State(api): State<Api>,
    QueryParams(query): QueryParams<TargetQuery>,
) -> JsonResult<DescribeResponse> {
    Ok(Json(api.describe(query.target).await?))
}

pub async fn resolve(State(api): State<Api>, QueryParams(query): QueryParams<TargetQuery>) -> JsonResult<Selection> {
    Ok(Json(api.engine.resolve(query.target).await?))
}

pub async fn routes(State(api): State<Api>) -> JsonResult<RoutesResponse> {
    Ok(Json(api.routes().await?))
}

pub async fn history(
    State(api): State<Api>,
    caller: Caller,
    QueryParams(query): QueryParams<HistoryQuery>,
) -> JsonResult<Vec<ReleaseSummary>> {
    if query.show_values {
        caller.require_full_access("see values")?;
    }
    Ok(Json(api.engine.releases(query.stack, query.release, query.show_values).await?))
}

pub async fn usage(State(api): State<Api>, QueryParams(query): QueryParams<UsageQuery>) -> JsonResult<Vec<TaskUsage>> {
    Ok(Json(api.usage(query.target).await?))
}

pub async fn traffic(State(api): State<Api>) -> Json<Vec<TrafficSummary>> {
    let mut rows = Vec::new();
    for service in api.engine.snapshot().host.workloads.iter().filter(|workload| workload.ingress.is_some()) {
        let total = api.engine.metrics().traffic_of(&service.name);
        let [.., errors] = total.requests;
        let requests = total.requests.iter().sum::<u64>() + total.connections;
        rows.push(TrafficSummary { name: service.name.clone(), at: api.engine.now(), requests, errors, host: None });
    }
    Json(rows)
}

pub async fn trace(State(api): State<Api>, QueryParams(query): QueryParams<TraceQuery>) -> Lines<TraceEntry> {
    Lines::of(api.ring.read(query.follow))
}

pub async fn job(State(api): State<Api>, QueryParams(query): QueryParams<TargetQuery>) -> JsonResult<JobResponse> {
    let (_, job) = find_job(&api, query.target).await?;
    let mut task = Arc::unwrap_or_clone(job.task);
    task.take_private_values();
    Ok(Json(JobResponse { task }))
}

/// The one job that a target stands for, with its definition in force.
pub async fn find_job(api: &Api, target: String) -> Result<(Name, Job), ApiError> {
    if let [name] = &api.engine.resolve(target.clone()).await?.workloads[..]
        && let Some(Workload::Job(job)) = api.engine.workload(name.clone()).await?.map(|view| view.spec)
    {
        return Ok((name.clone(), job));
    }
    Err(ErrorCode::NotFound.because(format!("{target:?} is not a job; `longshore status` shows the jobs")))
}

pub async fn drain_plan(State(api): State<Api>) -> JsonResult<DrainPlan> {
    Ok(Json(api.engine.drain_plan().await?))
}

pub async fn driver(State(api): State<Api>, Path(name): Path<String>) -> JsonResult<DriverResponse> {
    Ok(Json(api.engine.driver_presence(parse_name(&name)?).await?.into()))
}

/// Lists the volumes, after asking their drivers for their usage. A volume whose driver is slow shows its last figure.
pub async fn volumes(State(api): State<Api>) -> JsonResult<Vec<VolumeStatus>> {
    api.engine.measure_volumes().await?;
    let mut snapshots = api.engine.snapshots();
    let measured = snapshots.wait_for(|snapshot| {
        snapshot.host.volumes.iter().all(|volume| volume.waiting.is_none() || volume.users.is_empty())
    });
    let _ = tokio::time::timeout(MEASURE_TIMEOUT, measured).await;
    Ok(Json(api.engine.snapshot().host.volumes.clone()))
}
