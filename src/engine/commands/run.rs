//! `run`: records a one-off task. A one-off has one run and no slot, so nothing ever follows it.

use super::shared_volumes::SharedVolumes;
use crate::base::clock::Now;
use crate::base::text::suggestion;
use crate::engine::policy::{allocation, capacity, dependencies, volumes, writers};
use crate::engine::state::{MountFacts, RunRecord, State};
use crate::model::{
    AllocatedResources, Assignment, DesiredState, Kind, Readiness, RequestError, ResourceKind, RunTask, TaskId,
};
use crate::spec::{Name, Problem, Problems, Resources, WritableMounts};

pub fn run(state: &mut State, now: Now, request: RunTask, facts: &MountFacts) -> Result<TaskId, RequestError> {
    if request.token.is_some()
        && let Some(earlier) = state.runs().all().find(|run| run.record.token == request.token)
    {
        return Ok(earlier.id().task.clone());
    }
    validate(state, &request, facts)?;
    state.record_mount_facts(facts);

    let RunTask { task, needs, volumes, token, attach, ecs_metadata } = request;
    if let Some(message) = writers::check_one_off(state, &WritableMounts::of(&task, &volumes, state.special_paths())) {
        return Err(RequestError::InUse(message));
    }
    if let Err(unsupported) = allocation::check_capabilities(state, &task, None) {
        return Err(RequestError::Unfit(ResourceKind::Capability, unsupported.to_string()));
    }
    if let Err(never_fits) = capacity::check_task_can_fit(state, &Resources::of(&task)) {
        return Err(RequestError::Unfit(never_fits.resource(), never_fits.to_string()));
    }
    if state.is_draining() {
        return Err(RequestError::Drained);
    }

    let id = state.new_run_id();
    let assignment = Assignment {
        run: id.clone(),
        kind: Kind::Task,
        name: task.family.clone(),
        volumes: volumes::bind(state, &task, &volumes).unwrap_or_default(),
        task,
        readiness: Readiness::Healthy,
        workload_ref: None,
        driver: None,
        allocated: AllocatedResources::default(),
        attach,
        port_address: Some(state.host_info().port_address),
        desired: DesiredState::Wait,
    };
    let (needed_daemons, needed_workloads) = dependencies::split_needs(state, &needs);
    let record = RunRecord {
        token,
        ecs_metadata,
        needed_daemons,
        needed_workloads,
        ..RunRecord::new(now, assignment, state.next_seq())
    };
    state.add_run(now, record.into(), None);
    Ok(id.task)
}

fn validate(state: &State, request: &RunTask, facts: &MountFacts) -> Result<(), Problems> {
    let task = &request.task;
    let mut problems = task.check();
    for need in request.needs.iter().filter(|need| state.workload(need).is_none()) {
        let fix = suggestion(need.as_str(), state.workloads().keys().map(Name::as_str));
        let fix = fix.as_deref().unwrap_or("apply its stack first");
        problems.push(Problem::new("needs", format!("there is no daemon, service or job named {need}; {fix}")));
    }
    for name in &request.attach {
        if !task.containers.iter().any(|container| container.name == *name) {
            problems.push(Problem::new("attach", format!("the task has no container {name}; leave it out")));
        }
    }
    problems.extend(task.check_bindings(&request.volumes, 1, Some(&volumes::available(state))));
    problems.extend(SharedVolumes::of(state, facts).check(task, None));
    Problems::fail_if_any(problems)
}
