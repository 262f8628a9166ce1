//! What the agent counts and times as it goes. A label holds a name or a word of ours, and never an id.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

use crate::actor::ActorName;
use crate::model::{Event, EventKind, Kind, Snapshot};
use crate::spec::Name;

const SECONDS: [f64; 12] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];
const INSTANTS: [f64; 8] = [0.000_1, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

struct Metrics {
    registry: Registry,
    /// Each with the event that it counts.
    events: [(EventKind, IntCounterVec); 4],
    docker_calls: IntCounterVec,
    csi_calls: IntCounterVec,
    store_errors: IntCounterVec,
    dropped_lines: IntCounterVec,
    starts: HistogramVec,
    pulls: HistogramVec,
    restores: HistogramVec,
    drains: HistogramVec,
    mailbox: HistogramVec,
}

/// Panics on a name that is not valid or is taken, which the first scrape of any test would show.
pub fn registered<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    metric.and_then(|it| registry.register(Box::new(it.clone())).map(|()| it)).expect("a valid metric")
}

impl Metrics {
    fn new() -> Metrics {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help).namespace("longshore"), labels))
        };
        let histogram = |name, help, labels: &[&str], buckets: &[f64]| {
            let options = HistogramOpts::new(name, help).namespace("longshore").buckets(buckets.into());
            registered(&registry, HistogramVec::new(options, labels))
        };
        let events = [
            (EventKind::Restarting, "restarts_total", "Restarts of daemons and of replicas after a failure."),
            (EventKind::OutOfMemory, "oom_kills_total", "Containers that the kernel killed for lack of memory."),
            (EventKind::Killed, "forced_kills_total", "Containers that did not stop in time and were killed."),
            (EventKind::RolledBack, "rollbacks_total", "Definitions that failed and were rolled back."),
        ];
        Metrics {
            events: events.map(|(event, name, help)| (event, counter(name, help, &["kind", "name"]))),
            docker_calls: counter("docker_calls_total", "Calls on Docker.", &["call", "result"]),
            csi_calls: counter("csi_calls_total", "Calls on CSI drivers, probes aside.", &["driver", "call", "result"]),
            store_errors: counter("store_errors_total", "Commits that failed.", &[]),
            dropped_lines: counter(
                "log_lines_dropped_total",
                "Lines of the agent's log that nobody read in time.",
                &[],
            ),
            starts: histogram("start_duration_seconds", "From admission until it runs.", &["kind"], &SECONDS),
            pulls: histogram("pull_duration_seconds", "Pulls of images.", &["result"], &SECONDS),
            restores: histogram("restore_duration_seconds", "From the agent's start until it answers.", &[], &SECONDS),
            drains: histogram("drain_duration_seconds", "From the request until the host is drained.", &[], &SECONDS),
            mailbox: histogram("mailbox_delay_seconds", "How long messages wait for an actor.", &["actor"], &INSTANTS),
            registry,
        }
    }
}

const NONE: &[&str] = &[];

/// A counter shows from 0, so that its first step is an increase. Its series go when what they count is off the host.
pub fn gather(Snapshot { host, tasks }: &Snapshot) -> Vec<MetricFamily> {
    let workloads = || host.workloads.iter().map(|it| (it.kind, &it.name));
    let known: BTreeSet<_> = workloads()
        .chain(tasks.iter().map(|task| (task.kind, &task.name)))
        .map(|(kind, name)| (kind.to_string(), name.as_str()))
        .collect();
    for (_, counter) in &METRICS.events {
        retain(counter, |labels| known.contains(&(labels["kind"].to_owned(), labels["name"])));
        workloads().for_each(|(kind, name)| drop(counter.with_label_values(&[&kind.to_string(), name.as_str()])));
    }
    let drivers: BTreeSet<_> = host.volumes.iter().map(|volume| volume.driver.as_str()).collect();
    retain(&METRICS.csi_calls, |labels| drivers.contains(labels["driver"]));
    METRICS.store_errors.with_label_values(NONE);
    METRICS.dropped_lines.with_label_values(NONE);
    METRICS.drains.with_label_values(NONE);
    METRICS.pulls.with_label_values(&["ok"]);
    METRICS.registry.gather()
}

fn retain(counter: &IntCounterVec, is_kept: impl Fn(&HashMap<&str, &str>) -> bool) {
    for series in counter.collect().iter().flat_map(MetricFamily::get_metric) {
        let labels = series.get_label().iter().map(|label| (label.name(), label.value())).collect();
        if !is_kept(&labels) {
            // It fails only if another scrape has just removed it.
            drop(counter.remove(&labels));
        }
    }
}

pub fn count(event: &Event) {
    if let Some(((_, counter), name)) =
        METRICS.events.iter().find(|(it, _)| *it == event.event).zip(event.name.as_ref())
    {
        counter.with_label_values(&[&event.kind.to_string(), name.as_str()]).inc();
    }
}

pub fn docker_called(call: &str, failure: Option<&str>) {
    METRICS.docker_calls.with_label_values(&[call, failure.unwrap_or("ok")]).inc();
}

pub fn csi_called(driver: &Name, call: &str, failure: Option<&str>) {
    METRICS.csi_calls.with_label_values(&[driver.as_str(), call, failure.unwrap_or("ok")]).inc();
}

pub fn store_failed() {
    METRICS.store_errors.with_label_values(NONE).inc();
}

pub fn log_line_dropped() {
    METRICS.dropped_lines.with_label_values(NONE).inc();
}

pub fn started(kind: Kind, took: Duration) {
    METRICS.starts.with_label_values(&[kind.to_string()]).observe(took.as_secs_f64());
}

pub fn pulled(has_worked: bool, took: Duration) {
    METRICS.pulls.with_label_values(&[if has_worked { "ok" } else { "failed" }]).observe(took.as_secs_f64());
}

pub fn restored(took: Duration) {
    METRICS.restores.with_label_values(NONE).observe(took.as_secs_f64());
}

pub fn drained(took: Duration) {
    METRICS.drains.with_label_values(NONE).observe(took.as_secs_f64());
}

pub fn queued(receiver: &ActorName, took: Duration) {
    METRICS.mailbox.with_label_values(&[receiver.role()]).observe(took.as_secs_f64());
}
