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
    let printed = match client.resume().await? {
        resumed if args.json => output::print_json(&serde_json::json!({"resumed": resumed})),
        true => output::print("resumed"),
        false => output::print("the host was not drained"),
    };
    Ok(printed?)
}
