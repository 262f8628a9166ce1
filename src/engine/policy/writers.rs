//! The one-writer rule, which exists because two databases on one folder destroy it.
//!
//! A daemon, or a service of one task, that writes to a host path or to a shared Docker volume is taken to be that
//! data's *sole writer*, unless it has `update: overlap`. A sole writer never runs beside another task of its own,
//! beside a workload that it has replaced under a new name, or beside a one-off that runs the same program on the same
//! data. Other tasks may share the data, as a backup must.

use crate::engine::state::{State, TrackedRun, Wait, WorkloadRecord};
use crate::model::Kind;
use crate::spec::{DataLocation, Name, Problem, Stack, WritableMounts, second_writer_message};

/// Whether the workload is the sole writer of whatever it writes. A CSI driver is not, since its mounts are how it
/// serves other tasks.
fn is_sole_writer(workload: &WorkloadRecord) -> bool {
    let spec = workload.spec();
    workload.kind() != Kind::Job
        && !workload.is_system()
        && spec.count() <= 1
        && !spec.overlaps()
        && spec.driver().is_none()
}

fn writes_of<'a>(state: &State, workload: &'a WorkloadRecord) -> WritableMounts<'a> {
    WritableMounts::of(workload.spec().task(), workload.spec().volumes(), state.special_paths())
}

fn writes_of_run<'a>(state: &State, run: &'a TrackedRun) -> WritableMounts<'a> {
    WritableMounts::of(&run.assignment().task, &run.assignment().bindings(), state.special_paths())
}

/// The shared data that forces `old` to exit before a task of the workload's present definition starts.
pub fn guarded_data<'a>(state: &State, workload: &'a WorkloadRecord, old: &TrackedRun) -> Option<DataLocation<'a>> {
    if !is_sole_writer(workload) {
        return None;
    }
    let new_writes = writes_of(state, workload);
    let old_writes = writes_of_run(state, old);
    // Two paths can be one folder, through a link or a mount, so it is enough that both tasks write something.
    old_writes.first()?;
    new_writes.shared_with(&old_writes).or(new_writes.first())
}

/// Finds a live run that must exit before `new` may start, because both write to the same data.
pub fn find_other_writer(state: &State, new: &TrackedRun) -> Option<Wait> {
    let new_writes = writes_of_run(state, new);
    new_writes.first()?;
    let new_workload = state.workload_of(new);
    for old in state.runs().live() {
        let old_workload = state.workload_of(old);
        let old_writes = || writes_of_run(state, old);
        let data = match (new_workload, old_workload) {
            (Some(own), Some(other)) if own.name == other.name => guarded_data(state, own, old),
            (Some(own), Some(other)) if exclude_each_other(own, other) => new_writes.shared_with(&old_writes()),
            (Some(own), None) if is_sole_writer(own) => old_writes().same_program_conflict(&new_writes),
            (None, Some(other)) if is_sole_writer(other) => new_writes.same_program_conflict(&old_writes()),
            _ => None,
        };
        let Some(data) = data else { continue };
        let removable = match old_workload {
            Some(other) if !old.is_leaving() && !other.is_stopped() && other.name != *new.name() => {
                Some((other.kind(), other.name.clone()))
            }
            _ => None,
        };
        return Some(Wait::OtherWriter { writer: old.label(), data: data.to_string(), removable });
    }
    None
}

/// Whether the tasks of two workloads must not write the same data at the same time.
fn exclude_each_other(new: &WorkloadRecord, old: &WorkloadRecord) -> bool {
    let is_renamed = new.desired.predecessors.contains(&old.name) || old.desired.predecessors.contains(&new.name);
    let is_on_its_way_out = old.is_stopped() && is_sole_writer(old) && is_sole_writer(new);
    (is_renamed && !new.spec().overlaps() && !old.spec().overlaps()) || is_on_its_way_out
}

/// Whether another workload has taken over this one's data, and so cannot start until this one has exited.
pub fn has_successor(state: &State, workload: &WorkloadRecord) -> bool {
    let mut others = state.workloads().values();
    others.any(|other| other.desired.predecessors.contains(&workload.name) && !other.spec().overlaps())
}

/// Data that the workload can write only once a predecessor has exited.
pub fn data_taken_over<'a>(state: &State, workload: &'a WorkloadRecord) -> Option<DataLocation<'a>> {
    let predecessors = workload.desired.predecessors.iter().filter_map(|name| state.workload(name));
    predecessors
        .filter(|other| exclude_each_other(workload, other))
        .find_map(|other| writes_of(state, workload).shared_with(&writes_of(state, other)))
}

/// The sole writers whose data `new` takes over: those that its stack has dropped, and those of its own family in other
/// stacks. Workloads that one stack lists side by side are meant to run side by side.
pub fn predecessors(state: &State, stack: &Stack, new: &WorkloadRecord) -> Vec<Name> {
    let new_writes = writes_of(state, new);
    if new_writes.first().is_none() || new.kind() == Kind::Job || new.spec().driver().is_some() {
        return Vec::new();
    }
    let before = state.workload(&new.name);
    let mut predecessors = Vec::new();
    for other in state.workloads().values() {
        let is_listed = stack.daemons.contains_key(&other.name) || stack.services.contains_key(&other.name);
        if is_listed || !is_sole_writer(other) {
            continue;
        }
        let other_writes = writes_of(state, other);
        if new_writes.shared_with(&other_writes).is_none() {
            continue;
        }
        let was_a_predecessor = before.is_some_and(|before| before.desired.predecessors.contains(&other.name));
        let shared_before = before.is_some_and(|before| writes_of(state, before).shared_with(&other_writes).is_some());
        let is_dropped = other.stack == new.stack && new.stack.as_str() != Stack::OF_ECS;
        let has_same_family = other.spec().task().family == new.spec().task().family;
        if was_a_predecessor || (!shared_before && (is_dropped || has_same_family)) {
            predecessors.push(other.name.clone());
        }
    }
    predecessors
}

/// Objects if an apply would scale a sole writer beyond one task.
pub fn check_count(state: &State, new: &WorkloadRecord) -> Option<Problem> {
    let old = state.workload(&new.name)?;
    let had_one_task = old.count() == 1 || old.desired.had_one_task;
    if !had_one_task || !is_sole_writer(old) || new.count() <= 1 || new.spec().overlaps() {
        return None;
    }
    let data = writes_of(state, new).shared_with(&writes_of(state, old))?;
    let opt_out = match new.stack.as_str() {
        Stack::OF_ECS => "tag the service or its task definition with longshore:update=overlap",
        _ => "add `update: overlap`",
    };
    let message = format!(
        "its one task writes to {data}, and a second could corrupt that; keep it at 1, make the mount readOnly, or \
         {opt_out} if its tasks can share the data"
    );
    Some(Problem::new("count", message))
}

/// Objects if a one-off with these writes would be a second copy of a sole writer.
pub fn check_one_off(state: &State, one_off: &WritableMounts<'_>) -> Option<String> {
    one_off.first()?;
    for run in state.runs().all().filter(|run| !run.has_ended() && !run.is_leaving()) {
        if let Some(workload) = state.workload_of(run)
            && is_sole_writer(workload)
            && let Some(data) = one_off.same_program_conflict(&writes_of_run(state, run))
        {
            return Some(second_writer_message(&workload.label().to_string(), data));
        }
    }
    None
}
