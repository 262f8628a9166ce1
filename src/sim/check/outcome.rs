//! Checks on the host once it has settled: it runs what was asked for, its status is true, and nothing has piled up.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::{Observed, OneOff};
use super::{Verdict, ensure};
use crate::base::text::listed;
use crate::model::{DrainState, Kind, RunId, Snapshot, State, StopCode, TaskStatus};
use crate::sim::journal::Entry;
use crate::sim::program::Program;
use crate::sim::script::ONE_OFF_VOLUME;
use crate::spec::{Name, Overlap, Workload};

/// How many ended one-offs the manual says that the agent keeps.
const ONE_OFFS_KEPT: usize = 50;
/// A slot may keep this many runs: the last that ended, the last that has logs, and the one that caused a rollback.
const RUNS_KEPT_PER_SLOT: usize = 3;
const STORE_BYTES_MAX: usize = 3 << 20;

pub fn check(observed: &Observed, entry: &Entry) -> Verdict {
    let Entry::Settled(snapshot, store_size) = entry else { return Ok(()) };
    ensure!(
        observed,
        ScriptFinishes,
        observed.gave_up_on.is_none(),
        "the work is not done: it never came about that {}",
        listed(&observed.gave_up_on)
    );
    ensure!(observed, AgentIsRunning, snapshot.is_some(), "no agent is running");
    if observed.drain.is_some() {
        let running = observed.running.values();
        ensure!(observed, DrainedHostIsEmpty, running.len() == 0, "{} still runs on a drained host", listed(running));
    } else {
        check_containers_are_wanted(observed)?;
        check_workloads_run(observed)?;
    }
    if let Some(snapshot) = snapshot {
        check_status(observed, snapshot)?;
        check_one_offs(observed, snapshot)?;
    }
    check_leftovers(observed, *store_size)
}

fn check_containers_are_wanted(observed: &Observed) -> Verdict {
    for container in observed.running.values() {
        let assignment = &container.assignment;
        let is_wanted = if assignment.kind == Kind::Task {
            observed.one_offs.get(&assignment.run.task).is_some_and(|task| !task.is_drained && !task.is_stopped)
        } else {
            let wanted = observed.in_force(&assignment.name);
            wanted.is_some_and(|it| *it.task() == assignment.task && it.driver() == assignment.driver.as_ref())
        };
        ensure!(observed, OnlyWantedContainersRun, is_wanted, "{container} still runs, and is not what was asked for");
    }
    Ok(())
}

fn check_workloads_run(observed: &Observed) -> Verdict {
    let mut running_containers: BTreeMap<&RunId, usize> = BTreeMap::new();
    for container in observed.running.values() {
        *running_containers.entry(container.run()).or_default() += 1;
    }
    for (name, wanted) in observed.wanted.keys().filter_map(|name| Some((name, observed.in_force(name)?))) {
        if let Workload::Job(job) = wanted {
            let has_run = observed.runs.values().any(|run| run.assignment.task == job.task);
            ensure!(observed, JobHasRun, has_run || job.schedule.is_some(), "job {name} has never run");
            continue;
        }
        let complete_runs = running_containers.iter().filter(|(run, count)| {
            observed.runs[**run].assignment.name == *name && **count == wanted.task().members().count()
        });
        let (running, count) = (complete_runs.count(), wanted.count() as usize);
        let is_idle = running == 0 && wanted.daemon().is_some_and(|daemon| daemon.on_demand);
        if !is_idle && !needs_failed_job(observed, name) {
            ensure!(
                observed,
                ReplicaCountIsMet,
                running == count,
                "{name} has {running} running, and should have {count}"
            );
        }
    }
    Ok(())
}

/// Whether the workload needs a job whose last run has failed. Such a job waits for the next apply, and so may its
/// users.
fn needs_failed_job(observed: &Observed, workload: &Name) -> bool {
    observed.in_force(workload).map(Workload::needs).unwrap_or_default().iter().any(|job| {
        let runs = observed.runs.values().filter(|run| run.assignment.kind == Kind::Job && run.assignment.name == *job);
        runs.max_by_key(|run| run.created_at).is_some_and(|last| last.has_failed)
    })
}

fn check_status(observed: &Observed, Snapshot { host, tasks }: &Snapshot) -> Verdict {
    let error = host.docker_error.as_ref().or(host.store_error.as_ref());
    ensure!(observed, StatusShowsNoError, error.is_none(), "the status still shows trouble: {error:?}");
    let shown = host.drain.as_ref().map(|drain| drain.state);
    let expected = observed.drain.map(|_| DrainState::Drained);
    ensure!(observed, StatusShowsDrain, shown == expected, "the status shows the drain as {shown:?}");
    for task in tasks {
        let TaskStatus { name, id, kind, state, ready, waiting, .. } = &**task;
        let is_at_rest = match state {
            State::Stopped => true,
            // As in ECS, an unhealthy one-off is left running.
            State::Running => *ready || *kind == Kind::Task,
            State::Pending => needs_failed_job(observed, name),
            _ => false,
        };
        ensure!(observed, StatusShowsTasksAtRest, is_at_rest, "{name} ({id}) is still {state}: {waiting:?}");
    }
    let containers = tasks.iter().flat_map(|task| &task.containers).filter(|it| it.state == State::Running);
    let shown: BTreeSet<_> = containers.filter_map(|container| container.runtime_id.as_ref()).collect();
    let real: BTreeSet<_> = observed.running.iter().filter(|(_, it)| !it.is_pause()).map(|(id, _)| id).collect();
    ensure!(
        observed,
        StatusShowsRunningContainers,
        shown == real,
        "the status shows {shown:?} running, and Docker runs others"
    );
    Ok(())
}

fn check_one_offs(observed: &Observed, snapshot: &Snapshot) -> Verdict {
    for run in observed.runs.values().filter(|run| run.assignment.kind == Kind::Task) {
        let id = &run.assignment.run.task;
        let is_known = observed.one_offs.contains_key(id);
        ensure!(
            observed,
            OneOffWasAcknowledged,
            is_known,
            "task {id} was begun, and is no task that the client was told of"
        );
    }
    for (id, one_off) in &observed.one_offs {
        let status = snapshot.task(id);
        let has_run = observed.runs.contains_key(&RunId { task: id.clone(), attempt: 1 });
        let may_be_forgotten = one_off.is_removed || (has_run && observed.one_offs.len() > ONE_OFFS_KEPT);
        if !may_be_forgotten {
            ensure!(observed, OneOffIsRemembered, status.is_some(), "task {id} is forgotten");
        }
        if let Some(status) = status {
            check_ending(observed, one_off, status)?;
        }
    }
    Ok(())
}

/// A one-off has ended if its program ends, and its status gives the exit codes and the reason that it really had.
fn check_ending(observed: &Observed, one_off: &OneOff, status: &TaskStatus) -> Verdict {
    let (id, task) = (&status.id, &one_off.task);
    let run = observed.runs.get(&RunId { task: id.clone(), attempt: 1 });
    let real_exit_code = |index: usize| run?.containers.get(&index)?.exit_code;
    for (index, container) in status.containers.iter().enumerate() {
        let (shown, real) = (container.exit_code, real_exit_code(index));
        if shown.is_some() {
            ensure!(observed, ExitCodeIsTrue, shown == real, "task {id} shows the exit code {shown:?} for {real:?}");
        }
    }
    if run.is_none() || Program::of(&task.containers[0]).exits.is_some() || task.max_runtime.is_some() {
        ensure!(observed, OneOffEnds, status.stop_reason.is_some(), "task {id} has not ended");
    }
    let Some(reason) = &status.stop_reason else { return Ok(()) };
    let exemptions = &observed.exemptions;
    let is_true = match reason.code {
        StopCode::Exited => {
            status.exit_code.is_some() && (0..task.members().count()).any(|it| real_exit_code(it) == status.exit_code)
        }
        StopCode::Drained => one_off.is_drained,
        StopCode::Requested => one_off.is_stopped,
        StopCode::VolumeFailed => {
            !task.volumes.is_empty() && exemptions.has_volume_failed_since(ONE_OFF_VOLUME, one_off.submitted_at)
        }
        StopCode::Rebooted => exemptions.has_rebooted_since(one_off.submitted_at),
        StopCode::Vanished => {
            let blames_another = reason.message.contains("something else");
            run.is_some_and(|run| run.has_vanished || (run.is_removal_forgotten && !blames_another))
        }
        StopCode::MaxRuntime => run.is_some() && task.max_runtime.is_some(),
        StopCode::NamespaceLost | StopCode::NetworkFailed | StopCode::StartFailed | StopCode::DependencyFailed => {
            run.is_some_and(|run| run.has_failed)
        }
        _ => false,
    };
    ensure!(observed, StopReasonIsTrue, is_true, "task {id} shows a reason that is not true: {}", reason.message);
    Ok(())
}

fn check_leftovers(observed: &Observed, store_size: usize) -> Verdict {
    // A job with `overlap: allow` has a further slot for each run that went on beside another.
    let jobs = observed.runs.values().map(|run| &run.assignment).filter(|run| run.overlap() == Some(Overlap::Allow));
    let further_slots = jobs.filter_map(|run| Some(run.workload_ref.as_ref()?.replica)).max().unwrap_or_default();
    let slots = (observed.highest_counts.values().sum::<u32>() + further_slots) as usize;
    let runs = RUNS_KEPT_PER_SLOT * slots + observed.one_offs.len().min(ONE_OFFS_KEPT);
    let widest = observed.runs.values().map(|run| run.assignment.task.members().count()).max().unwrap_or_default();
    let kept = observed.existing.iter().filter(|id| !observed.running.contains_key(*id)).count();
    ensure!(observed, StoppedContainersAreBounded, kept <= runs * widest, "{kept} stopped containers are kept");
    ensure!(observed, StoreIsBounded, store_size <= STORE_BYTES_MAX, "the store has grown to {store_size} bytes");
    Ok(())
}
