//! Turns changes of the state into events, and counts them in the metrics.
//!
//! The names and values of the facts are stored in the [`EventLog`], so a later release must use the same ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::event_log::{EventLog, Topic};
use super::message::UserRequest;
use super::policy::schedule;
use super::state::{State, TrackedRun, WorkloadRecord};
use crate::base::clock::{Now, Roughly};
use crate::base::text::listed;
use crate::model::{
    self, ContainerNote, ContainerStatus, DesiredState, DrainState, Event, EventKind, HostStatus, JobOutcome, Kind,
    RunId, Stage, Subject, VolumeState, VolumeStatus, WaitCode, WorkloadState, WorkloadStatus,
};
use crate::ports::runtime::KILLED;
use crate::spec::Name;
use crate::telemetry::metrics::Metrics;

pub struct EventRecorder {
    pub log: EventLog,
    metrics: Arc<Metrics>,
    /// The runs that may have something to emit. No other run is looked at.
    changed_runs: BTreeSet<RunId>,
}

impl EventRecorder {
    pub fn new(log: EventLog, metrics: Arc<Metrics>) -> EventRecorder {
        // The last agent may have forgotten a run, and died before it forgot that run's facts.
        let runs = log.topics().filter_map(|topic| if let Topic::Run(id) = topic { Some(id.clone()) } else { None });
        EventRecorder { changed_runs: runs.collect(), log, metrics }
    }

    pub fn mark_changed(&mut self, run: RunId) {
        self.changed_runs.insert(run);
    }

    pub fn record_request(&mut self, now: Now, UserRequest { by, action }: &UserRequest) {
        let event = Event::new(now.wall, Subject::Host, None, None, EventKind::Requested);
        self.log.append(Event { message: format!("{by} asks to {action:.500}"), by: Some(by.clone()), ..event });
    }

    /// Emits an event for each fact that has changed. Causes come before their effects: a drain begins, tasks stop, and
    /// then the drain ends.
    pub fn record(&mut self, state: &State, now: Now, host: &HostStatus) {
        host_events(Emitter::named(self, now, Subject::Host, None), host);
        for status in &host.workloads {
            let emitter = Emitter::named(self, now, status.kind.into(), Some(&status.name));
            workload_events(emitter, &state.workloads()[&status.name], status);
        }
        for status in &host.volumes {
            volume_events(Emitter::named(self, now, Subject::Volume, Some(&status.name)), status);
        }

        let mut runs = Vec::new();
        for id in std::mem::take(&mut self.changed_runs) {
            match state.runs().get(&id) {
                Some(run) => runs.push(run),
                None => self.log.forget(Topic::Run(id)),
            }
        }
        runs.sort_by_key(|run| run.record.seq);
        for run in runs {
            let emitter = Emitter::of_run(self, now, run);
            if run.is_system() { system_run_events(emitter, now, run) } else { run_events(emitter, now, run) }
        }

        drain_end_events(Emitter::named(self, now, Subject::Host, None), now, host);
        removal_events(self, now, state);
    }
}

/// Emits the events of one topic.
struct Emitter<'a> {
    log: &'a mut EventLog,
    metrics: &'a Metrics,
    topic: Topic,
    /// The fields that the next events have in common.
    template: Event,
}

impl<'a> Emitter<'a> {
    fn named(recorder: &'a mut EventRecorder, now: Now, kind: Subject, name: Option<&Name>) -> Emitter<'a> {
        let topic = name.map_or(Topic::Host, |name| Topic::Named(kind, name.clone()));
        Emitter {
            log: &mut recorder.log,
            metrics: &recorder.metrics,
            topic,
            template: Event::new(now.wall, kind, name, None, EventKind::Changed),
        }
    }

    fn of_run(recorder: &'a mut EventRecorder, now: Now, run: &TrackedRun) -> Emitter<'a> {
        let template = Event::new(now.wall, run.kind().into(), Some(run.name()), Some(run.id()), EventKind::Changed);
        Emitter { log: &mut recorder.log, metrics: &recorder.metrics, topic: Topic::Run(run.id().clone()), template }
    }

    /// Records the fact's value, and returns whether it differs from the last.
    fn has_changed(&mut self, fact: &str, value: impl Into<u32>) -> bool {
        self.log.update_fact(&self.topic, fact, value.into())
    }

    /// Records that something has happened, and returns whether that is the first time.
    fn is_first(&mut self, fact: &str) -> bool {
        self.has_changed(fact, true)
    }

    fn emit(&mut self, kind: EventKind, message: impl ToString) {
        let event = Event { event: kind, message: message.to_string(), ..self.template.clone() };
        self.metrics.count(&event);
        self.log.append(event);
    }
}

fn host_events(mut emitter: Emitter<'_>, host: &HostStatus) {
    if emitter.has_changed("docker", host.docker_error.is_some()) {
        match &host.docker_error {
            Some(error) => emitter.emit(EventKind::DockerLost, format!("cannot reach Docker: {error}")),
            None => emitter.emit(EventKind::DockerBack, "Docker is back"),
        }
    }
    if emitter.has_changed("drain", host.drain.is_some()) {
        match host.drain {
            Some(_) => emitter.emit(EventKind::Draining, "a drain begins"),
            None => emitter.emit(EventKind::Resumed, "the host takes work again"),
        }
    }
}

fn drain_end_events(mut emitter: Emitter<'_>, now: Now, host: &HostStatus) {
    const NO_DRAIN: u32 = 0;
    const DRAINED: u32 = 1;
    const STUCK: u32 = 2;
    let Some(drain) = &host.drain else {
        emitter.has_changed("drained", NO_DRAIN);
        return;
    };
    if drain.state == DrainState::Drained && emitter.has_changed("drained", DRAINED) {
        if let Some(began) = emitter.log.latest(EventKind::Draining) {
            emitter.metrics.drained(now.wall.since(began));
        }
        emitter.emit(EventKind::Drained, "the host is drained");
    }
    if drain.state == DrainState::Stuck && emitter.has_changed("drained", STUCK) {
        emitter.emit(EventKind::Stuck, format!("the drain is stuck on {}", listed(&drain.remaining)));
    }
}

fn removal_events(recorder: &mut EventRecorder, now: Now, state: &State) {
    let mut removed = Vec::new();
    for topic in recorder.log.topics().take_while(|topic| !matches!(topic, Topic::Run(_))) {
        let Topic::Named(kind, name) = topic else { continue };
        let exists = match kind {
            Subject::Volume => state.volumes().contains_key(name),
            _ => state.workload(name).is_some_and(|workload| *kind == workload.kind().into()),
        };
        if !exists {
            removed.push((*kind, name.clone()));
        }
    }
    for (kind, name) in removed {
        Emitter::named(recorder, now, kind, Some(&name)).emit(EventKind::Removed, "removed");
        recorder.log.forget(Topic::Named(kind, name));
    }
}

fn workload_events(mut emitter: Emitter<'_>, workload: &WorkloadRecord, status: &WorkloadStatus) {
    let revision = workload.desired.revision;
    if emitter.has_changed("applied", revision) {
        let images = listed(workload.spec().task().containers.iter().map(|container| &container.image));
        let count = if status.kind == Kind::Service { format!("{} of ", status.count) } else { String::new() };
        emitter.emit(EventKind::Applied, format!("revision {revision}: {count}{images}"));
    }
    if emitter.has_changed("rolling-out", status.rolling_out) && workload.status.is_stable && !workload.is_rolled_back()
    {
        emitter.emit(EventKind::RolledOut, format!("revision {revision} has proved itself"));
    }
    if let Some(rollback) = &workload.status.rollback
        && emitter.has_changed("rolled-back", revision)
    {
        emitter.emit(EventKind::RolledBack, format!("revision {revision} has failed: {}", rollback.reason));
    }
    let has_failed = status.state == WorkloadState::Failed && !workload.is_rolled_back();
    if emitter.has_changed("failed", has_failed) && has_failed {
        match schedule::error(workload) {
            Some(error) => emitter.emit(EventKind::Failed, format!("it cannot be scheduled: {error}")),
            None => emitter.emit(EventKind::Failed, "it has failed, and is not restarted"),
        }
    }
    if let Some(record) = &workload.status.schedule {
        for (kind, latest) in [(EventKind::Missed, &record.missed), (EventKind::Skipped, &record.skipped)] {
            if let Some(omission) = latest
                && emitter.has_changed(&kind.to_string(), omission.number)
            {
                emitter.emit(kind, &omission.message);
            }
        }
    }
}

fn volume_events(mut emitter: Emitter<'_>, status: &VolumeStatus) {
    if status.state == VolumeState::Unknown {
        return;
    }
    if emitter.has_changed("state", status.state as u32) {
        emitter.emit(EventKind::Changed, status.state);
    }
    if emitter.has_changed("error", status.error.is_some())
        && let Some(error) = &status.error
    {
        emitter.emit(EventKind::Failed, error);
    }
}

/// A system daemon has events only when it fails.
fn system_run_events(mut emitter: Emitter<'_>, now: Now, run: &TrackedRun) {
    restarting_event(&mut emitter, now, run);
    if let Some(reason) = run.stop_reason().filter(|_| run.has_failed())
        && emitter.is_first("stopped")
    {
        emitter.template.exit_code = run.report.exit_code;
        emitter.emit(EventKind::Stopped, &reason.message);
    }
}

fn restarting_event(emitter: &mut Emitter<'_>, now: Now, TrackedRun { record, .. }: &TrackedRun) {
    if record.history.failures > 0 && emitter.is_first("restarting") {
        let delay = Roughly(record.not_before.since(now.at));
        emitter.emit(EventKind::Restarting, format!("restart {} follows in {delay}", record.history.restarts));
    }
}

fn run_events(mut emitter: Emitter<'_>, now: Now, run: &TrackedRun) {
    let TrackedRun { record, report, .. } = run;
    // `stopped` is a run's last event.
    if emitter.log.last_value(&emitter.topic, "stopped") != 0 {
        return;
    }
    restarting_event(&mut emitter, now, run);
    wait_event(&mut emitter, run);
    if let Some(failure) = &report.pull_failure
        && emitter.is_first("pull-failed")
    {
        emitter.emit(EventKind::PullFailed, failure);
    }
    let has_started = report.stage == Stage::Running || report.containers.iter().any(|each| each.exit_code.is_some());
    if has_started && emitter.is_first("started") {
        if *run.desired() == DesiredState::Run {
            emitter.metrics.started(run.kind(), now.at.since(record.since));
        }
        match run.assignment().due() {
            Some(due) => emitter.emit(EventKind::Started, format!("started, due at {due}")),
            None => emitter.emit(EventKind::Started, "started"),
        }
    }
    let is_ready = if run.needs_confirmation() { run.is_serving() } else { report.ready };
    if is_ready && matches!(run.kind(), Kind::Daemon | Kind::Service) && emitter.is_first("ready") {
        emitter.emit(EventKind::Ready, "ready");
    }
    if let Some(error) = &report.health_error
        && emitter.is_first("unhealthy")
    {
        emitter.emit(EventKind::Unhealthy, format!("container {error}"));
    }
    if let Some(reason) = run.requested_stop()
        && record.admitted
        && emitter.is_first("stopping")
    {
        emitter.emit(EventKind::Stopping, &reason.message);
    }

    emitter.template.at = report.stopped_at.unwrap_or(now.wall);
    for container in &report.containers {
        container_events(&mut emitter, container, run.has_ended());
    }
    if run.has_exited() && emitter.is_first("stopped") {
        emitter.template.exit_code = report.exit_code;
        // A scheduled job as a whole never fails, so each of its runs says so for itself.
        if run.assignment().is_scheduled()
            && let Some(result) = schedule::result_of(run).filter(|result| result.outcome == JobOutcome::Failed)
        {
            emitter.emit(EventKind::Failed, format!("the run has failed: {}", result.message));
        }
        let message = report.stop_reason.as_ref().map(|reason| reason.message.to_string());
        emitter.emit(EventKind::Stopped, message.unwrap_or_default());
    }
}

/// Emits each kind of wait once for a run. A back-off and a predecessor show in other events, and every run waits a
/// moment for the system daemons. Of the task actor's waits, only a pull that is under way is worth an event.
fn wait_event(emitter: &mut Emitter<'_>, run: &TrackedRun) {
    if let Some(wait) = &run.wait
        && !matches!(wait.code(), WaitCode::Backoff | WaitCode::Predecessor | WaitCode::Ingress)
    {
        if emitter.is_first(&wait.code().to_string()) {
            emitter.emit(EventKind::Waiting, wait);
        }
    } else if let Some(pull) = &run.report.waiting
        && pull.progress.is_some()
        && emitter.is_first(&pull.code.to_string())
    {
        emitter.emit(EventKind::Waiting, &pull.message);
    }
}

fn container_events(emitter: &mut Emitter<'_>, status: &ContainerStatus, has_run_ended: bool) {
    let name = &status.name;
    if status.restarts > 0 && emitter.has_changed(&format!("restarts/{name}"), status.restarts) {
        emitter.emit(EventKind::Restarted, format!("container {name} is started again by its restartPolicy"));
    }
    let Some(code) = status.exit_code else { return };
    // Until the exit has been inspected, a kill cannot be told from a lack of memory.
    let is_cause_known = code != KILLED || has_run_ended || status.reason.is_some();
    if status.state != model::State::Stopped || !is_cause_known || !emitter.is_first(&format!("exit/{name}")) {
        return;
    }
    let kind = if status.oom_killed {
        EventKind::OutOfMemory
    } else if status.reason == Some(ContainerNote::KilledAfterGrace) {
        EventKind::Killed
    } else {
        EventKind::Exited
    };
    let note = status.reason.as_ref().map(|note| format!(": it {note}")).unwrap_or_default();
    emitter.template.exit_code = Some(code);
    emitter.emit(kind, format!("container {name} exited with code {code}{note}"));
    emitter.template.exit_code = None;
}
