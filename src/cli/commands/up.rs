//! `up`: an agent, an apply and a live view in one process. Ctrl-C drains the host, and the next start resumes.

use std::time::Duration;

use futures::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::level_filters::LevelFilter;

use super::top::TAIL;
use super::{agent, apply, drain};
use crate::adapters::linux::StateDir;
use crate::agent::{Agent, WithoutDocker};
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::log;
use crate::cli::ui::live::View;
use crate::cli::ui::notes;
use crate::cli::ui::progress::PACE;
use crate::client::Client;
use crate::engine::EngineHandle;
use crate::model::api_v1::LogQuery;
use crate::model::{Apply, ApplyResult, ApplySource, Drain, DrainCause, DrainState, RequestError};

/// A container's last lines can arrive just after the news of its exit.
const LAST_LINES: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stacks: apply::Stacks,
    #[command(flatten)]
    agent: agent::Args,
}

/// Each Ctrl-C moves one down.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Draining,
    Forcing,
}

impl Phase {
    fn hint(self) -> &'static str {
        match self {
            Phase::Running => "Ctrl-C drains the host.",
            Phase::Draining => "Draining: tasks first, daemons last. Ctrl-C again kills the tasks.",
            Phase::Forcing => "Killing the tasks. Ctrl-C again leaves at once.",
        }
    }
}

pub async fn run(args: Args, dir: &StateDir) -> Outcome {
    let request = Apply { source: ApplySource::Up, ..args.stacks.read()? };
    let config = args.agent.settings.read(dir)?;
    let mut warnings = log::to_caller(args.agent.log_format, LevelFilter::WARN)?;
    let mut agent = Agent::start(dir, &config, WithoutDocker::Fail).await?;
    let view = &mut View::new(&Client::new(dir.path()));
    if !agent.warnings.is_empty() {
        view.event(&format!(
            "`longshore doctor` has warnings about {}.",
            listed(agent.warnings.iter().map(|it| it.check))
        ));
    }
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (engine, mut phase) = (agent.engine.clone(), Phase::Running);
    notes::warn_of_stacks_limits(&request.stacks, &engine.snapshot().host.ignored_limits);
    let mut unapplied = try_to_apply(&engine, request, view).await?;
    agent.listen().await;
    let everything = LogQuery { tail: Some(TAIL), follow: true, ..LogQuery::default() };
    let mut lines = Client::new(dir.path()).logs(everything).await?.fuse();
    let mut snapshots = engine.snapshots();
    snapshots.mark_changed();

    let drain = loop {
        tokio::select! {
                    Some(line) = lines.next() => {
                        view.output(&line?);
                        continue;
                    }
                    Some(warning) = warnings.recv() => view.event(String::from_utf8_lossy(&warning).trim_end()),
                    Ok(()) = snapshots.changed() => {}
        () = tokio::time::sleep(PACE), if view.has_more_to_say() => {}
                    () = view.interrupted() => phase = interrupted(&engine, phase, view).await?,
                    _ = interrupt.recv() => phase = interrupted(&engine, phase, view).await?,
                    _ = terminate.recv() => {
                        view.event("The agent stops, and the containers run on.");
                        return Ok(());
                    }
                    failure = agent.failure() => return Err(failure.into()),
                }
        let snapshot = snapshots.borrow_and_update().clone();
        view.update(&snapshot, phase.hint());
        match &snapshot.host.drain {
            Some(drain) if phase != Phase::Running && drain.state != DrainState::Draining => break drain.clone(),
            Some(_) => {}
            // Someone has run `resume`.
            None => {
                phase = Phase::Running;
                if let Some(request) = unapplied.take() {
                    unapplied = try_to_apply(&engine, request, view).await?;
                }
            }
        }
    };
    while drain.state == DrainState::Drained
        && let Ok(Some(Ok(line))) = timeout(LAST_LINES, lines.next()).await
    {
        view.output(&line);
    }
    drain::verdict(&drain)?;
    view.event("Drained.");
    Ok(())
}

/// Gives the request back if an operator's drain stands in its way. Only a running agent can be told to resume.
async fn try_to_apply(engine: &EngineHandle, request: Apply, view: &mut View) -> Outcome<Option<Apply>> {
    match engine.apply(request.clone()).await {
        Err(RequestError::Drained) => {
            view.event("The host was drained by `longshore drain`; waiting for `longshore resume`.");
            return Ok(Some(request));
        }
        applied => {
            let ApplyResult { changes, notes } = applied?;
            notes.into_iter().chain(changes.iter().map(ToString::to_string)).for_each(|line| view.event(&line));
        }
    }
    Ok(None)
}

async fn interrupted(engine: &EngineHandle, phase: Phase, view: &mut View) -> Outcome<Phase> {
    let (next, deadline) = match phase {
        Phase::Running => (Phase::Draining, None),
        Phase::Draining => (Phase::Forcing, Some(Duration::ZERO)),
        Phase::Forcing => return Err(Exit::TimedOut.because("left in mid-drain, so some containers may still run")),
    };
    engine.drain(Drain { cause: DrainCause::Interrupt, deadline, keep_daemons: false }).await?;
    view.event(next.hint());
    Ok(next)
}
