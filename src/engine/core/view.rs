//! The status that the engine publishes.

use std::collections::BTreeMap;

use super::slots::{Slot, Slots};
use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::clock::Now;
use crate::model::{
    DesiredState, HostStatus, Kind, Rollback, RunId, RunView, Snapshot, Stage, State, TaskStatus, WaitCode, Waiting,
    WorkloadState, WorkloadStatus, WorkloadView,
};
use crate::spec::{Name, Resources};

impl Core {
    pub fn snapshot(&self, now: Now) -> Snapshot {
        let slots = self.slots();
        let in_slots = slots.values().flat_map(Slots::values).flat_map(|slot| self.rows(slot));
        let one_offs = self.oldest_first(|tracked| tracked.kind() == Kind::Task);
        let mut tasks: Vec<_> = in_slots.chain(one_offs.map(|tracked| self.row(tracked))).collect();
        tasks.sort_by_key(|row| row.kind);
        let reserved = self.holdings().room;
        let host = HostStatus {
            host_id: self.setting.host_id.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            docker_error: self.docker_error.clone(),
            store_error: self.store_error.clone().or_else(|| self.survey.complaint()),
            durable: self.is_durable,
            capacity: self.setting.capacity,
            reserved: Resources { gpus: reserved.gpus.min(self.setting.capacity.gpus), ..reserved },
            capabilities: self.setting.capabilities.capabilities.clone(),
            ignored_limits: self.setting.capabilities.ignored_limits.clone(),
            stacks_dir: self.setting.stacks_dir.clone(),
            drain: self.drain_status(now),
            workloads: self.workload_statuses(&slots),
            volumes: self.volume_statuses(),
        };
        Snapshot { host, tasks }
    }

    /// These runs, or else all that are on record.
    pub fn run_views(&self, ids: Option<&[RunId]>) -> Vec<RunView> {
        let runs =
            ids.map_or_else(|| self.selected(None), |ids| ids.iter().filter_map(|id| self.runs.get(id)).collect());
        runs.into_iter().map(|tracked| self.run_view(tracked)).collect()
    }

    fn run_view(&self, tracked: &TrackedRun) -> RunView {
        let (TrackedRun { run, .. }, status) = (tracked, self.row(tracked));
        let is_current = self.workloads.get(tracked.name()).is_some_and(|applied| applied.matches(run));
        RunView { status, assignment: run.assignment.clone(), ecs_metadata: run.ecs_metadata.clone(), is_current }
    }

    pub fn workload_view(&self, name: &Name) -> Option<WorkloadView> {
        let (applied, slots) = (self.workloads.get(name)?, self.slots().remove(name)?);
        let runs = slots.values().flatten().map(|id| &self.runs[id]).filter(|run| !run.has_ended());
        Some(WorkloadView {
            status: self.workload(applied, &slots),
            spec: applied.spec.clone(),
            fallback: applied.fallback.as_ref().map(|fallback| fallback.spec.clone()),
            revision: applied.revision,
            is_held: applied.hold.is_some(),
            annotation: applied.annotation.clone(),
            runs: runs.map(|run| self.run_view(run)).collect(),
        })
    }

    /// A slot shows as its live run, or else as the one to come. A service's other tasks have rows of their own, but a
    /// daemon is always one row.
    fn rows(&self, slot: &Slot) -> Vec<TaskStatus> {
        let (live, next) = (
            self.newest(slot, TrackedRun::is_serving).or(self.newest(slot, TrackedRun::is_live)),
            self.newest(slot, TrackedRun::is_pending),
        );
        let Some(shown) = live.or(next).or(self.newest(slot, |_| true)) else { return Vec::new() };
        let mut row = self.row(shown);
        if let Some(waiting) = next.and_then(TrackedRun::waiting).filter(|_| live.is_some() && row.waiting.is_none()) {
            row.waiting = Some(Waiting { message: format!("its replacement: {}", waiting.message), ..waiting.clone() });
        }
        let others = slot.iter().map(|id| &self.runs[id]).filter(|run| !run.is_daemon() && run.id() != shown.id());
        let others = others
            .filter(|run| run.is_live() || (run.has_ended() && run.run.assignment.desired != DesiredState::Remove));
        others.map(|tracked| self.row(tracked)).chain([row]).collect()
    }

    pub(super) fn row(&self, tracked: &TrackedRun) -> TaskStatus {
        let TrackedRun { run, report, .. } = tracked;
        let state = match report.stage {
            Stage::Stopped | Stage::Removed => State::Stopped,
            _ if tracked.has_exited() => State::Stopped,
            _ if report.status_unknown => State::Unknown,
            _ if tracked.is_leaving() => State::Stopping,
            _ if !run.admitted => State::Pending,
            Stage::Pending | Stage::Prepared | Stage::Starting => State::Starting,
            Stage::Running => State::Running,
            Stage::Stopping => State::Stopping,
        };
        let docker = self.docker_error.as_ref().filter(|_| state != State::Stopped);
        let docker = docker.map(|error| WaitCode::Docker.because(format!("cannot reach Docker: {error}")));
        let ordered = if let DesiredState::Stop(reason) | DesiredState::Kill(reason) = &run.assignment.desired {
            Some(reason)
        } else {
            None
        };
        TaskStatus {
            id: tracked.id().task.clone(),
            name: tracked.name().clone(),
            kind: tracked.kind(),
            attempt: tracked.id().attempt,
            state,
            ready: tracked.is_serving(),
            health: report.health,
            restarts: run.past.restarts,
            waiting: docker.or_else(|| tracked.waiting().cloned()),
            stop_reason: report.stop_reason.as_ref().or(ordered).cloned(),
            exit_code: report.exit_code,
            created_at: run.created_at,
            started_at: report.started_at,
            stopping_at: report.stopping_at,
            stopped_at: report.stopped_at,
            gpus: run
                .assignment
                .allocated
                .gpus
                .values()
                .flatten()
                .filter(|_| state != State::Stopped)
                .cloned()
                .collect(),
            containers: report.containers.clone(),
        }
    }

    pub(super) fn workload_statuses(&self, slots: &BTreeMap<Name, Slots>) -> Vec<WorkloadStatus> {
        let mut all: Vec<_> = self.workloads.values().map(|each| self.workload(each, &slots[&each.name])).collect();
        all.sort_by_key(|status| status.kind);
        all
    }

    pub(super) fn workload(&self, applied: &WorkloadRecord, slots: &Slots) -> WorkloadStatus {
        let count = applied.spec.count();
        let unended: Vec<_> =
            slots.values().flatten().map(|id| &self.runs[id]).filter(|run| !run.has_ended()).collect();
        let current = unended.iter().filter(|tracked| applied.matches(&tracked.run) && tracked.run.replica < count);
        let ready = current.clone().filter(|tracked| tracked.is_serving()).count();
        let worst =
            current.clone().filter(|run| !run.is_serving()).map(|run| &run.run.past).max_by_key(|past| past.failures);
        let given_up = slots.range(..count).map(|(_, slot)| slot).find(|slot| self.verdict(applied, slot).is_none());
        let given_up = given_up.and_then(|slot| self.newest(slot, |tracked| applied.matches(&tracked.run)));
        let drained =
            self.host.drain.as_ref().is_some_and(|drain| applied.kind() != Kind::Daemon || !drain.keep_daemons);
        let rolling_out = applied.fallback.is_some() && count > 0;

        let state = match given_up {
            _ if applied.is_being_removed() => WorkloadState::Removing,
            _ if applied.kind() == Kind::Job && applied.setback.is_some() => WorkloadState::Failed,
            _ if applied.kind() == Kind::Job && applied.is_stable && unended.is_empty() => WorkloadState::Finished,
            _ if applied.hold.is_some() || drained => {
                if unended.is_empty() {
                    WorkloadState::Stopped
                } else {
                    WorkloadState::Stopping
                }
            }
            Some(last) if last.report.exit_code == Some(0) => WorkloadState::Finished,
            Some(_) => WorkloadState::Failed,
            None if unended.is_empty() && self.is_dormant(applied) => WorkloadState::Idle,
            None if applied.kind() == Kind::Job || rolling_out => WorkloadState::Converging,
            None if ready == count as usize && unended.len() == ready => WorkloadState::Ready,
            None => WorkloadState::Converging,
        };
        let last_failure = given_up.map_or_else(|| worst?.last_failure.clone(), |last| last.report.stop_reason.clone());
        WorkloadStatus {
            name: applied.name.clone(),
            kind: applied.kind(),
            stack: applied.stack.clone(),
            state,
            count,
            ready: ready as u32,
            serving: unended.iter().filter(|tracked| tracked.is_serving()).count() as u32,
            settling: current.clone().any(|tracked| tracked.is_serving() && tracked.is_settling),
            definition: applied.definition,
            open_ports: !applied.uses_port_address && applied.spec.task().has_picked_ports(),
            failures: worst.map_or(0, |past| past.failures),
            last_failure,
            required: applied.is_required(),
            rolling_out,
            rollback: applied.setback.as_ref().map(|it| Rollback { at: it.at, reason: it.reason.clone() }),
        }
    }
}
