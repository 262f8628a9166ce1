//! `agent`: runs the agent until it is signalled. That is not a drain: the containers run on.

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use tracing::Instrument;
use tracing::level_filters::LevelFilter;

use super::failure::Outcome;
use super::log;
use crate::agent::{Agent, WithoutDocker};
use crate::host::StateDir;
use crate::protocol::{DrainCause, Party, actor_span};
use crate::spec::{Config, read};

#[derive(clap::Args)]
#[group(id = "agent")]
pub struct Args {
    /// The agent's configuration, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to write the agent's log; RUST_LOG sets its level
    #[arg(long, value_enum, ignore_case = true, env = "LONGSHORE_LOG_FORMAT", default_value_t = log::Format::Text)]
    pub log_format: log::Format,
}

impl Args {
    pub fn config(&self) -> Outcome<Config> {
        Ok(self.config.as_deref().map(read::config).transpose()?.unwrap_or_default())
    }
}

pub async fn run(args: Args, dir: &StateDir) -> Outcome {
    let config = args.config()?;
    log::start(args.log_format, LevelFilter::INFO, std::io::stderr)?;
    until_signalled(&config, dir).instrument(actor_span(&Party::named("agent"))).await
}

async fn until_signalled(config: &Config, dir: &StateDir) -> Outcome {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let serve = async {
        let mut agent = Agent::start(dir, config, WithoutDocker::Wait).await?;
        if let Err(refusal) = agent.engine.resume(DrainCause::Interrupt).await {
            tracing::warn!("{refusal}");
        }
        agent.listen().await;
        let host = agent.engine.snapshots().borrow().host.clone();
        tracing::info!("host {} is up on {:?}", host.host_id, dir.path());
        if host.drain.is_some() {
            tracing::warn!("the host is drained, and takes no work until `longshore resume`");
        }
        Err(agent.failure().await.into())
    };
    tokio::select! {
        failure = serve => return failure,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("the agent stops, and the containers run on");
    Ok(())
}
