//! Derives from a run's state which calls to make, and when the run next needs attention.

use super::progress::{Phase, Stop};
use super::{Call, Effect, Lifecycle, Operation};
use crate::base::clock::Moment;
use crate::model::DesiredState;
use crate::ports::runtime::Container;
use crate::ports::sandbox::PauseContainer;

/// A container has at most one of these calls in flight, because each depends on the result of the one before it.
const SEQUENTIAL: [Operation; 4] = [Operation::Create, Operation::Start, Operation::Inspect, Operation::Remove];

impl Lifecycle {
    /// Returns the calls to make now, and marks them as in flight. `is_stored` says whether the current progress is in
    /// the store. If it is not, nothing is created, started or attached.
    pub fn begin_calls(&mut self, now: Moment, is_stored: bool) -> Vec<(Call, Effect)> {
        let mut begun = Vec::new();
        for call in self.needed_calls() {
            let is_due = self.calls.due_at(call).is_some_and(|at| at <= now);
            if !is_due || (call.operation.needs_stored_intent() && !is_stored) {
                continue;
            }
            let Some(effect) = self.effect(now, call) else { continue };
            self.calls.begin(call);
            if call.operation == Operation::Inspect {
                self.observed[call.container].needs_inspection = false;
            }
            begun.push((call, effect));
        }
        begun
    }

    /// Returns the image pulls in flight that are no longer needed, for the actor to abort. A pull can take hours, and
    /// only a few run at a time.
    pub fn take_obsolete_calls(&mut self) -> Vec<Call> {
        let mut obsolete = Vec::new();
        for index in self.indices() {
            let pull = Operation::PullImage.on(index);
            if !self.phase(index).is_uncreated() && self.calls.is_in_flight(pull) {
                self.calls.forget(pull);
                obsolete.push(pull);
            }
        }
        obsolete
    }

    /// The first moment after `now` at which a retry is due or a deadline passes.
    pub fn wake_at(&self, now: Moment) -> Option<Moment> {
        let mut times: Vec<_> = self.needed_calls().into_iter().map(|call| self.calls.due_at(call)).collect();
        if !self.is_ending() {
            times.extend([self.driver_probe.next_at, self.progress.max_runtime_deadline, self.interface_deadline()]);
        }
        for (index, observed) in self.observed.iter().enumerate() {
            times.extend([self.kill_deadline(index), self.readiness_deadline(index)]);
            times.extend([observed.inspect_at, observed.client_deadline]);
        }
        times.into_iter().flatten().chain(self.dependency_deadlines(now)).filter(|at| *at > now).min()
    }

    /// Every call that the state asks for, including those that are in flight or backing off.
    pub(super) fn needed_calls(&self) -> Vec<Call> {
        if self.runtime_unreachable {
            return self.sandbox_call().into_iter().collect();
        }
        let mut calls = Vec::new();
        for index in self.indices() {
            calls.extend(self.sequential_operation(index).map(|operation| operation.on(index)));
            calls.extend(self.concurrent_operation(index).map(|operation| operation.on(index)));
        }
        calls.extend(self.sandbox_call());
        calls.extend(self.cleanup_operation().map(Operation::on_run));
        calls
    }

    /// The next step on the container's way from pull to removal.
    fn sequential_operation(&self, index: usize) -> Option<Operation> {
        if let Some(in_flight) = SEQUENTIAL.into_iter().find(|operation| self.calls.is_in_flight(operation.on(index))) {
            return Some(in_flight);
        }
        let phase = self.phase(index);
        let observed = &self.observed[index];
        let desired = &self.assignment.desired;
        if observed.needs_inspection && (phase.id().is_some() || *phase == Phase::Creating) {
            return Some(Operation::Inspect);
        }
        match phase {
            Phase::Waiting | Phase::Creating if *desired == DesiredState::Wait => None,
            Phase::Waiting | Phase::Creating if self.needs_secrets(index) => Some(Operation::ResolveSecrets),
            Phase::Waiting | Phase::Creating if self.needs_image(index) => Some(Operation::PullImage),
            Phase::Creating if *desired == DesiredState::Run => Some(Operation::Create),
            // A start from an agent that has since died may still arrive. It can do no harm once the container is gone.
            Phase::Starting { .. } if self.is_ending() => Some(Operation::Remove),
            Phase::Starting { .. } if !self.needs_client(index) => Some(Operation::Start),
            Phase::Unstarted { may_exist: true, .. } if !self.is_needed_for_volumes_from(index) => {
                Some(Operation::Remove)
            }
            // An exited container is kept for its logs until the engine removes the run.
            Phase::Exited(_) if *desired == DesiredState::Remove => {
                (!observed.removed && observed.running_info.is_none()).then_some(Operation::Remove)
            }
            _ => None,
        }
    }

    /// The stop, kill or probe that the container needs. These do not wait for an inspection, because an inspection can
    /// hang for as long as the container does.
    fn concurrent_operation(&self, index: usize) -> Option<Operation> {
        let observed = &self.observed[index];
        match self.phase(index) {
            // Something else has started the container again, so it would run beside its replacement.
            Phase::Exited(_) if observed.running_info.is_some() => Some(Operation::Kill),
            Phase::Running(running) if observed.exit_event.is_none() => match running.stop {
                Some(Stop::Requested(_)) => Some(Operation::Stop),
                Some(Stop::Killed) => Some(Operation::Kill),
                Some(Stop::Signalled(_)) | None => self.needs_probe(index).then_some(Operation::Probe),
            },
            _ => None,
        }
    }

    /// The clean-up that the run as a whole needs.
    fn cleanup_operation(&self) -> Option<Operation> {
        let has_files = self.assignment.driver.is_some() || self.assignment.task.has_files();
        // The files stay until every container is certainly dead. Otherwise a driver could run on without its socket.
        if has_files && !self.run_files_removed && self.progress.ending.is_some() {
            return Some(Operation::RemoveRunFiles);
        }
        let is_removing = self.assignment.desired == DesiredState::Remove;
        if is_removing && !self.volumes_removed && self.indices().all(|index| self.is_container_gone(index)) {
            return Some(Operation::RemoveVolumes);
        }
        None
    }

    fn is_container_gone(&self, index: usize) -> bool {
        self.observed[index].removed || matches!(self.phase(index), Phase::Unstarted { may_exist: false, .. })
    }

    /// Adds the arguments to a call.
    fn effect(&self, now: Moment, call: Call) -> Option<Effect> {
        let index = call.container;
        let id = self.phase(index).id().cloned();
        Some(match call.operation {
            Operation::ResolveSecrets => Effect::ResolveSecrets(self.container(index)),
            Operation::PullImage => Effect::PullImage(self.container(index)),
            Operation::Create => Effect::Create(self.container(index)),
            Operation::Start => Effect::Start(self.container(index), id?),
            Operation::Inspect => Effect::Inspect(self.container(index)),
            Operation::Probe => self.probe_effect(index)?,
            Operation::Stop => Effect::Stop { id: id?, grace: self.definition(index).grace() },
            Operation::Kill => Effect::Kill(id?),
            Operation::Remove => Effect::Remove(self.container(index)),
            Operation::RemoveVolumes => Effect::RemoveVolumes(self.assignment.clone()),
            Operation::RemoveRunFiles => Effect::RemoveRunFiles(self.assignment.clone()),
            Operation::AwaitInterface => Effect::AwaitInterface {
                mac: self.awaited_interface()?.mac,
                timeout: self.interface_deadline()?.since(now),
            },
            Operation::AttachNetwork => {
                let holder = PauseContainer { id: id?, pid: self.observed[index].running_info.as_ref()?.pid };
                Effect::AttachNetwork(self.assignment.clone(), holder)
            }
            Operation::ReleaseSandbox => Effect::ReleaseSandbox(self.assignment.run.clone()),
        })
    }

    fn probe_effect(&self, index: usize) -> Option<Effect> {
        if self.driver(index).is_some() {
            Some(Effect::ProbeDriver { run: self.assignment.run.clone(), identify: !self.driver_probe.is_ready() })
        } else if let Some(check) = self.health_check(index) {
            let id = self.phase(index).id()?.clone();
            Some(Effect::RunHealthCheck { id, argv: check.argv(), timeout: check.timeout })
        } else {
            Some(Effect::ProbePorts(self.ports_to_probe(index)))
        }
    }

    /// Describes the container to the runtime.
    fn container(&self, index: usize) -> Container {
        Container {
            assignment: self.assignment.clone(),
            index,
            id: self.phase(index).id().cloned(),
            resolved: self.observed[index].secrets.clone().unwrap_or_default(),
            cgroup: None,
        }
    }
}
