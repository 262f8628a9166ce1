//! `scale`: sets the counts of services, and waits until the host runs that many tasks.

use std::collections::BTreeMap;

use super::apply;
use super::readiness::wait_until_ready;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::cli::ui::progress::WaitFlags;
use crate::client::Client;
use crate::model::WorkloadState;
use crate::model::api_v1::ScaleRequest;

#[derive(clap::Args)]
pub struct Args {
    /// A service, as NAME or STACK/NAME, and how many tasks it is to have
    #[arg(required = true, value_name = "NAME=COUNT", value_parser = parse_count)]
    counts: Vec<(String, u32)>,
    #[command(flatten)]
    wait: WaitFlags,
    /// Show what would start and stop, and change nothing
    #[arg(long, conflicts_with = "detach")]
    dry_run: bool,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

fn parse_count(text: &str) -> Result<(String, u32), &'static str> {
    let parsed = text.split_once('=').and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
    parsed.ok_or("write NAME=COUNT with a whole number, as in web=3")
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let mut counts = BTreeMap::new();
    for (name, count) in args.counts {
        if counts.insert(name.clone(), count).is_some() {
            return Err(Exit::BadInput.because(format!("{name} is given twice; give it one count")));
        }
    }
    let mut result = client.scale(&ScaleRequest { counts, dry_run: args.dry_run }).await?;
    if args.dry_run {
        return apply::print_dry_run(&result, args.json);
    }
    let printed = apply::print_result(&result, args.json);

    for service in client.status().await?.workloads {
        let is_scaled = result.changes.iter().any(|change| change.name == service.name);
        if is_scaled && matches!(service.state, WorkloadState::Stopping | WorkloadState::Stopped) {
            output::eprint(format!("note: service {0} stays stopped; `longshore restart {0}` starts it", service.name));
            result.changes.retain(|change| change.name != service.name);
        }
    }
    args.wait.wait_for(wait_until_ready(&result.changes, client)).await?;
    Ok(printed?)
}
