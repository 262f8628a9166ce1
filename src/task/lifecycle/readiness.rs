//! The health of each container, and when a run counts as ready.

use std::net::{Ipv4Addr, SocketAddr};

use super::csi_driver::DRIVER_START_TIMEOUT;
use super::progress::Phase;
use super::{Answer, Lifecycle};
use crate::base::clock::{Moment, Now};
use crate::model::{Health, Kind, Quote, Readiness, ReasonText, StopCode};
use crate::ports::runtime::RunningInfo;
use crate::spec::{HealthCheck, Protocol};

/// The runtime's health status is trusted until this many checks in a row have not been run.
const MISSED_CHECKS_MAX: u32 = 3;

/// The state of the health checks that the agent runs itself, after the runtime has stopped running them.
#[derive(Clone, Copy, Debug)]
pub(super) struct FallbackCheck {
    /// The latest of these checks has passed.
    pub passed: bool,
    pub is_due: bool,
}

impl Lifecycle {
    /// The health check that counts. What an image adds to one is known only once its container has been inspected.
    pub(super) fn health_check(&self, index: usize) -> Option<&HealthCheck> {
        let stated = self.definition(index).health_check.as_ref()?;
        if stated.extends_image {
            self.observed[index].running_info.as_ref()?.health_check.as_deref()
        } else {
            Some(stated)
        }
    }

    /// The container's health, or `None` if it has no health check or is not running.
    pub(super) fn health(&self, index: usize) -> Option<Health> {
        self.health_check(index)?;
        let running = self.phase(index).running()?;
        let observed = &self.observed[index];
        let fallback_has_not_passed = observed.fallback_check.is_some_and(|check| !check.passed);
        if observed.status_unknown || observed.exit_event.is_some() || fallback_has_not_passed {
            return Some(Health::Unknown);
        }
        let by_runtime = observed.running_info.as_ref().and_then(|info| info.health);
        let by_agent = if running.has_passed_probe { Health::Healthy } else { Health::Unknown };
        Some(by_runtime.unwrap_or(by_agent))
    }

    /// A message that says that the container is unhealthy, with the last line that its check printed.
    pub(super) fn health_error(&self, index: usize) -> ReasonText {
        let output = self.observed[index].running_info.as_ref().map_or("", |info| info.health_output.trim());
        let message = ReasonText::from(format!("{} is unhealthy", self.definition(index).name));
        match output.lines().next_back() {
            Some(line) => message.quoting(Quote::HealthCheck, &format!("{line:.200}")),
            None => message,
        }
    }

    /// Detects that the runtime has stopped running a container's health check.
    ///
    /// Docker can lose its health checks when it restarts, and then reports the last result for ever. So whenever the
    /// status of a healthy container has been unknown, the container is inspected once more a few intervals later. If
    /// the result is old by then, the agent runs the check itself.
    pub(super) fn check_health_is_fresh(&mut self, now: Now, index: usize, info: &RunningInfo) {
        let observed = &mut self.observed[index];
        let fallback_passed = observed.fallback_check.take().is_some_and(|check| check.passed);
        let Some(stated) = &self.assignment.task.member(index).health_check else { return };
        let check = info.health_check.as_deref().filter(|_| stated.extends_image).unwrap_or(stated);
        if info.health != Some(Health::Healthy) {
            return;
        }
        let max_age = (check.interval + check.timeout) * MISSED_CHECKS_MAX;
        if info.checked_at.is_some_and(|at| now.wall.since(at) >= max_age) {
            observed.fallback_check = Some(FallbackCheck { passed: fallback_passed, is_due: true });
            observed.inspect_at = Some(now.at + check.interval);
        } else if observed.status_unknown {
            observed.inspect_at = Some(now.at + max_age);
        }
    }

    pub(super) fn on_probe_answer(&mut self, now: Now, index: usize, answer: &Answer) {
        if self.driver(index).is_some() {
            self.on_driver_probe_answer(now, index, answer);
        }
        let passed = matches!(answer, Answer::Done | Answer::DriverReady { .. });
        if let Some(check) = &mut self.observed[index].fallback_check {
            *check = FallbackCheck { passed, is_due: false };
        }
        if let Phase::Running(running) = &mut self.progress.phases[index] {
            running.has_passed_probe |= passed;
        }
    }

    /// Whether the agent should probe this running container.
    pub(super) fn needs_probe(&self, index: usize) -> bool {
        let Some(running) = self.phase(index).running() else { return false };
        let observed = &self.observed[index];
        let can_become_ready = !self.is_ending() && !observed.status_unknown;
        if self.driver(index).is_some() {
            return can_become_ready && self.driver_probe.next_at.is_none();
        }
        if let Some(check) = observed.fallback_check {
            return check.is_due;
        }
        // The runtime's first health check comes a whole interval after the start, so the agent runs the check too
        // until there is a result. The agent's own checks count only if they pass.
        can_become_ready
            && !running.has_passed_probe
            && (self.health(index) == Some(Health::Unknown) || !self.ports_to_probe(index).is_empty())
    }

    /// The addresses that must accept a connection before the run is ready. They are the container's own rather than
    /// the published ones, because Docker's proxy accepts connections whether or not anything listens behind it.
    pub(super) fn ports_to_probe(&self, index: usize) -> Vec<SocketAddr> {
        let definition = self.definition(index);
        if self.assignment.readiness != Readiness::Listening || definition.health_check.is_some() {
            return Vec::new();
        }
        let address = self.address(index).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let tcp = definition.port_mappings.iter().filter(|mapping| mapping.protocol == Protocol::Tcp);
        tcp.map(|mapping| SocketAddr::new(address, mapping.container_port)).collect()
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.is_ending()
            && self.exiting_essential_containers().next().is_none()
            && !self.is_any_status_unknown()
            && !self.needs_network_attach()
            && self.has_finished_starting()
            && !self.indices().any(|index| self.blocks_readiness(index))
    }

    /// Whether every container is running, has exited or will never start.
    pub(super) fn has_finished_starting(&self) -> bool {
        self.progress.phases.iter().all(|phase| phase.running().is_some() || phase.is_final())
    }

    /// The essential containers whose exit has been announced and not yet inspected.
    pub(super) fn exiting_essential_containers(&self) -> impl Iterator<Item = usize> {
        self.indices().filter(|index| self.definition(*index).essential && self.observed[*index].exit_event.is_some())
    }

    /// Whether `docker pause` has frozen the container.
    pub(super) fn is_paused(&self, index: usize) -> bool {
        self.observed[index].running_info.as_ref().is_some_and(|info| info.is_paused)
    }

    /// Whether the container is running and keeps the run from being ready.
    pub(super) fn blocks_readiness(&self, index: usize) -> bool {
        let Some(running) = self.phase(index).running() else { return false };
        let is_essential = self.definition(index).essential;
        if self.is_paused(index) {
            return is_essential;
        }
        match self.assignment.readiness {
            Readiness::Running => false,
            Readiness::Probed => self.driver(index).is_some() && !self.driver_probe.is_ready(),
            Readiness::Healthy => is_essential && self.health(index).is_some_and(|health| health != Health::Healthy),
            Readiness::Listening => !running.has_passed_probe && !self.ports_to_probe(index).is_empty(),
        }
    }

    /// When the `startTimeout` of a container that has never been ready runs out. One-off tasks have no such deadline.
    pub(super) fn readiness_deadline(&self, index: usize) -> Option<Moment> {
        let running = self.phase(index).running()?;
        let has_deadline = !running.has_passed_probe
            && self.assignment.kind != Kind::Task
            && !self.is_ending()
            && !self.observed[index].status_unknown
            && self.blocks_readiness(index);
        if !has_deadline {
            return None;
        }
        let default_timeout = self.driver(index).map(|_| DRIVER_START_TIMEOUT);
        let timeout = self.definition(index).start_timeout.or(default_timeout)?;
        Some(running.since.max(self.start_timeout_reset_at) + timeout)
    }

    /// Ends the run if a container has missed its readiness deadline.
    pub(super) fn check_readiness_deadlines(&mut self, now: Now) {
        let is_late = |index: &usize| self.readiness_deadline(*index).is_some_and(|deadline| deadline <= now.at);
        if let Some(late) = self.indices().find(is_late) {
            let message = format!("container {} was not ready within its startTimeout", self.definition(late).name);
            self.end_run(now.wall, StopCode::StartTimeout.because(message));
        }
    }
}
