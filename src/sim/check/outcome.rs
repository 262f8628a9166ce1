//! What must hold once the faults are over: the host is as it was asked to be, its status is true, and nothing piles up.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::model::{DrainState, Kind, RunId, Snapshot, State, StopCode, TaskStatus};
use crate::sim::fault::Fault;
use crate::sim::program::Program;
use crate::spec::{Name, Workload};

/// As the manual says.
const ONE_OFFS_KEPT: usize = 50;
const STORE_MAX: usize = 3 << 20;

pub fn check(observed: &Observed, snapshot: Option<&Snapshot>, store_size: usize) -> Verdict {
    let snapshot = snapshot.ok_or("no agent is running")?;
    runs_what_was_asked(observed)?;
    status_is_true(observed, snapshot)?;
    one_offs_are_accounted_for(observed, snapshot)?;

    // Each daemon or replica may keep two ended runs beside its live one, and a run has at most three containers.
    let runs = 3 * observed.most.values().sum::<u32>() as usize + observed.one_offs.len().min(ONE_OFFS_KEPT);
    let kept = observed.existing.iter().filter(|id| !observed.running.contains_key(*id)).count();
    let widest = observed.runs.values().map(|run| run.assignment.task.members().count()).max().unwrap_or_default();
    ensure!(kept <= runs * widest, "{kept} stopped containers are kept");
    ensure!(store_size <= STORE_MAX, "the store has grown to {store_size} bytes");
    Ok(())
}

fn runs_what_was_asked(observed: &Observed) -> Verdict {
    let mut live: BTreeMap<&RunId, usize> = BTreeMap::new();
    for subject in observed.running.values() {
        *live.entry(subject.run()).or_default() += 1;
        ensure!(observed.drain.is_none(), "{subject} still runs on a drained host");
        let is_wanted = match subject.assignment.kind {
            Kind::Task => {
                observed.one_offs.contains_key(&subject.run().task) && observed.runs[subject.run()].drained_by.is_none()
            }
            _ => observed.in_force(&subject.assignment.name).is_some_and(|wanted| {
                *wanted.task() == subject.assignment.task && wanted.driver() == subject.assignment.driver.as_ref()
            }),
        };
        ensure!(is_wanted, "{subject} still runs, and is not what was asked for");
    }
    let in_force = observed.wanted.keys().filter_map(|name| Some((name, observed.in_force(name)?)));
    for (name, wanted) in in_force.filter(|_| observed.drain.is_none()) {
        if let Workload::Job(job) = wanted {
            let has_run = observed.runs.values().any(|run| run.assignment.task == job.task);
            ensure!(has_run, "job {name} has never run");
            continue;
        }
        let whole = live.iter().filter(|(run, count)| {
            observed.runs[**run].assignment.name == *name && **count == wanted.task().members().count()
        });
        let (whole, count) = (whole.count(), wanted.count() as usize);
        let may_be_idle = whole == 0 && wanted.daemon().is_some_and(|daemon| daemon.on_demand);
        ensure!(
            whole == count || may_be_idle || wanted.needs().iter().any(|it| has_failed(observed, it)),
            "{name} has {whole} running, and should have {count}"
        );
    }
    Ok(())
}

/// A job that has failed is not run again by itself, so what needs it may wait for good.
fn has_failed(observed: &Observed, job: &Name) -> bool {
    observed.runs.values().any(|run| run.assignment.kind == Kind::Job && run.assignment.name == *job && run.has_failed)
}

fn status_is_true(observed: &Observed, Snapshot { host, tasks }: &Snapshot) -> Verdict {
    let trouble = host.docker_error.as_ref().or(host.store_error.as_ref());
    ensure!(trouble.is_none(), "the status still shows trouble: {trouble:?}");
    let drain = host.drain.as_ref().map(|drain| drain.state);
    ensure!(drain == observed.drain.map(|_| DrainState::Drained), "the status shows the drain as {drain:?}");
    for task in tasks {
        // As in ECS, an unhealthy one-off is left running.
        let is_at_rest =
            task.state == State::Stopped || (task.state == State::Running && (task.ready || task.kind == Kind::Task));
        let needs = observed.in_force(&task.name).map(Workload::needs).unwrap_or_default();
        let is_blocked = task.state == State::Pending && needs.iter().any(|need| has_failed(observed, need));
        ensure!(is_at_rest || is_blocked, "{} ({}) is still {}: {:?}", task.name, task.id, task.state, task.waiting);
    }
    let containers =
        tasks.iter().flat_map(|task| &task.containers).filter(|container| container.state == State::Running);
    let shown: BTreeSet<_> = containers.filter_map(|container| container.runtime_id.as_ref()).collect();
    ensure!(
        shown.iter().copied().eq(observed.running.iter().filter(|(_, subject)| !subject.is_pause()).map(|(id, _)| id)),
        "the status shows {shown:?} running, and Docker runs others"
    );
    Ok(())
}

fn one_offs_are_accounted_for(observed: &Observed, snapshot: &Snapshot) -> Verdict {
    for run in observed.runs.values().filter(|run| run.assignment.kind == Kind::Task) {
        let Some(id) = Some(&run.assignment.run.task).filter(|_| observed.removed.is_empty()) else { break };
        ensure!(observed.one_offs.contains_key(id), "task {id} was begun, and is no task that the client was told of");
    }
    for (id, family) in &observed.one_offs {
        match snapshot.task(id) {
            Some(task) => end_is_true(observed, task)?,
            None if observed.removed.contains(family) => {}
            None => {
                let has_run = observed.runs.contains_key(&RunId { task: id.clone(), attempt: 1 });
                ensure!(has_run && observed.one_offs.len() > ONE_OFFS_KEPT, "task {id} is forgotten");
            }
        }
    }
    Ok(())
}

fn end_is_true(observed: &Observed, task: &TaskStatus) -> Verdict {
    let run = observed.runs.get(&RunId { task: task.id.clone(), attempt: 1 });
    let containers = || run.into_iter().flat_map(|run| &run.containers);
    for (index, shown) in task.containers.iter().enumerate() {
        let real = containers().find(|(at, _)| **at == index).and_then(|(_, container)| container.exit_code);
        ensure!(
            shown.exit_code.is_none() || shown.exit_code == real,
            "task {} shows the exit code {:?} for {real:?}",
            task.id,
            shown.exit_code
        );
    }
    let Some(reason) = &task.stop_reason else {
        let is_endless = run.is_some_and(|run| {
            Program::of(&run.assignment.task.containers[0]).exits.is_none() && run.assignment.task.max_runtime.is_none()
        });
        ensure!(is_endless, "task {} has not ended", task.id);
        return Ok(());
    };
    let is_true = match reason.code {
        StopCode::Exited => task.exit_code.is_some() && containers().any(|(_, real)| real.exit_code == task.exit_code),
        StopCode::Drained => observed.drains > 0,
        StopCode::Requested => observed.stopped.contains(&task.name),
        StopCode::VolumeFailed => observed.has_csi_failed,
        StopCode::Rebooted => observed.has_rebooted,
        StopCode::Vanished => observed.faults.iter().any(|fault| matches!(fault, Fault::RemoveContainer(_))),
        StopCode::MaxRuntime => run.is_some_and(|run| run.assignment.task.max_runtime.is_some()),
        StopCode::NamespaceLost | StopCode::NetworkFailed | StopCode::StartFailed | StopCode::DependencyFailed => {
            run.is_some_and(|run| run.has_failed)
        }
        _ => false,
    };
    ensure!(is_true, "task {} shows a reason that is not true: {}", task.id, reason.message);
    Ok(())
}
