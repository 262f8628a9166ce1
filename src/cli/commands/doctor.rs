//! `doctor`: runs the agent's preflight checks and checks the running agent, and says how to fix each problem.

use std::time::Duration;

use crate::adapters::docker::Connection;
use crate::adapters::linux::StateDir;
use crate::agent::preflight;
use crate::agent::preflight::{Finding, Level, Preflight};
use crate::base::clock::Roughly;
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::settings::Settings;
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::{DrainPlan, HostCapabilities, HostStatus};
use crate::spec::Config;

/// A slow host's Docker is busy for some seconds after an upgrade, which is when users run this command.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, dir: &StateDir) -> Outcome {
    let config = args.settings.read(dir)?;
    let Preflight { mut findings, capabilities, .. } =
        Preflight::run(&config, dir, &Connection::from_environment(), DOCKER_TIMEOUT).await;
    let client = Client::new(dir.path());
    let status = client.status().await;
    findings.push(match &status {
        Ok(host) => check_agent(host, &capabilities),
        Err(error) => Finding::skipped("agent", error),
    });
    if let Ok(tasks) = client.tasks(false).await {
        findings.extend(preflight::check_containers(&tasks).await);
    }
    if let Ok(plan) = client.drain_plan().await {
        findings.push(check_shutdown_budget(&plan, &config));
    }
    if let Ok(host) = &status {
        findings.extend(check_open_ports(host));
    }

    if args.json {
        output::print_json(&findings)?;
    } else {
        let row = |finding: &Finding| [finding.level.to_string(), finding.check.to_owned(), finding.message.clone()];
        output::print_lines(output::align(findings.iter().map(row)))?;
    }
    if findings.iter().any(|finding| finding.level == Level::Error) { Err(Exit::Failed.silently()) } else { Ok(()) }
}

/// Warns of the capabilities that the host has now, and that the running agent did not find when it started.
fn check_agent(host: &HostStatus, available: &HostCapabilities) -> Finding {
    let missed: Vec<_> = host
        .capabilities
        .iter()
        .filter(|capability| !capability.on && available.has(capability.name).is_ok())
        .map(|capability| format!("{} ({})", capability.name, capability.detail))
        .collect();
    if missed.is_empty() {
        Finding::ok("agent", format!("version {} runs", host.version))
    } else {
        Finding::warning("agent", format!("it lacks {}; restart it if that is fixed", listed(missed)))
    }
}

/// Warns if a shutdown would not leave enough time to stop what runs now in order.
fn check_shutdown_budget(plan: &DrainPlan, config: &Config) -> Finding {
    let budget = config.shutdown_budget();
    if plan.tasks <= plan.tasks_within(budget) && plan.tasks + plan.daemons <= budget {
        return Finding::ok("shutdown", format!("{} is time enough for what runs now", Roughly(budget)));
    }
    let message = format!(
        "tasks may take {} to stop and daemons {}, and {} would cut that short; raise shutdown.budget",
        Roughly(plan.tasks),
        Roughly(plan.daemons),
        Roughly(budget)
    );
    Finding::warning("shutdown", message)
}

/// Warns of the workloads whose stored definition publishes ports on every address.
fn check_open_ports(host: &HostStatus) -> Option<Finding> {
    let workloads = host.workloads.iter().filter(|workload| workload.open_ports);
    let open = listed(workloads.map(|workload| format!("{} {}", workload.kind, workload.name)));
    if open.is_empty() {
        return None;
    }
    let message = format!(
        "the host ports that Docker picks for {open} are open on every address, as they were defined before \
         ports.address applied; any change to a task definition closes them, and `publish` states who may reach them"
    );
    Some(Finding::warning("ports", message))
}
