//! `wait`: until a task has ended, or until a daemon or a service is ready.

use std::time::Duration;

use futures::TryStreamExt;

use crate::base::clock::Roughly;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::{Selection, Snapshot, State, TaskStatus, WorkloadState};
use crate::spec::duration;

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job, task family, stack, or the start of a task id
    target: String,
    /// What to wait for [default: stopped for a task, else ready, which for a job is its success]
    #[arg(long = "for", value_enum, ignore_case = true, value_name = "STATE")]
    goal: Option<Goal>,
    /// Give up after this long, with exit code 4
    #[arg(long, value_parser = duration)]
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
    // A family stands for its tasks that have yet to end, or else for its last.
    let (unended, last) = (client.tasks(false).await?, selection.tasks.last().cloned());
    selection.tasks.retain(|id| unended.iter().any(|task| task.id == *id));
    selection.tasks.extend(last.filter(|_| selection.tasks.is_empty()));

    let waiting = async {
        let mut snapshots = client.watch(None);
        loop {
            let snapshot = snapshots.try_next().await?.ok_or(Exit::Unreachable.silently())?;
            if is_met(&selection, goal, &snapshot)? {
                return Outcome::Ok(snapshot);
            }
        }
    };
    let patience = timeout.unwrap_or(Duration::MAX);
    let late = |_| Exit::TimedOut.because(format!("not after {}; see `longshore why {target}`", Roughly(patience)));
    let Snapshot { host, mut tasks } = tokio::time::timeout(patience, waiting).await.map_err(late)??;
    tasks.retain(|task| selection.has(task.kind, &task.name, &task.id));
    let own = || tasks.iter().filter(|task| selection.tasks.contains(&task.id));
    if json {
        output::print_json(&tasks)?;
    } else {
        let mut workloads = host.workloads.iter().filter(|it| selection.workloads.contains(&it.name));
        workloads.try_for_each(|it| output::print(format!("{} {}", it.name, it.state)))?;
        own().try_for_each(|task| output::print(format!("{} {}", task.id, ending(task))))?;
    }
    if goal.is_none() && own().any(|task| task.exit_code != Some(0)) { Err(Exit::Failed.silently()) } else { Ok(()) }
}

fn ending(task: &TaskStatus) -> String {
    task.stop_reason.as_ref().map_or("ready".to_owned(), |why| format!("stopped: {}", why.message))
}

/// Fails if it never will be.
fn is_met(selection: &Selection, goal: Option<Goal>, snapshot: &Snapshot) -> Outcome<bool> {
    use WorkloadState::{Failed, Finished, Idle, Ready, Stopped};
    let tasks = selection.tasks.iter().map(|id| match (snapshot.task(id), goal) {
        (None, Some(Goal::Stopped)) => Ok(true),
        (None, _) => Err(format!("task {id} was removed")),
        (Some(task), Some(Goal::Ready)) if task.state == State::Stopped => Err(format!("task {id} {}", ending(task))),
        (Some(task), Some(Goal::Ready)) => Ok(task.ready),
        (Some(task), _) => Ok(task.state == State::Stopped),
    });
    let workloads = selection.workloads.iter().map(|name| match (snapshot.workload(name).map(|it| it.state), goal) {
        (state, Some(Goal::Stopped)) => Ok(matches!(state, None | Some(Stopped | Finished | Failed | Idle))),
        (None, _) => Err(format!("{name} was removed")),
        (Some(Failed), _) => Err(format!("{name} has failed; see `longshore why {name}`")),
        (Some(state), _) => {
            Ok(matches!(state, Ready | Finished | Idle) && snapshot.workload(name).is_some_and(|it| !it.settling))
        }
    });
    tasks.chain(workloads).try_fold(true, |all, one| Ok(one.map_err(|why| Exit::Failed.because(why))? && all))
}
