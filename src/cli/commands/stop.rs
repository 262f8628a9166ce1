//! `stop` and `remove`: stop tasks and workloads, and wait until they have stopped or are gone.

use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::progress::{HostWatch, WaitFlags, require_durable};
use crate::client::Client;
use crate::model::api_v1::StopRequest;
use crate::model::{Kind, Selection, Snapshot, State, WorkloadState, WorkloadStatus};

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
    wait: WaitFlags,
    /// Print what the targets stood for as JSON
    #[arg(long)]
    json: bool,
}

/// Which of the two commands is running.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Stop,
    Remove,
}

pub async fn run(Args { target, others, force, wait, json }: Args, action: Action, client: &Client) -> Outcome {
    let selection = client.stop(&StopRequest { target, others, force, remove: action == Action::Remove }).await?;
    let Selection { workloads, tasks } = &selection;
    let stopped = async {
        let mut watch = HostWatch::new(client, |task| {
            tasks.contains(&task.id) || (task.kind != Kind::Task && workloads.contains(&task.name))
        });
        while !is_done(&selection, action, &watch.next().await?)? {}
        Ok(())
    };
    wait.wait_for(stopped).await?;
    require_durable(&client.status().await?)?;
    if json {
        return Ok(output::print_json(&selection)?);
    }
    let done = match (action, wait.detach) {
        (Action::Stop, false) => "stopped",
        (Action::Stop, true) => "is stopping",
        (Action::Remove, false) => "removed",
        (Action::Remove, true) => "is being removed",
    };
    let names = workloads.iter().map(|name| name.as_str()).chain(tasks.iter().map(|id| id.as_str()));
    Ok(output::print_lines(names.map(|name| format!("{name} {done}")))?)
}

/// Whether everything selected has stopped, or is gone for `remove`. Fails if a workload was applied again.
fn is_done(selection: &Selection, action: Action, snapshot: &Snapshot) -> Outcome<bool> {
    let mut tasks = selection.tasks.iter().filter_map(|id| snapshot.task(id));
    let mut is_done = tasks.all(|task| action == Action::Stop && task.state == State::Stopped);
    for workload in selection.workloads.iter().filter_map(|name| snapshot.workload(name)) {
        match workload.state {
            WorkloadState::Stopped | WorkloadState::Finished | WorkloadState::Failed if action == Action::Stop => {}
            WorkloadState::Stopping | WorkloadState::Removing => is_done = false,
            _ => return Err(Exit::Failed.because(format!("{} was applied again meanwhile", workload.name))),
        }
    }
    // The last removal ends the system daemons too, and with them the host ports that they hold.
    let is_going = |daemon: &WorkloadStatus| daemon.state == WorkloadState::Removing;
    Ok(is_done && !(action == Action::Remove && snapshot.host.system.workloads.iter().any(is_going)))
}
