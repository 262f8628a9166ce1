//! Updates what is known of the containers from the runtime's events, lists and answers.

use super::exit::{ExitInfo, Remover};
use super::progress::{Phase, Running, Started, Stop};
use super::{Answer, Call, ExitEvent, LOG_DRIVER_TIMEOUT, Lifecycle, Observed, Operation};
use crate::base::clock::{Moment, Now};
use crate::model::{DesiredState, Health, RuntimeId, StopCode};
use crate::ports::runtime::{
    Change, Event, FetchedImage, Inspection, ListedContainer, ListedState, RunningInfo, RuntimeError, Status,
};

impl Lifecycle {
    pub(super) fn on_event(&mut self, now: Now, event: &Event) {
        let Some(index) = self.assignment.task.position(&event.identity.container) else { return };
        let phase = &mut self.progress.phases[index];
        let observed = &mut self.observed[index];
        if phase.id() != Some(&event.identity.id) {
            return;
        }
        match event.change {
            Change::Signalled => {
                // Anyone can signal a container, so the event counts only while the agent's own stop is in flight.
                if let Phase::Running(running) = phase
                    && matches!(running.stop, Some(Stop::Requested(_)))
                    && self.calls.is_in_flight(Operation::Stop.on(index))
                {
                    running.stop = Some(Stop::Signalled(now.at));
                }
            }
            Change::Died { code } => {
                observed.exit_event = phase.may_be_running().then_some(ExitEvent { code });
                observed.needs_inspection = phase.may_be_running() || observed.running_info.is_some();
            }
            Change::Other => observed.needs_inspection = self.assignment.desired != DesiredState::Remove,
        }
    }

    /// Schedules an inspection of each container that the list shows in another state than expected.
    pub(super) fn on_list(&mut self, containers: &[ListedContainer]) {
        self.runtime_unreachable = false;
        for index in self.indices() {
            let name = &self.definition(index).name;
            let listed = containers.iter().find(|listed| listed.identity.container == *name).map(|listed| listed.seen);
            let observed = &mut self.observed[index];
            match &mut self.progress.phases[index] {
                Phase::Running(_) => {
                    let expected = observed.running_info.as_ref().map(RunningInfo::seen);
                    observed.needs_inspection |= listed.is_none() || listed != expected;
                }
                Phase::Exited(_) => {
                    let has_process = listed.is_some_and(ListedState::has_process);
                    observed.needs_inspection |= has_process != observed.running_info.is_some();
                }
                // A create that was sent by an agent that has since died can take effect after the clean-up.
                Phase::Unstarted { may_exist, .. } => *may_exist |= listed == Some(ListedState::Created),
                // A call is in flight or due, and its answer will show the container's state.
                Phase::Waiting | Phase::Creating | Phase::Starting { .. } => {}
            }
        }
    }

    pub(super) fn on_inspection_requested(&mut self, at: Moment) {
        self.inspection_requested_at = Some(at);
        for (phase, observed) in self.progress.phases.iter().zip(&mut self.observed) {
            observed.needs_inspection |= phase.may_be_running();
        }
    }

    /// Notes that the engine's request has been carried out, once no inspection is due or under way.
    pub(super) fn check_inspection_request(&mut self) {
        let is_pending = |index: usize| {
            self.phase(index).may_be_running()
                && (self.observed[index].needs_inspection || self.calls.is_in_flight(Operation::Inspect.on(index)))
        };
        if !self.indices().any(is_pending) {
            self.inspected_at = self.inspection_requested_at;
        }
    }

    pub(super) fn on_runtime_unreachable(&mut self) {
        self.runtime_unreachable = true;
        for (phase, observed) in self.progress.phases.iter().zip(&mut self.observed) {
            if phase.may_be_running() {
                observed.status_unknown = true;
                observed.needs_inspection = true;
            }
        }
    }

    pub(super) fn on_answer(&mut self, now: Now, call: Call, answer: Answer) {
        self.calls.finish(call, now.at, &answer);
        let index = call.container;
        match (call.operation, answer) {
            (Operation::ResolveSecrets, answer) => self.on_secrets_answer(now, index, answer),
            (Operation::PullImage, answer) => self.on_pull_answer(now, index, answer),
            (Operation::Create, answer) => self.on_create_answer(now, index, answer),
            (Operation::Inspect, Answer::Inspected(inspection)) => self.on_inspection(now, index, inspection),
            (Operation::Inspect, _) => self.on_inspection_failed(now, index),
            (Operation::Probe, answer) => self.on_probe_answer(now, index, &answer),
            (Operation::Remove, Answer::Done) => self.on_removed(index),
            (Operation::RemoveVolumes, Answer::Done) => self.volumes_removed = true,
            (Operation::RemoveVolumes, _) => {}
            (Operation::RemoveRunFiles, _) => self.run_files_removed = true,
            (Operation::AwaitInterface | Operation::AttachNetwork, answer) => self.on_network_answer(now, answer),
            (Operation::ReleaseSandbox, answer) => self.on_release_answer(&answer),
            // These calls may have changed the container even if they failed, and only an inspection shows how.
            (Operation::Start | Operation::Stop | Operation::Kill | Operation::Remove, _) => {
                let observed = &mut self.observed[index];
                observed.has_client = false;
                observed.needs_inspection |=
                    self.progress.phases[index].may_be_running() || observed.running_info.is_some();
            }
        }
    }

    fn on_secrets_answer(&mut self, now: Now, index: usize, answer: Answer) {
        if !self.phase(index).is_uncreated() {
            return;
        }
        match answer {
            Answer::Secrets(Ok(secrets)) => self.on_secrets_read(index, secrets),
            Answer::Secrets(Err(error)) => {
                // Before the run has started, a missing secret ends it even if the container is not essential. After
                // that, this is a new agent reading the secrets again, and the usual rule applies.
                if self.progress.started.is_none() {
                    let message = format!("container {} {error}", self.definition(index).name);
                    self.end_run(now.wall, StopCode::SecretFailed.because(message));
                }
                self.fail_container(now, index, StopCode::SecretFailed, error.to_string());
            }
            _ => {}
        }
    }

    fn on_pull_answer(&mut self, now: Now, index: usize, answer: Answer) {
        self.observed[index].pull_progress = None;
        match answer {
            Answer::Fetched(FetchedImage { image, pull_failure }) => {
                self.observed[index].has_image = true;
                self.observed[index].image = image;
                if let Some(why) = pull_failure {
                    let image = &self.definition(index).image;
                    self.pull_failure =
                        Some(format!("cannot pull image {image}, so the one on the host is used: {why}"));
                }
            }
            Answer::Failed(RuntimeError::Refused(error)) if self.phase(index).is_uncreated() => {
                let why = format!("cannot get image {}: {error}", self.definition(index).image);
                self.fail_container(now, index, StopCode::PullFailed, why);
            }
            _ => {}
        }
    }

    fn on_create_answer(&mut self, now: Now, index: usize, answer: Answer) {
        if *self.phase(index) != Phase::Creating {
            return;
        }
        match answer {
            Answer::Created(id) => {
                self.record_secret_hashes(index);
                self.record_created(now, index, id);
            }
            // An earlier create has made this same container, and an inspection adopts it.
            Answer::Failed(RuntimeError::NameTaken) => self.observed[index].needs_inspection = true,
            Answer::Failed(RuntimeError::NoSuchImage) => self.observed[index].has_image = false,
            Answer::Failed(RuntimeError::Refused(error) | RuntimeError::LogDriver(error)) => {
                self.fail_container(now, index, StopCode::StartFailed, format!("cannot be created: {error}"));
            }
            _ => {}
        }
    }

    /// Records that the container exists and may be started. The start is made only after this has been stored.
    fn record_created(&mut self, now: Now, index: usize, id: RuntimeId) {
        self.progress.phases[index] = Phase::Starting { id, since: now.at };
        self.progress.started.get_or_insert(Started { boot: self.boot.clone(), at: now.wall });
        self.observed[index].secrets = None;
    }

    fn on_removed(&mut self, index: usize) {
        match &mut self.progress.phases[index] {
            phase @ Phase::Starting { .. } => {
                *phase = Phase::Unstarted { may_exist: false, why: None };
                self.observed[index] = Observed::default();
            }
            Phase::Unstarted { may_exist, .. } => *may_exist = false,
            _ => self.observed[index].removed = true,
        }
    }

    fn on_inspection(&mut self, now: Now, index: usize, inspection: Option<Inspection>) {
        if *self.phase(index) == Phase::Creating {
            // A create that has not finished holds the name before the container shows. The create is then repeated.
            let Some(inspection) = &inspection else { return };
            self.record_created(now, index, inspection.id.clone());
        }
        if let Some(Inspection { image: Some(image), .. }) = &inspection {
            self.observed[index].image = Some(image.clone());
        }
        let observed = &self.observed[index];
        let exited_since_inspection = observed.needs_inspection && observed.exit_event.is_some();
        match inspection.map(|inspection| inspection.status) {
            None => {
                let code = self.trusted_exit_event(index).and_then(|event| event.code);
                let may_be_own =
                    observed.status_unknown || self.calls.last_error(Operation::Remove.on(index)).is_some();
                let removed_by = Some(if may_be_own { Remover::Unknown } else { Remover::Other });
                self.record_exit(now, index, &ExitInfo { code, oom: false, at: None, removed_by });
            }
            Some(Status::Exited { code, oom, at, ran_for }) => match at {
                Some(at) if self.is_restarting_from(index, at) => self.on_found_unstarted(now, index),
                Some(at) if self.should_restart(index, code, ran_for) => self.restart(now, index, at),
                _ => self.record_exit(now, index, &ExitInfo { code: Some(code), oom, at, removed_by: None }),
            },
            // An exit event has arrived while this answer was on its way, so the answer is out of date.
            Some(Status::Running(_) | Status::Created { .. }) if exited_since_inspection => {}
            Some(Status::Running(info)) => self.on_found_running(now, index, info),
            Some(Status::Created { .. }) => self.on_found_unstarted(now, index),
        }
    }

    /// Falls back on the exit event of a running container. Without such an event, the inspection is repeated.
    fn on_inspection_failed(&mut self, now: Now, index: usize) {
        if let Some(event) = self.trusted_exit_event(index)
            && self.phase(index).running().is_some()
        {
            self.record_exit(now, index, &ExitInfo { code: event.code, oom: false, at: None, removed_by: None });
        } else {
            self.observed[index].status_unknown = self.phase(index).may_be_running();
            self.observed[index].needs_inspection = true;
        }
    }

    /// The container's exit event, unless it could belong to an earlier start of a container that restarts.
    fn trusted_exit_event(&self, index: usize) -> Option<ExitEvent> {
        if self.has_restart_policy(index) { None } else { self.observed[index].exit_event }
    }

    fn on_found_running(&mut self, now: Now, index: usize, info: RunningInfo) {
        // As in ECS, the image's health check does not count unless the definition has one.
        let is_healthy = info.health == Some(Health::Healthy) && self.definition(index).health_check.is_some();
        let phase = &mut self.progress.phases[index];
        match phase {
            Phase::Starting { id, .. } => {
                let id = id.clone();
                *phase = Phase::Running(Running { id, since: now.at, has_passed_probe: is_healthy, stop: None });
            }
            Phase::Running(running) => running.has_passed_probe |= is_healthy,
            _ => {}
        }
        if self.observed[index].status_unknown {
            self.start_timeout_reset_at = now.at;
        }
        self.check_health_is_fresh(now, index, &info);

        let observed = &mut self.observed[index];
        observed.status_unknown = false;
        observed.exit_event = None;
        observed.running_info = Some(info);
    }

    /// Decides whether to try the start again, when an inspection shows that the container has not been started.
    ///
    /// Only the answer to this agent's own start can fail the container. The error that Docker stores on the container
    /// is ignored: from version 24, Docker cancels a start whose caller has gone, and stores that as the error.
    fn on_found_unstarted(&mut self, now: Now, index: usize) {
        self.observed[index].status_unknown = false;
        self.observed[index].exit_event = None;
        let Phase::Starting { since, .. } = *self.phase(index) else { return };
        let Some(error) = self.calls.last_error(Operation::Start.on(index)) else { return };
        let is_retryable = match error {
            RuntimeError::Unavailable(_) => true,
            RuntimeError::LogDriver(_) => now.at < since + LOG_DRIVER_TIMEOUT,
            RuntimeError::NameTaken | RuntimeError::NoSuchImage | RuntimeError::Refused(_) => false,
        };
        if !is_retryable {
            self.fail_container(now, index, StopCode::StartFailed, format!("cannot start: {error}"));
        }
    }
}
