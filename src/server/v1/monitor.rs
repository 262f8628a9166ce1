//! `/metrics`, `/healthz` and `/readyz`. They only read, and so may also be served on a TCP port.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
use strum::VariantArray;

use crate::engine::EngineHandle;
use crate::model;
use crate::model::{DrainState, HostStatus, Kind, Snapshot, WorkloadState};
use crate::spec::Name;
use crate::telemetry::metrics;

const PING_TIMEOUT: Duration = Duration::from_secs(5);

type Verdict = Result<&'static str, (StatusCode, String)>;

pub fn routes(engine: EngineHandle) -> Router {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(healthy))
        .route("/readyz", get(ready))
        .with_state(engine)
}

fn verdict(trouble: Option<String>) -> Verdict {
    trouble.map_or(Ok("ok\n"), |trouble| Err((StatusCode::SERVICE_UNAVAILABLE, trouble + "\n")))
}

/// Only a restart mends what this finds.
async fn healthy(State(engine): State<EngineHandle>) -> Verdict {
    let answers = matches!(tokio::time::timeout(PING_TIMEOUT, engine.ping()).await, Ok(Ok(())));
    verdict((!answers).then(|| "the engine does not answer".to_owned()))
}

/// Whether a task could start now.
async fn ready(State(engine): State<EngineHandle>) -> Verdict {
    healthy(State(engine.clone())).await?;
    let Snapshot { host, tasks } = &*engine.snapshot();
    let troubles = [
        (host.docker_error.is_some(), "Docker cannot be reached"),
        (host.store_error.is_some(), "the store takes no new work"),
        (host.drain.is_some(), "the host is drained"),
    ];
    let serves = |name: &Name| tasks.iter().any(|task| task.kind == Kind::Daemon && task.name == *name && task.ready);
    let daemon = host.workloads.iter().find(|it| it.required && it.state != WorkloadState::Idle && !serves(&it.name));
    let trouble = troubles.into_iter().find(|(is, _)| *is).map(|(_, trouble)| trouble.to_owned());
    verdict(trouble.or(daemon.map(|daemon| format!("daemon {} is not ready", daemon.name))))
}

async fn scrape(State(engine): State<EngineHandle>) -> impl IntoResponse {
    let snapshot = engine.snapshot();
    let counted = metrics::gather(&snapshot);
    let text = TextEncoder::new().encode_to_string(&[gauges(&snapshot), counted].concat());
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR))
}

fn gauges(Snapshot { host, tasks }: &Snapshot) -> Vec<MetricFamily> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        metrics::registered(&registry, GaugeVec::new(Opts::new(name, help).namespace("longshore"), labels))
    };
    gauge("build_info", "Always 1.", &["version"]).with_label_values(&[&host.version]).set(1.0);
    for (name, help, value) in figures(host) {
        gauge(name, help, &[]).with_label_values::<&str>(&[]).set(value);
    }
    let by_state = gauge("tasks", "Tasks and daemons that are on record.", &["kind", "state"]);
    for (kind, state) in Kind::VARIANTS.iter().flat_map(|kind| model::State::VARIANTS.iter().map(move |it| (kind, it)))
    {
        let count = tasks.iter().filter(|task| task.kind == *kind && task.state == *state).count();
        by_state.with_label_values(&[kind.to_string(), state.to_string()]).set(count as f64);
    }
    let daemons = gauge("daemon_ready", "Whether a daemon that should run is ready.", &["name"]);
    let wanted = gauge("service_desired_tasks", "How many tasks a service should have.", &["name"]);
    let ready = gauge("service_ready_tasks", "How many tasks of a service are ready, old or new.", &["name"]);
    let rolled_back = gauge("rolled_back", "Whether what was last applied has been rolled back.", &["kind", "name"]);
    for workload in &host.workloads {
        use WorkloadState::{Converging, Failed, Ready};
        let (name, is_wanted) = (workload.name.as_str(), matches!(workload.state, Ready | Converging | Failed));
        let serving =
            tasks.iter().filter(|it| it.ready && it.kind == workload.kind && it.name == workload.name).count();
        rolled_back.with_label_values(&[&workload.kind.to_string(), name]).set(workload.rollback.is_some().into());
        if workload.kind == Kind::Service {
            wanted.with_label_values(&[name]).set(if is_wanted { workload.count.into() } else { 0.0 });
            ready.with_label_values(&[name]).set(serving as f64);
        } else if workload.kind == Kind::Daemon && is_wanted {
            daemons.with_label_values(&[name]).set(serving as f64);
        }
    }
    registry.gather()
}

fn figures(host: &HostStatus) -> [(&'static str, &'static str, f64); 11] {
    let HostStatus { capacity, reserved, drain, .. } = host;
    let (cores, bytes) = (|units: u32| f64::from(units) / 1024.0, |mebibytes: u32| f64::from(mebibytes) * 1_048_576.0);
    let is = |state| f64::from(drain.as_ref().is_some_and(|drain| drain.state == state));
    [
        ("docker_up", "Whether Docker answers.", host.docker_error.is_none().into()),
        ("store_up", "Whether the store takes new work.", host.store_error.is_none().into()),
        ("draining", "Whether a drain is under way.", is(DrainState::Draining)),
        ("drained", "Whether the host is drained.", is(DrainState::Drained)),
        ("drain_stuck", "Whether a drain cannot go on.", is(DrainState::Stuck)),
        ("capacity_cpu_cores", "The CPU that tasks may reserve.", cores(capacity.cpu.0)),
        ("reserved_cpu_cores", "The CPU that is reserved.", cores(reserved.cpu.0)),
        ("capacity_memory_bytes", "The memory that tasks may reserve.", bytes(capacity.memory.0)),
        ("reserved_memory_bytes", "The memory that is reserved.", bytes(reserved.memory.0)),
        ("capacity_gpus", "The GPUs that tasks may have.", capacity.gpus.into()),
        ("reserved_gpus", "The GPUs that are held.", reserved.gpus.into()),
    ]
}
