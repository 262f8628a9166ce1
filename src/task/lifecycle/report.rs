//! Says where a run stands, and what it waits for.

use super::decide::Gate;
use super::progress::{Phase, Stop};
use super::{LOG_DRIVER_PATIENCE, Lifecycle, Operation};
use crate::base::clock::Now;
use crate::base::text::listed;
use crate::model::{ContainerStatus, DesiredState, Health, PortBinding, RunReport, Stage, State, WaitCode, Waiting};
use crate::ports::runtime::RuntimeError;
use crate::spec::{Condition, NetworkMode, Port, PortMapping};

impl Lifecycle {
    pub fn report(&self, now: Now) -> RunReport {
        let essential = self.indices().filter(|index| self.definition(*index).essential);
        let worst = essential.filter_map(|index| Some((self.health(index)?, index))).max();
        let cause = self.progress.cause.as_ref();
        RunReport {
            run: self.assignment.run.clone(),
            stage: self.stage(),
            status_unknown: self.views.iter().any(|view| view.status_unknown),
            ready: self.is_ready(),
            has_controller: self.is_ready() && self.probing.ready == Some(true),
            health: worst.map(|(health, _)| health),
            health_error: worst
                .filter(|(health, _)| *health == Health::Unhealthy)
                .map(|(_, index)| self.health_error(index)),
            waiting: self
                .trouble()
                .or_else(|| self.holding_wait(now))
                .or_else(|| self.indices().find_map(|index| self.waiting(now, index))),
            // A reboot is known before anything has been looked at, and explains all that is found missing after it.
            stop_reason: cause.map(|cause| cause.reason.clone()).or_else(|| self.reboot()),
            exit_code: cause.and_then(|cause| cause.exit_code),
            started_at: self.progress.started.as_ref().map(|started| started.at),
            stopping_at: cause.map(|cause| cause.at),
            stopped_at: self.progress.ending.map(|ending| ending.at).or(self.progress.left_at),
            ending: self.progress.ending,
            has_unreleased_sandbox: self.has_unreleased_sandbox(),
            containers: (0..self.assignment.task.containers.len()).map(|index| self.container(index)).collect(),
        }
    }

    fn stage(&self) -> Stage {
        match &self.assignment.desired {
            _ if self.swept => Stage::Removed,
            _ if self.progress.ending.is_some() => Stage::Stopped,
            _ if self.is_ending() || self.dying().any(|index| !self.may_rerun(index)) => Stage::Stopping,
            _ if self.has_all_started() => Stage::Running,
            DesiredState::Run => Stage::Starting,
            DesiredState::Prepare if self.is_prepared() => Stage::Prepared,
            _ => Stage::Pending,
        }
    }

    /// A call that has failed and is being repeated.
    fn trouble(&self) -> Option<Waiting> {
        self.wanted().into_iter().find_map(|call| match (call.verb, self.calls.error(call)?) {
            (Operation::Probe | Operation::Await | Operation::Attach | Operation::Release, _)
            | (_, RuntimeError::NameTaken | RuntimeError::NoSuchImage | RuntimeError::LogDriver(_)) => None,
            (verb, error) => {
                let name = &self.definition(call.container).name;
                Some(WaitCode::Docker.because(format!("Docker could not {verb} container {name}: {error}")))
            }
        })
    }

    fn waiting(&self, now: Now, index: usize) -> Option<Waiting> {
        let definition = self.definition(index);
        let name = &definition.name;
        let (code, message, deadline) = match self.phase(index) {
            _ if self.assignment.desired == DesiredState::Wait || self.progress.left_at.is_some() => return None,
            _ if self.lacks_secrets(index) => (WaitCode::Secret, format!("reading the secrets of {name}"), None),
            _ if self.lacks_image(index) => {
                let waiting = WaitCode::Image.because(format!("waiting for image {}", definition.image));
                return Some(Waiting { progress: self.views[index].transfer, ..waiting });
            }
            Phase::Waiting if self.assignment.desired == DesiredState::Run => {
                // The pause container is not the user's, and starts at once.
                let gates = self.gates[index].iter().filter(|(other, _)| self.assignment.task.pause() != Some(*other));
                gates.copied().find_map(|(other, condition)| {
                    let Gate::Shut { deadline } = self.gate(now.at, (other, condition)) else { return None };
                    let what = match condition {
                        None => "be created",
                        Some(Condition::Start) => "start",
                        Some(Condition::Complete) => "exit",
                        Some(Condition::Success) => "succeed",
                        Some(Condition::Healthy) => "be healthy",
                    };
                    Some((
                        WaitCode::Dependency,
                        format!("{name} waits for {} to {what}", self.definition(other).name),
                        deadline,
                    ))
                })?
            }
            Phase::Starting { since, .. } => match self.calls.error(Operation::Start.on(index)) {
                Some(RuntimeError::LogDriver(error)) => {
                    let message = format!("{name} waits for its log collector: {error}");
                    (WaitCode::LogDriver, message, Some(*since + LOG_DRIVER_PATIENCE))
                }
                _ if self.awaits_client(index) => {
                    (WaitCode::Client, format!("{name} waits for `run` to attach"), self.views[index].client_by)
                }
                _ => return None,
            },
            Phase::Running(running) if self.is_ending() => match running.stop? {
                Stop::Asked(at) | Stop::Signalled(at) => {
                    (WaitCode::Exit, format!("waiting for {name} to exit"), Some(at + definition.grace()))
                }
                Stop::Killed => {
                    (WaitCode::Exit, format!("{name} was killed, and Docker has not confirmed its exit"), None)
                }
            },
            Phase::Running(_) if self.views[index].status_unknown || !self.holds_up_readiness(index) => return None,
            Phase::Running(_) if self.is_paused(index) => {
                (WaitCode::Health, format!("{name} is paused; `docker unpause` ends that"), None)
            }
            Phase::Running(_) if self.driver(index).is_some() => {
                let last =
                    self.calls.error(Operation::Probe.on(index)).map(|error| format!(": {error}")).unwrap_or_default();
                (WaitCode::Probe, format!("waiting for {name} to answer its CSI probe{last}"), self.ready_by(index))
            }
            Phase::Running(_) => match self.health(index) {
                Some(Health::Unhealthy) => (WaitCode::Health, self.health_error(index), None),
                Some(_) => {
                    (WaitCode::Health, format!("waiting for {name} to pass its health check"), self.ready_by(index))
                }
                None => {
                    let ports = listed(self.listeners(index).iter().map(|address| address.port()));
                    (WaitCode::Listening, format!("waiting for {name} to listen on port {ports}"), self.ready_by(index))
                }
            },
            _ => return None,
        };
        Some(code.because(message).until(deadline.map(|deadline| now.wall_at(deadline))))
    }

    fn container(&self, index: usize) -> ContainerStatus {
        let (phase, view) = (self.phase(index), &self.views[index]);
        let state = match phase {
            _ if phase.is_over() || view.died.is_some() => State::Stopped,
            _ if view.status_unknown => State::Unknown,
            Phase::Waiting => State::Pending,
            Phase::Running(running) if running.stop.is_some() => State::Stopping,
            Phase::Running(_) => State::Running,
            _ => State::Starting,
        };
        let (exit_code, oom_killed, reason) = match phase {
            Phase::Exited(exit) => (exit.code, exit.out_of_memory, exit.note.clone()),
            Phase::Unstarted { why, .. } => (None, false, why.clone()),
            Phase::Running(_) => (view.died.flatten(), false, None),
            _ => (None, false, None),
        };
        ContainerStatus {
            name: self.definition(index).name.clone(),
            image: self.definition(index).image.clone(),
            runtime_id: phase.id().cloned(),
            ports: if phase.running().is_some() { self.ports(index) } else { Vec::new() },
            address: phase.running().and(self.address(index)),
            restarts: self.reruns(index),
            health: self.health(index),
            ignores_image_check: self.definition(index).health_check.is_none()
                && view.running_info.as_ref().is_some_and(|running_info| running_info.is_checked),
            state,
            exit_code,
            oom_killed,
            reason,
            awaits_client: self.awaits_client(index),
        }
    }

    fn ports(&self, index: usize) -> Vec<PortBinding> {
        let task = &self.assignment.task;
        if task.network_mode == NetworkMode::Host {
            let fixed =
                self.definition(index).port_mappings.iter().flat_map(|mapping| mapping.fixed(NetworkMode::Host));
            return fixed
                .map(|Port { number, protocol, .. }| PortBinding {
                    container_port: number,
                    host_address: PortBinding::EVERY_ADDRESS,
                    host_port: number,
                    protocol,
                })
                .collect();
        }
        // A port of a shared namespace shows on the container that maps it, or else on the first.
        let is_its_own = |port: &PortBinding| {
            let maps = |mapping: &PortMapping| {
                mapping.protocol == port.protocol && mapping.ports().contains(&port.container_port)
            };
            task.network_owner(index) == index
                || task.containers.iter().position(|it| it.port_mappings.iter().any(maps)).unwrap_or_default() == index
        };
        let mapped = task.publish.iter().filter(|_| self.assignment.allocated.cni);
        let mapped = mapped.filter_map(|it| {
            let host_address = it.address.unwrap_or(PortBinding::EVERY_ADDRESS);
            Some(PortBinding {
                container_port: it.container_port,
                host_address,
                host_port: it.host_port?,
                protocol: it.protocol,
            })
        });
        self.network(index)
            .iter()
            .flat_map(|running_info| running_info.ports.clone())
            .chain(mapped)
            .filter(is_its_own)
            .collect()
    }
}
