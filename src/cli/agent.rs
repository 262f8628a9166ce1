//! `agent`: runs the agent until it is signalled. That is not a drain: the containers run on.

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use super::failure::{Exit, Outcome};
use crate::agent::Agent;
use crate::host::StateDir;
use crate::protocol::DrainCause;
use crate::spec::{Config, read};

#[derive(clap::Args)]
#[group(id = "agent")]
pub struct Args {
    /// The agent's configuration, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Args {
    pub fn config(&self) -> Outcome<Config> {
        Ok(self.config.as_deref().map(read::config).transpose()?.unwrap_or_default())
    }
}

pub async fn run(args: Args, dir: &StateDir) -> Outcome {
    let config = args.config()?;
    log_to(std::io::stderr, LevelFilter::INFO)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let serve = async {
        let mut agent = Agent::start(dir, &config).await?;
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

/// `RUST_LOG` replaces `level`. It cannot open Docker's client, which would log every task's environment.
pub fn log_to(writer: impl for<'w> MakeWriter<'w> + Send + Sync + 'static, level: LevelFilter) -> Outcome {
    let targets = match std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty()) {
        None => Targets::new().with_target("longshore", level),
        Some(wanted) => wanted.parse().map_err(|error| {
            Exit::BadInput.because(format!("RUST_LOG: {error}; write a level, as in longshore=debug"))
        })?,
    };
    let only_ours = tracing_subscriber::filter::filter_fn(|event| event.target().starts_with("longshore"));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(targets).with(only_ours).init();
    Ok(())
}
