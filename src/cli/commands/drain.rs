//! `drain`: stops everything in order, and waits until all of it has stopped.

use std::io;
use std::time::Duration;

use crate::base::clock::Roughly;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::progress::{HostWatch, require_durable};
use crate::client::Client;
use crate::model::api_v1::DrainRequest;
use crate::model::{DrainPlan, DrainState, DrainStatus, DrainStep, HostStatus, Subject};
use crate::spec::duration;

#[derive(clap::Args)]
pub struct Args {
    /// Kill the tasks that are left after this long [default: the longest that an orderly stop can take]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    deadline: Option<Duration>,
    /// Stop only the tasks
    #[arg(long)]
    keep_daemons: bool,
    /// Draw the order and the longest time, and stop nothing
    #[arg(long, visible_alias = "dry-run", conflicts_with = "detach")]
    plan: bool,
    /// Return as soon as the drain has begun
    #[arg(short, long)]
    detach: bool,
    /// Print the drain's state as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { deadline, keep_daemons, plan, detach, json }: Args, client: &Client) -> Outcome {
    if plan {
        let mut plan = client.drain_plan().await?;
        if keep_daemons {
            plan.steps.retain(|step| step.kind != Subject::Daemon);
            plan.daemons = Duration::ZERO;
        }
        let printed = if json { output::print_json(&plan) } else { print_plan(&plan, deadline) };
        return Ok(printed?);
    }
    let mut host = client.drain(&DrainRequest { deadline, keep_daemons }).await?;
    if !detach {
        host = wait_until_over(client, host).await?;
    }
    let drain = host.drain.clone().ok_or_else(|| Exit::Failed.because("the drain was ended by `longshore resume`"))?;
    // A failure to print is returned last, so that a closed pipe does not hide a failed drain.
    let printed = if json {
        output::print_json(&drain)
    } else {
        output::print(format!("{}; the host takes no work until `longshore resume`", drain.state))
    };
    require_durable(&host)?;
    if !detach {
        require_orderly(&drain)?;
    }
    Ok(printed?)
}

/// Follows the host until its drain is over, is stuck, or has been ended.
pub async fn wait_until_over(client: &Client, mut host: HostStatus) -> Outcome<HostStatus> {
    let mut watch = HostWatch::new(client, |_| true);
    while host.drain.as_ref().is_some_and(|drain| drain.state == DrainState::Draining) {
        host = watch.next().await?.host;
    }
    Ok(host)
}

/// Prints the plan as a table, with a bar that shows when each step may run.
fn print_plan(plan: &DrainPlan, deadline: Option<Duration>) -> io::Result<()> {
    const WIDTH: f64 = 30.0;
    if plan.steps.is_empty() {
        return output::print("Nothing runs, so a drain is over at once.");
    }
    let column = |at: Duration| (WIDTH * at.div_duration_f64(plan.longest().max(Duration::from_millis(1)))) as usize;
    let row = |step: &DrainStep| {
        let count = if step.count > 1 { format!(" ×{}", step.count) } else { String::new() };
        let bar = "·".repeat(column(step.begins)) + &"█".repeat((column(step.ends()) - column(step.begins)).max(1));
        [
            format!("{} {}{count}", step.kind, step.name),
            Roughly(step.begins).to_string(),
            Roughly(step.takes).to_string(),
            bar,
            waits_for(step, plan),
        ]
    };
    output::print_lines(output::table(["STOPS", "BY", "WITHIN", "", "AFTER"], plan.steps.iter().map(row)))?;
    output::print("")?;
    output::print(format!("At worst it takes {}. Nothing has been stopped.", Roughly(plan.longest())))?;
    if let Some(deadline) = deadline
        && deadline < plan.tasks
    {
        output::print(format!("Tasks that are left after {} would be killed.", Roughly(deadline)))?;
    }
    Ok(())
}

/// Says what must stop before this step begins.
fn waits_for(step: &DrainStep, plan: &DrainPlan) -> String {
    if !step.after.is_empty() {
        return listed(&step.after);
    }
    match step.kind {
        Subject::Volume => "its users".to_owned(),
        Subject::Daemon if !plan.volumes.is_zero() => "every task and volume".to_owned(),
        Subject::Daemon if !plan.tasks.is_zero() => "every task".to_owned(),
        _ => String::new(),
    }
}

/// Fails if a drain that is over or stuck had to kill a task, or could not stop something.
pub fn require_orderly(drain: &DrainStatus) -> Outcome {
    let mut failure = Exit::TimedOut.silently();
    if !drain.killed.is_empty() {
        failure.messages.push(format!("killed at the deadline: {}", listed(&drain.killed)));
    }
    if !drain.remaining.is_empty() {
        failure.messages.push(format!("could not stop {}; `longshore why` says why", listed(&drain.remaining)));
    }
    if failure.messages.is_empty() { Ok(()) } else { Err(failure) }
}
