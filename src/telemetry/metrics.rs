//! The counters and histograms of one agent. A label holds a workload's name or one of Longshore's own words, and never
//! an id, so the number of series stays bounded.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};

use super::traffic::TrafficTotals;
use crate::actor::ActorName;
use crate::model::ingress::{ServiceTraffic, Traffic};
use crate::model::{Event, EventKind, Kind, Snapshot};
use crate::spec::Name;

const SECONDS: [f64; 12] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];
const SUBSECONDS: [f64; 8] = [0.000_1, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];

/// A process has one log, which is set up before any agent, so every registry shares this counter.
static DROPPED_LOG_LINES: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Lines of the agent's log that nobody read in time.";
    IntCounter::new("longshore_log_lines_dropped_total", help).expect("a valid metric")
});

const NO_LABELS: &[&str] = &[];

pub struct Metrics {
    registry: Registry,
    /// Each counter of events, with the kind of event that it counts.
    events: [(EventKind, IntCounterVec); 4],
    docker_calls: IntCounterVec,
    csi_calls: IntCounterVec,
    store_errors: IntCounterVec,
    starts: HistogramVec,
    pulls: HistogramVec,
    restores: HistogramVec,
    drains: HistogramVec,
    mailbox: HistogramVec,
    traffic: TrafficTotals,
}

/// Registers a metric. It panics on a name that is invalid or taken, which any test that scrapes would show.
pub fn registered<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    metric.and_then(|it| registry.register(Box::new(it.clone())).map(|()| it)).expect("a valid metric")
}

impl Default for Metrics {
    fn default() -> Metrics {
        let registry = Registry::new();
        registered(&registry, Ok(DROPPED_LOG_LINES.clone()));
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
            starts: histogram("start_duration_seconds", "From admission until it runs.", &["kind"], &SECONDS),
            pulls: histogram("pull_duration_seconds", "Pulls of images.", &["result"], &SECONDS),
            restores: histogram("restore_duration_seconds", "From the agent's start until it answers.", &[], &SECONDS),
            drains: histogram("drain_duration_seconds", "From the request until the host is drained.", &[], &SECONDS),
            mailbox: histogram(
                "mailbox_delay_seconds",
                "How long messages wait for an actor.",
                &["actor"],
                &SUBSECONDS,
            ),
            traffic: TrafficTotals::default(),
            registry,
        }
    }
}

impl Metrics {
    /// Returns every series. A workload's counters show from 0, so that their first step is an increase, and they go
    /// when the workload has left the host.
    pub fn gather(&self, Snapshot { host, tasks }: &Snapshot) -> Vec<MetricFamily> {
        let workloads = host.workloads.iter().map(|workload| (workload.kind.to_string(), workload.name.as_str()));
        let of_tasks = tasks.iter().map(|task| (task.kind.to_string(), task.name.as_str()));
        let known: BTreeSet<_> = workloads.clone().chain(of_tasks).collect();
        for (_, counter) in &self.events {
            retain(counter, |labels| known.contains(&(labels["kind"].to_owned(), labels["name"])));
            for (kind, name) in workloads.clone() {
                counter.with_label_values(&[&kind, name]);
            }
        }
        let drivers: BTreeSet<_> = host.volumes.iter().map(|volume| volume.driver.as_str()).collect();
        retain(&self.csi_calls, |labels| drivers.contains(labels["driver"]));
        self.store_errors.with_label_values(NO_LABELS);
        self.drains.with_label_values(NO_LABELS);
        self.pulls.with_label_values(&["ok"]);
        let mut families = self.registry.gather();
        let with_ports = host.workloads.iter().filter(|workload| workload.ingress.is_some());
        families.extend(self.traffic.gather(&with_ports.map(|service| &service.name).collect()));
        families
    }

    /// Adds what a proxy has carried since its last message.
    pub fn record_traffic(&self, traffic: &Traffic) {
        self.traffic.add(traffic);
    }

    /// What the proxies have carried for a service since the agent started.
    pub fn traffic_of(&self, service: &Name) -> ServiceTraffic {
        self.traffic.of(service)
    }

    /// Counts the event, if its kind has a counter.
    pub fn count(&self, event: &Event) {
        if let Some((_, counter)) = self.events.iter().find(|(kind, _)| *kind == event.event)
            && let Some(name) = &event.name
        {
            counter.with_label_values(&[&event.kind.to_string(), name.as_str()]).inc();
        }
    }

    pub fn docker_called(&self, call: &str, failure: Option<&str>) {
        self.docker_calls.with_label_values(&[call, failure.unwrap_or("ok")]).inc();
    }

    pub fn csi_called(&self, driver: &Name, call: &str, failure: Option<&str>) {
        self.csi_calls.with_label_values(&[driver.as_str(), call, failure.unwrap_or("ok")]).inc();
    }

    pub fn store_failed(&self) {
        self.store_errors.with_label_values(NO_LABELS).inc();
    }

    pub fn started(&self, kind: Kind, took: Duration) {
        self.starts.with_label_values(&[kind.to_string()]).observe(took.as_secs_f64());
    }

    pub fn pulled(&self, has_succeeded: bool, took: Duration) {
        self.pulls.with_label_values(&[if has_succeeded { "ok" } else { "failed" }]).observe(took.as_secs_f64());
    }

    pub fn restored(&self, took: Duration) {
        self.restores.with_label_values(NO_LABELS).observe(took.as_secs_f64());
    }

    pub fn drained(&self, took: Duration) {
        self.drains.with_label_values(NO_LABELS).observe(took.as_secs_f64());
    }

    /// Records how long a message waited in an actor's mailbox.
    pub fn queued(&self, receiver: &ActorName, took: Duration) {
        self.mailbox.with_label_values(&[receiver.role()]).observe(took.as_secs_f64());
    }
}

pub fn log_line_dropped() {
    DROPPED_LOG_LINES.inc();
}

/// Removes the counter's series whose labels are not kept.
fn retain(counter: &IntCounterVec, is_kept: impl Fn(&HashMap<&str, &str>) -> bool) {
    for series in counter.collect().iter().flat_map(MetricFamily::get_metric) {
        let labels = series.get_label().iter().map(|label| (label.name(), label.value())).collect();
        if !is_kept(&labels) {
            // This fails only if another scrape has just removed the series.
            let _ = counter.remove(&labels);
        }
    }
}
