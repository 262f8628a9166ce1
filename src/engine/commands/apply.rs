//! `apply`: checks some stacks against the host, and records their daemons, services, jobs and volumes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::shared_volumes::SharedVolumes;
use super::{changes, drain, feasibility, restart, stacks, stop, volume};
use crate::base::clock::Now;
use crate::engine::controllers;
use crate::engine::policy::{volumes, workload_status, writers};
use crate::engine::state::{MountFacts, State, WorkloadRecord, can_keep_runs};
use crate::model::{
    Apply, ApplyResult, ApplySource, Change, ChangeKind, DrainCause, Kind, RequestError, WorkloadState,
};
use crate::spec::{Name, Problem, Problems, Stack, ValidationContext};

/// A workload as a request has it, with the stack that it comes from.
struct Wanted<'a> {
    stack: &'a Stack,
    workload: WorkloadRecord,
}

impl Wanted<'_> {
    /// Adds the file and the field of this workload to a problem.
    fn locate(&self, problem: Problem) -> Problem {
        problem.under(&self.workload.spec().field(&self.workload.name)).in_file(self.stack.file.as_deref())
    }
}

pub fn apply(state: &mut State, now: Now, mut request: Apply, facts: &MountFacts) -> Result<ApplyResult, RequestError> {
    state.record_mount_facts(facts);
    for stack in &mut request.stacks {
        stacks::name_after_its_file(state, stack);
    }
    let mut to_apply = request.stacks.clone();
    if request.source == ApplySource::Startup {
        to_apply.retain(|stack| !stacks::is_up_to_date(state, stack));
    }

    let before = state.clone();
    let mut changes = apply_stacks(state, now, &request, &to_apply, facts)?;
    for change in &mut changes {
        changes::explain(&before, state, change, request.show_values);
    }
    Ok(ApplyResult { changes, notes: stacks::record_sources(state, &request, &to_apply) })
}

/// Applies `stacks`, which are those of the request that are not skipped.
fn apply_stacks(
    state: &mut State,
    now: Now,
    request: &Apply,
    stacks: &[Stack],
    facts: &MountFacts,
) -> Result<Vec<Change>, RequestError> {
    Problems::fail_if_any(stacks.iter().filter_map(|stack| stacks::check_name(state, stack)).collect())?;
    let wanted = wanted_workloads(state, request, stacks);
    let dropped = dropped_workloads(state, request, stacks, &wanted);
    validate(state, request, stacks, &wanted, &dropped, facts)?;
    if request.source == ApplySource::Up {
        drain::resume(state, DrainCause::Interrupt);
    }
    if state.is_draining() {
        return Err(RequestError::Drained);
    }

    let states: BTreeMap<_, _> = workload_status::all(state).into_iter().map(|each| (each.name, each.state)).collect();
    let mut volume_changes = Vec::new();
    for stack in stacks {
        volume_changes.extend(volume::apply_volumes(state, stack)?);
    }
    let mut changes = Vec::new();
    for Wanted { workload, .. } in &wanted {
        let change = record(state, now, request, workload, states.get(&workload.name).copied());
        changes.push(change.of(workload.kind(), &workload.name));
    }
    if matches!(request.source, ApplySource::Ecs { restarts: true, .. }) {
        for Wanted { workload, .. } in &wanted {
            restart::restart_workload(state, now, &workload.name)?;
        }
    }
    if request.prune {
        stop::prune(state, &request.stacks, &dropped)?;
    }

    // The runs that this apply scales down or removes must be leaving by now, since what they free counts as available.
    controllers::reconcile_workloads(state, now);
    let mut problems = Vec::new();
    for (wanted, change) in wanted.iter().zip(&changes) {
        if change.change != ChangeKind::Unchanged
            && let Some(problem) = feasibility::check(state, &state.workloads()[&change.name])
        {
            problems.push(wanted.locate(problem));
        }
    }
    Problems::fail_if_any(problems)?;

    let of_dropped = if request.prune { ChangeKind::Pruned } else { ChangeKind::Left };
    changes.extend(dropped.iter().map(|old| of_dropped.of(old.kind(), &old.name)));
    changes.extend(volume_changes);
    Ok(changes)
}

fn wanted_workloads<'a>(state: &State, request: &Apply, stacks: &'a [Stack]) -> Vec<Wanted<'a>> {
    let mut wanted = Vec::new();
    for stack in stacks {
        for (name, spec) in stack.workloads() {
            let mut workload = WorkloadRecord::new(name.clone(), stack.name.clone(), spec);
            workload.desired.is_from_directory = request.source.is_stacks_directory();
            workload.desired.predecessors = writers::predecessors(state, stack, &workload);
            if let ApplySource::Ecs { annotation, .. } = &request.source {
                workload.desired.annotation = annotation.clone();
            }
            wanted.push(Wanted { stack, workload });
        }
    }
    wanted
}

fn is_wanted(wanted: &[Wanted<'_>], name: &Name) -> bool {
    wanted.iter().any(|each| each.workload.name == *name)
}

/// The workloads that are no longer in their stack, or whose stack is no longer in the stacks directory.
fn dropped_workloads(
    state: &State,
    request: &Apply,
    stacks: &[Stack],
    wanted: &[Wanted<'_>],
) -> Vec<Arc<WorkloadRecord>> {
    let mut dropped = Vec::new();
    for old in state.workloads().values() {
        let has_its_stack = |stacks: &[Stack]| stacks.iter().any(|stack| stack.name == old.stack);
        let is_file_gone =
            request.source.is_stacks_directory() && old.desired.is_from_directory && !has_its_stack(&request.stacks);
        if (has_its_stack(stacks) || is_file_gone) && !is_wanted(wanted, &old.name) {
            dropped.push(old.clone());
        }
    }
    dropped
}

/// Checks the stacks against each other and against what stays on the host, and reports every problem at once.
fn validate(
    state: &State,
    request: &Apply,
    stacks: &[Stack],
    wanted: &[Wanted<'_>],
    dropped: &[Arc<WorkloadRecord>],
    facts: &MountFacts,
) -> Result<(), Problems> {
    let is_pruned = |name: &Name| request.prune && dropped.iter().any(|old| old.name == *name);
    let staying = state
        .workloads()
        .iter()
        .filter(|(name, old)| !is_wanted(wanted, name) && !old.is_being_removed() && !is_pruned(name))
        .map(|(name, old)| (name, old.spec()));
    let mut problems = Stack::check(stacks, &ValidationContext::Exactly(staying.collect(), volumes::available(state)));

    for each in wanted {
        if let Some(message) = name_conflict(state, &each.workload) {
            problems.push(each.locate(Problem::new("", message)));
        }
    }
    let mut shared_volumes = SharedVolumes::of(state, facts);
    for each in wanted {
        let earlier = state.workload(&each.workload.name).map(|old| &**old.spec().task());
        for problem in shared_volumes.check(each.workload.spec().task(), earlier) {
            problems.push(each.locate(problem.under("task")));
        }
        problems.extend(writers::check_count(state, &each.workload).map(|problem| each.locate(problem)));
    }
    for stack in stacks {
        if stack.name.as_str() == Stack::OF_ECS && !matches!(request.source, ApplySource::Ecs { .. }) {
            let problem = Problem::new("name", "this name is kept for the ECS API; choose another");
            problems.push(problem.in_file(stack.file.as_deref()));
        }
    }
    Problems::fail_if_any(problems)
}

/// Says why the workload cannot have its name, if a volume or another workload has it.
fn name_conflict(state: &State, new: &WorkloadRecord) -> Option<String> {
    let name = &new.name;
    if state.volumes().contains_key(name) {
        return Some(format!("{name} is a volume on this host; rename it"));
    }
    let old = state.workload(name)?;
    let fix = format!("rename it, or run `longshore remove {name}` first");
    if old.stack != new.stack {
        Some(format!("the name {name} belongs to stack {}; {fix}", old.stack))
    } else if old.kind() != new.kind() {
        Some(format!("{name} is a {} on this host; {fix}", old.kind()))
    } else {
        None
    }
}

/// Records one workload. An apply is also how a user says "try again now", so it ends a stop, a back-off, a rollback
/// and a restart policy's giving up. `was` is the workload's state before the apply.
fn record(
    state: &mut State,
    now: Now,
    request: &Apply,
    new: &WorkloadRecord,
    was: Option<WorkloadState>,
) -> ChangeKind {
    let Some(old) = state.workloads().get(&new.name).cloned() else {
        state.put_workload(new.clone());
        return ChangeKind::Created;
    };
    // Nobody has asked for the apply at the agent's start, so it must not undo a stop or a rollback.
    if request.source == ApplySource::Startup && old.desired.spec == *new.spec() && !old.status.is_incomplete {
        state.update_workload(&new.name, |old| old.desired.is_from_directory = new.desired.is_from_directory);
        return ChangeKind::Unchanged;
    }

    let keeps_runs = can_keep_runs(old.spec(), new.spec());
    let next = updated(state, &old, new, keeps_runs);
    let retry = if !keeps_runs {
        restart::Retry::Everything
    } else if was == Some(WorkloadState::Ready) {
        restart::Retry::EarlierDefinitions
    } else {
        restart::Retry::Failures
    };
    restart::try_again(state, now, &next, retry);

    let was_on_its_way = matches!(was, Some(WorkloadState::Ready | WorkloadState::Converging | WorkloadState::Idle));
    let is_finished_job = next.kind() == Kind::Job && next.status.is_stable;
    state.put_workload(next);
    if old.spec() != new.spec() {
        ChangeKind::Changed
    } else if was_on_its_way || is_finished_job {
        ChangeKind::Unchanged
    } else {
        ChangeKind::Started
    }
}

/// The record that results from applying `new` over `old`.
fn updated(state: &State, old: &WorkloadRecord, new: &WorkloadRecord, keeps_runs: bool) -> WorkloadRecord {
    let mut next = old.clone();
    next.clear_rollback();
    if !keeps_runs {
        next.begin_rollout(restart::seems_to_work(state, old));
        next.status.uses_port_address = true;
        // To apply the last stable definition again in mid-rollout is to go back to it, and its runs stay.
        if let Some(last_stable) = next.status.last_stable.take_if(|last| can_keep_runs(&last.spec, new.spec())) {
            next.return_to(&last_stable);
        }
    }
    next.status.is_incomplete = false;
    next.status.is_demanded &= !old.is_stopped();

    next.desired = new.desired.clone();
    next.desired.revision = old.desired.revision + u32::from(old.spec() != new.spec());
    next.desired.definition_count = old.desired.definition_count + u32::from(!keeps_runs || old.is_rolled_back());
    next.desired.had_one_task = new.count() == 0 && (old.count() == 1 || old.desired.had_one_task);
    next
}
