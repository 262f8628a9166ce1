//! `stop` and `remove`.

use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::progress::{Wait, Watch, is_durable};
use crate::client::Client;
use crate::model::api_v1::StopRequest;
use crate::model::{Kind, Selection, Snapshot, State, WorkloadState};

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job, task family, stack, or at least six characters of a task id
    target: String,
    /// More targets
    #[arg(value_name = "TARGET")]
    others: Vec<String>,
    /// Stop a daemon although a live task needs it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    wait: Wait,
    /// Print what the target stood for as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    Keep,
    Remove,
}

pub async fn run(Args { target, others, force, wait, json }: Args, then: Then, client: &Client) -> Outcome {
    let selection = client.stop(&StopRequest { target, others, force, remove: then == Then::Remove }).await?;
    let Selection { workloads, tasks } = &selection;
    let stopped = async {
        let mut watch = Watch::new(client, |task| {
            tasks.contains(&task.id) || (task.kind != Kind::Task && workloads.contains(&task.name))
        });
        while !is_done(&selection, then, &watch.next().await?)? {}
        Ok(())
    };
    wait.for_it(stopped).await?;
    is_durable(&client.status().await?)?;
    if json {
        return Ok(output::print_json(&selection)?);
    }
    let done = match (then, wait.detach) {
        (Then::Keep, false) => "stopped",
        (Then::Keep, true) => "is stopping",
        (Then::Remove, false) => "removed",
        (Then::Remove, true) => "is being removed",
    };
    let names = workloads.iter().map(|name| name.as_str()).chain(tasks.iter().map(|id| id.as_str()));
    Ok(names.into_iter().try_for_each(|name| output::print(format!("{name} {done}")))?)
}

fn is_done(selection: &Selection, then: Then, snapshot: &Snapshot) -> Outcome<bool> {
    let mut tasks = selection.tasks.iter().filter_map(|id| snapshot.task(id));
    let tasks_are_done = tasks.all(|task| then == Then::Keep && task.state == State::Stopped);
    let mut workloads = selection.workloads.iter().filter_map(|name| snapshot.workload(name));
    workloads.try_fold(tasks_are_done, |done, workload| match (workload.state, then) {
        (WorkloadState::Stopped | WorkloadState::Finished | WorkloadState::Failed, Then::Keep) => Ok(done),
        (WorkloadState::Stopping | WorkloadState::Removing, _) => Ok(false),
        _ => Err(Exit::Failed.because(format!("{} was applied again meanwhile", workload.name))),
    })
}
