//! Which images and stored files the garbage collectors must keep.

use std::collections::BTreeSet;

use crate::engine::policy::releases;
use crate::engine::state::State;
use crate::spec::{Pins, TaskDefinition};

/// The names and ids of the images of every workload, even a stopped one, of what a rollout may go back to, of the
/// recent releases, and of the runs that have not ended.
pub fn images(state: &State) -> BTreeSet<String> {
    let mut needed = BTreeSet::new();
    let mut add = |task: &TaskDefinition, pins: &Pins, keeps_names: bool| {
        needed.extend(pins.images.values().map(|image| image.id.to_string()));
        let names = task.images().filter(|image| keeps_names || !pins.images.contains_key(image));
        needed.extend(names.map(|image| image.tagged()));
    };
    for workload in state.workloads().values() {
        add(workload.spec().task(), &workload.status.pins, true);
        if let Some(last_stable) = &workload.status.last_stable {
            add(last_stable.spec.task(), &last_stable.pins, true);
        }
    }
    for run in state.runs().all().filter(|run| !run.has_ended()) {
        add(&run.assignment().task, &run.assignment().pins, true);
    }
    let stacks: BTreeSet<_> = state.releases().all().values().map(|release| &release.stack).collect();
    for release in stacks.into_iter().flat_map(|stack| releases::recent(state, stack)) {
        for member in release.members.values() {
            add(state.releases().spec_of(member).task(), &member.pins, false);
        }
    }
    needed
}

/// The names of the stored files of every release, workload and run that has not ended.
pub fn files(state: &State) -> BTreeSet<String> {
    let members = state.releases().all().values().flat_map(|release| release.members.values());
    let last_stable = state.workloads().values().filter_map(|workload| workload.status.last_stable.as_ref());
    let pins = members
        .map(|member| &member.pins)
        .chain(state.workloads().values().map(|workload| &workload.status.pins))
        .chain(last_stable.map(|last_stable| &last_stable.pins))
        .chain(state.runs().all().filter(|run| !run.has_ended()).map(|run| &run.assignment().pins));
    pins.flat_map(|pins| pins.stored_names()).collect()
}
