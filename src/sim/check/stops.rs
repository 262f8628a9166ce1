//! Checks on when a running container may be stopped and killed.

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::sim::journal::{ContainerInfo, DockerCall, Entry};
use crate::spec::{Name, Overlap};

pub fn check(observed: &Observed, entry: &Entry) -> Verdict {
    if let Entry::Called(call @ (DockerCall::Stop | DockerCall::Kill), Some(container)) = entry
        && observed.is_running(container)
    {
        check_reason(observed, container)?;
        check_dependents(observed, container)?;
        check_daemon_is_last(observed, container)?;
        if *call == DockerCall::Kill {
            check_grace(observed, container)?;
        }
    }
    Ok(())
}

/// Neither a restart of the agent nor an outage of Docker is a reason to stop anything.
fn check_reason(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let run = &observed.runs[container.run()];
    let is_out_of_time = run.assignment.task.max_runtime.is_some_and(|limit| observed.now >= run.created_at + limit);
    let restarts_with =
        |other: &Name| observed.wanted.get(container.name()).is_some_and(|own| own.need(other).restart.is_some());
    let follows_a_need =
        observed.runs.values().any(|other| other.created_at > run.created_at && restarts_with(&other.assignment.name));
    let has_reason = run.is_unwanted
        || follows_a_need
        || run.has_failed
        || run.drained_by.is_some()
        || is_out_of_time
        || run.assignment.overlap() == Some(Overlap::Replace)
        || observed.is_unresponsive_driver(container);
    ensure!(observed, StopHasReason, has_reason, "{container} is stopped for no reason");
    Ok(())
}

/// A container outlives those of its task that depend on it. Every container depends on the pause container.
fn check_dependents(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let name = &container.definition().name;
    for (index, dependent) in container.assignment.task.containers.iter().enumerate() {
        if container.is_pause() || dependent.depends_on.iter().any(|on| on.container_name == *name) {
            let runs = observed.running.values().any(|other| other.run() == container.run() && other.index == index);
            ensure!(observed, DependentsStopFirst, !runs, "{container} is stopped while {} runs", dependent.name);
        }
    }
    Ok(())
}

/// In a drain, a daemon outlives every task, and the daemons that come after it. A task that the agent may be unable to
/// stop keeps up only the daemons that it needs.
fn check_daemon_is_last(observed: &Observed, container: &ContainerInfo) -> Verdict {
    if !container.is_daemon() || !observed.is_only_drained(container) {
        return Ok(());
    }
    for other in observed.running.values() {
        let holds_every_daemon = !other.is_daemon() && !observed.may_lag(other);
        let is_held = holds_every_daemon || observed.needs(other).contains(container.name());
        ensure!(observed, DaemonsStopLast, !is_held, "{container} is drained while {other} runs");
    }
    Ok(())
}

/// Only the deadline of a drain cuts a task's grace short. A driver that does not answer gets none.
fn check_grace(observed: &Observed, container: &ContainerInfo) -> Verdict {
    let deadline = observed.runs[container.run()].drain_deadline;
    let is_past_deadline = !container.is_daemon() && deadline.is_some_and(|deadline| observed.now >= deadline);
    if is_past_deadline || observed.is_unresponsive_driver(container) {
        return Ok(());
    }
    let signalled_at = observed.history(container, container.index).and_then(|history| history.signalled_at);
    let is_overdue = signalled_at.is_some_and(|at| observed.now >= at + container.definition().grace());
    ensure!(observed, GraceBeforeKill, is_overdue, "{container} is killed before its time");
    Ok(())
}
