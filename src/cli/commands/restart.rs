//! `restart`: a rollout of the same definition.

use super::converge::converged;
use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::cli::ui::progress::Wait;
use crate::client::Client;
use crate::model::api_v1::RestartRequest;
use crate::model::{Change, ChangeKind, Kind};
use crate::spec::Name;

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job or stack, or the start of the id of a service's task
    target: String,
    /// More targets
    #[arg(value_name = "TARGET")]
    others: Vec<String>,
    #[command(flatten)]
    wait: Wait,
    /// Print what the target stood for as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { target, others, wait, json }: Args, client: &Client) -> Outcome {
    let request = RestartRequest { target, others };
    let selection = client.restart(&request).await?;
    let (host, tasks) = (client.status().await?, client.tasks(true).await?);
    let has_a_task = |name: &Name| tasks.iter().any(|task| task.name == *name && selection.tasks.contains(&task.id));
    let mut meant: Vec<_> =
        host.workloads.iter().filter(|it| selection.workloads.contains(&it.name) || has_a_task(&it.name)).collect();
    let changes: Vec<_> = meant
        .iter()
        .map(|it| Change { definition: Some(it.definition), ..ChangeKind::Started.of(it.kind, &it.name) })
        .collect();
    wait.for_it(converged(&changes, client)).await?;
    if json {
        return Ok(output::print_json(&selection)?);
    }
    let is_named = |job: &Name| {
        [&request.target].into_iter().chain(&request.others).any(|it| it.trim_start_matches("job/") == job.as_str())
    };
    meant.retain(|it| it.kind != Kind::Job || is_named(&it.name));
    let done = if wait.detach { "is restarting" } else { "restarted" };
    Ok(meant.iter().try_for_each(|it| output::print(format!("{} {done}", it.name)))?)
}
