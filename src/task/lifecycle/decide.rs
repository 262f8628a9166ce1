//! Moves a run on as far as its order, its dependencies and the time allow.

use super::driver::START_TIMEOUT;
use super::progress::{Phase, Running, Stop};
use super::{KILL_SLACK, KILLED, Lifecycle, Operation};
use crate::base::clock::{Moment, Now, Roughly};
use crate::model::{DesiredState, Ending, Health, Kind, Readiness, StopCode};
use crate::spec::{Condition, reachable};

/// Where a `dependsOn` entry stands.
pub(super) enum Gate {
    Open,
    Shut { deadline: Option<Moment> },
    Never(StopCode, String),
}

impl Lifecycle {
    pub(super) fn decide(&mut self, now: Now) {
        if self.progress.ending.is_some() {
            return;
        }
        for view in &mut self.views {
            view.look |= view.look_at.take_if(|at| *at <= now.at).is_some();
        }
        self.probing.next_at.take_if(|at| *at <= now.at);
        if let Some(reason) = self.reboot() {
            self.end_because(now.wall, reason);
        }
        match &self.assignment.desired {
            DesiredState::Stop(reason) | DesiredState::Kill(reason) => self.end_because(now.wall, reason.clone()),
            DesiredState::Remove => self.end_because(now.wall, StopCode::Requested.because("removed")),
            DesiredState::Wait | DesiredState::Prepare | DesiredState::Run => {}
        }
        self.hold_to_max_runtime(now);
        self.hold_to_interface_deadline(now);
        self.hold_to_client_deadlines(now);
        // One container's fate can settle another's, wherever it stands in the list.
        while !self.is_ending()
            && self.assignment.desired == DesiredState::Run
            && self.indices().any(|i| self.let_start(now, i))
        {}
        self.hold_to_start_timeouts(now);
        if self.is_ending() {
            self.indices().for_each(|index| self.wind_down(now, index));
        }
        if self.is_ready() {
            self.progress.ready_at.get_or_insert(now.at);
        }
        if self.progress.phases.iter().all(Phase::is_over) && !self.owes_a_release() {
            let ready_for = self.progress.ready_at.filter(|_| !self.is_from_another_boot()).map(|at| now.at.since(at));
            let at = self.progress.left_at.unwrap_or(now.wall);
            self.progress.ending = Some(Ending { at, ready_for: ready_for.unwrap_or_default() });
        } else if self.has_left() {
            self.progress.left_at.get_or_insert(now.wall);
        }
    }

    /// Whether a drained task needs no daemon any more, although an exit is yet to be inspected. Every Docker announces
    /// an exit only once it has flushed the logs. Up to 20.10 it then answers no inspection until it has torn the
    /// container down, which takes seconds when many stop together; from 23 it tears it down first, and this saves only
    /// the inspection. Undoing a mount or a CNI network may still take a daemon, and only an inspection tells why a
    /// container was killed.
    pub(super) fn has_left(&self) -> bool {
        let is_drained = self.progress.cause.as_ref().is_some_and(|cause| cause.reason.code == StopCode::Drained);
        let has_exited = |index| match (self.phase(index), self.views[index].died) {
            (Phase::Running(_), Some(Some(code))) => code != KILLED && !self.may_rerun(index),
            (phase, _) => phase.is_over(),
        };
        is_drained
            && self.assignment.kind != Kind::Daemon
            && self.assignment.task.volumes.is_empty()
            && !self.assignment.needs_attaching()
            && self.indices().all(has_exited)
    }

    /// It counts from the first container's start.
    fn hold_to_max_runtime(&mut self, now: Now) {
        let Some(limit) = self.assignment.task.max_runtime.filter(|_| self.progress.started.is_some()) else { return };
        if now.at >= *self.progress.ends_by.get_or_insert(now.at + limit) {
            self.end_because(
                now.wall,
                StopCode::MaxRuntime.because(format!("it ran for its maxRuntime of {}", Roughly(limit))),
            );
        }
    }

    /// Whether every secret that is still needed has been read, and every such image is on the host.
    pub(super) fn is_prepared(&self) -> bool {
        self.indices().all(|index| !self.lacks_secrets(index) && !self.lacks_image(index))
    }

    pub(super) fn lacks_secrets(&self, index: usize) -> bool {
        self.is_uncreated(index) && self.views[index].resolved.is_none() && self.assignment.task.has_secrets()
    }

    pub(super) fn lacks_image(&self, index: usize) -> bool {
        self.is_uncreated(index) && !self.views[index].has_image
    }

    /// Lets a waiting container go ahead, or gives it up. Says whether it did either.
    fn let_start(&mut self, now: Now, index: usize) -> bool {
        if *self.phase(index) != Phase::Waiting || !self.is_prepared() || self.awaited_interface().is_some() {
            return false;
        }
        let mut open = true;
        for gate in &self.gates[index] {
            match self.gate(now.at, *gate) {
                Gate::Open => {}
                Gate::Shut { .. } => open = false,
                Gate::Never(code, why) => {
                    self.give_up(now, index, code, format!("cannot start, because {why}"));
                    return true;
                }
            }
        }
        if open {
            self.progress.phases[index] = Phase::Creating;
        }
        open
    }

    pub(super) fn gate(&self, now: Moment, (other, condition): (usize, Option<Condition>)) -> Gate {
        let name = &self.definition(other).name;
        let never = |what: &str| Gate::Never(StopCode::DependencyFailed, format!("{name} {what}"));
        let view = &self.views[other];
        let Some(condition) = condition else {
            return match self.phase(other) {
                Phase::Waiting | Phase::Creating => Gate::Shut { deadline: None },
                Phase::Unstarted { created: false, why } => never(why.as_deref().unwrap_or("was never created")),
                _ => Gate::Open,
            };
        };
        match (self.phase(other), condition) {
            (Phase::Waiting | Phase::Creating | Phase::Starting { .. }, _) => Gate::Shut { deadline: None },
            (Phase::Unstarted { why, .. }, _) => never(why.as_deref().unwrap_or("never started")),
            (Phase::Exited(_), Condition::Start) => Gate::Open,
            (Phase::Exited(_), Condition::Healthy) => never("exited before it was healthy"),
            (Phase::Exited(exit), Condition::Complete | Condition::Success) => match exit.code {
                Some(code) if code == 0 || condition == Condition::Complete => Gate::Open,
                Some(code) => never(&format!("exited with code {code}")),
                None => never("ended without an exit code"),
            },
            (Phase::Running(_), _) if view.status_unknown || view.died.is_some() => Gate::Shut { deadline: None },
            (Phase::Running(_), _) if self.is_unattached() => Gate::Shut { deadline: None },
            (Phase::Running(_), Condition::Start) => Gate::Open,
            (Phase::Running(running), _) => match (condition, self.health(other), self.definition(other).start_timeout)
            {
                (Condition::Healthy, Some(Health::Healthy), _) => Gate::Open,
                // The checks go on, and one that passes makes it healthy. Only a timeout bounds the wait for that.
                (Condition::Healthy, Some(Health::Unhealthy), None) => {
                    Gate::Never(StopCode::DependencyFailed, self.health_error(other))
                }
                (_, health, Some(timeout)) if now >= running.since + timeout => {
                    let why =
                        format!("{name} did not reach {condition} within its startTimeout of {}", Roughly(timeout));
                    let health_error =
                        (health == Some(Health::Unhealthy)).then(|| format!("; {}", self.health_error(other)));
                    Gate::Never(StopCode::StartTimeout, why + &health_error.unwrap_or_default())
                }
                (_, _, timeout) => Gate::Shut { deadline: timeout.map(|timeout| running.since + timeout) },
            },
        }
    }

    /// Whether a container that is yet to be created takes this one's volumes, which would go with it.
    pub(super) fn lends_volumes(&self, index: usize) -> bool {
        self.indices().any(|other| self.is_uncreated(other) && self.gates[other].contains(&(index, None)))
    }

    pub(super) fn is_uncreated(&self, index: usize) -> bool {
        matches!(self.phase(index), Phase::Waiting | Phase::Creating)
    }

    /// Whether the run's readiness waits for this container's probe to pass.
    pub(super) fn holds_up_readiness(&self, index: usize) -> bool {
        let Some(running) = self.phase(index).running() else { return false };
        match self.assignment.readiness {
            _ if self.is_paused(index) => self.definition(index).essential,
            Readiness::Running => false,
            Readiness::Probed => self.driver(index).is_some() && self.probing.ready.is_none(),
            Readiness::Healthy => {
                self.definition(index).essential && self.health(index).is_some_and(|health| health != Health::Healthy)
            }
            Readiness::Listening => !running.proven && !self.listeners(index).is_empty(),
        }
    }

    /// When a service's or daemon's container must have become ready, if it has a `startTimeout`.
    pub(super) fn ready_by(&self, index: usize) -> Option<Moment> {
        let running = self.phase(index).running().filter(|running| !running.proven)?;
        let applies = self.assignment.kind != Kind::Task && !self.is_ending() && !self.views[index].status_unknown;
        let timeout = self.definition(index).start_timeout.or(self.driver(index).map(|_| START_TIMEOUT));
        Some(running.since.max(self.probing.heard_at) + timeout.filter(|_| applies && self.holds_up_readiness(index))?)
    }

    fn hold_to_start_timeouts(&mut self, now: Now) {
        if let Some(late) = self.indices().find(|index| self.ready_by(*index).is_some_and(|by| by <= now.at)) {
            let message = format!("container {} was not ready within its startTimeout", self.definition(late).name);
            self.end_because(now.wall, StopCode::StartTimeout.because(message));
        }
    }

    pub(super) fn has_all_started(&self) -> bool {
        self.progress.phases.iter().all(|phase| phase.running().is_some() || phase.is_over())
    }

    /// The essential containers whose exit has been announced, and not yet inspected.
    pub(super) fn dying(&self) -> impl Iterator<Item = usize> {
        self.indices().filter(|index| self.definition(*index).essential && self.views[*index].died.is_some())
    }

    pub(super) fn is_ready(&self) -> bool {
        let in_doubt =
            self.is_ending() || self.dying().next().is_some() || self.views.iter().any(|view| view.status_unknown);
        !in_doubt
            && !self.is_unattached()
            && self.has_all_started()
            && !self.indices().any(|index| self.holds_up_readiness(index))
    }

    fn wind_down(&mut self, now: Now, index: usize) {
        let stop = match self.phase(index) {
            phase @ (Phase::Waiting | Phase::Creating) => {
                self.progress.phases[index] = Phase::Unstarted { created: *phase == Phase::Creating, why: None };
                return;
            }
            Phase::Running(running) if !self.has_dependants(index) => self.next_stop(now, index, running),
            _ => return,
        };
        if let Phase::Running(running) = &mut self.progress.phases[index] {
            running.stop = stop;
        }
    }

    fn next_stop(&self, now: Now, index: usize, running: &Running) -> Option<Stop> {
        let view = &self.views[index];
        // It may have exited by itself while nobody looked, and its exit code would then be the run's.
        let first_look_is_pending = view.status_unknown && self.calls.error(Operation::Inspect.on(index)).is_none();
        match running.stop {
            stop if view.died.is_some() => stop,
            _ if matches!(self.assignment.desired, DesiredState::Kill(_)) || self.is_deaf(index) => Some(Stop::Killed),
            _ if self.kill_at(index).is_some_and(|at| at <= now.at) => Some(Stop::Killed),
            None if !first_look_is_pending => Some(Stop::Asked(now.at)),
            stop => stop,
        }
    }

    /// When we stop trusting the runtime to kill a container that we have told to stop.
    pub(super) fn kill_at(&self, index: usize) -> Option<Moment> {
        let signalled = match self.phase(index).running()?.stop? {
            _ if self.views[index].status_unknown => return None,
            Stop::Signalled(at) => at,
            // If the signal may never have been sent, its grace has not begun.
            Stop::Asked(_) | Stop::Killed => return None,
        };
        Some(signalled + self.definition(index).grace() + KILL_SLACK)
    }

    /// Whether anything that may be running depends on it, however indirectly.
    fn has_dependants(&self, index: usize) -> bool {
        let dependencies = self.assignment.task.dependencies();
        let others = self.indices().filter(|other| *other != index && self.phase(*other).may_run());
        reachable(&dependencies, others.map(|other| &self.definition(other).name))
            .contains(&self.definition(index).name)
    }
}
