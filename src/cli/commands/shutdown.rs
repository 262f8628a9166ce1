//! `shutdown`: drains a host that is going down. Nothing restarts a dead agent by then, so this command runs one itself
//! if it has to.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::level_filters::LevelFilter;

use super::{agent, drain};
use crate::adapters::linux::StateDir;
use crate::agent::{Agent, WithoutDocker};
use crate::base::clock::Roughly;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::log;
use crate::cli::settings::Settings;
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::{DrainState, DrainStatus};
use crate::spec::{Config, Mode};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// This is short, because the watchdog soon kills an agent that hangs, and this command must then take its place.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// End such a drain instead, as after a soft reboot; an operator's stays
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    agent: agent::Args,
}

pub async fn run(Args { cancel, agent: args }: Args, dir: &StateDir, client: &Client) -> Outcome {
    if cancel {
        let ended = client.cancel_shutdown().await?;
        let message = if ended { "the host takes work again" } else { "no shutdown has drained the host" };
        return Ok(output::print(message)?);
    }
    if client.is_remote() {
        return drain_remote_host(&args.settings, dir, client).await;
    }
    if dir.is_unused() {
        return Ok(output::print("no agent was ever started here, so there is nothing to drain")?);
    }
    let config = args.settings.read(dir).unwrap_or_else(|failure| {
        for message in failure.messages {
            output::eprint(format!("warning: the defaults are used: {message}"));
        }
        Config::default()
    });
    let _log = log::to_stderr(args.log_format, LevelFilter::INFO)?;
    let budget = config.shutdown_budget();
    let Ok(drain) = timeout(budget, drain_host(&config, dir, client)).await else {
        let message = format!("the host is not drained after {}, and its time is up", Roughly(budget));
        return Err(Exit::TimedOut.because(message));
    };
    report(&drain?)
}

/// The host's own budget applies, unless a flag gives another. This machine's configuration is of another agent.
async fn drain_remote_host(settings: &Settings, dir: &StateDir, client: &Client) -> Outcome {
    let budget = if settings.has_flags() { settings.read(dir)?.shutdown_budget } else { None };
    let host = drain::wait_until_over(client, client.shut_down(budget).await?).await?;
    report(&host.drain.ok_or_else(|| Exit::Failed.because("the drain was ended by another request"))?)
}

fn report(drain: &DrainStatus) -> Outcome {
    drain::require_orderly(drain)?;
    Ok(output::print("drained; the host takes work again at its next boot")?)
}

/// Requests the drain, and polls until it is over or stuck. Starts an agent in this process whenever none runs.
async fn drain_host(config: &Config, dir: &StateDir, client: &Client) -> Outcome<DrainStatus> {
    let deadline = Instant::now() + config.shutdown_budget();
    let mut is_draining = false;
    let mut own_agent = None;
    loop {
        if own_agent.is_none() && dir.lock_if_free().is_some() {
            own_agent = start_draining_agent(config, dir, deadline).await?;
        }
        let request = async {
            if is_draining { client.status().await } else { client.shut_down(Some(deadline - Instant::now())).await }
        };
        let answer = timeout(REQUEST_TIMEOUT, request).await.ok();
        match answer.and_then(Result::ok).and_then(|host| host.drain) {
            Some(drain) if drain.state != DrainState::Draining => return Ok(drain),
            drain => is_draining = drain.is_some(),
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Starts an agent, and begins its drain. Gives `None` if another agent has taken the state directory meanwhile.
async fn start_draining_agent(config: &Config, dir: &StateDir, deadline: Instant) -> Outcome<Option<Agent>> {
    output::eprint("no agent is running, so this command does its work");
    let mut config = config.clone().without_listeners();
    // A required capability that is missing is no reason to leave the host undrained.
    config.capabilities.retain(|_, mode| *mode != Mode::On);
    match Agent::start(dir, &config, WithoutDocker::Wait).await {
        Ok(mut agent) => {
            agent.engine.shut_down(deadline - Instant::now()).await?;
            agent.listen().await;
            Ok(Some(agent))
        }
        Err(_) if dir.lock_if_free().is_none() => Ok(None),
        Err(error) => Err(error.into()),
    }
}
