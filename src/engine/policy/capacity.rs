//! Who has reserved the host's CPU, memory, ports, GPUs and interfaces, and whether something more fits.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::system;
use crate::base::text::listed;
use crate::engine::state::{Index, Label, Shortage, State, TrackedRun};
use crate::model::{Capacity, Kind, ResourceKind};
use crate::spec::{Cpu, Memory, Name, Resources};

/// Finds the first resource of which too little is left for `needed`, beside what is `reserved`.
pub fn find_shortage(capacity: Capacity, reserved: &Resources, needed: &Resources) -> Option<Shortage> {
    if let Some(port) = needed.ports.iter().find(|port| port.clashes_with_any(&reserved.ports)) {
        return Some(Shortage::Port(*port));
    }
    if let Some(mac) = needed.interfaces.intersection(&reserved.interfaces).next() {
        return Some(Shortage::Interface(*mac));
    }
    let needed_gpus = if needed.gpus == Resources::ALL_GPUS { capacity.gpus } else { needed.gpus };
    let free_gpus = capacity.gpus.saturating_sub(reserved.gpus);
    if needed_gpus > free_gpus {
        return Some(Shortage::Gpus { needed: needed_gpus, free: free_gpus });
    }
    let free_memory = Memory(capacity.memory.0.saturating_sub(reserved.memory.0));
    if needed.memory > free_memory {
        return Some(Shortage::Memory { needed: needed.memory, free: free_memory });
    }
    let free_cpu = Cpu(capacity.cpu.0.saturating_sub(reserved.cpu.0));
    if needed.cpu > free_cpu {
        return Some(Shortage::Cpu { needed: needed.cpu, free: free_cpu });
    }
    None
}

/// The resources that some holders have reserved together.
#[derive(Default)]
pub struct Reservations {
    pub total: Resources,
    holders: Vec<(Label, Resources)>,
    /// The last answer of [`Reservations::holders_of`]. Many tasks in a row usually wait for the same thing.
    last_holders: Option<(Shortage, Arc<str>)>,
}

impl Reservations {
    pub fn add(&mut self, holder: Label, resources: &Resources) {
        if *resources != Resources::default() {
            self.total.add(resources);
            self.holders.push((holder, resources.clone()));
            self.last_holders = None;
        }
    }

    pub fn with_runs<'a>(mut self, runs: impl Iterator<Item = &'a TrackedRun>) -> Reservations {
        for run in runs {
            self.add(run.label(), &run.resources);
        }
        self
    }

    /// Lists those that hold some of the resource that is short.
    pub fn holders_of(&mut self, shortage: Shortage) -> Arc<str> {
        if let Some((last, holders)) = &self.last_holders
            && *last == shortage
        {
            return holders.clone();
        }
        let holders = self.holders.iter().filter(|(_, resources)| holds_some(resources, shortage));
        let holders: Arc<str> = listed(holders.map(|(label, _)| label)).into();
        self.last_holders = Some((shortage, holders.clone()));
        holders
    }

    /// Says what is lacking, and who has it.
    pub fn explain(&mut self, shortage: Shortage) -> String {
        shortage.explain(&self.holders_of(shortage))
    }
}

fn holds_some(resources: &Resources, shortage: Shortage) -> bool {
    match shortage {
        Shortage::Port(port) => port.clashes_with_any(&resources.ports),
        Shortage::Interface(mac) => resources.interfaces.contains(&mac),
        Shortage::Gpus { .. } => resources.gpus > 0,
        Shortage::Memory { .. } => resources.memory > Memory(0),
        Shortage::Cpu { .. } => resources.cpu > Cpu(0),
    }
}

/// What the daemons reserve now. A daemon keeps its reservation through a back-off, and it covers both the old and the
/// new definition during a rollout, so no task can take a daemon's place.
pub fn reserved_by_daemons(state: &State) -> Reservations {
    let mut by_daemon: BTreeMap<&Name, Resources> = BTreeMap::new();
    for run in state.runs().indexed(&Index::Daemons).filter(|run| run.is_live()) {
        by_daemon.entry(run.name()).or_default().add(&run.resources);
    }
    for daemon in state.workloads_of_kind(Kind::Daemon).filter(|daemon| !daemon.is_stopped()) {
        for spec in daemon.specs() {
            by_daemon.entry(&daemon.name).or_default().raise_to(&Resources::of(spec.task()));
        }
    }
    let mut reservations = Reservations::default();
    for (name, resources) in by_daemon {
        reservations.add(Label::Workload(Kind::Daemon, name.clone()), &resources);
    }
    reserve_proxy_ports(state, &mut reservations);
    reservations
}

/// Adds the host ports that the proxy holds, each in the name of its service.
fn reserve_proxy_ports(state: &State, reservations: &mut Reservations) {
    for service in state.workloads().values().filter(|workload| !workload.spec().ports().is_empty()) {
        let ports = system::host_ports(state, service).into_iter().collect();
        reservations.add(service.label(), &Resources { ports, ..Resources::default() });
    }
}

/// What the daemons will reserve once every rollout is over, leaving out the daemon `except`.
pub fn eventually_reserved_by_daemons(state: &State, except: Option<&Name>) -> Reservations {
    let mut reservations = Reservations::default();
    for daemon in state.workloads_of_kind(Kind::Daemon) {
        if !daemon.is_stopped() && Some(&daemon.name) != except {
            reservations.add(daemon.label(), &Resources::of(daemon.spec().task()));
        }
    }
    reserve_proxy_ports(state, &mut reservations);
    reservations
}

/// The live runs that reserve anything, other than those of daemons.
pub fn reserving_tasks(state: &State) -> impl Iterator<Item = &TrackedRun> {
    state.runs().indexed(&Index::Reserving).filter(|run| !run.is_daemon())
}

/// All that is reserved now, by daemons and by tasks.
pub fn total_reserved(state: &State) -> Resources {
    let mut total = reserved_by_daemons(state).total;
    for run in reserving_tasks(state) {
        total.add(&run.resources);
    }
    total
}

/// A task that would wait for ever, since it does not fit beside the daemons even on an otherwise empty host.
#[derive(Debug, thiserror::Error)]
#[error("it can never fit: it {}; {}", .shortage.explain(.holders), .shortage.remedy())]
pub struct NeverFits {
    shortage: Shortage,
    holders: Arc<str>,
}

impl NeverFits {
    pub fn resource(&self) -> ResourceKind {
        match self.shortage {
            Shortage::Port(_) => ResourceKind::Port,
            Shortage::Interface(_) => ResourceKind::Capability,
            Shortage::Gpus { .. } => ResourceKind::Gpu,
            Shortage::Memory { .. } => ResourceKind::Memory,
            Shortage::Cpu { .. } => ResourceKind::Cpu,
        }
    }
}

/// Checks that a task which needs these resources could run once other tasks have ended.
pub fn check_task_can_fit(state: &State, needed: &Resources) -> Result<(), NeverFits> {
    let mut daemons = eventually_reserved_by_daemons(state, None);
    match find_shortage(state.host_info().capacity, &daemons.total, needed) {
        Some(shortage) => Err(NeverFits { shortage, holders: daemons.holders_of(shortage) }),
        None => Ok(()),
    }
}
