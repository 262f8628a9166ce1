//! `run`: records a one-off task. A one-off has one run and no slot, so nothing ever follows it.
//!
//! `run --job` runs a job's definition as a one-off, too. But a scheduled job gets a run of its own, so that its
//! `overlap` applies and the result counts.

use std::sync::Arc;

use super::shared_volumes::SharedVolumes;
use crate::base::clock::Now;
use crate::base::text::suggestion;
use crate::engine::controllers;
use crate::engine::policy::schedule::Obstacle;
use crate::engine::policy::{allocation, capacity, dependencies, names, releases, volumes, writers};
use crate::engine::state::{RequestFacts, RunRecord, State, TrackedVolume, VolumeRecord, WorkloadRecord};
use crate::model::{
    AllocatedResources, Assignment, DesiredState, HostNames, Kind, Readiness, RequestError, ResourceKind, RunTask,
    TaskId, TaskVolume,
};
use crate::spec::{Name, Problem, Problems, Resources, Schedule, WritableMounts};

pub fn run(state: &mut State, now: Now, mut request: RunTask, facts: &RequestFacts) -> Result<TaskId, RequestError> {
    if request.token.is_some()
        && let Some(earlier) = state.runs().all().find(|run| run.record.token == request.token)
    {
        return Ok(earlier.id().task.clone());
    }
    for need in &mut request.needs {
        *need = names::resolve_need(state, request.stack.as_ref(), need);
    }
    if let Some(stack) = &request.stack
        && state.workloads_of_stack(stack).next().is_none()
    {
        releases::latest(state, stack)?;
    }
    let mut pins = Arc::new(facts.pins.clone());
    if let Some(name) = &request.job {
        let Some(job) = state.workloads().get(name).filter(|job| job.kind() == Kind::Job).cloned() else {
            return Err(RequestError::NotFound(format!("there is no job {name}")));
        };
        request.task = job.spec().task().clone();
        request.needs = job.spec().needs().to_vec();
        request.volumes = job.spec().volumes().clone();
        request.stack = Some(job.stack.clone());
        pins = job.status.pins.clone();
        if let Some(schedule) = job.spec().schedule() {
            return run_scheduled_job(state, now, request, &job, schedule);
        }
        check_job_can_run(state, &job)?;
    }
    let id = state.new_run_id();
    add_own_volumes(state, &mut request, &id.task)?;
    validate(state, &request, facts)?;
    state.record_mount_facts(facts);

    let RunTask { task, needs, volumes, token, attach, ecs_metadata, stack, .. } = request;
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

    let resolver = names::resolver(state, Kind::Task, &task.family, stack.as_ref());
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
        pins,
        host_names: Arc::new(HostNames { own: Vec::new(), links: names::links(state, stack.as_ref()), resolver }),
        desired: DesiredState::Wait,
    };
    let (needed_daemons, needed_workloads) = dependencies::split_needs(state, &needs);
    let record = RunRecord {
        stack,
        token,
        ecs_metadata,
        needed_daemons,
        needed_workloads,
        ..RunRecord::new(now, assignment, state.next_seq())
    };
    state.add_run(now, record.into(), None);
    Ok(id.task)
}

/// Declares the volumes that are made for this task alone, and binds them.
fn add_own_volumes(state: &mut State, request: &mut RunTask, task: &TaskId) -> Result<(), Problems> {
    for (in_task, TaskVolume { spec, is_temporary }) in std::mem::take(&mut request.own_volumes) {
        Problems::fail_if_any(spec.check())?;
        let name: Name = format!("{:.40}-{task}-{in_task:.40}", request.task.family).parse().expect("a valid name");
        let record = VolumeRecord {
            deleted_after: is_temporary.then(|| task.clone()),
            ..VolumeRecord::new(name.clone(), None, spec)
        };
        state.put_volume(TrackedVolume::new(record));
        request.volumes.insert(in_task, name);
    }
    Ok(())
}

fn run_scheduled_job(
    state: &mut State,
    now: Now,
    request: RunTask,
    job: &WorkloadRecord,
    schedule: &Schedule,
) -> Result<TaskId, RequestError> {
    Problems::fail_if_any(check_attach(&request))?;
    if state.is_draining() {
        return Err(RequestError::Drained);
    }
    if job.is_stopped() {
        let message = format!("{} is stopped; `longshore restart {}` resumes it", job.label(), job.name);
        return Err(RequestError::InUse(message));
    }
    let started = controllers::start_scheduled_run(state, now, job, schedule, |run| {
        run.token = request.token;
        run.assignment.attach = request.attach;
    });
    started.map(|id| id.task).map_err(|obstacle| cannot_run(job, &obstacle))
}

/// A job without a schedule is often a migration, which must not run beside itself.
fn check_job_can_run(state: &State, job: &WorkloadRecord) -> Result<(), RequestError> {
    let obstacle = match state.runs().of_workload(&job.name).find(|run| !run.has_ended()) {
        Some(run) if run.is_pending() => Obstacle::Waiting(run.id().task.clone()),
        Some(run) => Obstacle::Running(run.id().task.clone()),
        None if job.status.is_incomplete => Obstacle::Incomplete,
        None => return Ok(()),
    };
    Err(cannot_run(job, &obstacle))
}

fn cannot_run(job: &WorkloadRecord, obstacle: &Obstacle) -> RequestError {
    RequestError::InUse(format!("{} cannot run now, as {obstacle}; see `longshore why {}`", job.label(), job.name))
}

fn check_attach(request: &RunTask) -> Vec<Problem> {
    let containers = &request.task.containers;
    let unknown = request.attach.iter().filter(|name| !containers.iter().any(|container| container.name == **name));
    unknown.map(|name| Problem::new("attach", format!("the task has no container {name}; leave it out"))).collect()
}

fn validate(state: &State, request: &RunTask, facts: &RequestFacts) -> Result<(), Problems> {
    let task = &request.task;
    let mut problems = task.check();
    for need in request.needs.iter().filter(|need| state.workload(need).is_none()) {
        let fix = suggestion(need.as_str(), state.workloads().keys().map(Name::as_str));
        let fix = fix.as_deref().unwrap_or("apply its stack first");
        problems.push(Problem::new("needs", format!("there is no daemon, service or job named {need}; {fix}")));
    }
    for need in request.needs.iter().filter(|need| state.workload(need).is_some_and(WorkloadRecord::is_scheduled)) {
        let message = format!("{need} runs on a schedule, so nothing can wait for it; leave it out");
        problems.push(Problem::new("needs", message));
    }
    if !task.aliases.is_empty() {
        problems.push(Problem::new("aliases", "a one-off has no names; leave them out"));
    }
    problems.extend(state.host_info().roles.check_task(task));
    problems.extend(check_attach(request));
    problems.extend(task.check_bindings(&request.volumes, 1, Some(&volumes::available(state))));
    problems.extend(SharedVolumes::of(state, facts).check(task, None));
    Problems::fail_if_any(problems)
}
