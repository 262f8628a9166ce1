//! `agent`: runs the agent until it is signalled. That is not a drain: the containers run on.

use std::path::Path;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Instrument;
use tracing::level_filters::LevelFilter;

use super::failure::Outcome;
use super::settings::Settings;
use super::{apply, log};
use crate::actor::{ActorName, actor_span};
use crate::adapters::linux::StateDir;
use crate::agent::{Agent, WithoutDocker};
use crate::engine::EngineHandle;
use crate::input;
use crate::model::{Apply, ApplySource, ChangeKind, DrainCause, RequestError};
use crate::spec::Config;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// systemd ends a unit that is not ready in time, unless it asks for more. This covers a pause and the next try.
const START_EXTENSION_MICROS: u32 = 90_000_000;

#[derive(clap::Args)]
#[group(id = "agent")]
pub struct Args {
    #[command(flatten)]
    pub settings: Settings,
    /// How to write the agent's log; RUST_LOG sets its level
    #[arg(long, value_enum, ignore_case = true, env = "LONGSHORE_LOG_FORMAT", default_value_t = log::Format::Text)]
    pub log_format: log::Format,
}

pub async fn run(args: Args, dir: &StateDir) -> Outcome {
    let config = args.settings.read(dir)?;
    let _log = log::to_stderr(args.log_format, LevelFilter::INFO)?;
    until_signalled(&config, dir).instrument(actor_span(&ActorName::named("agent"))).await
}

async fn until_signalled(config: &Config, dir: &StateDir) -> Outcome {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        failure = serve(config, dir) => return failure,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    notify(&[NotifyState::Stopping]);
    tracing::info!("the agent stops, and the containers run on");
    Ok(())
}

async fn serve(config: &Config, dir: &StateDir) -> Outcome {
    let mut agent = start(config, dir).await?;
    let engine = agent.engine.clone();
    agent.warnings.iter().for_each(|finding| tracing::warn!("{}: {}", finding.check, finding.message));
    if let Err(refusal) = engine.resume(DrainCause::Interrupt).await {
        tracing::warn!("{refusal}");
    }
    let stacks_dir = config.stacks_dir.as_deref().filter(|dir| dir.exists());
    let applied = apply_stacks(&engine, stacks_dir).await;
    agent.listen().await;
    let host = engine.snapshots().borrow().host.clone();
    tracing::info!("host {} is up on {:?}", host.host_id, dir.path());
    if host.drain.is_some() {
        tracing::warn!("the host is drained, and takes no work until `longshore resume`");
    }
    let status = if applied == WorkloadRecord::Failed {
        "up, but the stacks directory is not applied; `longshore reload` says why"
    } else {
        "up"
    };
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);

    let after_the_drain = async {
        if applied == WorkloadRecord::Drained && engine.snapshots().wait_for(|it| it.host.drain.is_none()).await.is_ok()
        {
            apply_stacks(&engine, stacks_dir).await;
        }
    };
    tokio::select! {
        failure = agent.failure() => Err(failure.into()),
        (_, never) = futures::future::join(after_the_drain, feed_watchdog(&engine)) => never,
    }
}

/// Under systemd, what may pass is retried here, with a back-off that older versions of it do not have.
async fn start(config: &Config, dir: &StateDir) -> Outcome<Agent> {
    let mut pause = FIRST_RETRY;
    loop {
        match Agent::start(dir, config, WithoutDocker::Wait).await {
            Err(error) if error.is_retryable() && std::env::var_os("NOTIFY_SOCKET").is_some() => {
                if pause == FIRST_RETRY {
                    tracing::warn!("cannot start yet, and will keep trying: {error}");
                }
                let status = error.to_string().replace('\n', " ");
                notify(&[NotifyState::Status(&status), NotifyState::ExtendTimeoutUsec(START_EXTENSION_MICROS)]);
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_RETRY);
            }
            started => return Ok(started?),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum WorkloadRecord {
    Done,
    Drained,
    Failed,
}

/// A bad file does not end the agent: what runs already still needs it.
async fn apply_stacks(engine: &EngineHandle, dir: Option<&Path>) -> WorkloadRecord {
    let applied = match dir.map(input::stacks_in) {
        None => return WorkloadRecord::Done,
        Some(Err(problems)) => Err(problems.into()),
        Some(Ok(stacks)) => {
            let stacks = stacks.into_iter().map(|read| read.value).collect();
            engine.apply(Apply { stacks, source: ApplySource::Startup, ..Apply::default() }).await
        }
    };
    match applied {
        Ok(applied) => {
            applied
                .changes
                .iter()
                .filter(|it| it.change != ChangeKind::Unchanged)
                .for_each(|it| tracing::info!("{}", apply::described(it)));
            WorkloadRecord::Done
        }
        Err(RequestError::Drained) => WorkloadRecord::Drained,
        Err(refusal) => {
            refusal.to_string().lines().for_each(|line| {
                tracing::error!("the stacks directory is not applied: {}", super::output::plain(line))
            });
            WorkloadRecord::Failed
        }
    }
}

/// Only an answer of the engine's feeds it, so systemd restarts an agent whose engine hangs.
async fn feed_watchdog(engine: &EngineHandle) -> Outcome {
    let Some(patience) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        engine.ping().await?;
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(patience / 3).await;
    }
}

/// Without systemd this does nothing.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}
