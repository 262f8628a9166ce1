//! `why`: prints the chain of causes that leads from a target to what it waits for or what made it fail.

use crate::cli::failure::Outcome;
use crate::cli::ui::output;
use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// A daemon, service, job, volume, stack or task [default: the drain, or else all that is not well]
    target: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { target, json }: Args, client: &Client) -> Outcome {
    let explanations = client.why(target).await?;
    if json {
        output::print_json(&explanations)?;
    } else if explanations.is_empty() {
        output::print("Nothing waits, and nothing has failed.")?;
    } else {
        output::print_lines(explanations.iter().map(|explanation| format!("{}.", explanation.message)))?;
    }
    Ok(())
}
