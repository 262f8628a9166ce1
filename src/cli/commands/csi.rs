//! `csi present` and `csi ensure`: ask whether a CSI driver is running, and start one on demand.

use serde_json::json;

use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::output;
use crate::client::Client;
use crate::spec::Name;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Exit with 0 if the driver is ready, starting, restarting or unknown, else with 1; start nothing
    Present(Args),
    /// Start an on-demand driver unless it is present
    Ensure(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The driver's daemon, or its plugin
    name: Name,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(command: Command, client: &Client) -> Outcome {
    let (Command::Present(args) | Command::Ensure(args)) = &command;
    let state = client.driver(&args.name, matches!(command, Command::Ensure(_))).await?;
    let is_present = state.is_present();
    if args.json {
        output::print_json(&json!({"name": args.name, "present": is_present, "state": state}))?;
    } else {
        output::print(format!("{} ({state})", if is_present { "present" } else { "absent" }))?;
    }
    if is_present { Ok(()) } else { Err(Exit::Failed.silently()) }
}
