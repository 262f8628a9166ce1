//! Which images the image garbage collector must keep.

use std::collections::BTreeSet;

use crate::engine::state::State;
use crate::spec::Image;

/// The images of every workload, even a stopped one, of what a rollout may go back to, and of the runs that have not
/// ended.
pub fn needed_images(state: &State) -> BTreeSet<Image> {
    let of_workloads = state.workloads().values().flat_map(|workload| workload.specs()).map(|spec| spec.task());
    let of_runs = state.runs().all().filter(|run| !run.has_ended()).map(|run| &run.assignment().task);
    of_workloads.chain(of_runs).flat_map(|task| &task.containers).map(|container| container.image.clone()).collect()
}
