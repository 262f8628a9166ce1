//! `restart`: replaces the runs of a daemon or a service as a changed definition would, and runs a job again.
//! It does not run a scheduled job, whose schedule it resumes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::releases::{self, Origin};
use super::{changes, feasibility};
use crate::base::clock::Now;
use crate::engine::policy::pins;
use crate::engine::policy::selector::{self, Purpose};
use crate::engine::state::{RequestFacts, State, TrackedRun, WorkloadRecord};
use crate::model::{Change, ChangeKind, Kind, ReleaseCause, ReleaseNumber, RequestError, Restart, Selection, StopCode};
use crate::spec::{Name, Pins, Problems, TaskDefinition};

pub fn restart(
    state: &mut State,
    now: Now,
    request: &Restart,
    facts: &RequestFacts,
) -> Result<Selection, RequestError> {
    let selection = selector::resolve_all(state, &request.targets, Purpose::Restart)?;
    if state.is_draining() {
        return Err(RequestError::Drained);
    }

    let tasks: Vec<_> = state.runs().all().filter(|run| selection.tasks.contains(&run.id().task)).cloned().collect();
    for task in tasks {
        let label = task.label();
        if task.is_one_off() {
            return Err(RequestError::invalid(format!(
                "{label} is a one-off, which runs only once; start another with `longshore run`"
            )));
        }
        if task.has_ended() || task.kind() == Kind::Job {
            return Err(RequestError::invalid(format!("restart {}, rather than {label}", task.name())));
        }
        state.stop_run(now, task.id(), StopCode::Requested.because("restarted by request"));
    }

    let before = state.clone();
    let mut repinned_stacks = BTreeSet::new();
    for name in restarted_workloads(&before, request, &selection) {
        let workload = &before.workloads()[name];
        if workload.is_being_removed() {
            let message = format!("{} is being removed; apply its stack to keep it", workload.label());
            return Err(RequestError::InUse(message));
        }
        restart_workload(state, now, name)?;

        // A tag that has moved makes this a new release.
        let images = pins::select(workload.spec().task(), &facts.pins, &[]).images;
        let mut pins = Pins { images, ..Pins::clone(&workload.status.pins) };
        pins.fill_images_from(&workload.status.pins);
        if !pins.has_same_images(&workload.status.pins) {
            repin(state, name, before.next_release(&workload.series()), Arc::new(pins));
            repinned_stacks.insert(workload.series());
        }
    }
    for stack in &repinned_stacks {
        let origin = Origin::new(ReleaseCause::Restart, request.by.as_deref());
        releases::record(state, now, stack, before.next_release(stack), &origin);
    }
    Ok(selection)
}

/// Says what a restart would do to each workload, and changes nothing.
pub fn preview(
    state: &State,
    now: Now,
    request: &Restart,
    facts: &RequestFacts,
) -> Result<(Selection, Vec<Change>), RequestError> {
    let mut after = state.clone();
    let selection = restart(&mut after, now, request, facts)?;
    let mut changes = Vec::new();
    for name in restarted_workloads(state, request, &selection) {
        let mut change = ChangeKind::Changed.of(state.workloads()[name].kind(), name);
        changes::explain(state, &after, &mut change, false);
        changes.push(change);
    }
    for run in state.runs().all().filter(|run| selection.tasks.contains(&run.id().task)) {
        let (stops, effect) = (vec![run.id().task.clone()], Some("one task is replaced".to_owned()));
        changes.push(Change { stops, effect, ..ChangeKind::Changed.of(run.kind(), run.name()) });
    }
    Ok((selection, changes))
}

/// To restart a stack is not to migrate again, so a job that has succeeded runs only if it is named itself.
fn restarted_workloads<'a>(state: &State, request: &Restart, selection: &'a Selection) -> Vec<&'a Name> {
    let targets = request.targets.iter();
    let named: Vec<_> =
        targets.filter_map(|target| selector::named_workload(state, target, Purpose::Restart)).collect();
    let is_restarted = |name: &&Name| named.contains(name) || !state.workloads()[*name].is_finished_job();
    selection.workloads.iter().filter(is_restarted).collect()
}

/// The definitions of the workloads that a request would restart, so that their images can be looked up first.
pub fn tasks_of(state: &State, request: &Restart) -> Result<Vec<Arc<TaskDefinition>>, RequestError> {
    let selection = selector::resolve_all(state, &request.targets, Purpose::Restart)?;
    if request.pull && !selection.tasks.is_empty() {
        return Err(RequestError::invalid("one task keeps the image of its service; restart the service with --pull"));
    }
    let names = restarted_workloads(state, request, &selection);
    Ok(names.into_iter().map(|name| state.workloads()[name].spec().task().clone()).collect())
}

/// Has a rollout that has just begun bring other images, as part of a new release.
pub fn repin(state: &mut State, name: &Name, release: ReleaseNumber, pins: Arc<Pins>) {
    state.update_workload(name, |workload| {
        workload.status.release = release;
        workload.status.pins = pins;
    });
}

/// Begins a rollout of the definition in force, under a new generation.
pub fn restart_workload(state: &mut State, now: Now, name: &Name) -> Result<(), RequestError> {
    let mut next = WorkloadRecord::clone(&state.workloads()[name]);
    next.desired.definition_count += u32::from(next.is_rolled_back());
    next.begin_rollout(seems_to_work(state, &next));
    next.desired.stop = None;
    next.desired.revision += 1;
    next.status.generation += 1;
    next.demand();
    try_again(state, now, &next, Retry::Everything);
    state.put_workload(next.clone());
    match feasibility::check(state, &next) {
        Some(problem) => Err(Problems::from(problem.under(&next.spec().field(name))).into()),
        None => Ok(()),
    }
}

/// Whether a first definition has a settled task, and has never failed. Though not stable while another of its tasks
/// waits, it is better to roll back to than nothing.
pub fn seems_to_work(state: &State, workload: &WorkloadRecord) -> bool {
    if workload.is_rolling_out() || workload.kind() == Kind::Job {
        return false;
    }
    let mut current = state.runs().of_workload(&workload.name).filter(|run| workload.is_current(run));
    let has_settled = current.clone().any(TrackedRun::has_settled);
    has_settled && !current.any(|run| run.has_failed() || run.record.history.failures > 0)
}

/// Which outcomes of a workload's ended runs stop counting when the user tries again.
#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    /// Only those of earlier definitions. The workload is ready, and keeps its history for `why`.
    EarlierDefinitions,
    /// Also the failures of the present definition. A job that has succeeded does not run again.
    Failures,
    Everything,
}

/// Ends the back-off of the workload's runs, and lets its restart policy start over.
pub fn try_again(state: &mut State, now: Now, workload: &WorkloadRecord, retry: Retry) {
    let runs: Vec<_> = state.runs().of_workload(&workload.name).cloned().collect();
    for run in runs {
        if run.has_ended() {
            let is_ignored = match retry {
                Retry::EarlierDefinitions => false,
                Retry::Failures => !(run.kind() == Kind::Job && run.has_succeeded()),
                Retry::Everything => true,
            };
            if is_ignored || !workload.is_current(&run) {
                state.ignore_outcome(run.id());
            }
        } else if !run.is_serving() {
            state.reset_failures(now, run.id());
        }
    }
}
