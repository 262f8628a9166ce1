//! Takes in what the runtime says: answers, events and lists.

use super::progress::{Cause, Exit, Phase, Running, Started, Stop};
use super::{Answer, Call, KILLED, LOG_DRIVER_PATIENCE, Lifecycle, MISSED_CHECKS, Operation, Stale, View};
use crate::base::clock::{Now, Timestamp};
use crate::model::{ContainerStatus, DesiredState, Health, RuntimeId, StopCode};
use crate::ports::runtime::{
    Change, Event, Inspection, ListedContainer, ListedState, RunningInfo, RuntimeError, Status,
};
use crate::spec::PidMode;

/// All that the runtime can tell of an exit.
struct Evidence {
    code: Option<i32>,
    oom: bool,
    at: Option<Timestamp>,
    /// The container is gone too.
    removed: bool,
}

impl Lifecycle {
    pub(super) fn happened(&mut self, now: Now, event: &Event) {
        let Some(index) = self.assignment.task.position(&event.identity.container) else { return };
        let stop_is_under_way = self.calls.is_under_way(Operation::Stop.on(index));
        let (phase, view) = (&mut self.progress.phases[index], &mut self.views[index]);
        if phase.id() != Some(&event.identity.id) {
            return;
        }
        match (event.change, phase) {
            (Change::Signalled, Phase::Running(Running { stop: stop @ Some(Stop::Asked(_)), .. })) => {
                *stop = if stop_is_under_way { Some(Stop::Signalled(now.at)) } else { *stop };
            }
            (Change::Signalled, _) => {}
            (Change::Died { code }, phase) => {
                view.died = phase.may_run().then_some(code);
                view.look = phase.may_run() || view.running_info.is_some();
            }
            (Change::Other, _) => view.look = self.assignment.desired != DesiredState::Remove,
        }
    }

    pub(super) fn listed(&mut self, listed_containers: &[ListedContainer]) {
        self.blind = false;
        for index in self.indices() {
            let name = &self.definition(index).name;
            let seen = listed_containers
                .iter()
                .find(|listed_container| listed_container.identity.container == *name)
                .map(|found| found.seen);
            let view = &mut self.views[index];
            match &mut self.progress.phases[index] {
                Phase::Running(_) => {
                    view.look |= seen.is_none() || seen != view.running_info.as_ref().map(RunningInfo::seen);
                }
                Phase::Exited(_) => {
                    view.look |= seen.is_some_and(ListedState::has_a_process) != view.running_info.is_some()
                }
                // A create that a dead agent sent can arrive after we have cleared up.
                Phase::Unstarted { created, .. } => *created |= seen == Some(ListedState::Created),
                // A call is under way or due, and its answer will tell.
                Phase::Waiting | Phase::Creating | Phase::Starting { .. } => {}
            }
        }
    }

    pub(super) fn blinded(&mut self) {
        self.blind = true;
        for (_, view) in self.progress.phases.iter().zip(&mut self.views).filter(|(phase, _)| phase.may_run()) {
            (view.status_unknown, view.look) = (true, true);
        }
    }

    pub(super) fn answered(&mut self, now: Now, call: Call, answer: Answer) {
        self.calls.end(call, now.at, &answer);
        let index = call.container;
        match (call.verb, answer) {
            (Operation::Resolve, answer) => self.resolved(now, index, answer),
            (Operation::Fetch, answer) => self.fetched(now, index, answer),
            (Operation::Create, answer) => self.created(now, index, answer),
            (Operation::Inspect, Answer::Inspected(found)) => self.inspected(now, index, found),
            (Operation::Inspect, _) => self.not_inspected(now, index),
            (Operation::Probe, answer) => {
                if self.driver(index).is_some() {
                    self.probed(now, index, &answer);
                }
                let passes = matches!(answer, Answer::Done | Answer::Probed { .. });
                self.views[index].stale.iter_mut().for_each(|stale| *stale = Stale { passes, is_due: false });
                if let Phase::Running(running) = &mut self.progress.phases[index] {
                    running.proven |= passes;
                }
            }
            (Operation::Remove, Answer::Done) => match &mut self.progress.phases[index] {
                phase @ Phase::Starting { .. } => {
                    (*phase, self.views[index]) = (Phase::Unstarted { created: false, why: None }, View::default());
                }
                Phase::Unstarted { created, .. } => *created = false,
                _ => self.views[index].removed = true,
            },
            (Operation::Sweep, Answer::Done) => self.swept = true,
            (Operation::Unplug, _) => self.is_unplugged = true,
            (Operation::Sweep, _) => {}
            (Operation::Await | Operation::Attach | Operation::Release, answer) => {
                self.holding_answered(now, call.verb, answer)
            }
            // Whatever these say, the container may have changed, and only looking tells how.
            (Operation::Start | Operation::Stop | Operation::Kill | Operation::Remove, _) => {
                let view = &mut self.views[index];
                view.has_client = false;
                view.look |= self.progress.phases[index].may_run() || view.running_info.is_some();
            }
        }
    }

    fn resolved(&mut self, now: Now, index: usize, answer: Answer) {
        match answer {
            _ if !matches!(self.phase(index), Phase::Waiting | Phase::Creating) => {}
            Answer::Resolved(Ok(resolved)) => self.views[index].resolved = Some(resolved),
            Answer::Resolved(Err(error)) => {
                // Essential or not, unless the task runs already and this is a new agent's second reading.
                if self.progress.started.is_none() {
                    let message = format!("container {} {error}", self.definition(index).name);
                    self.end_because(now.wall, StopCode::SecretFailed.because(message));
                }
                self.give_up(now, index, StopCode::SecretFailed, error.to_string());
            }
            _ => {}
        }
    }

    fn fetched(&mut self, now: Now, index: usize, answer: Answer) {
        self.views[index].transfer = None;
        match answer {
            Answer::Done => self.views[index].has_image = true,
            Answer::Failed(RuntimeError::Refused(error))
                if matches!(self.phase(index), Phase::Waiting | Phase::Creating) =>
            {
                let why = format!("cannot get image {}: {error}", self.definition(index).image);
                self.give_up(now, index, StopCode::PullFailed, why);
            }
            _ => {}
        }
    }

    fn created(&mut self, now: Now, index: usize, answer: Answer) {
        if *self.phase(index) != Phase::Creating {
            return;
        }
        match answer {
            Answer::Created(id) => self.exists(now, index, id),
            Answer::Failed(RuntimeError::NameTaken) => self.views[index].look = true,
            Answer::Failed(RuntimeError::NoSuchImage) => self.views[index].has_image = false,
            Answer::Failed(RuntimeError::Refused(error) | RuntimeError::LogDriver(error)) => {
                self.give_up(now, index, StopCode::StartFailed, format!("cannot be created: {error}"));
            }
            _ => {}
        }
    }

    /// The container is there. From here on it may be started, so that goes on record first.
    fn exists(&mut self, now: Now, index: usize, id: RuntimeId) {
        (self.progress.phases[index], self.views[index].resolved) = (Phase::Starting { id, since: now.at }, None);
        self.progress.started.get_or_insert(Started { boot: self.boot.clone(), at: now.wall });
    }

    fn inspected(&mut self, now: Now, index: usize, found: Option<Inspection>) {
        if *self.phase(index) == Phase::Creating {
            // A name can be taken by a create that has not finished. Then the create is simply made again.
            let Some(found) = &found else { return };
            self.exists(now, index, found.id.clone());
        }
        let view = &mut self.views[index];
        // An exit is final. Anything else may have been overtaken by an event while the answer was on its way.
        let overtaken = view.look && view.died.is_some();
        match found.map(|found| found.status) {
            None => {
                let code = view.died.flatten().filter(|_| !self.may_rerun(index));
                self.exited(now, index, &Evidence { code, oom: false, at: None, removed: true });
            }
            Some(Status::Exited { code, oom, at, ran_for }) => {
                if !at.is_some_and(|at| self.rerun(now, index, code, at, ran_for)) {
                    self.exited(now, index, &Evidence { code: Some(code), oom, at, removed: false });
                }
            }
            Some(_) if overtaken => {}
            Some(Status::Running(running_info)) => self.runs(now, index, running_info),
            Some(Status::Created { .. }) => self.has_not_run(now, index),
        }
    }

    /// The runtime's word that a running container has died needs no inspection to stand.
    fn not_inspected(&mut self, now: Now, index: usize) {
        match (self.views[index].died, &self.progress.phases[index]) {
            (Some(code), Phase::Running(_)) if !self.may_rerun(index) => {
                self.exited(now, index, &Evidence { code, oom: false, at: None, removed: false });
            }
            (_, phase) => (self.views[index].status_unknown, self.views[index].look) = (phase.may_run(), true),
        }
    }

    fn runs(&mut self, now: Now, index: usize, running_info: RunningInfo) {
        let phase = &mut self.progress.phases[index];
        if let Phase::Starting { id, .. } = phase {
            *phase = Phase::Running(Running { id: id.clone(), since: now.at, proven: false, stop: None });
        }
        if let Phase::Running(running) = phase {
            running.proven |= running_info.health == Some(Health::Healthy)
                && self.assignment.task.member(index).health_check.is_some();
        }
        if self.views[index].status_unknown {
            self.probing.heard_at = now.at;
        }
        self.weigh_verdict(now, index, &running_info);
        let view = &mut self.views[index];
        (view.status_unknown, view.died, view.running_info) = (false, None, Some(running_info));
    }

    /// Docker can lose its health checks when it restarts, and then repeats its last verdict for ever. So after any
    /// time out of sight a healthy container is looked at once more, and if its verdict is old, we check it ourselves.
    fn weigh_verdict(&mut self, now: Now, index: usize, running_info: &RunningInfo) {
        let check = self.assignment.task.member(index).health_check.as_ref();
        let view = &mut self.views[index];
        let Some(check) = check.filter(|_| running_info.health == Some(Health::Healthy)) else {
            view.stale = None;
            return;
        };
        let shelf_life = (check.interval + check.timeout) * MISSED_CHECKS;
        let is_stale = running_info.checked_at.is_some_and(|at| now.wall.since(at) >= shelf_life);
        view.stale = is_stale.then(|| Stale { passes: view.stale.is_some_and(|stale| stale.passes), is_due: true });
        let wait = if is_stale { Some(check.interval) } else { view.status_unknown.then_some(shelf_life) };
        view.look_at = wait.map(|wait| now.at + wait).or(view.look_at);
    }

    /// Only the answer to a start of our own judges the container. From 24 on, Docker cancels a start whose caller has
    /// gone and stores that as the container's error, so after any other the start is made again.
    pub(super) fn has_not_run(&mut self, now: Now, index: usize) {
        (self.views[index].status_unknown, self.views[index].died) = (false, None);
        let Phase::Starting { since, .. } = *self.phase(index) else { return };
        match self.calls.error(Operation::Start.on(index)).cloned() {
            None | Some(RuntimeError::Unavailable(_)) => {}
            Some(RuntimeError::LogDriver(_)) if now.at < since + LOG_DRIVER_PATIENCE => {}
            Some(error) => self.give_up(now, index, StopCode::StartFailed, format!("cannot start: {error}")),
        }
    }

    fn exited(&mut self, now: Now, index: usize, evidence: &Evidence) {
        let view = &mut self.views[index];
        *view = View { removed: view.removed, ..View::default() };
        let (definition, phase) = (self.definition(index), self.phase(index));
        let Some(id) = phase.id().filter(|_| phase.may_run()).cloned() else { return };
        if self.is_from_another_boot() {
            let note = Some("the host rebooted".to_owned());
            self.progress.phases[index] = Phase::Exited(Exit { id, code: None, out_of_memory: false, note });
            return;
        }

        let stop = phase.running().and_then(|running| running.stop);
        let killed_by_us = evidence.code == Some(KILLED)
            && stop.is_some_and(|stop| match stop {
                Stop::Asked(at) | Stop::Signalled(at) => now.at >= at + definition.grace(),
                Stop::Killed => true,
            });
        let out_of_memory = evidence.oom && evidence.code == Some(KILLED) && !killed_by_us;
        let note = match stop {
            _ if out_of_memory => Some("ran out of memory and was killed"),
            // In a shared cgroup, Docker flags every container.
            _ if evidence.oom && self.assignment.allocated.cgroup && self.assignment.task.containers.len() > 1 => {
                Some("is in a task that had a process killed for lack of memory")
            }
            _ if evidence.oom => Some("had a process killed for lack of memory"),
            _ if evidence.removed => Some("was removed by something else"),
            Some(_) if killed_by_us => Some(ContainerStatus::FORCED),
            _ => None,
        };

        let at = evidence.at.unwrap_or(now.wall);
        // Exits that happened while nobody looked are learned in any order, and the earliest is the true cause.
        let is_first = self.progress.cause.as_ref().is_none_or(|cause| evidence.at.is_some_and(|at| at < cause.at));
        if self.assignment.task.pause() == Some(index) {
            // The kernel kills all that is in a process namespace before the exit of its owner shows.
            let took_the_rest = self.assignment.task.pid_mode == Some(PidMode::Task)
                && evidence.code == Some(KILLED)
                && !killed_by_us
                && self.progress.cause.as_ref().is_some_and(|cause| cause.exit_code == Some(KILLED));
            if (stop.is_none() && is_first) || took_the_rest {
                let reason =
                    StopCode::NamespaceLost.because("the pause container, which held the task's namespaces, has died");
                self.progress.cause = Some(Cause { reason, at, exit_code: None });
            }
        } else if definition.essential && stop.is_none() && is_first && !self.has_lost_its_pids(evidence) {
            let (code, what) = match (evidence.code, note) {
                (_, Some(note)) if out_of_memory => (StopCode::OutOfMemory, note.to_owned()),
                (Some(code), _) if !evidence.removed => (StopCode::Exited, format!("exited with code {code}")),
                (_, note) => (StopCode::Vanished, note.unwrap_or("exited with an unknown code").to_owned()),
            };
            let reason = code.because(format!("container {} {what}", definition.name));
            self.progress.cause = Some(Cause { reason, at, exit_code: evidence.code });
        }
        let note = note.map(str::to_owned);
        self.progress.phases[index] = Phase::Exited(Exit { id, code: evidence.code, out_of_memory, note });
    }

    fn has_lost_its_pids(&self, evidence: &Evidence) -> bool {
        let cause = self.progress.cause.as_ref().map(|cause| cause.reason.code);
        evidence.code == Some(KILLED) && cause == Some(StopCode::NamespaceLost)
    }
}
