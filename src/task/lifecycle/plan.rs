//! Which calls a run's present state asks for, and when it next has something to do.

use std::net::{Ipv4Addr, SocketAddr};

use super::decide::Gate;
use super::progress::{Phase, Running, Stop};
use super::{Call, Effect, Lifecycle, Operation};
use crate::base::clock::Moment;
use crate::model::{DesiredState, Health, Readiness};
use crate::ports::runtime::Container;
use crate::ports::sandbox::Holder;
use crate::spec::Protocol;

impl Lifecycle {
    /// The calls to make now. Unless the progress is `stored`, none of them brings anything into being.
    pub fn calls(&mut self, now: Moment, stored: bool) -> Vec<(Call, Effect)> {
        let mut due = self.wanted();
        due.retain(|call| self.calls.due_at(*call).is_some_and(|at| at <= now));
        due.retain(|call| stored || !matches!(call.verb, Operation::Create | Operation::Start | Operation::Attach));
        let effects: Vec<_> = due.into_iter().filter_map(|call| Some((call, self.effect(now, call)?))).collect();
        for (call, _) in &effects {
            self.calls.begin(*call);
            self.views[call.container].look &= call.verb != Operation::Inspect;
        }
        effects
    }

    /// The calls under way that are to be dropped unanswered. A pull can take hours, and only a few run at a time.
    pub fn take_obsolete(&mut self) -> Vec<Call> {
        let fetches = self.indices().filter(|index| !self.is_uncreated(*index)).map(|index| Operation::Fetch.on(index));
        let obsolete: Vec<_> = fetches.filter(|call| self.calls.is_under_way(*call)).collect();
        obsolete.iter().for_each(|call| self.calls.forget(*call));
        obsolete
    }

    /// The next moment after `now` at which time alone changes something.
    pub fn wake_at(&self, now: Moment) -> Option<Moment> {
        let retries = self.wanted().into_iter().filter_map(|call| self.calls.due_at(call));
        let deadlines = self
            .indices()
            .flat_map(|index| {
                [self.kill_at(index), self.ready_by(index), self.views[index].look_at, self.views[index].client_by]
            })
            .flatten();
        let waiting = self.indices().filter(|index| *self.phase(*index) == Phase::Waiting);
        let gates = waiting
            .flat_map(|index| &self.gates[index])
            .filter_map(|gate| if let Gate::Shut { deadline } = self.gate(now, *gate) { deadline } else { None });
        retries
            .chain(
                [self.probing.next_at, self.progress.ends_by, self.interface_by()]
                    .into_iter()
                    .flatten()
                    .filter(|_| !self.is_ending()),
            )
            .chain(deadlines)
            .chain(gates)
            .filter(|at| *at > now)
            .min()
    }

    pub(super) fn wanted(&self) -> Vec<Call> {
        if self.blind {
            return self.holding_call().into_iter().collect();
        }
        let for_container = |index| [self.next_step(index), self.beside(index)].map(|verb| Some(verb?.on(index)));
        // Only when its container is certainly dead, or a driver could be left running and unreachable.
        let is_plugged = (self.assignment.driver.is_some() || self.assignment.task.has_files()) && !self.is_unplugged;
        let unplug = is_plugged && self.progress.ending.is_some();
        let last = if unplug {
            Some(Operation::Unplug)
        } else {
            (self.is_cleared() && !self.swept).then_some(Operation::Sweep)
        };
        self.indices()
            .flat_map(for_container)
            .flatten()
            .chain(self.holding_call())
            .chain(last.map(|verb| verb.on(0)))
            .collect()
    }

    /// The calls that must follow one another, because each rests on what the last one found.
    fn next_step(&self, index: usize) -> Option<Operation> {
        let in_turn = [Operation::Create, Operation::Start, Operation::Inspect, Operation::Remove];
        if let Some(verb) = in_turn.into_iter().find(|verb| self.calls.is_under_way(verb.on(index))) {
            return Some(verb);
        }
        let (view, desired) = (&self.views[index], &self.assignment.desired);
        match self.phase(index) {
            phase if view.look && (phase.id().is_some() || *phase == Phase::Creating) => Some(Operation::Inspect),
            Phase::Waiting | Phase::Creating if *desired == DesiredState::Wait => None,
            _ if self.lacks_secrets(index) => Some(Operation::Resolve),
            Phase::Waiting | Phase::Creating if !view.has_image => Some(Operation::Fetch),
            Phase::Creating if *desired == DesiredState::Run => Some(Operation::Create),
            // A start that a dead agent sent may yet arrive. Once the container is gone, it can do no harm.
            Phase::Starting { .. } if self.is_ending() => Some(Operation::Remove),
            Phase::Starting { .. } if self.lacks_client(index) => None,
            Phase::Starting { .. } => Some(Operation::Start),
            Phase::Unstarted { created: true, .. } if !self.lends_volumes(index) => Some(Operation::Remove),
            // An exited container is kept for its logs.
            Phase::Exited(_) if *desired == DesiredState::Remove && !view.removed && view.running_info.is_none() => {
                Some(Operation::Remove)
            }
            _ => None,
        }
    }

    /// The calls that must not wait for an inspection, which can hang for as long as the container does.
    fn beside(&self, index: usize) -> Option<Operation> {
        let view = &self.views[index];
        match self.phase(index) {
            // Something else has started it again, beside whatever took its place.
            Phase::Exited(_) if view.running_info.is_some() => Some(Operation::Kill),
            Phase::Running(_) if view.died.is_some() => None,
            Phase::Running(Running { stop: Some(Stop::Asked(_)), .. }) => Some(Operation::Stop),
            Phase::Running(Running { stop: Some(Stop::Killed), .. }) => Some(Operation::Kill),
            Phase::Running(_) if self.driver(index).is_some() => {
                (!self.is_ending() && !view.status_unknown && self.probing.next_at.is_none())
                    .then_some(Operation::Probe)
            }
            Phase::Running(_) if view.stale.is_some() => {
                view.stale.filter(|stale| stale.is_due).map(|_| Operation::Probe)
            }
            Phase::Running(Running { proven: false, .. }) if !self.is_ending() && !view.status_unknown => {
                // The runtime's first check comes a whole interval after the start. Ours count only if they pass.
                let undecided = self.health(index) == Some(Health::Unknown);
                (undecided || !self.listeners(index).is_empty()).then_some(Operation::Probe)
            }
            _ => None,
        }
    }

    fn has_remains(&self, index: usize) -> bool {
        !self.views[index].removed && !matches!(self.phase(index), Phase::Unstarted { created: false, .. })
    }

    /// Whether it is to be removed, and its containers are.
    pub(super) fn is_cleared(&self) -> bool {
        self.assignment.desired == DesiredState::Remove && !self.indices().any(|index| self.has_remains(index))
    }

    /// The ports that must accept before the run is ready. They are tried on the container itself, because Docker's
    /// proxy accepts whether or not anything listens behind it.
    pub(super) fn listeners(&self, index: usize) -> Vec<SocketAddr> {
        let definition = self.definition(index);
        if self.assignment.readiness != Readiness::Listening || definition.health_check.is_some() {
            return Vec::new();
        }
        let address = self.address(index).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let tcp = definition.port_mappings.iter().filter(|mapping| mapping.protocol == Protocol::Tcp);
        tcp.map(|mapping| SocketAddr::new(address, mapping.container_port)).collect()
    }

    fn effect(&self, now: Moment, Call { container: index, verb }: Call) -> Option<Effect> {
        let (definition, id) = (self.definition(index), self.phase(index).id().cloned());
        let resolved = self.views[index].resolved.clone().unwrap_or_default();
        let container =
            || Container { assignment: self.assignment.clone(), index, id: id.clone(), resolved, cgroup: None };
        Some(match verb {
            Operation::Resolve => Effect::Resolve(container()),
            Operation::Fetch => Effect::Fetch(container()),
            Operation::Create => Effect::Create(container()),
            Operation::Inspect => Effect::Inspect(container()),
            Operation::Remove => Effect::Remove(container()),
            Operation::Sweep => Effect::Sweep(container()),
            Operation::Start => Effect::Start(container(), id.clone()?),
            Operation::Unplug => Effect::Unplug(container()),
            Operation::Probe if self.driver(index).is_some() => {
                Effect::Probe(self.assignment.run.clone(), self.probing.ready.is_none())
            }
            Operation::Stop => Effect::Stop(id?, definition.grace()),
            Operation::Await => Effect::Await(self.awaited_interface()?.mac, self.interface_by()?.since(now)),
            Operation::Attach => Effect::Attach(
                self.assignment.clone(),
                Holder { id: id?, pid: self.views[index].running_info.as_ref()?.pid },
            ),
            Operation::Release => Effect::Release(self.assignment.run.clone()),
            Operation::Kill => Effect::Kill(id?),
            Operation::Probe => match &definition.health_check {
                Some(check) => Effect::Check { id: id?, argv: check.argv(), timeout: check.timeout },
                None => Effect::Connect(self.listeners(index)),
            },
        })
    }
}
