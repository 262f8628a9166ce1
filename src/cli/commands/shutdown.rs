//! `shutdown`: the drain of a host that is going down. Nothing restarts a dead agent by then, so this becomes one.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::level_filters::LevelFilter;

use super::{agent, drain};
use crate::adapters::linux::StateDir;
use crate::agent::{Agent, WithoutDocker};
use crate::base::clock::Roughly;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::log;
use crate::cli::ui::output;
use crate::client::Client;
use crate::model::{DrainState, DrainStatus};
use crate::spec::{Config, Mode};

const POLL: Duration = Duration::from_millis(50);
/// An agent that hangs is soon killed by its watchdog, and its place is then free.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// End such a drain instead, as after a soft reboot; an operator's stays
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    agent: agent::Args,
}

pub async fn run(Args { cancel, agent: args }: Args, dir: &StateDir) -> Outcome {
    if cancel {
        let ended = Client::new(dir.path()).cancel_shutdown().await?;
        return Ok(output::print(if ended {
            "the host takes work again"
        } else {
            "no shutdown has drained the host"
        })?);
    }
    if dir.is_unused() {
        return Ok(output::print("no agent was ever started here, so there is nothing to drain")?);
    }
    let config = args.settings.read(dir).unwrap_or_else(|failure| {
        failure.messages.iter().for_each(|message| output::tell(format!("warning: the defaults are used: {message}")));
        Config::default()
    });
    let _log = log::to_stderr(args.log_format, LevelFilter::INFO)?;
    let budget = config.shutdown_budget();
    let late =
        |_| Exit::TimedOut.because(format!("the host is not drained after {}, and its time is up", Roughly(budget)));
    drain::verdict(&timeout(budget, drained(&config, dir)).await.map_err(late)??)?;
    Ok(output::print("drained; the host takes work again at its next boot")?)
}

async fn drained(config: &Config, dir: &StateDir) -> Outcome<DrainStatus> {
    let (client, end, mut is_asked) = (Client::new(dir.path()), Instant::now() + config.shutdown_budget(), false);
    let mut stand_in = None;
    loop {
        if stand_in.is_none() && dir.lock_if_free().is_some() {
            output::tell("no agent is running, so this command does its work");
            // The capabilities that it lacks are no reason to leave the host undrained.
            let lenient = Config {
                capabilities: config.capabilities.clone().into_iter().filter(|(_, mode)| *mode != Mode::On).collect(),
                ..config.clone().without_listeners()
            };
            match Agent::start(dir, &lenient, WithoutDocker::Wait).await {
                Ok(agent) => {
                    let agent = stand_in.insert(agent);
                    agent.engine.shut_down(end - Instant::now()).await?;
                    agent.listen().await;
                }
                // Another has just taken the lock.
                Err(_) if dir.lock_if_free().is_none() => {}
                Err(error) => return Err(error.into()),
            }
        }
        let ask = async { if is_asked { client.status().await } else { client.shut_down(end - Instant::now()).await } };
        match timeout(ANSWER_TIMEOUT, ask).await.ok().and_then(Result::ok).and_then(|host| host.drain) {
            Some(drain) if drain.state != DrainState::Draining => return Ok(drain),
            drain => is_asked = drain.is_some(),
        }
        sleep(POLL).await;
    }
}
