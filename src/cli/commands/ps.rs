//! `ps`: a row for each task and daemon.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::SystemTime;

use itertools::Itertools;

use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::{Health, PortBinding, Selection, TaskStatus};

#[derive(clap::Args)]
pub struct Args {
    /// Daemons, services, jobs, task families, stacks, or the starts of task ids [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Print only the ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Include those that have stopped
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let mut tasks = client.tasks(args.all).await?;
    if let Some(selection) = selection(&args.targets, client).await? {
        tasks.retain(|task| selection.has(task.kind, &task.name, &task.id));
    }
    if args.quiet {
        return Ok(tasks.iter().try_for_each(|task| output::print(&task.id))?);
    }
    Ok(if args.json { output::print_json(&tasks) } else { output::print_table(rows(tasks.iter())) }?)
}

/// All that the targets stand for, or `None` if there are none.
pub async fn selection(targets: &[String], client: &Client) -> Outcome<Option<Selection>> {
    let mut all = Selection::default();
    for target in targets {
        let Selection { workloads, tasks } = client.resolve(target.clone()).await?;
        all.workloads.extend(workloads);
        all.tasks.extend(tasks);
    }
    Ok(Some(all).filter(|_| !targets.is_empty()))
}

fn rows<'a>(tasks: impl Iterator<Item = &'a TaskStatus>) -> impl Iterator<Item = [String; 11]> {
    let now = Timestamp(SystemTime::now());
    let header = ["ID", "NAME", "KIND", "STATE", "READY", "RESTARTS", "AGE", "IMAGE", "ADDRESS", "PORTS", "WHY"]
        .map(String::from);
    [header].into_iter().chain(tasks.map(move |task| row(task, now)))
}

fn row(task: &TaskStatus, now: Timestamp) -> [String; 11] {
    let addresses: BTreeSet<_> = task.containers.iter().filter_map(|container| container.address).collect();
    [
        task.id.to_string(),
        task.name.to_string(),
        task.kind.to_string(),
        task.state.to_string(),
        readiness(task).to_owned(),
        task.restarts.to_string(),
        summary::age(task, now),
        listed(task.containers.iter().map(|container| container.image.as_str()).unique()),
        listed(addresses),
        listed(task.containers.iter().flat_map(|container| &container.ports).map(port)),
        summary::why_and_how_long(task, now),
    ]
}

pub fn port(port: &PortBinding) -> String {
    format!("{}->{}/{}", SocketAddr::new(port.host_address, port.host_port), port.container_port, port.protocol)
}

fn readiness(task: &TaskStatus) -> &'static str {
    match task.health {
        _ if task.ready => "yes",
        Some(Health::Unhealthy) => "unhealthy",
        _ => "no",
    }
}
