//! `resume`: ends a drain. Daemons and services then come back in order.

use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: &Client) -> Outcome {
    let resumed = client.resume().await?;
    if args.json {
        return Ok(output::print_json(&serde_json::json!({"resumed": resumed}))?);
    }
    Ok(output::print(if resumed { "resumed" } else { "the host was not drained" })?)
}
