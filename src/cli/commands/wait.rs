//! `wait`: waits until a task has ended, or until a daemon or a service is ready.

use std::time::Duration;

use futures::TryStreamExt;

use crate::base::clock::Roughly;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::{Selection, Snapshot, State, TaskId, TaskStatus, WorkloadState};
use crate::spec::{Name, duration};

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job, task family, stack, or the start of a task id
    target: String,
    /// What to wait for [default: stopped for a task, else ready, which for a job is its success]
    #[arg(long = "for", value_enum, ignore_case = true, value_name = "STATE")]
    goal: Option<Goal>,
    /// Give up after this long, with exit code 4
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Print the rows of `ps --json` that were waited for
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Goal {
    Ready,
    Stopped,
}

pub async fn run(Args { target, goal, timeout, json }: Args, client: &Client) -> Outcome {
    let mut selection = client.resolve(target.clone()).await?;
    // A task family selects those of its tasks that have not ended, or else its last task.
    let live_tasks = client.tasks(false).await?;
    let last_task = selection.tasks.last().cloned();
    selection.tasks.retain(|id| live_tasks.iter().any(|task| task.id == *id));
    if selection.tasks.is_empty() {
        selection.tasks.extend(last_task);
    }

    let timeout = timeout.unwrap_or(Duration::MAX);
    let Ok(snapshot) = tokio::time::timeout(timeout, wait_until_met(&selection, goal, client)).await else {
        return Err(Exit::TimedOut.because(format!("not after {}; see `longshore why {target}`", Roughly(timeout))));
    };
    let Snapshot { host, mut tasks } = snapshot?;
    tasks.retain(|task| selection.has(task.kind, &task.name, &task.id));
    let awaited_tasks: Vec<_> = tasks.iter().filter(|task| selection.tasks.contains(&task.id)).collect();
    if json {
        output::print_json(&tasks)?;
    } else {
        for workload in host.all_workloads().filter(|workload| selection.workloads.contains(&workload.name)) {
            output::print(format!("{} {}", workload.name, workload.state))?;
        }
        for task in &awaited_tasks {
            output::print(format!("{} {}", task.id, final_state(task)))?;
        }
    }
    if goal.is_none() && awaited_tasks.iter().any(|task| task.exit_code != Some(0)) {
        return Err(Exit::Failed.silently());
    }
    Ok(())
}

fn final_state(task: &TaskStatus) -> String {
    task.stop_reason.as_ref().map_or("ready".to_owned(), |why| format!("stopped: {}", why.message))
}

/// Gives the first snapshot in which everything selected meets the goal. Fails as soon as something never can.
async fn wait_until_met(selection: &Selection, goal: Option<Goal>, client: &Client) -> Outcome<Snapshot> {
    let mut snapshots = client.watch(None);
    loop {
        let snapshot = snapshots.try_next().await?.ok_or(Exit::Unreachable.silently())?;
        let mut is_met = true;
        for id in &selection.tasks {
            is_met &= task_meets(goal, id, &snapshot)?;
        }
        for name in &selection.workloads {
            is_met &= workload_meets(goal.unwrap_or(Goal::Ready), name, &snapshot)?;
        }
        if is_met {
            return Ok(snapshot);
        }
    }
}

/// Without a goal, a task must stop and still be on record, because its exit code is needed.
fn task_meets(goal: Option<Goal>, id: &TaskId, snapshot: &Snapshot) -> Outcome<bool> {
    match (snapshot.task(id), goal) {
        (None, Some(Goal::Stopped)) => Ok(true),
        (None, _) => Err(Exit::Failed.because(format!("task {id} was removed"))),
        (Some(task), Some(Goal::Ready)) if task.state == State::Stopped => {
            Err(Exit::Failed.because(format!("task {id} {}", final_state(task))))
        }
        (Some(task), Some(Goal::Ready)) => Ok(task.ready),
        (Some(task), _) => Ok(task.state == State::Stopped),
    }
}

fn workload_meets(goal: Goal, name: &Name, snapshot: &Snapshot) -> Outcome<bool> {
    use WorkloadState::{Failed, Finished, Idle, Ready, Stopped};
    match (snapshot.workload(name), goal) {
        (None, Goal::Stopped) => Ok(true),
        (Some(workload), Goal::Stopped) => Ok(matches!(workload.state, Stopped | Finished | Failed | Idle)),
        (None, Goal::Ready) => Err(Exit::Failed.because(format!("{name} was removed"))),
        (Some(workload), Goal::Ready) if workload.state == Failed => {
            Err(Exit::Failed.because(format!("{name} has failed; see `longshore why {name}`")))
        }
        (Some(workload), Goal::Ready) => Ok(matches!(workload.state, Ready | Finished | Idle) && !workload.settling),
    }
}
