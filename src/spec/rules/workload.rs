//! The rules that one daemon, service or job must follow by itself.

use std::collections::BTreeSet;
use std::time::Duration;

use super::DURATION_MAX;
use crate::spec::{Daemon, DeploymentLimits, Name, Problem, Resources, Rollout, Update, Workload, WritableMounts};

/// This is far more replicas than one host can run.
const COUNT_MAX: u32 = 10_000;
/// A workload's name is also a DNS label, which has this limit.
const NAME_MAX: usize = 63;

/// Checks the workload's task, and the settings that every kind of workload has.
pub fn check(name: &Name, workload: &Workload) -> Vec<Problem> {
    let task = workload.task();
    let mut problems = Vec::new();
    for problem in task.check() {
        // In a stack file, these fields are written next to `task` and not inside it.
        let is_workload_field = ["publish", "interfaces", "aliases"].contains(&problem.field.as_str());
        problems.push(if is_workload_field { problem } else { problem.under("task") });
    }
    if name.local().as_str().len() > NAME_MAX {
        problems.push(Problem::new("", format!("the name is also a DNS label; keep it to {NAME_MAX} characters")));
    }
    if task.max_runtime.is_some() && !matches!(workload, Workload::Job(_)) {
        let message = "this is for one-off tasks and jobs, and daemons and services run on; remove it";
        problems.push(Problem::new("task.maxRuntime", message));
    }
    if workload.count() > COUNT_MAX {
        problems.push(Problem::new("count", format!("use at most {COUNT_MAX}")));
    }
    if let Some(exclusive) = Resources::of(task).exclusive_resources().next() {
        if workload.count() > 1 {
            let message = format!("replicas cannot share {exclusive}; set count to 1, or leave that out");
            problems.push(Problem::new("count", message));
        }
        // For a service that writes data, `update: overlap` also allows other tasks to share that data.
        if let Workload::Service(service) = workload
            && workload.overlaps()
            && WritableMounts::of(task, &service.volumes, &BTreeSet::new()).first().is_none()
        {
            let message = format!("two tasks cannot share {exclusive}; remove this, or leave that out");
            problems.push(Problem::new("update", message));
        }
    }
    if let Some(identity) = task.fixed_identity().filter(|_| workload.count() > 1) {
        let message = format!("replicas cannot share {identity}; have one replica, or leave that out");
        problems.push(Problem::new("count", message));
    }
    if let Some(schedule) = workload.schedule() {
        problems.extend(schedule.check());
    }
    problems.extend(check_deployment_limits(workload.deployment_limits()));
    problems.extend(check_rollout(workload.rollout()));
    let restart = workload.restart();
    if restart.delay > restart.max_delay || restart.max_delay > DURATION_MAX {
        problems.push(Problem::new("restart.maxDelay", "it must lie between delay and one year"));
    }
    problems
}

/// Checks the settings that only a daemon has.
pub fn check_daemon(daemon: &Daemon) -> Vec<Problem> {
    let mut problems = Vec::new();
    if daemon.update == Update::Overlap
        && let Some(exclusive) = Resources::of(&daemon.task).exclusive_resources().next()
    {
        let message = format!("two instances cannot share {exclusive}; remove one or the other");
        problems.push(Problem::new("update", message));
    }
    if daemon.on_demand && daemon.required {
        let message = "every task would wait for it, so it is not on demand; set this to false";
        problems.push(Problem::new("required", message));
    }
    problems
}

fn check_deployment_limits(limits: DeploymentLimits) -> Option<Problem> {
    match (limits.minimum_healthy_percent, limits.maximum_percent) {
        (Some(101..), _) => Some(Problem::new("minimumHealthyPercent", "write at most 100")),
        (_, Some(..100)) => Some(Problem::new("maximumPercent", "write at least 100")),
        (Some(100), Some(100)) => Some(Problem::new(
            "maximumPercent",
            "with both at 100 no task could ever be replaced; raise it, or lower minimumHealthyPercent",
        )),
        _ => None,
    }
}

fn check_rollout(rollout: Rollout) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (field, duration) in [("rollout.settle", Some(rollout.settle)), ("rollout.timeout", rollout.timeout)] {
        if duration > Some(DURATION_MAX) {
            problems.push(Problem::new(field, "this is more than a year; give less"));
        }
    }
    if rollout.timeout == Some(Duration::ZERO) {
        problems.push(Problem::new("rollout.timeout", "nothing is ready in no time; give more"));
    }
    problems
}
