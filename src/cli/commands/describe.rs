//! `describe`: prints everything that the agent knows about a target.

use std::fmt::Display;
use std::io;
use std::time::SystemTime;

use super::{events, ps, status, volume};
use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::cli::failure::Outcome;
use crate::cli::ui::output::or_empty;
use crate::cli::ui::{output, summary};
use crate::client::Client;
use crate::model::api_v1::DescribeResponse;
use crate::model::{CheckResult, ContainerStatus, Kind, TaskStatus, WorkloadStatus};
use crate::spec::short_image_id;

/// How many of the latest events are shown. The `events` command shows the rest.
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
    let description = client.describe(target).await?;
    if json {
        return Ok(output::print_json(&description)?);
    }
    Ok(print(&description)?)
}

fn print(description: &DescribeResponse) -> io::Result<()> {
    for explanation in &description.why {
        output::print(format!("{}.", explanation.message))?;
    }
    for workload in &description.workloads {
        print_section(&format!("{} {}", workload.kind, workload.name), output::fields(workload_fields(workload)))?;
    }
    for volume in &description.volumes {
        // The first field is the name, which the title has already.
        print_section(&format!("volume {}", volume.name), output::fields(volume::fields(volume).into_iter().skip(1)))?;
    }
    for task in description.tasks.iter().rev() {
        let mut fields = Vec::from(task_fields(task));
        for container in &task.containers {
            let is_its_check = |check: &&CheckResult| check.task == task.id && check.container == container.name;
            fields.extend(container_fields(container, description.health_checks.iter().find(is_its_check)));
        }
        let attempt = if task.kind == Kind::Daemon { format!(", attempt {}", task.attempt) } else { String::new() };
        print_section(&format!("task {} of {}{attempt}", task.id, task.name), output::fields(fields))?;
    }
    for explanation in description.why.iter().filter(|explanation| !explanation.last_lines.is_empty()) {
        let title = format!("last lines of {}", or_empty(explanation.chain.last()));
        print_section(&title, explanation.last_lines.iter().map(|line| console::strip_ansi_codes(line)))?;
    }
    let recent = &description.events[description.events.len().saturating_sub(TIMELINE_MAX)..];
    print_section("timeline", output::align(recent.iter().map(events::columns)))
}

/// Prints a blank line, the title, and the lines indented under it.
fn print_section(title: &str, lines: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
    output::print_lines(["", title])?;
    output::print_lines(lines.into_iter().map(|line| format!("  {line}")))
}

/// Gives a time, with how long ago it was.
fn time_and_age(at: Timestamp) -> String {
    let age = summary::in_seconds(Timestamp(SystemTime::now()).since(at));
    format!("{} ({age} ago)", humantime::format_rfc3339_seconds(at.0))
}

fn workload_fields(workload: &WorkloadStatus) -> [(&'static str, String); 10] {
    let schedule = workload.schedule.as_ref();
    let now = Timestamp(SystemTime::now());
    let [times, next, last] = schedule.map(|schedule| status::schedule_columns(schedule, now)).unwrap_or_default();
    let rollback =
        workload.rollback.as_ref().map(|rollback| format!("{}: {}", time_and_age(rollback.at), rollback.reason));
    [
        ("Stack", workload.stack.to_string()),
        ("Release", or_empty(workload.release)),
        ("State", format!("{}{}", workload.state, if workload.rolling_out { ", in a rollout" } else { "" })),
        ("Ready", status::readiness(workload)),
        ("Last failure", or_empty(workload.last_failure.as_ref().map(|failure| &failure.message))),
        ("Rolled back", or_empty(rollback)),
        ("Schedule", times),
        ("Next run", next),
        ("Last result", last),
        ("Last success", or_empty(schedule.and_then(|schedule| schedule.last_success).map(time_and_age))),
    ]
}

fn task_fields(task: &TaskStatus) -> [(&'static str, String); 7] {
    [
        ("State", format!("{}{}", task.state, if task.ready { ", ready" } else { "" })),
        ("Why", or_empty(summary::why(task))),
        ("Release", or_empty(task.release)),
        ("Restarts", if task.restarts > 0 { task.restarts.to_string() } else { String::new() }),
        ("Started", or_empty(task.started_at.map(time_and_age))),
        ("Stopped", or_empty(task.stopped_at.map(time_and_age))),
        ("GPUs", listed(&task.gpus)),
    ]
}

fn container_fields(container: &ContainerStatus, check: Option<&CheckResult>) -> [(&'static str, String); 5] {
    let mut state = vec![container.state.to_string()];
    state.extend(container.health.map(|health| format!("health {health}")));
    state.extend(container.exit_code.map(|code| format!("exit code {code}")));
    if container.oom_killed {
        state.push("OOM-killed".to_owned());
    }
    state.extend(container.reason.as_ref().map(ToString::to_string));
    if container.restarts > 0 {
        state.push(output::counted(container.restarts as usize, "restart"));
    }
    let last_check = match (check, container.health) {
        (Some(check), Some(_)) => format!("{} printed {:?}", time_and_age(check.at), check.output.trim()),
        _ => String::new(),
    };
    let image_id = container.image_id.as_ref().map(|id| format!(" ({})", short_image_id(id)));
    let network = container.address.iter().map(ToString::to_string).chain(container.ports.iter().map(ps::port));
    [
        ("Container", format!("{}: {}", container.name, listed(state))),
        ("  Image", format!("{}{}", container.image, or_empty(image_id))),
        ("  Docker id", or_empty(container.runtime_id.as_ref().map(|id| format!("{id:.12}")))),
        ("  Network", listed(network)),
        ("  Health check", last_check),
    ]
}
