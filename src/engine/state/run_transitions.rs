//! Every way in which a run can change.

use std::sync::Arc;

use super::{Endpoint, Index, Network, Notice, RunRecord, State, TrackedRun, Wait};
use crate::base::clock::{Moment, Now};
use crate::model::{
    AllocatedResources, DesiredState, EcsTaskMetadata, Kind, ReleaseNumber, RunId, RunReport, Stage, StopReason, TaskId,
};
use crate::spec::{Name, Resources, TaskDefinition};
use crate::task::lifecycle::{Lifecycle, Progress};

impl State {
    /// The sequence number for the next run that is added.
    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    /// The id for the first run of a new task.
    pub fn new_run_id(&mut self) -> RunId {
        loop {
            let task = TaskId::random(&mut self.rng);
            if self.runs.of_task(&task).next().is_none() {
                return RunId { task, attempt: 1 };
            }
        }
    }

    /// Adds a run. Until its task actor reports, it has the report that its stored `progress` implies.
    pub fn add_run(&mut self, now: Now, record: Arc<RunRecord>, progress: Option<Progress>) {
        let report = Lifecycle::new(record.assignment.clone(), progress, self.host_info.boot.clone()).report(now);
        self.next_seq = self.next_seq.max(record.seq + 1);
        let id = record.assignment.run.clone();
        let run = TrackedRun {
            resources: Resources::of(&record.assignment.task),
            record,
            report: Arc::new(report),
            wait: None,
            ended_at: now.at,
            ready_at: now.at,
            is_settling: false,
            inspection_requested_at: None,
            listed_in: None,
        };
        self.runs.replace(&id, Some(Arc::new(run)));
    }

    pub fn forget_run(&mut self, id: &RunId) {
        self.runs.replace(id, None);
    }

    /// Takes in a report from a task actor.
    pub fn record_report(&mut self, now: Now, report: RunReport) {
        let Some(run) = self.runs.get(&report.run) else { return };
        if !run.has_ended() {
            if report.stage >= Stage::Stopped
                && let Some(reason) = &report.stop_reason
            {
                self.notices.push(Notice::RunHasStopped(run.label(), reason.clone()));
            } else if report.ready && !run.report.ready {
                self.notices.push(Notice::RunIsReady(run.label()));
            }
        }
        if let Some(pins) = self.pins_learned_by(run, &report.unpinned_images) {
            self.refine_pins(&run.name().clone(), pins);
        }
        self.runs.update(&report.run.clone(), |run| {
            if !run.has_ended() {
                run.ended_at = now.at;
            }
            if !run.report.ready {
                run.ready_at = now.at;
                run.is_settling = report.ready;
            }
            run.report = Arc::new(report);
        });
    }

    /// Notes that a task's actor has failed, so that its last reports are no longer kept up to date.
    pub fn mark_status_unknown(&mut self, task: &TaskId) {
        let live: Vec<_> = self.runs.of_task(task).filter(|run| run.is_live()).map(|run| run.id().clone()).collect();
        for id in live {
            self.runs.update(&id, |run| {
                let report = Arc::make_mut(&mut run.report);
                report.status_unknown = true;
                report.ready = false;
            });
        }
    }

    /// Clears the timer and the waits that the controllers work out again in each pass. The waits of pending runs stay,
    /// since admission sets every one of them, and most come out the same.
    pub fn begin_pass(&mut self) {
        self.wake_at = None;
        for run in self.runs.copy_of(&Index::Held) {
            self.set_wait(run.id(), None);
        }
    }

    pub fn set_wait(&mut self, id: &RunId, wait: Option<Wait>) {
        self.runs.update(id, |run| run.wait = wait);
    }

    pub fn set_desired(&mut self, now: Now, id: &RunId, desired: DesiredState) {
        if self.runs.get(id).is_none_or(|run| *run.desired() == desired) {
            return;
        }
        self.runs.update(id, |run| {
            // Only an orderly stop of a service's task waits for requests.
            let may_have_requests = run.kind() == Kind::Service && run.endpoint().is_some_and(|it| it.has_been_ready);
            let record = Arc::make_mut(&mut run.record);
            if !(may_have_requests && matches!(desired, DesiredState::Stop(_))) {
                record.endpoint = None;
            }
            record.assignment.desired = desired;
            record.since = now.at;
            run.listed_in = None;
        });
    }

    pub fn set_endpoint(&mut self, now: Now, id: &RunId, endpoint: Option<Arc<Endpoint>>) {
        self.runs.update(id, |run| {
            let was_serving = run.is_serving();
            Arc::make_mut(&mut run.record).endpoint = endpoint;
            run.listed_in = None;
            // A task begins to settle when it gets traffic.
            if run.is_serving() && !was_serving {
                run.ready_at = now.at;
                run.is_settling = true;
            }
        });
    }

    /// Gives a pending run its resources. It starts at once, unless it must wait for CSI volumes to be published.
    pub fn admit_run(&mut self, now: Now, run: &TrackedRun, allocated: AllocatedResources) {
        self.set_wait(run.id(), None);
        // An image that was not on the host when the run was created has been pinned by now.
        let pins = self
            .workload_of(run)
            .filter(|workload| workload.is_current(run))
            .map(|workload| workload.status.pins.clone());
        self.update_record(run.id(), |record| {
            record.admitted = true;
            if let Some(pins) = pins {
                record.assignment.pins = pins;
            }
            record.assignment.allocated = allocated;
        });
        if run.assignment().volumes.is_empty() {
            self.set_desired(now, run.id(), DesiredState::Run);
        }
        self.network = Network::MayExist;
    }

    /// Tells a run to stop. Asking twice changes neither the reason nor the grace period.
    pub fn stop_run(&mut self, now: Now, id: &RunId, reason: StopReason) {
        let Some(run) = self.runs.get(id) else { return };
        if run.is_leaving() || run.has_ended() {
            return;
        }
        if run.is_pending() {
            self.set_wait(id, None);
        }
        self.set_desired(now, id, DesiredState::Stop(reason));
    }

    /// Has a run removed as soon as it has ended, rather than kept for its logs.
    pub fn discard_run(&mut self, id: &RunId) {
        self.update_record(id, |record| record.discard = true);
    }

    pub fn set_needs(&mut self, id: &RunId, daemons: Vec<Name>, needed_workloads: Vec<Name>) {
        self.update_record(id, |record| {
            record.needed_daemons = daemons;
            record.needed_workloads = needed_workloads;
        });
    }

    /// Gives a run a definition that says more about the same containers.
    pub fn set_task(&mut self, id: &RunId, task: Arc<TaskDefinition>) {
        self.update_record(id, |record| record.assignment.task = task);
    }

    pub fn set_ecs_metadata(&mut self, id: &RunId, metadata: Arc<EcsTaskMetadata>) {
        self.update_record(id, |record| record.ecs_metadata = Some(metadata));
    }

    pub fn set_protection(&mut self, id: &RunId, until: Option<Moment>) {
        self.update_record(id, |record| record.protected_until = until);
    }

    /// Makes the run one of another stack, whose release it shows from now on.
    pub fn move_run(&mut self, id: &RunId, stack: &Name, release: ReleaseNumber) {
        self.update_record(id, |record| {
            if let Some(workload) = &mut record.assignment.workload_ref {
                workload.stack = stack.clone();
                workload.release = release;
            }
        });
    }

    pub fn request_inspection(&mut self, id: &RunId, at: Moment) {
        self.runs.update(id, |run| run.inspection_requested_at = Some(at));
    }

    pub fn mark_settled(&mut self, id: &RunId) {
        self.runs.update(id, |run| (run.is_settling, run.inspection_requested_at) = (false, None));
    }

    /// Stops an ended run from counting for or against what comes next in its slot.
    pub fn ignore_outcome(&mut self, id: &RunId) {
        self.update_record(id, |record| record.is_outcome_ignored = true);
    }

    /// Clears a run's streak of failures, and ends its back-off.
    pub fn reset_failures(&mut self, now: Now, id: &RunId) {
        self.update_record(id, |record| {
            record.history = record.history.without_failures();
            record.not_before = record.not_before.min(now.at);
        });
    }

    /// Restarts a run's timers, since a moment from an earlier boot means nothing. A run that was admitted but had not
    /// started becomes pending again, so that it waits for its daemons once more.
    pub fn requeue_after_reboot(&mut self, now: Now, run: &TrackedRun) {
        self.update_record(run.id(), |record| {
            record.since = now.at;
            record.not_before = now.at;
            record.endpoint = None;
            record.protected_until = None;
            if run.report.started_at.is_none() && !run.is_leaving() {
                record.assignment.desired = DesiredState::Wait;
                record.admitted = false;
            }
        });
    }

    fn update_record(&mut self, id: &RunId, change: impl FnOnce(&mut RunRecord)) {
        self.runs.update(id, |run| change(Arc::make_mut(&mut run.record)));
    }
}
