//! Whether a service's new task may start beside the old one, or the old one must stop first.

use std::collections::{BTreeMap, BTreeSet};

use super::{capacity, volumes, writers};
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::{Kind, Stage};
use crate::spec::{Name, Resources, Update};

/// Why an old task has to exit before its replacement starts.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StopsFirst {
    /// The one-writer rule, with the data that both tasks write to.
    #[error("only one can write to {0}")]
    OneWriter(String),
    #[error("it has `update: replace`")]
    Requested,
    /// A host port, an interface, a name or an address that both tasks claim.
    #[error("only one can have {0}")]
    ExclusiveResource(String),
    #[error("only one can have volume {0}")]
    ExclusiveVolume(Name),
    #[error("maximumPercent allows no task beyond the count")]
    NoSurgeAllowed,
    /// The host cannot hold a task beyond the count. This holds what is lacking.
    #[error("one more task {0}")]
    NoCapacity(String),
}

/// The runs that a rollout has yet to tell to stop, in the order of their ids.
pub fn outdated_runs<'a>(state: &'a State, workload: &WorkloadRecord) -> Vec<&'a TrackedRun> {
    let mut runs: Vec<_> =
        state.runs().of_workload(&workload.name).filter(|run| workload.needs_replacing(run)).collect();
    runs.sort_by_key(|run| run.id());
    runs
}

/// The services that have a live task of an earlier definition.
pub fn services_in_rollout(state: &State) -> impl Iterator<Item = &WorkloadRecord> {
    state
        .workloads_of_kind(Kind::Service)
        .filter(|service| state.runs().of_workload(&service.name).any(|run| run.is_live() && !service.is_current(run)))
}

/// Why the old task has to go before the new one starts, although the default minimum of healthy tasks would keep it.
pub fn why_stops_first(state: &State, service: &WorkloadRecord, old: &TrackedRun) -> Option<StopsFirst> {
    if let Some(why) = why_cannot_overlap(state, service, old) {
        return Some(why);
    }
    // A minimum that the user has stated is kept even if the rollout then has to wait.
    if service.spec().deployment_limits().minimum_healthy_percent.is_some() {
        return None;
    }
    why_cannot_surge(state, service, old)
}

/// How many of the service's tasks must stay healthy while `old` is replaced.
pub fn minimum_healthy(state: &State, service: &WorkloadRecord, old: &TrackedRun) -> usize {
    let minimum = service.spec().deployment_limits().min_healthy(service.count());
    if why_stops_first(state, service, old).is_some() {
        minimum.min((service.count() as usize).saturating_sub(1))
    } else {
        minimum
    }
}

/// Why the old task and the new one cannot run at the same time.
fn why_cannot_overlap(state: &State, service: &WorkloadRecord, old: &TrackedRun) -> Option<StopsFirst> {
    let spec = service.spec();
    if let Some(data) = writers::guarded_data(state, service, old) {
        return Some(StopsFirst::OneWriter(data.to_string()));
    }
    if let Some(identity) = spec.task().fixed_identity().filter(|_| old.assignment().task.fixed_identity().is_some()) {
        return Some(StopsFirst::ExclusiveResource(identity));
    }
    if !spec.overlaps() && old.report.containers.iter().any(|container| container.has_anonymous_volumes) {
        return Some(StopsFirst::OneWriter("its anonymous volumes".to_owned()));
    }
    if spec.update() == Some(Update::Replace) {
        return Some(StopsFirst::Requested);
    }
    if !spec.overlaps() && passes_on_files(service, old) {
        return Some(StopsFirst::OneWriter("its files outside volumes".to_owned()));
    }
    let held = old.resources.exclusive_resources().map(|resource| (resource, ())).collect();
    if let Some(clash) =
        Resources::of(spec.task()).exclusive_resources().find(|wanted| wanted.holder_in(&held).is_some())
    {
        return Some(StopsFirst::ExclusiveResource(clash.to_string()));
    }
    for new in volumes::bind(state, spec.task(), spec.volumes())?.into_values() {
        let access = state.volumes()[&new.volume].record.spec.access;
        if old.binding(&new.volume).is_some_and(|old| !access.allows_both([new.read_only, old.read_only])) {
            return Some(StopsFirst::ExclusiveVolume(new.volume));
        }
    }
    None
}

/// Whether the new container is to get the files of the old one, as at the restart of a Compose service.
fn passes_on_files(service: &WorkloadRecord, old: &TrackedRun) -> bool {
    let (task, old) = (service.spec().task(), old.assignment());
    task.docker_options().is_some()
        && task.containers.iter().any(|container| !container.linux.has_read_only_root)
        && old.task == *task
        && old.pins.has_same_images(&service.status.pins)
}

/// Why the service can never have a task beyond its count, even once the one-offs have ended.
pub fn why_cannot_surge(state: &State, service: &WorkloadRecord, old: &TrackedRun) -> Option<StopsFirst> {
    if service.spec().deployment_limits().surge(service.count()) == 0 {
        return Some(StopsFirst::NoSurgeAllowed);
    }
    let mut reserved = capacity::eventually_reserved_by_daemons(state, None);
    for other in state.workloads_of_kind(Kind::Service).filter(|other| !other.is_stopped()) {
        let mut each = Resources::of(other.spec().task());
        if other.name == service.name {
            each.raise_to(&old.resources);
        }
        reserved.add(other.label(), &each.times(other.count()));
    }
    // The larger of the two tasks is counted above, so the surge adds the smaller.
    let new = Resources::of(service.spec().task());
    let extra = Resources {
        cpu: new.cpu.min(old.resources.cpu),
        memory: new.memory.min(old.resources.memory),
        gpus: new.gpus.min(old.resources.gpus),
        ..Resources::default()
    };
    let shortage = capacity::find_shortage(state.host_info().capacity, &reserved.total, &extra)?;
    Some(StopsFirst::NoCapacity(reserved.explain(shortage)))
}

/// Which new tasks may start beside an old one, for each service in a rollout.
pub struct Surge(BTreeMap<Name, Allowance>);

struct Allowance {
    /// How many more tasks `maximumPercent` allows.
    left: usize,
    /// How many more tasks may be live in all. A change of the count or the limits in mid-rollout can leave no room
    /// even for a replica that has no task.
    left_in_all: usize,
    /// The replicas whose live tasks can all run beside a new one.
    replicas: BTreeSet<u32>,
}

impl Surge {
    pub fn of(state: &State) -> Surge {
        Surge(services_in_rollout(state).map(|service| (service.name.clone(), allowance(state, service))).collect())
    }

    pub fn allows(&self, new: &TrackedRun) -> bool {
        self.0.get(new.name()).is_some_and(|allowed| allowed.left > 0 && allowed.replicas.contains(&new.record.replica))
    }

    /// Whether as many of the service's tasks are live as `maximumPercent` allows.
    pub fn is_at_maximum(&self, new: &TrackedRun) -> bool {
        !new.is_one_off() && self.0.get(new.name()).is_some_and(|allowed| allowed.left_in_all == 0)
    }

    /// Counts a task that has just been admitted.
    pub fn take(&mut self, new: &TrackedRun) {
        let is_surge = self.allows(new);
        if let Some(allowance) = self.0.get_mut(new.name()).filter(|_| !new.is_one_off()) {
            allowance.left -= usize::from(is_surge);
            allowance.left_in_all -= 1;
        }
    }
}

fn allowance(state: &State, service: &WorkloadRecord) -> Allowance {
    let left = service.spec().deployment_limits().surge(service.count());
    let mut allowance = Allowance { left, left_in_all: service.count() as usize + left, replicas: BTreeSet::new() };
    for (replica, slot) in state.runs().slots(service) {
        let live: Vec<_> = slot.iter().filter(|run| run.is_live()).collect();
        let within_count = usize::from(replica < service.count());
        allowance.left = allowance.left.saturating_sub(live.len().saturating_sub(within_count));
        allowance.left_in_all = allowance.left_in_all.saturating_sub(live.len());
        let may_overlap = |old: &&TrackedRun| {
            // Whether a task has anonymous volumes is known only while it is seen to run.
            let may_have_volumes = old.assignment().task.docker_options().is_some()
                && (old.report.status_unknown || old.report.stage != Stage::Running);
            !service.is_current_and_active(old)
                && !may_have_volumes
                && why_cannot_overlap(state, service, old).is_none()
        };
        if !live.is_empty() && live.iter().all(may_overlap) {
            allowance.replicas.insert(replica);
        }
    }
    allowance
}
