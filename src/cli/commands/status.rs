//! `status`: the host as a whole.

use super::ps;
use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::{HostStatus, Kind, WorkloadStatus};

#[derive(clap::Args)]
pub struct Args {
    /// Show only these daemons, services, jobs or stacks
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let mut host = client.status().await?;
    if let Some(selection) = ps::selection(&args.targets, client).await? {
        let tasks = client.tasks(true).await?;
        let has_a_task = |it: &WorkloadStatus| {
            tasks
                .iter()
                .any(|task| (task.kind, &task.name) == (it.kind, &it.name) && selection.tasks.contains(&task.id))
        };
        host.workloads.retain(|it| selection.workloads.contains(&it.name) || has_a_task(it));
    }
    if args.json {
        return Ok(output::print_json(&host)?);
    }
    output::print_table(facts(&host).map(|(label, fact)| [label.to_owned(), fact]))?;
    if !host.workloads.is_empty() {
        let header = ["NAME", "KIND", "STACK", "STATE", "READY", "LAST FAILURE"].map(String::from);
        output::print("")?;
        output::print_table([header].into_iter().chain(host.workloads.iter().map(row)))?;
    }
    Ok(())
}

fn facts(host: &HostStatus) -> impl Iterator<Item = (&'static str, String)> {
    let HostStatus { capacity, reserved, .. } = host;
    let facts = [
        ("Host", format!("{} (Longshore {})", host.host_id, host.version)),
        ("State", summary::host_state(host)),
        ("Docker", host.docker_error.as_ref().map_or("ok".to_owned(), |why| format!("cannot be reached: {why}"))),
        ("Store", host.store_error.clone().unwrap_or("ok".to_owned())),
        ("CPU", format!("{} of {} reserved", reserved.cpu.0, capacity.cpu)),
        ("Memory", format!("{} of {} reserved", reserved.memory.0, capacity.memory)),
        (
            "GPUs",
            if capacity.gpus > 0 { format!("{} of {} reserved", reserved.gpus, capacity.gpus) } else { String::new() },
        ),
        ("Ports", listed(&reserved.ports)),
        ("Interfaces", listed(&reserved.interfaces)),
        (
            "Capabilities",
            listed(host.capabilities.iter().map(|it| format!("{} {}", it.name, if it.on { "on" } else { "off" }))),
        ),
    ];
    facts.into_iter().filter(|(_, fact)| !fact.is_empty())
}

/// As in "3/3", or in a rollout "3/3 (1 new)".
pub fn readiness(WorkloadStatus { kind, serving, ready, count, .. }: &WorkloadStatus) -> String {
    match kind {
        Kind::Job => String::new(),
        _ if serving == ready => format!("{serving}/{count}"),
        _ => format!("{serving}/{count} ({ready} new)"),
    }
}

fn row(workload: &WorkloadStatus) -> [String; 6] {
    [
        workload.name.to_string(),
        workload.kind.to_string(),
        workload.stack.to_string(),
        workload.state.to_string(),
        readiness(workload),
        match (&workload.rollback, &workload.last_failure) {
            (Some(rollback), None) => format!("rolled back: {}", rollback.reason),
            (_, failure) => failure.as_ref().map(|failure| failure.message.clone()).unwrap_or_default(),
        },
    ]
}
