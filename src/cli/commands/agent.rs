//! `agent`: runs the agent until it gets a signal. Stopping the agent does not drain the host, so the containers run
//! on.

use tokio::signal::unix::{SignalKind, signal};
use tracing::Instrument;
use tracing::level_filters::LevelFilter;

use crate::actor::{ActorName, actor_span};
use crate::adapters::linux::StateDir;
use crate::agent::{Agent, WithoutDocker, stacks_dir, systemd};
use crate::cli::failure::Outcome;
use crate::cli::log;
use crate::cli::settings::Settings;
use crate::cli::ui::output;
use crate::model::{DrainCause, RequestError};
use crate::spec::Config;

#[derive(clap::Args)]
#[group(id = "agent")]
pub struct Args {
    #[command(flatten)]
    pub settings: Settings,
    /// How to write the agent's log; RUST_LOG sets its level
    #[arg(long, value_enum, value_name = "FORMAT", ignore_case = true)]
    #[arg(env = "LONGSHORE_LOG_FORMAT", default_value_t = log::Format::Text)]
    pub log_format: log::Format,
}

pub async fn run(args: Args, dir: &StateDir) -> Outcome {
    let config = args.settings.read(dir)?;
    let _log = log::to_stderr(args.log_format, LevelFilter::INFO)?;
    until_signalled(&config, dir).instrument(actor_span(&ActorName::named("agent"))).await
}

async fn until_signalled(config: &Config, dir: &StateDir) -> Outcome {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        failure = serve(config, dir) => return failure,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    systemd::notify_stopping();
    tracing::info!("the agent stops, and the containers run on");
    Ok(())
}

async fn serve(config: &Config, dir: &StateDir) -> Outcome {
    let mut agent = Agent::start(dir, config, WithoutDocker::Wait).await?;
    let engine = agent.engine.clone();
    for finding in &agent.warnings {
        tracing::warn!("{}: {}", finding.check, finding.message);
    }
    // This ends a drain that Ctrl-C began in `up`, and no other.
    if let Err(error) = engine.resume(DrainCause::Interrupt).await {
        tracing::warn!("{error}");
    }
    let mut status = "up";
    let mut deferred_stacks = stacks_dir::find(config).filter(|stacks| stacks_dir::has_builds(stacks));
    if let Some(stacks) = stacks_dir::find(config).filter(|_| deferred_stacks.is_none()) {
        match stacks_dir::apply(&engine, stacks).await {
            Ok(()) => {}
            Err(RequestError::Drained) => deferred_stacks = Some(stacks),
            Err(error) => {
                log_stacks_error(&error);
                status = "up, but the stacks directory is not applied; `longshore reload` says why";
            }
        }
    }
    agent.listen().await;
    let host = engine.snapshots().borrow().host.clone();
    tracing::info!("host {} is up on {:?}", host.host_id, dir.path());
    if host.drain.is_some() {
        tracing::warn!("the host is drained, and takes no work until `longshore resume`");
    }
    systemd::notify_ready(status);

    let apply_deferred = async {
        let Some(stacks) = deferred_stacks else { return };
        match stacks_dir::apply_after_drain(&engine, stacks).await {
            Ok(()) | Err(RequestError::Drained) => {}
            Err(error) => log_stacks_error(&error),
        }
    };
    tokio::select! {
        failure = agent.failure() => Err(failure.into()),
        ((), error) = futures::future::join(apply_deferred, systemd::feed_watchdog(&engine)) => Err(error.into()),
    }
}

/// A bad stack file is logged and does not end the agent, because the tasks that run already still need the agent.
fn log_stacks_error(error: &RequestError) {
    for line in error.to_string().lines() {
        tracing::error!("the stacks directory is not applied: {}", output::escape(line));
    }
}
