//! Runs and workloads together with their definitions, for the ECS API and for task metadata.

use std::collections::{BTreeMap, BTreeSet};

use super::status::task_status;
use crate::base::clock::Now;
use crate::engine::policy::workload_status;
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::{DefinitionView, ReleaseState, RolloutOutcome, RolloutView, RunId, RunView, WorkloadView};
use crate::spec::Name;

/// The runs with these ids, or else every run but those of the system daemons, oldest first.
pub fn runs(state: &State, now: Now, ids: Option<&[RunId]>) -> Vec<RunView> {
    let runs = match ids {
        Some(ids) => ids.iter().filter_map(|id| state.runs().get(id)).collect(),
        None => state.runs().oldest_first(|run| !run.is_system()),
    };
    runs.into_iter().map(|run| run_view(state, now, run)).collect()
}

pub fn workload(state: &State, now: Now, name: &Name) -> Option<WorkloadView> {
    let workload = state.workload(name)?;
    let unended = state.runs().of_workload(name).filter(|run| !run.has_ended());
    Some(WorkloadView {
        status: workload_status::of(state, workload),
        spec: workload.spec().clone(),
        rollouts: rollouts(state, workload),
        is_stopped: workload.is_stopped(),
        annotation: workload.desired.annotation.clone(),
        runs: unended.map(|run| run_view(state, now, run)).collect(),
    })
}

fn run_view(state: &State, now: Now, run: &TrackedRun) -> RunView {
    let workload = state.workload_of(run);
    let protected_until = run.record.protected_until.filter(|until| *until > now.at && run.is_staying());
    RunView {
        host: state.host_info().host_id.clone(),
        status: task_status(state, run),
        assignment: run.assignment().clone(),
        ecs_metadata: run.record.ecs_metadata.clone(),
        is_current: workload.is_some_and(|workload| workload.is_current(run)),
        is_settled: run.has_settled(),
        protected_until: protected_until.map(|until| now.wall_at(until)),
        workload_ecs: workload.and_then(|workload| workload.spec().ecs().cloned()),
        workload_annotation: workload.and_then(|workload| workload.desired.annotation.clone()),
    }
}

fn rollouts(state: &State, workload: &WorkloadRecord) -> Vec<RolloutView> {
    let mut rollouts = BTreeMap::<_, RolloutView>::new();
    for release in state.releases().of_stack(&workload.series()) {
        let Some(member) = release.members.get(&workload.name) else { continue };
        // If the release that brought these tasks is no longer kept, they have outlasted fifty others.
        let outlasted = RolloutOutcome { state: ReleaseState::Succeeded, at: release.at, reason: None };
        let outcome = if member.since == release.number { member.outcome.clone() } else { Some(outlasted) };
        let spec = state.releases().spec_of(member);
        let first = RolloutView { release: member.since, at: release.at, spec: spec.clone(), outcome };
        rollouts.entry(member.since).or_insert(first).spec = spec;
    }
    rollouts.into_values().collect()
}

/// The definitions of a family that are in a kept release, or that a run on record has.
pub fn definitions(state: &State, family: &str) -> Vec<DefinitionView> {
    let mut found = BTreeMap::new();
    for release in state.releases().all().values() {
        for (name, member) in &release.members {
            let task = state.releases().definitions()[&member.definition].spec.task();
            if task.family.as_str() == family {
                let (owner, revision) = (name.to_string(), task.revision_in(member.since));
                let is_in_force = state.workload(name).is_some_and(|it| it.status.release == member.since);
                let view =
                    DefinitionView { owner: owner.clone(), revision, at: release.at, task: task.clone(), is_in_force };
                found.insert((owner, member.since), view);
            }
        }
    }
    for run in state.runs().all().filter(|run| run.assignment().task.family.as_str() == family && !run.is_system()) {
        let assignment = run.assignment();
        let release = assignment.workload_ref.as_ref().map(|workload| workload.release).unwrap_or_default();
        found.entry((assignment.definition_owner(), release)).or_insert_with(|| DefinitionView {
            owner: assignment.definition_owner(),
            revision: assignment.revision(),
            at: run.record.created_at,
            task: assignment.task.clone(),
            is_in_force: false,
        });
    }
    found.into_values().collect()
}

/// The families and revisions of the registered definitions that a workload, or a run that has not ended, has.
pub fn revisions_in_use(state: &State) -> BTreeSet<(Name, u32)> {
    let of_workloads = state.workloads().values().flat_map(|workload| workload.specs()).map(|spec| spec.task());
    let of_runs = state.runs().all().filter(|run| !run.has_ended()).map(|run| &run.assignment().task);
    of_workloads.chain(of_runs).map(|task| (task.family.clone(), task.revision)).collect()
}

pub fn csi_plugins(state: &State) -> BTreeSet<Name> {
    state.workloads().values().filter_map(|workload| Some(workload.spec().driver()?.plugin.clone())).collect()
}
