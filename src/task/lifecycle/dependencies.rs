//! The order in which a run's containers start: `dependsOn`, and what links, `volumesFrom`, a log router and the pause
//! container imply.

use super::Lifecycle;
use super::progress::{Phase, Running};
use crate::base::clock::{Moment, Now, Roughly};
use crate::model::{DesiredState, Health, ReasonText, StopCode};
use crate::spec::{Condition, TaskDefinition};

/// Something that a container waits for before it is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dependency {
    /// The index of the container that is waited for.
    pub on: usize,
    /// Without a condition, that container only has to exist. This is what `volumesFrom` needs.
    pub condition: Option<Condition>,
}

impl Dependency {
    pub fn of_each_member(task: &TaskDefinition) -> Vec<Vec<Dependency>> {
        let dependency = |(on, condition)| Dependency { on, condition };
        task.gates().into_iter().map(|of_member| of_member.into_iter().map(dependency).collect()).collect()
    }
}

pub(super) enum DependencyStatus {
    Met,
    /// The dependency may still be met. If there is a deadline, it fails then.
    Blocked {
        deadline: Option<Moment>,
    },
    /// The dependency can never be met, for this reason.
    Failed(StopCode, ReasonText),
}

const BLOCKED: DependencyStatus = DependencyStatus::Blocked { deadline: None };

impl Lifecycle {
    /// Moves on each waiting container whose dependencies are all met, and fails each that has a failed dependency.
    pub(super) fn advance_waiting_containers(&mut self, now: Now) {
        // A change to one container can settle another that comes earlier in the list, so each change restarts the
        // scan.
        while !self.is_ending() && self.assignment.desired == DesiredState::Run {
            let has_changed = self.indices().any(|index| self.advance_if_waiting(now, index));
            if !has_changed {
                break;
            }
        }
    }

    /// Returns whether the container has left the `Waiting` phase.
    fn advance_if_waiting(&mut self, now: Now, index: usize) -> bool {
        if *self.phase(index) != Phase::Waiting || !self.is_prepared() || self.awaited_interface().is_some() {
            return false;
        }
        let mut all_met = true;
        for dependency in &self.dependencies[index] {
            match self.dependency_status(now.at, *dependency) {
                DependencyStatus::Met => {}
                DependencyStatus::Blocked { .. } => all_met = false,
                DependencyStatus::Failed(code, why) => {
                    self.fail_container(now, index, code, why.prefixed("cannot start, because "));
                    return true;
                }
            }
        }
        if all_met {
            self.progress.phases[index] = Phase::Creating;
            self.record_secret_hashes(index);
        }
        all_met
    }

    pub(super) fn dependency_status(&self, now: Moment, dependency: Dependency) -> DependencyStatus {
        let name = &self.definition(dependency.on).name;
        let failed = |what: &str| DependencyStatus::Failed(StopCode::DependencyFailed, format!("{name} {what}").into());
        let phase = self.phase(dependency.on);
        let Some(condition) = dependency.condition else {
            return match phase {
                Phase::Waiting | Phase::Creating => BLOCKED,
                Phase::Unstarted { may_exist: false, why } => failed(why.as_deref().unwrap_or("was never created")),
                _ => DependencyStatus::Met,
            };
        };
        match (phase, condition) {
            (Phase::Waiting | Phase::Creating | Phase::Starting { .. }, _) => BLOCKED,
            (Phase::Unstarted { why, .. }, _) => failed(why.as_deref().unwrap_or("never started")),
            (Phase::Running(running), _) => self.running_dependency_status(now, dependency.on, running, condition),
            (Phase::Exited(_), Condition::Start) => DependencyStatus::Met,
            (Phase::Exited(_), Condition::Healthy) => failed("exited before it was healthy"),
            (Phase::Exited(exit), Condition::Complete | Condition::Success) => match exit.code {
                Some(code) if code == 0 || condition == Condition::Complete => DependencyStatus::Met,
                Some(code) => failed(&format!("exited with code {code}")),
                None => failed("ended without an exit code"),
            },
        }
    }

    /// The status of a dependency on the running container at `index`.
    fn running_dependency_status(
        &self,
        now: Moment,
        index: usize,
        running: &Running,
        condition: Condition,
    ) -> DependencyStatus {
        let observed = &self.observed[index];
        if observed.status_unknown || observed.exit_event.is_some() || self.needs_network_attach() {
            return BLOCKED;
        }
        let health = self.health(index);
        if condition == Condition::Start || (condition == Condition::Healthy && health == Some(Health::Healthy)) {
            return DependencyStatus::Met;
        }

        let definition = self.definition(index);
        let is_unhealthy = health == Some(Health::Unhealthy);
        let Some(timeout) = definition.start_timeout else {
            // An unhealthy container recovers if a later check passes. Without a timeout, the wait for that could be
            // endless, so the first unhealthy result is final.
            if condition == Condition::Healthy && is_unhealthy {
                return DependencyStatus::Failed(StopCode::DependencyFailed, self.health_error(index));
            }
            return BLOCKED;
        };
        let deadline = running.since + timeout;
        if now < deadline {
            return DependencyStatus::Blocked { deadline: Some(deadline) };
        }
        let timed_out =
            format!("{} did not reach {condition} within its startTimeout of {}", definition.name, Roughly(timeout));
        let why = if is_unhealthy {
            self.health_error(index).prefixed(format_args!("{timed_out}; "))
        } else {
            timed_out.into()
        };
        DependencyStatus::Failed(StopCode::StartTimeout, why)
    }

    /// The times at which the dependencies of the waiting containers run out of time.
    pub(super) fn dependency_deadlines(&self, now: Moment) -> impl Iterator<Item = Moment> {
        let waiting = self.indices().filter(|index| *self.phase(*index) == Phase::Waiting);
        let dependencies = waiting.flat_map(|index| &self.dependencies[index]);
        dependencies.filter_map(move |dependency| match self.dependency_status(now, *dependency) {
            DependencyStatus::Blocked { deadline } => deadline,
            DependencyStatus::Met | DependencyStatus::Failed(..) => None,
        })
    }

    /// Whether a container that has yet to be created names this one in `volumesFrom`. This one must then be kept,
    /// because its volumes would be removed with it.
    pub(super) fn is_needed_for_volumes_from(&self, index: usize) -> bool {
        let volumes_from = Dependency { on: index, condition: None };
        self.indices().any(|other| self.phase(other).is_uncreated() && self.dependencies[other].contains(&volumes_from))
    }
}
