//! CSI volumes as runs see them: how a run binds them, who may share one, and what a volume waits for.

use std::collections::BTreeMap;

use super::{dependencies, drivers};
use crate::engine::state::{Index, Label, State, TrackedRun, TrackedVolume, VolumeWait, Wait};
use crate::model::Binding;
use crate::spec::{Bindings, CsiVolume, Name, Role, TaskDefinition, Workload};

/// Resolves the task's own volume names to the host's volumes. Returns `None` if one of those is not on record.
pub fn bind(state: &State, task: &TaskDefinition, bindings: &Bindings) -> Option<BTreeMap<Name, Binding>> {
    let mut bound = BTreeMap::new();
    for (own_name, volume) in bindings {
        let spec = &state.volumes().get(volume)?.record.spec;
        let read_only = spec.access.is_read_only() || task.only_reads(own_name);
        let binding = Binding { volume: volume.clone(), plugin: spec.driver.clone(), form: spec.form, read_only };
        bound.insert(own_name.clone(), binding);
    }
    Some(bound)
}

/// The volumes that a new task may bind.
pub fn available(state: &State) -> BTreeMap<&Name, &CsiVolume> {
    let records = state.volumes().values().map(|volume| &volume.record);
    records.filter(|record| !record.is_being_removed).map(|record| (&record.name, &*record.spec)).collect()
}

/// The live runs that mount the volume.
pub fn users<'a>(state: &'a State, volume: &Name) -> impl Iterator<Item = &'a TrackedRun> + use<'a> {
    state.runs().indexed(&Index::UsersOf(volume.clone()))
}

/// What keeps the volume from being removed: the workloads that name it or may roll back to doing so, and the runs that
/// mount it and have yet to end.
pub fn dependents(state: &State, volume: &Name) -> Vec<Label> {
    let names_it = |spec: &Workload| spec.volumes().values().any(|bound| bound == volume);
    let workloads = state.workloads().values().filter(|workload| workload.specs().any(names_it));
    let runs = state.runs().all().filter(|run| !run.has_ended() && run.binding(volume).is_some());
    workloads.map(|workload| workload.label()).chain(runs.map(TrackedRun::label)).collect()
}

/// Finds a volume that the run may not share with one of its present users.
pub fn find_conflict(state: &State, run: &TrackedRun) -> Option<Wait> {
    for own in run.assignment().volumes.values() {
        let Some(volume) = state.volumes().get(&own.volume) else { continue };
        let access = volume.record.spec.access;
        for user in users(state, &own.volume) {
            if user.binding(&own.volume).is_some_and(|theirs| !access.allows_both([own.read_only, theirs.read_only])) {
                return Some(Wait::VolumeInUse { volume: own.volume.clone(), access, holder: user.label() });
            }
        }
    }
    None
}

/// The side of its plugin that the volume's next call is for, if no run of that side is ready.
pub fn missing_side(state: &State, volume: &TrackedVolume) -> Option<Role> {
    volume.report.needs.filter(|side| drivers::instance(state, volume.plugin(), *side).is_none())
}

/// What the volume is busy with or waits for, if anything.
pub fn wait_of(state: &State, volume: &TrackedVolume) -> Option<VolumeWait> {
    if let Some(side) = missing_side(state, volume) {
        return Some(match drivers::daemon_for(state, volume.plugin(), side) {
            Some(driver) => {
                VolumeWait::Driver { driver: driver.name.clone(), blocked: dependencies::why_not_ready(state, driver) }
            }
            None => VolumeWait::NoDriver { plugin: volume.plugin().clone() },
        });
    }
    match &volume.report.doing {
        Some(call) => Some(VolumeWait::Call(call.clone())),
        None if !volume.has_current_report() => Some(VolumeWait::Request),
        None => None,
    }
}
