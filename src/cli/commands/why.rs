//! `why`: a sentence that leads from something to the root of what it waits for.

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
    let printed = match &explanations[..] {
        _ if json => output::print_json(&explanations),
        [] => output::print("Nothing waits, and nothing has failed."),
        all => all.iter().try_for_each(|explanation| output::print(format!("{}.", explanation.message))),
    };
    Ok(printed?)
}
