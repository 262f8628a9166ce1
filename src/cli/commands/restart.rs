//! `restart`: replaces a workload's tasks in a rollout of the same definition.

use super::apply;
use super::readiness::wait_until_ready;
use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::cli::ui::progress::WaitFlags;
use crate::client::Client;
use crate::model::api_v1::{RestartRequest, RestartResponse};
use crate::model::{ApplyResult, Change, ChangeKind, Kind, WorkloadStatus};
use crate::spec::Name;

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job or stack, or the start of the id of a service's task
    target: String,
    /// More targets
    #[arg(value_name = "TARGET")]
    others: Vec<String>,
    /// Ask the registries for the images first
    #[arg(long)]
    pull: bool,
    #[command(flatten)]
    wait: WaitFlags,
    /// Show what would restart, and change nothing
    #[arg(long, conflicts_with = "detach")]
    dry_run: bool,
    /// Print what the targets stood for as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { target, others, pull, wait, dry_run, json }: Args, client: &Client) -> Outcome {
    let request = RestartRequest { target, others, pull, dry_run };
    if pull && !dry_run {
        output::eprint("pulling the images");
    }
    let RestartResponse { selection, changes } = client.restart(&request).await?;
    if dry_run {
        return apply::print_dry_run(&ApplyResult { changes, ..ApplyResult::default() }, json);
    }
    let host = client.status().await?;
    let tasks = client.tasks(true).await?;
    let has_a_task = |name: &Name| tasks.iter().any(|task| task.name == *name && selection.tasks.contains(&task.id));
    let mut restarted: Vec<_> = host
        .all_workloads()
        .filter(|workload| selection.workloads.contains(&workload.name) || has_a_task(&workload.name))
        .collect();
    let changes: Vec<_> = restarted
        .iter()
        .map(|workload| Change {
            stack: Some(workload.stack.clone()),
            definition: Some(workload.definition),
            ..ChangeKind::Started.of(workload.kind, &workload.name)
        })
        .collect();
    wait.wait_for(wait_until_ready(&changes, client)).await?;
    if json {
        return Ok(output::print_json(&selection)?);
    }
    let is_named =
        |job: &Name| request.targets().iter().any(|target| target.rsplit('/').next() == Some(job.local().as_str()));
    // A job is listed only if a target names it, and not if only its stack was named.
    restarted.retain(|workload| workload.kind != Kind::Job || is_named(&workload.name));
    let done = if wait.detach { "is restarting" } else { "restarted" };
    for WorkloadStatus { name, schedule, .. } in restarted {
        match schedule {
            Some(_) => output::print(format!("{name} is on its schedule; `longshore run --job {name}` runs it now"))?,
            None => output::print(format!("{name} {done}"))?,
        }
    }
    Ok(())
}
