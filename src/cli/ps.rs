//! `ps`: a row for each task and daemon.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use indicatif::HumanBytes;
use itertools::Itertools;

use super::failure::Outcome;
use super::output;
use crate::base::clock::{Roughly, Timestamp};
use crate::base::text::listed;
use crate::model::{Health, PortBinding, Selection, State, TaskStatus, WaitCode};
use crate::server::v1::Client;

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
        age(task, now),
        listed(task.containers.iter().map(|container| container.image.as_str()).unique()),
        listed(addresses),
        listed(task.containers.iter().flat_map(|container| &container.ports).map(port)),
        why_and_how_long(task, now),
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

fn in_seconds(span: Duration) -> Roughly {
    Roughly(Duration::from_secs(span.as_secs()))
}

pub fn age(task: &TaskStatus, now: Timestamp) -> String {
    in_seconds(now.since(task.started_at.unwrap_or(task.created_at))).to_string()
}

pub fn why_and_how_long(task: &TaskStatus, now: Timestamp) -> String {
    let deadline =
        task.waiting.as_ref().and_then(|waiting| Some((waiting.code, in_seconds(waiting.until?.since(now)))));
    let deadline = match deadline {
        Some((WaitCode::Backoff, left)) => format!("; restarts in {left}"),
        Some((_, left)) => format!("; at most {left} more"),
        None => String::new(),
    };
    let pulled = task.waiting.as_ref().and_then(|waiting| waiting.progress);
    let pulled = pulled.map(|it| format!("; {} of {}", HumanBytes(it.done), HumanBytes(it.total))).unwrap_or_default();
    format!("{}{pulled}{deadline}", why(task).unwrap_or_default())
}

/// Why it is not simply running.
pub fn why(task: &TaskStatus) -> Option<String> {
    let reason = task.stop_reason.as_ref().map(|reason| &reason.message);
    match (reason, task.waiting.as_ref().map(|waiting| &waiting.message)) {
        (Some(reason), Some(waiting)) if task.state != State::Stopped => Some(format!("{reason}; {waiting}")),
        (reason, waiting) => reason.or(waiting).cloned(),
    }
}
