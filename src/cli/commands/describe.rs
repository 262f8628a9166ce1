//! `describe`: all that is known of a target.

use std::io;
use std::time::{Duration, SystemTime};

use super::{events, ps, status, volume};
use crate::base::clock::{Roughly, Timestamp};
use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::api_v1::DescribeResponse;
use crate::model::{CheckResult, ContainerStatus, Kind, TaskStatus, WorkloadStatus};

/// `events` has the rest.
const TIMELINE_MAX: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job, volume, task family, stack, or the start of a task id
    target: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { target, json }: Args, client: &Client) -> Outcome {
    let found = client.describe(target).await?;
    Ok(if json { output::print_json(&found) } else { print(&found) }?)
}

fn print(found: &DescribeResponse) -> io::Result<()> {
    found.why.iter().try_for_each(|why| output::print(format!("{}.", why.message)))?;
    for workload in &found.workloads {
        section(&format!("{} {}", workload.kind, workload.name), workload_facts(workload))?;
    }
    for found_volume in &found.volumes {
        section(&format!("volume {}", found_volume.name), volume::facts(found_volume).into_iter().skip(1))?;
    }
    for task in found.tasks.iter().rev() {
        let attempt = if task.kind == Kind::Daemon { format!(", attempt {}", task.attempt) } else { String::new() };
        let checks = found.health_checks.iter().filter(|check| check.task == task.id);
        let containers = task
            .containers
            .iter()
            .flat_map(|it| container_facts(it, checks.clone().find(|check| check.container == it.name)));
        section(
            &format!("task {} of {}{attempt}", task.id, task.name),
            task_facts(task).into_iter().chain(containers),
        )?;
    }
    for why in found.why.iter().filter(|why| !why.last_lines.is_empty()) {
        output::print("")?;
        output::print(format!("last lines of {}", why.chain.last().map_or("", String::as_str)))?;
        why.last_lines.iter().try_for_each(|line| output::print(format!("  {}", console::strip_ansi_codes(line))))?;
    }
    let recent = &found.events[found.events.len().saturating_sub(TIMELINE_MAX)..];
    output::print("")?;
    output::print("timeline")?;
    output::table(recent.iter().map(events::columns)).iter().try_for_each(|line| output::print(format!("  {line}")))
}

fn section(title: &str, facts: impl IntoIterator<Item = (&'static str, String)>) -> io::Result<()> {
    let rows = facts.into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(label, fact)| [format!("  {label}"), fact]);
    output::print("")?;
    output::print(title)?;
    output::print_table(rows)
}

fn when(at: Option<Timestamp>) -> String {
    let ago = |at| Roughly(Duration::from_secs(Timestamp(SystemTime::now()).since(at).as_secs()));
    at.map(|at| format!("{} ({} ago)", humantime::format_rfc3339_seconds(at.0), ago(at))).unwrap_or_default()
}

fn workload_facts(workload: &WorkloadStatus) -> [(&'static str, String); 5] {
    let rollback = workload.rollback.as_ref().map(|it| format!("{}: {}", when(Some(it.at)), it.reason));
    [
        ("Stack", workload.stack.to_string()),
        ("State", format!("{}{}", workload.state, if workload.rolling_out { ", in a rollout" } else { "" })),
        ("Ready", status::readiness(workload)),
        ("Last failure", workload.last_failure.as_ref().map(|it| it.message.clone()).unwrap_or_default()),
        ("Rolled back", rollback.unwrap_or_default()),
    ]
}

fn task_facts(task: &TaskStatus) -> [(&'static str, String); 6] {
    [
        ("State", format!("{}{}", task.state, if task.ready { ", ready" } else { "" })),
        ("Why", summary::why(task).unwrap_or_default()),
        ("Restarts", if task.restarts > 0 { task.restarts.to_string() } else { String::new() }),
        ("Started", when(task.started_at)),
        ("Stopped", when(task.stopped_at)),
        ("GPUs", listed(&task.gpus)),
    ]
}

fn container_facts(it: &ContainerStatus, check: Option<&CheckResult>) -> [(&'static str, String); 5] {
    let state = [
        Some(it.state.to_string()),
        it.health.map(|health| format!("health {health}")),
        it.exit_code.map(|code| format!("exit code {code}")),
        it.oom_killed.then(|| "OOM-killed".to_owned()),
        it.reason.clone(),
        (it.restarts > 0).then(|| output::counted(it.restarts as usize, "restart")),
    ];
    let check = check.filter(|_| it.health.is_some());
    let check = check.map(|check| format!("{} printed {:?}", when(Some(check.at)), check.output.trim()));
    [
        ("Container", format!("{}: {}", it.name, listed(state.into_iter().flatten()))),
        ("  Image", it.image.to_string()),
        ("  Docker id", it.runtime_id.as_ref().map(|id| format!("{id:.12}")).unwrap_or_default()),
        ("  Network", listed(it.address.iter().map(ToString::to_string).chain(it.ports.iter().map(ps::port)))),
        ("  Health check", check.unwrap_or_default()),
    ]
}
