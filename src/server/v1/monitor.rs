//! `/metrics`, `/healthz` and `/readyz`. These routes change nothing, so they may also be served on a TCP port.

use std::time::{Duration, UNIX_EPOCH};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
use strum::VariantArray;

use super::Certificates;
use crate::base::clock::{Clock, SystemClock, Timestamp};
use crate::engine::EngineHandle;
use crate::model;
use crate::model::{CertificateStatus, DrainState, HostStatus, JobOutcome, Kind, Snapshot, WorkloadState};
use crate::telemetry::metrics;

const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// The response to a probe: 200 with `ok`, or 503 with the reason.
type ProbeResult = Result<&'static str, (StatusCode, String)>;

/// The routes for monitoring.
pub fn routes(engine: EngineHandle, certificates: Certificates) -> Router {
    Router::new()
        .route("/metrics", get(move |engine| scrape(engine, certificates)))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .with_state(engine)
}

fn unavailable(reason: &str) -> ProbeResult {
    Err((StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")))
}

/// Fails only if the engine does not answer, which is a fault that only a restart of the agent can fix.
async fn liveness(State(engine): State<EngineHandle>) -> ProbeResult {
    match tokio::time::timeout(PING_TIMEOUT, engine.ping()).await {
        Ok(Ok(())) => Ok("ok\n"),
        Ok(Err(_)) | Err(_) => unavailable("the engine does not answer"),
    }
}

/// Succeeds if a task could start now.
async fn readiness(State(engine): State<EngineHandle>) -> ProbeResult {
    liveness(State(engine.clone())).await?;
    let Snapshot { host, tasks } = &*engine.snapshot();
    if host.docker_error.is_some() {
        return unavailable("Docker cannot be reached");
    }
    if host.store_error.is_some() {
        return unavailable("the store takes no new work");
    }
    if host.drain.is_some() {
        return unavailable("the host is drained");
    }
    for daemon in host.workloads.iter().filter(|workload| workload.required && workload.state != WorkloadState::Idle) {
        if !tasks.iter().any(|task| task.kind == Kind::Daemon && task.name == daemon.name && task.ready) {
            return unavailable(&format!("daemon {} is not ready", daemon.name));
        }
    }
    Ok("ok\n")
}

async fn scrape(State(engine): State<EngineHandle>, certificates: Certificates) -> impl IntoResponse {
    let snapshot = engine.snapshot();
    let families = [gauges(&snapshot), certificate_gauges(&certificates.all()), engine.metrics().gather(&snapshot)];
    let text = TextEncoder::new().encode_to_string(&families.concat());
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR))
}

/// Computes every gauge from the snapshot. The counters and histograms are kept in [`metrics`].
fn gauges(Snapshot { host, tasks }: &Snapshot) -> Vec<MetricFamily> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        metrics::registered(&registry, GaugeVec::new(Opts::new(name, help).namespace("longshore"), labels))
    };
    gauge("build_info", "Always 1.", &["version"]).with_label_values(&[&host.version]).set(1.0);
    for (name, help, value) in host_gauges(host) {
        gauge(name, help, &[]).with_label_values::<&str>(&[]).set(value);
    }
    let by_state = gauge("tasks", "Tasks and daemons that are on record.", &["kind", "state"]);
    for kind in Kind::VARIANTS {
        for state in model::State::VARIANTS {
            let count = tasks.iter().filter(|task| task.kind == *kind && task.state == *state).count();
            by_state.with_label_values(&[kind.to_string(), state.to_string()]).set(count as f64);
        }
    }
    let daemon_ready = gauge("daemon_ready", "Whether a daemon that should run is ready.", &["name"]);
    let desired_tasks = gauge("service_desired_tasks", "How many tasks a service should have.", &["name"]);
    let ready_tasks = gauge("service_ready_tasks", "How many tasks of a service are ready, old or new.", &["name"]);
    let rolled_back = gauge("rolled_back", "Whether what was last applied has been rolled back.", &["kind", "name"]);
    for workload in &host.workloads {
        let name = workload.name.as_str();
        let should_run =
            matches!(workload.state, WorkloadState::Ready | WorkloadState::Converging | WorkloadState::Failed);
        let ready =
            tasks.iter().filter(|task| task.ready && task.kind == workload.kind && task.name == workload.name).count();
        rolled_back.with_label_values(&[&workload.kind.to_string(), name]).set(workload.rollback.is_some().into());
        if workload.kind == Kind::Service {
            desired_tasks.with_label_values(&[name]).set(if should_run { workload.count.into() } else { 0.0 });
            ready_tasks.with_label_values(&[name]).set(ready as f64);
        } else if workload.kind == Kind::Daemon && should_run {
            daemon_ready.with_label_values(&[name]).set(ready as f64);
        }
    }
    let last_success = gauge("job_last_success_timestamp_seconds", "When a scheduled job last succeeded.", &["name"]);
    let next_run = gauge("job_next_run_timestamp_seconds", "When a scheduled job is next due.", &["name"]);
    let last_failed = gauge("job_last_run_failed", "Whether the last run of a scheduled job failed.", &["name"]);
    for workload in &host.workloads {
        let (Some(schedule), name) = (&workload.schedule, workload.name.as_str()) else { continue };
        for (gauge, time) in [(&last_success, schedule.last_success), (&next_run, schedule.next)] {
            if let Some(time) = time {
                gauge.with_label_values(&[name]).set(time.since(Timestamp(UNIX_EPOCH)).as_secs_f64());
            }
        }
        let has_failed = schedule.last_result.as_ref().is_some_and(|last| last.outcome == JobOutcome::Failed);
        last_failed.with_label_values(&[name]).set(has_failed.into());
    }
    registry.gather()
}

fn certificate_gauges(certificates: &[CertificateStatus]) -> Vec<MetricFamily> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str| {
        metrics::registered(&registry, GaugeVec::new(Opts::new(name, help).namespace("longshore"), &["host"]))
    };
    let expiry = gauge("certificate_expiry_timestamp_seconds", "When a host's certificate expires.");
    let missing = gauge("certificate_missing", "Whether a host has no certificate, or an expired one.");
    let failing = gauge("certificate_failing", "Whether the last attempt to get or renew a certificate failed.");
    for certificate in certificates {
        let host = [&certificate.host];
        missing.with_label_values(&host).set(certificate.is_missing(SystemClock.now().wall).into());
        failing.with_label_values(&host).set(certificate.error.is_some().into());
        if let Some(time) = certificate.expires {
            expiry.with_label_values(&host).set(time.since(Timestamp(UNIX_EPOCH)).as_secs_f64());
        }
    }
    registry.gather()
}

/// The name, help text and value of each gauge that has no labels.
fn host_gauges(host: &HostStatus) -> [(&'static str, &'static str, f64); 11] {
    let HostStatus { capacity, reserved, drain, .. } = host;
    let cores = |units: u32| f64::from(units) / 1024.0;
    let bytes = |mebibytes: u32| f64::from(mebibytes) * 1_048_576.0;
    let drain_is = |state| f64::from(drain.as_ref().is_some_and(|drain| drain.state == state));
    [
        ("docker_up", "Whether Docker answers.", host.docker_error.is_none().into()),
        ("store_up", "Whether the store takes new work.", host.store_error.is_none().into()),
        ("draining", "Whether a drain is under way.", drain_is(DrainState::Draining)),
        ("drained", "Whether the host is drained.", drain_is(DrainState::Drained)),
        ("drain_stuck", "Whether a drain cannot go on.", drain_is(DrainState::Stuck)),
        ("capacity_cpu_cores", "The CPU that tasks may reserve.", cores(capacity.cpu.0)),
        ("reserved_cpu_cores", "The CPU that is reserved.", cores(reserved.cpu.0)),
        ("capacity_memory_bytes", "The memory that tasks may reserve.", bytes(capacity.memory.0)),
        ("reserved_memory_bytes", "The memory that is reserved.", bytes(reserved.memory.0)),
        ("capacity_gpus", "The GPUs that tasks may have.", capacity.gpus.into()),
        ("reserved_gpus", "The GPUs that are held.", reserved.gpus.into()),
    ]
}
