//! The facts that make the history.

use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::clock::{Now, Roughly};
use crate::base::text::listed;
use crate::engine::event_log::{EventLog, Topic};
use crate::model::{
    ContainerStatus, DesiredState, DrainState, Event, EventKind, Kind, Snapshot, Stage, State, Subject, VolumeStatus,
    WaitCode, WorkloadState, WorkloadStatus,
};
use crate::spec::Name;
use crate::telemetry::metrics;

/// Tells the facts of one topic.
struct EventRecorder<'a> {
    chronicle: &'a mut EventLog,
    topic: Topic,
    blank: Event,
}

impl<'a> EventRecorder<'a> {
    fn of(chronicle: &'a mut EventLog, now: Now, kind: Subject, name: Option<&Name>) -> EventRecorder<'a> {
        let topic = name.map_or(Topic::Host, |name| Topic::Named(kind, name.clone()));
        EventRecorder { chronicle, topic, blank: Event::new(now.wall, kind, name, None, EventKind::Changed) }
    }

    fn is_news(&mut self, fact: &str, value: u32) -> bool {
        self.chronicle.is_news(&self.topic, fact, value)
    }

    /// For a fact that is told once, however often it comes to hold.
    fn is_first(&mut self, fact: &str, holds: bool) -> bool {
        holds && self.is_news(fact, 1)
    }

    fn tell(&mut self, event: EventKind, message: impl Into<String>) {
        self.chronicle.note(Event { event, message: message.into(), ..self.blank.clone() });
    }
}

impl Core {
    pub fn tell(&self, now: Now, Snapshot { host, .. }: &Snapshot, chronicle: &mut EventLog) {
        let mut teller = EventRecorder::of(chronicle, now, Subject::Host, None);
        if teller.is_news("docker", host.docker_error.is_some().into()) {
            match &host.docker_error {
                Some(error) => teller.tell(EventKind::DockerLost, format!("cannot reach Docker: {error}")),
                None => teller.tell(EventKind::DockerBack, "Docker is back"),
            }
        }
        if teller.is_news("drain", host.drain.is_some().into()) {
            match host.drain {
                Some(_) => teller.tell(EventKind::Draining, "a drain begins"),
                None => teller.tell(EventKind::Resumed, "the host takes work again"),
            }
        }
        host.workloads.iter().for_each(|status| workload(now, &self.workloads[&status.name], status, chronicle));
        host.volumes.iter().for_each(|status| volume(now, status, chronicle));
        let is_untold = |tracked: &TrackedRun| chronicle.told(&Topic::Run(tracked.id().clone()), "stopped") == 0;
        self.select(is_untold).iter().for_each(|id| run(now, &self.runs[id], chronicle));

        let mut teller = EventRecorder::of(chronicle, now, Subject::Host, None);
        match host.drain.as_ref() {
            None => drop(teller.is_news("drained", 0)),
            Some(drain) if drain.state == DrainState::Drained && teller.is_news("drained", 1) => {
                teller.chronicle.last(EventKind::Draining).inspect(|began| metrics::drained(now.wall.since(*began)));
                teller.tell(EventKind::Drained, "the host is drained");
            }
            Some(drain) if drain.state == DrainState::Stuck && teller.is_news("drained", 2) => {
                teller.tell(EventKind::Stuck, format!("the drain is stuck on {}", listed(&drain.remaining)));
            }
            Some(_) => {}
        }
        let gone = chronicle.retain(|topic| match topic {
            Topic::Host => true,
            Topic::Named(Subject::Volume, name) => self.volumes.contains_key(name),
            Topic::Named(kind, name) => self.workloads.get(name).is_some_and(|it| *kind == it.kind().into()),
            Topic::Run(id) => self.runs.contains_key(id),
        });
        for topic in gone {
            if let Topic::Named(kind, name) = topic {
                EventRecorder::of(chronicle, now, kind, Some(&name)).tell(EventKind::Removed, "removed");
            }
        }
    }
}

fn workload(now: Now, applied: &WorkloadRecord, status: &WorkloadStatus, chronicle: &mut EventLog) {
    let mut teller = EventRecorder::of(chronicle, now, status.kind.into(), Some(&status.name));
    let revision = applied.revision.max(1);
    if teller.is_news("applied", revision) {
        let images = listed(applied.spec.task().containers.iter().map(|container| &container.image));
        let count = if status.kind == Kind::Service { format!("{} of ", status.count) } else { String::new() };
        teller.tell(EventKind::Applied, format!("revision {revision}: {count}{images}"));
    }
    if teller.is_news("rolling-out", status.rolling_out.into()) && applied.is_stable && applied.setback.is_none() {
        teller.tell(EventKind::RolledOut, format!("revision {revision} has proved itself"));
    }
    if let Some(setback) = applied.setback.as_ref().filter(|_| teller.is_news("rolled-back", revision)) {
        teller.tell(EventKind::RolledBack, format!("revision {revision} has failed: {}", setback.reason));
    }
    let has_failed = status.state == WorkloadState::Failed && applied.setback.is_none();
    if teller.is_news("failed", has_failed.into()) && has_failed {
        teller.tell(EventKind::Failed, "it has failed, and is not restarted");
    }
}

fn volume(now: Now, status: &VolumeStatus, chronicle: &mut EventLog) {
    let mut teller = EventRecorder::of(chronicle, now, Subject::Volume, Some(&status.name));
    if status.state == Default::default() {
        return;
    }
    if teller.is_news("state", status.state as u32) {
        teller.tell(EventKind::Changed, status.state.to_string());
    }
    if teller.is_news("error", status.error.is_some().into()) {
        status.error.iter().for_each(|error| teller.tell(EventKind::Failed, error));
    }
}

fn run(now: Now, tracked: &TrackedRun, chronicle: &mut EventLog) {
    let (TrackedRun { run, report, .. }, id) = (tracked, tracked.id());
    let blank = Event::new(now.wall, tracked.kind().into(), Some(tracked.name()), Some(id), EventKind::Changed);
    let mut teller = EventRecorder { chronicle, topic: Topic::Run(id.clone()), blank };
    if teller.is_first("restarting", run.past.failures > 0) {
        let delay = Roughly(run.not_before.since(now.at));
        teller.tell(EventKind::Restarting, format!("restart {} follows in {delay}", run.past.restarts));
    }
    let is_worth_telling = |code| !matches!(code, WaitCode::Backoff | WaitCode::Predecessor | WaitCode::Client);
    let pull = report.waiting.as_ref().filter(|waiting| waiting.progress.is_some());
    if let Some(waiting) = tracked.waiting.as_ref().filter(|it| is_worth_telling(it.code)).or(pull)
        && teller.is_first(&waiting.code.to_string(), true)
    {
        teller.tell(EventKind::Waiting, &waiting.message);
    }
    let has_run = report.stage == Stage::Running || report.containers.iter().any(|it| it.exit_code.is_some());
    if teller.is_first("started", has_run) {
        if run.assignment.desired == DesiredState::Run {
            metrics::started(tracked.kind(), now.at.since(run.since));
        }
        teller.tell(EventKind::Started, "started");
    }
    if teller.is_first("ready", report.ready && matches!(tracked.kind(), Kind::Daemon | Kind::Service)) {
        teller.tell(EventKind::Ready, "ready");
    }
    if let Some(complaint) = report.health_error.as_ref().filter(|_| teller.is_first("unhealthy", true)) {
        teller.tell(EventKind::Unhealthy, format!("container {complaint}"));
    }
    if let DesiredState::Stop(why) | DesiredState::Kill(why) = &run.assignment.desired
        && teller.is_first("stopping", run.admitted)
    {
        teller.tell(EventKind::Stopping, &why.message);
    }
    teller.blank.at = report.stopped_at.unwrap_or(now.wall);
    report.containers.iter().for_each(|status| container(status, tracked.has_ended(), &mut teller));
    if teller.is_first("stopped", tracked.has_exited()) {
        teller.blank.exit_code = report.exit_code;
        teller.tell(EventKind::Stopped, report.stop_reason.as_ref().map_or("", |why| &why.message));
    }
}

fn container(status: &ContainerStatus, run_has_ended: bool, teller: &mut EventRecorder<'_>) {
    let ContainerStatus { name, restarts, .. } = status;
    if *restarts > 0 && teller.is_news(&format!("restarts/{name}"), *restarts) {
        teller.tell(EventKind::Restarted, format!("container {name} is started again by its restartPolicy"));
    }
    // Until its exit is inspected, a kill cannot be told from a lack of memory.
    let is_known =
        status.state == State::Stopped && (run_has_ended || status.reason.is_some() || status.exit_code != Some(137));
    if let Some(code) = status.exit_code.filter(|_| is_known && teller.is_first(&format!("exit/{name}"), true)) {
        let event = match status.reason.as_deref() {
            _ if status.oom_killed => EventKind::OutOfMemory,
            Some(ContainerStatus::FORCED) => EventKind::Killed,
            _ => EventKind::Exited,
        };
        let note = status.reason.as_ref().map(|note| format!(": it {note}")).unwrap_or_default();
        teller.blank.exit_code = Some(code);
        teller.tell(event, format!("container {name} exited with code {code}{note}"));
        teller.blank.exit_code = None;
    }
}
