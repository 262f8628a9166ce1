//! Builds a run's report for the engine: its stage, what it waits for, and the status of each container.

use std::sync::Arc;

use super::dependencies::DependencyStatus;
use super::progress::{Phase, Stop};
use super::{LOG_DRIVER_TIMEOUT, Lifecycle, Operation};
use crate::base::clock::{Moment, Now};
use crate::base::text::listed;
use crate::model::{
    ContainerNote, ContainerStatus, DesiredState, Health, PortBinding, RunReport, Stage, State, WaitCode, Waiting,
};
use crate::ports::runtime::RuntimeError;
use crate::spec::{Condition, Image, NetworkMode, PinnedImage, Port, PortMapping};

/// What a container waits for, and the deadline of that wait if it has one.
type Wait = (Waiting, Option<Moment>);

impl Lifecycle {
    /// The whole status of the run.
    pub fn report(&self, now: Now) -> RunReport {
        let essential = self.indices().filter(|index| self.definition(*index).essential);
        let worst_health = essential.filter_map(|index| Some((self.health(index)?, index))).max();
        let cause = self.progress.cause.as_ref();
        let ready = self.is_ready();
        RunReport {
            run: self.assignment.run.clone(),
            stage: self.stage(),
            status_unknown: self.is_any_status_unknown(),
            ready,
            inspected_at: self.inspected_at,
            has_controller: ready && self.driver_probe.has_controller == Some(true),
            health: worst_health.map(|(health, _)| health),
            health_error: match worst_health {
                Some((Health::Unhealthy, index)) => Some(self.health_error(index)),
                _ => None,
            },
            waiting: self.waiting(now),
            // A reboot is known before any container has been inspected, and it explains whatever is found missing.
            stop_reason: cause.map(|cause| cause.reason.clone()).or_else(|| self.reboot_reason()),
            exit_code: cause.and_then(|cause| cause.exit_code),
            started_at: self.progress.started.as_ref().map(|started| started.at),
            stopping_at: cause.map(|cause| cause.at),
            stopped_at: self.progress.ending.map(|ending| ending.at).or(self.progress.drained_at),
            ending: self.progress.ending,
            has_unreleased_sandbox: self.has_unreleased_sandbox(),
            secrets: self.secret_hashes(),
            unpinned_images: self.unpinned_images(),
            pull_failure: self.pull_failure.clone(),
            // The pause container is not reported.
            containers: (0..self.assignment.task.containers.len()).map(|index| self.container_status(index)).collect(),
        }
    }

    fn unpinned_images(&self) -> Vec<(Image, PinnedImage)> {
        let mut images = Vec::new();
        for (index, observed) in self.observed.iter().enumerate() {
            let name = &self.definition(index).image;
            if let Some(image) = &observed.image
                && !self.assignment.pins.images.contains_key(name)
            {
                images.push((name.clone(), image.clone()));
            }
        }
        images
    }

    /// The id of the container's image. Until it is created, that is the pinned one, whatever the pull has found.
    fn image_id(&self, index: usize) -> Option<Arc<str>> {
        let pinned = self.assignment.pins.images.get(&self.definition(index).image);
        let observed = self.observed[index].image.as_ref();
        let image = if self.phase(index).is_uncreated() { pinned.or(observed) } else { observed.or(pinned) };
        image.map(|image| image.id.clone())
    }

    fn stage(&self) -> Stage {
        let is_about_to_end = self.exiting_essential_containers().any(|index| !self.has_restart_policy(index));
        if self.volumes_removed {
            Stage::Removed
        } else if self.progress.ending.is_some() {
            Stage::Stopped
        } else if self.is_ending() || is_about_to_end {
            Stage::Stopping
        } else if self.has_finished_starting() {
            Stage::Running
        } else if self.assignment.desired == DesiredState::Run {
            Stage::Starting
        } else if self.assignment.desired == DesiredState::Prepare && self.is_prepared() {
            Stage::Prepared
        } else {
            Stage::Pending
        }
    }

    /// The most important thing that the run waits for.
    fn waiting(&self, now: Now) -> Option<Waiting> {
        if let Some(waiting) = self.failing_docker_call().or_else(|| self.sandbox_waiting(now)) {
            return Some(waiting);
        }
        if self.assignment.desired == DesiredState::Wait || self.progress.drained_at.is_some() {
            return None;
        }
        self.indices().find_map(|index| self.container_waiting(now, index))
    }

    /// The first Docker call that has failed and is being retried.
    fn failing_docker_call(&self) -> Option<Waiting> {
        for call in self.needed_calls() {
            // These calls have messages of their own. The errors that are left out are normal steps of a start.
            let is_reported_elsewhere = matches!(
                call.operation,
                Operation::Probe | Operation::AwaitInterface | Operation::AttachNetwork | Operation::ReleaseSandbox
            );
            if !is_reported_elsewhere
                && let Some(error @ (RuntimeError::Unavailable(_) | RuntimeError::Refused(_))) =
                    self.calls.last_error(call)
            {
                let name = &self.definition(call.container).name;
                let message = format!("Docker could not {} container {name}: {error}", call.operation);
                return Some(WaitCode::Docker.because(message));
            }
        }
        None
    }

    fn container_waiting(&self, now: Now, index: usize) -> Option<Waiting> {
        let definition = self.definition(index);
        if self.needs_secrets(index) {
            return Some(WaitCode::Secret.because(format!("reading the secrets of {}", definition.name)));
        }
        if self.needs_image(index) {
            let waiting = WaitCode::Image.because(format!("waiting for image {}", definition.image));
            return Some(Waiting { progress: self.observed[index].pull_progress, ..waiting });
        }
        let (waiting, deadline) = match self.phase(index) {
            Phase::Waiting if self.assignment.desired == DesiredState::Run => {
                self.waiting_for_dependency(now, index)?
            }
            Phase::Starting { since, .. } => self.waiting_to_start(index, *since)?,
            Phase::Running(running) if self.is_ending() => self.waiting_for_exit(index, running.stop?),
            Phase::Running(_) => self.waiting_for_readiness(index)?,
            _ => return None,
        };
        Some(waiting.until(deadline.map(|deadline| now.wall_at(deadline))))
    }

    fn waiting_for_dependency(&self, now: Now, index: usize) -> Option<Wait> {
        for dependency in &self.dependencies[index] {
            // The user did not define the pause container, and it starts at once.
            if self.is_pause_container(dependency.on) {
                continue;
            }
            let DependencyStatus::Blocked { deadline } = self.dependency_status(now.at, *dependency) else { continue };
            let what = match dependency.condition {
                None => "be created",
                Some(Condition::Start) => "start",
                Some(Condition::Complete) => "exit",
                Some(Condition::Success) => "succeed",
                Some(Condition::Healthy) => "be healthy",
            };
            let other = &self.definition(dependency.on).name;
            let message = format!("{} waits for {other} to {what}", self.definition(index).name);
            return Some((WaitCode::Dependency.because(message), deadline));
        }
        None
    }

    fn waiting_to_start(&self, index: usize, since: Moment) -> Option<Wait> {
        let name = &self.definition(index).name;
        if let Some(RuntimeError::LogDriver(error)) = self.calls.last_error(Operation::Start.on(index)) {
            let message = format!("{name} waits for its log collector: {error}");
            Some((WaitCode::LogDriver.because(message), Some(since + LOG_DRIVER_TIMEOUT)))
        } else if self.awaits_client(index) {
            let message = format!("{name} waits for `run` to attach");
            Some((WaitCode::Client.because(message), self.observed[index].client_deadline))
        } else {
            None
        }
    }

    fn waiting_for_exit(&self, index: usize, stop: Stop) -> Wait {
        let definition = self.definition(index);
        let name = &definition.name;
        match stop {
            Stop::Requested(at) | Stop::Signalled(at) => {
                (WaitCode::Exit.because(format!("waiting for {name} to exit")), Some(at + definition.grace()))
            }
            Stop::Killed => {
                (WaitCode::Exit.because(format!("{name} was killed, and Docker has not confirmed its exit")), None)
            }
        }
    }

    fn waiting_for_readiness(&self, index: usize) -> Option<Wait> {
        if self.observed[index].status_unknown || !self.blocks_readiness(index) {
            return None;
        }
        let name = &self.definition(index).name;
        if self.is_paused(index) {
            return Some((WaitCode::Health.because(format!("{name} is paused; `docker unpause` ends that")), None));
        }
        let deadline = self.readiness_deadline(index);
        if self.driver(index).is_some() {
            let error = self.calls.last_error(Operation::Probe.on(index));
            let detail = error.map(|error| format!(": {error}")).unwrap_or_default();
            let message = format!("waiting for {name} to answer its CSI probe{detail}");
            return Some((WaitCode::Probe.because(message), deadline));
        }
        Some(match self.health(index) {
            Some(Health::Unhealthy) => (WaitCode::Health.because(self.health_error(index).to_string()), None),
            Some(_) => (WaitCode::Health.because(format!("waiting for {name} to pass its health check")), deadline),
            None => {
                let ports = listed(self.ports_to_probe(index).iter().map(|address| address.port()));
                (WaitCode::Listening.because(format!("waiting for {name} to listen on port {ports}")), deadline)
            }
        })
    }

    fn container_status(&self, index: usize) -> ContainerStatus {
        let definition = self.definition(index);
        let phase = self.phase(index);
        let observed = &self.observed[index];
        let is_running = phase.running().is_some();
        let (exit_code, oom_killed, reason) = match phase {
            Phase::Exited(exit) => (exit.code, exit.out_of_memory, exit.note.clone()),
            Phase::Unstarted { why, .. } => (None, false, why.clone().map(ContainerNote::Other)),
            Phase::Running(_) => (observed.exit_event.and_then(|event| event.code), false, None),
            Phase::Waiting | Phase::Creating | Phase::Starting { .. } => (None, false, None),
        };
        ContainerStatus {
            name: definition.name.clone(),
            image: definition.image.clone(),
            image_id: self.image_id(index),
            runtime_id: phase.id().cloned(),
            ports: if is_running { self.port_bindings(index) } else { Vec::new() },
            address: if is_running { self.address(index) } else { None },
            restarts: self.restart_count(index),
            health: self.health(index),
            ignores_image_check: definition.health_check.is_none()
                && observed.running_info.as_ref().is_some_and(|info| info.health_check.is_some()),
            has_anonymous_volumes: observed.running_info.as_ref().is_some_and(|info| info.has_anonymous_volumes),
            state: self.container_state(index),
            exit_code,
            oom_killed,
            reason,
            awaits_client: self.awaits_client(index),
        }
    }

    fn container_state(&self, index: usize) -> State {
        let observed = &self.observed[index];
        if self.phase(index).is_final() || observed.exit_event.is_some() {
            return State::Stopped;
        }
        if observed.status_unknown {
            return State::Unknown;
        }
        match self.phase(index) {
            Phase::Waiting => State::Pending,
            Phase::Running(running) if running.stop.is_some() => State::Stopping,
            Phase::Running(_) => State::Running,
            _ => State::Starting,
        }
    }

    /// The host ports that lead to a running container.
    fn port_bindings(&self, index: usize) -> Vec<PortBinding> {
        let task = &self.assignment.task;
        if task.network_mode == NetworkMode::Host {
            return self.host_network_ports(index);
        }
        let mut bindings = self.network_owner_info(index).map(|info| info.ports.clone()).unwrap_or_default();
        if self.assignment.allocated.cni {
            // CNI publishes these ports, so Docker does not know of them.
            for publication in &task.publish {
                let Some(host_port) = publication.host_port else { continue };
                bindings.push(PortBinding {
                    container_port: publication.container_port,
                    host_address: publication.address.unwrap_or(PortBinding::EVERY_ADDRESS),
                    host_port,
                    protocol: publication.protocol,
                });
            }
        }
        if task.network_owner(index) != index {
            bindings.retain(|binding| self.container_showing(binding) == index);
        }
        bindings
    }

    fn host_network_ports(&self, index: usize) -> Vec<PortBinding> {
        let ports = self.definition(index).port_mappings.iter().flat_map(|mapping| mapping.fixed(NetworkMode::Host));
        let binding = |Port { number, protocol, .. }| PortBinding {
            container_port: number,
            host_address: PortBinding::EVERY_ADDRESS,
            host_port: number,
            protocol,
        };
        ports.map(binding).collect()
    }

    /// A port of a shared network namespace is shown on the container that maps it, or else on the first container.
    fn container_showing(&self, binding: &PortBinding) -> usize {
        let maps_port = |mapping: &PortMapping| {
            mapping.protocol == binding.protocol && mapping.ports().contains(&binding.container_port)
        };
        let containers = &self.assignment.task.containers;
        containers.iter().position(|container| container.port_mappings.iter().any(maps_port)).unwrap_or(0)
    }
}
