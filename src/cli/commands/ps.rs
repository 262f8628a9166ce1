//! `ps`: prints a row for each task and daemon.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::SystemTime;

use itertools::Itertools;

use super::host;
use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::{Health, Kind, PortBinding, Selection, TaskStatus};
use crate::spec::Name;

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
    /// Include Longshore's own daemons
    #[arg(long)]
    system: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let mut tasks = client.tasks(args.all).await?;
    if args.system && client.is_for_fleet() {
        return Err(Exit::BadInput.because("--system is for one host; run it there, without --fleet"));
    }
    host::note_silent_hosts(client).await?;
    if args.system {
        tasks.splice(..0, client.status().await?.system.tasks);
    }
    if let Some(selection) = resolve_targets(&args.targets, client).await? {
        tasks.retain(|task| selection.has(task.kind, &task.name, &task.id));
    }
    if args.quiet {
        output::print_lines(tasks.iter().map(|task| &task.id))?;
    } else if args.json {
        output::print_json(&tasks)?;
    } else {
        output::print_lines(table(&tasks, Timestamp(SystemTime::now())))?;
    }
    Ok(())
}

/// Asks the agent what the targets select together. Gives `None` if no target is given.
pub async fn resolve_targets(targets: &[String], client: &Client) -> Outcome<Option<Selection>> {
    if targets.is_empty() {
        return Ok(None);
    }
    let mut all = Selection::default();
    for target in targets {
        let Selection { workloads, tasks } = client.resolve(target.clone()).await?;
        all.workloads.extend(workloads);
        all.tasks.extend(tasks);
    }
    Ok(Some(all))
}

fn table(tasks: &[TaskStatus], now: Timestamp) -> Vec<String> {
    let header =
        ["ID", "NAME", "KIND", "STATE", "READY", "RESTARTS", "AGE", "RELEASE", "IMAGE", "ADDRESS", "PORTS", "WHY"];
    let in_several_stacks: BTreeSet<_> =
        tasks.iter().filter(|task| task.name.is_qualified()).map(|task| task.name.local()).collect();
    let name = |task: &TaskStatus| match &task.stack {
        Some(stack) if task.kind != Kind::Task && in_several_stacks.contains(&task.name) => task.name.in_stack(stack),
        _ => task.name.clone(),
    };
    let lines = output::table(header, tasks.iter().map(|task| row(task, &name(task), now)));
    with_hosts(lines, tasks.iter())
}

/// Puts a column in front of a table of tasks, if they come from a fleet.
pub fn with_hosts<'a>(lines: Vec<String>, tasks: impl Iterator<Item = &'a TaskStatus>) -> Vec<String> {
    let hosts: Vec<_> = tasks.filter_map(|task| Some(task.host.as_ref()?.as_str())).collect();
    let Some(width) = hosts.iter().map(|host| host.len().max("HOST".len())).max() else { return lines };
    ["HOST"].into_iter().chain(hosts).zip(lines).map(|(host, line)| format!("{host:<width$}  {line}")).collect()
}

fn row(task: &TaskStatus, name: &Name, now: Timestamp) -> [String; 12] {
    let addresses: BTreeSet<_> = task.containers.iter().filter_map(|container| container.address).collect();
    [
        task.id.to_string(),
        name.to_string(),
        task.kind.to_string(),
        task.state.to_string(),
        readiness(task).to_owned(),
        task.restarts.to_string(),
        summary::age(task, now),
        output::or_empty(task.release),
        listed(task.containers.iter().map(|container| container.image.as_str()).unique()),
        listed(addresses),
        listed(task.containers.iter().flat_map(|container| &container.ports).map(port)),
        summary::why_with_progress(task, now),
    ]
}

/// Formats a port as Docker does, as in `127.0.0.1:8080->80/tcp`.
pub fn port(port: &PortBinding) -> String {
    format!("{}->{}/{}", SocketAddr::new(port.host_address, port.host_port), port.container_port, port.protocol)
}

fn readiness(task: &TaskStatus) -> &'static str {
    if task.ready {
        "yes"
    } else if task.health == Some(Health::Unhealthy) {
        "unhealthy"
    } else {
        "no"
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use expect_test::expect;

    use super::*;
    use crate::cli::testing;
    use crate::model::{State, Transfer, WaitCode, Waiting};
    use crate::spec::Protocol;

    #[test]
    fn each_row_shows_the_state_of_its_task_and_why() {
        let mut tasks = testing::tasks();
        let start = tasks[0].started_at.unwrap();
        let after = |seconds| Timestamp(start.0 + Duration::from_secs(seconds));
        for task in &mut tasks {
            task.created_at = start;
            task.started_at = None;
        }
        let waiting = |code, message: &str, seconds, progress| {
            Some(Waiting { code, message: message.to_owned(), until: Some(after(seconds)), progress })
        };
        let [unhealthy, restarting, serving, pulling, _] = &mut tasks[..] else { panic!("expected five tasks") };
        unhealthy.ready = false;
        unhealthy.health = Some(Health::Unhealthy);
        restarting.ready = false;
        restarting.state = State::Pending;
        restarting.restarts = 2;
        restarting.waiting = waiting(WaitCode::Backoff, "it exited", 94, None);
        serving.started_at = Some(after(85));
        serving.containers.push(serving.containers[0].clone());
        serving.containers[0].ports.push(PortBinding {
            container_port: 80,
            host_address: "::1".parse().unwrap(),
            host_port: 8080,
            protocol: Protocol::Tcp,
        });
        pulling.ready = false;
        pulling.state = State::Starting;
        pulling.waiting = waiting(WaitCode::Image, "pulling", 120, Some(Transfer { done: 10, total: 2048 }));
        expect![[r#"
            ID            NAME   KIND     STATE     READY      RESTARTS  AGE     RELEASE  IMAGE    ADDRESS   PORTS               WHY
            e0a972fd963e  logs   daemon   running   unhealthy  0         1m 30s           sink:2
            c6a6017e59e6  proxy  daemon   pending   no         2         1m 30s           proxy:1                                it exited; restarts in 4s
            b26f1a129025  web    service  running   yes        0         5s               app:1    10.0.0.2  [::1]:8080->80/tcp
            7bf34ae4ee48  web    service  starting  no         0         1m 30s           app:1    10.0.0.3                      pulling; 10 B of 2.00 KiB; at most 30s more
            70cd2a1c64b2  web    service  stopped   no         0         1m 30s           app:1                                  the service was scaled down"#]].assert_eq(&table(&tasks, after(90)).join("\n"));
    }
}
