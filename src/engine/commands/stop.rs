//! `stop`, `remove` and `apply --prune`: record that workloads and tasks are to stop, and what must stop before them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::copies;
use crate::base::clock::Now;
use crate::base::text::listed;
use crate::engine::policy::selector::{self, Purpose};
use crate::engine::policy::{dependencies, drivers, fleet};
use crate::engine::state::{State, StopRequest, TrackedRun, TrackedVolume, WorkloadRecord};
use crate::model::{Kind, ReasonText, RequestError, RunId, Selection, Stop, StopCode};
use crate::spec::{Name, Stack};

pub fn stop(state: &mut State, now: Now, request: &Stop) -> Result<Selection, RequestError> {
    let mut selection = selector::resolve_all(state, &request.targets, Purpose::Stop)?;
    spare_shared_daemons(state, now, &request.targets, request.remove, &mut selection);
    for name in &selection.workloads {
        if state.workloads()[name].is_system() {
            return Err(RequestError::InUse(format!(
                "{name} is one of Longshore's own daemons, and stops by itself when nothing needs it; \
                 `longshore restart {name}` replaces it"
            )));
        }
        fleet::check_is_local(state, &state.workloads()[name])?;
        let stop = stop_request(state, &state.workloads()[name], &selection, request)?;
        state.update_workload(name, |workload| workload.desired.stop = Some(stop));
    }
    let runs = selection.tasks.iter().flat_map(|task| state.runs().of_task(task));
    for id in runs.map(|run| run.id().clone()).collect::<Vec<_>>() {
        state.stop_run(now, &id, StopCode::Requested.because("stopped by request"));
        if request.remove {
            state.discard_run(&id);
        }
    }
    Ok(selection)
}

/// Takes out of the selection each daemon that is there only through its stack, and that another stack needs as its
/// own. If its stack is removed, that other stack takes it over.
fn spare_shared_daemons(state: &mut State, now: Now, targets: &[String], is_removal: bool, selection: &mut Selection) {
    let named: Vec<_> =
        targets.iter().filter_map(|target| selector::named_workload(state, target, Purpose::Stop)).collect();
    for name in selection.workloads.clone() {
        let stays = |stack: &&Name| state.workloads_of_stack(stack).any(|it| !selection.workloads.contains(&it.name));
        if !named.contains(&name) && copies::other_user(state, &state.workloads()[&name]).filter(stays).is_some() {
            selection.workloads.retain(|other| *other != name);
            if is_removal {
                copies::hand_over(state, now, &name);
            }
        }
    }
}

/// Works out what the workload must outlive. It is an error to stop a daemon that something outside the selection
/// needs.
fn stop_request(
    state: &State,
    workload: &WorkloadRecord,
    selection: &Selection,
    request: &Stop,
) -> Result<StopRequest, RequestError> {
    let remove = request.remove || workload.is_being_removed();
    // A workload that is stopping already must not be kept, or brought back, for the sake of its dependents.
    if !state.runs().of_workload(&workload.name).any(|run| !run.has_ended() && !run.is_leaving()) {
        return Ok(StopRequest { remove, after: Vec::new(), after_volumes: false });
    }
    let (going, staying): (Vec<_>, Vec<_>) = dependents(state, workload).partition(|run| run.is_in(selection));
    let pinned = drivers::live_volumes_of(state, workload).filter(|volume| volume.record.is_pinned);
    let staying: Vec<_> = staying.into_iter().map(TrackedRun::label).chain(pinned.map(TrackedVolume::label)).collect();
    if workload.kind() == Kind::Daemon && !staying.is_empty() && !request.force {
        let message = format!("{} is needed by {}; stop them first, or use --force", workload.label(), listed(staying));
        return Err(RequestError::InUse(message));
    }
    let after = going.into_iter().map(|run| run.id().clone()).collect();
    Ok(StopRequest { remove, after, after_volumes: staying.is_empty() && !request.force })
}

fn dependents<'a>(state: &'a State, workload: &'a WorkloadRecord) -> impl Iterator<Item = &'a TrackedRun> {
    state.runs().live().filter(|run| dependencies::depends_directly_on(run, workload))
}

/// Stops one run alone, so that its daemon or service gets another.
pub fn stop_run(state: &mut State, now: Now, id: &RunId, reason: String) -> Result<(), RequestError> {
    if state.runs().get(id).is_none() {
        return Err(RequestError::NotFound(format!("there is no task {}", id.task)));
    }
    state.stop_run(now, id, StopCode::Requested.because(ReasonText::parse(reason)));
    Ok(())
}

/// Removes the workloads that an apply has dropped. Each outlives those of its dependents that are going too.
///
/// The applied stacks have just said that they can do without what they dropped. A dependent from anywhere else has
/// not, so that is an error.
pub fn prune(state: &mut State, applied: &[Stack], dropped: &[Arc<WorkloadRecord>]) -> Result<(), RequestError> {
    let stacks: BTreeSet<&Name> =
        applied.iter().map(|stack| &stack.name).chain(dropped.iter().map(|old| &old.stack)).collect();
    for old in dropped {
        let stop = match &old.desired.stop {
            // A workload that is stopped already must not come back for the sake of its dependents.
            Some(earlier) => StopRequest { remove: true, ..earlier.clone() },
            None => {
                let is_ours = |run: &&TrackedRun| state.workload_of(run).is_some_and(|of| stacks.contains(&of.stack));
                let (ours, others): (Vec<_>, Vec<_>) = dependents(state, old).partition(is_ours);
                if !others.is_empty() {
                    return Err(RequestError::InUse(format!(
                        "cannot prune {}, which is needed by {}; run `longshore remove --force {}` first",
                        old.label(),
                        listed(others.into_iter().map(TrackedRun::label)),
                        old.name
                    )));
                }
                let going = ours.into_iter().filter(|run| !stays(state, run, dropped));
                StopRequest { remove: true, after: going.map(|run| run.id().clone()).collect(), after_volumes: true }
            }
        };
        state.update_workload(&old.name, |workload| workload.desired.stop = Some(stop));
    }
    Ok(())
}

/// Whether a live run is still wanted after the apply.
fn stays(state: &State, run: &TrackedRun, dropped: &[Arc<WorkloadRecord>]) -> bool {
    let Some(workload) = state.workload_of(run) else { return false };
    let is_dropped = dropped.iter().any(|old| old.name == workload.name);
    !run.is_leaving() && !is_dropped && workload.is_current(run) && run.record.replica < workload.count()
}
