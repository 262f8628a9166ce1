//! `drain`: stops everything in order, and waits until it has.

use std::time::Duration;

use super::failure::{Exit, Outcome};
use super::output;
use super::progress::{Watch, is_durable};
use crate::api::Client;
use crate::protocol::{Drain, DrainCause, DrainState, DrainStatus};
use crate::spec::{duration, listed};

#[derive(clap::Args)]
pub struct Args {
    /// Kill the tasks that are left after this long [default: the longest that an orderly stop can take]
    #[arg(long, value_parser = duration)]
    deadline: Option<Duration>,
    /// Stop only the tasks
    #[arg(long)]
    keep_daemons: bool,
    /// Return as soon as the drain has begun
    #[arg(short, long)]
    detach: bool,
    /// Print the drain's state as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { deadline, keep_daemons, detach, json }: Args, client: &Client) -> Outcome {
    let mut host = client.drain(&Drain { cause: DrainCause::Operator, deadline, keep_daemons }).await?;
    let mut watch = Watch::new(client, |_| true);
    while !detach && host.drain.as_ref().is_some_and(|drain| drain.state == DrainState::Draining) {
        host = watch.next().await?.host;
    }
    let drain = host.drain.clone().ok_or_else(|| Exit::Failed.because("the drain was ended by `longshore resume`"))?;
    let printed = match json {
        true => output::print_json(&drain),
        false => output::print(format!("{}; the host takes no work until `longshore resume`", drain.state)),
    };
    is_durable(&host)?;
    if !detach {
        verdict(&drain)?;
    }
    Ok(printed?)
}

/// Whether a drain that has come to rest was an orderly one.
pub fn verdict(drain: &DrainStatus) -> Outcome {
    let mut failure = Exit::TimedOut.silently();
    if !drain.killed.is_empty() {
        failure.messages.push(format!("killed at the deadline: {}", listed(&drain.killed)));
    }
    if !drain.remaining.is_empty() {
        failure.messages.push(format!("could not stop {}; `longshore ps` says why", listed(&drain.remaining)));
    }
    if failure.messages.is_empty() { Ok(()) } else { Err(failure) }
}
