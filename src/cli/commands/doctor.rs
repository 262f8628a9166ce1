//! `doctor`: the agent's own checks of the host, each with how to mend it.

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
use crate::spec::Config;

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
        Preflight::run(&config, dir, &Connection::from_environment()).await;
    let client = Client::new(dir.path());
    findings.push(match client.status().await {
        Err(error) => Level::Skipped.of("agent", error),
        Ok(host) => {
            let missed = host.capabilities.iter().filter(|it| !it.on && capabilities.has(it.name).is_ok());
            match missed.map(|it| format!("{} ({})", it.name, it.detail)).collect::<Vec<_>>() {
                none if none.is_empty() => Level::Ok.of("agent", format!("version {} runs", host.version)),
                missed => {
                    Level::Warning.of("agent", format!("it lacks {}; restart it if that is mended", listed(missed)))
                }
            }
        }
    });
    if let Ok(tasks) = client.tasks(false).await {
        findings.extend(preflight::check_containers(&tasks).await);
    }
    findings.extend(budget(&config, &client).await);
    findings.extend(open_ports(&client).await);

    if args.json {
        output::print_json(&findings)?;
    } else {
        output::print_table(findings.iter().map(|it| [it.level.to_string(), it.check.to_owned(), it.message.clone()]))?;
    }
    if findings.iter().any(|finding| finding.level == Level::Error) { Err(Exit::Failed.silently()) } else { Ok(()) }
}

async fn budget(config: &Config, client: &Client) -> Option<Finding> {
    let (plan, budget) = (client.drain_plan().await.ok()?, config.shutdown_budget());
    let (tasks, daemons, allowed) = (Roughly(plan.tasks), Roughly(plan.daemons), Roughly(budget));
    Some(match plan.tasks <= plan.tasks_within(budget) && plan.tasks + plan.daemons <= budget {
        true => Level::Ok.of("shutdown", format!("{allowed} is time enough for what runs now")),
        false => Level::Warning.of("shutdown", format!("tasks may take {tasks} to stop and daemons {daemons}, and {allowed} would cut that short; raise [shutdown] budget")),
    })
}

async fn open_ports(client: &Client) -> Option<Finding> {
    let host = client.status().await.ok()?;
    let open = listed(host.workloads.iter().filter(|it| it.open_ports).map(|it| format!("{} {}", it.kind, it.name)));
    let message = format!(
        "the host ports that Docker picks for {open} are open on every address, as they were defined before [ports] \
         address applied; any change to a task definition closes them, and `publish` states who may reach them"
    );
    (!open.is_empty()).then(|| Level::Warning.of("ports", message))
}
