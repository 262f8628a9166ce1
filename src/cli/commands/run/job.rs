//! `run --job`: runs the definition that the agent has for a job.

use super::attach::Plan;
use super::{Args, follow, stop_signals};
use crate::cli::failure::{Exit, Outcome};
use crate::client::Client;
use crate::model::api_v1::RunJobRequest;
use crate::model::{TaskId, TaskStatus};

pub async fn start(args: &Args, target: &str, client: &Client) -> Outcome<TaskId> {
    let request = RunJobRequest { target: target.to_owned(), token: Some(args.token()), attach: Vec::new() };
    Ok(client.run_job(&request).await?.id)
}

/// Runs the job with its streams attached, and gives its task's last status.
pub async fn run_to_end(args: &Args, target: &str, client: &Client) -> Outcome<TaskStatus> {
    if args.settings.has_flags() {
        return Err(Exit::BadInput.because("--config and --set are for a throwaway agent, which has no jobs"));
    }
    let deployed = client.job(target.to_owned()).await?.task;
    let mut planned = deployed.clone();
    let plan = Plan::new(&args.streams, None, args.json, &mut planned)?;
    if planned != deployed {
        return Err(Exit::BadInput.because("a job keeps its pseudoTerminal; run it from a terminal, or add --detach"));
    }
    let signals = stop_signals()?;
    let request = RunJobRequest { target: target.to_owned(), token: Some(args.token()), attach: plan.containers() };
    follow(client.run_job(&request).await?, plan, signals, client).await
}
