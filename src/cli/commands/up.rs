//! `up`: runs an agent, an apply and a live view in one process. Ctrl-C drains the host, and the next start resumes it.

use std::time::Duration;

use futures::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::level_filters::LevelFilter;

use super::top::TAIL_LINES;
use super::{agent, apply, drain};
use crate::adapters::linux::StateDir;
use crate::agent::{Agent, WithoutDocker};
use crate::base::text::listed;
use crate::cli::failure::{Exit, Outcome};
use crate::cli::log;
use crate::cli::ui::live::View;
use crate::cli::ui::notes;
use crate::cli::ui::progress::REPORT_INTERVAL;
use crate::client::Client;
use crate::engine::EngineHandle;
use crate::model::api_v1::LogQuery;
use crate::model::{Apply, ApplyResult, ApplySource, Drain, DrainCause, DrainState, RequestError};

/// How long to wait for more output after a drain, because a container's last lines can arrive just after its exit.
const LAST_LINES_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stacks: apply::StackFlags,
    #[command(flatten)]
    agent: agent::Args,
}

/// Each Ctrl-C moves on to the next phase.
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
    let request = Apply { source: ApplySource::Up, ..args.stacks.read(false, false).await?.0 };
    let config = args.agent.settings.read(dir)?;
    let mut warnings = log::to_caller(args.agent.log_format, LevelFilter::WARN)?;
    let mut agent = Agent::start(dir, &config, WithoutDocker::Fail).await?;
    let view = &mut View::new(&Client::new(dir.path()));
    if !agent.warnings.is_empty() {
        let checks = listed(agent.warnings.iter().map(|finding| finding.check));
        view.event(&format!("`longshore doctor` has warnings about {checks}."));
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let engine = agent.engine.clone();
    let mut phase = Phase::Running;
    notes::warn_of_ignored_limits_in_stacks(&request.stacks, &engine.snapshot().host.ignored_limits);
    let mut unapplied = try_to_apply(&engine, request, view).await?;
    agent.listen().await;
    let everything = LogQuery { tail: Some(TAIL_LINES), follow: true, ..LogQuery::default() };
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
            () = tokio::time::sleep(REPORT_INTERVAL), if view.has_deferred_line() => {}
            () = view.interrupted() => phase = handle_interrupt(&engine, phase, view).await?,
            _ = interrupt.recv() => phase = handle_interrupt(&engine, phase, view).await?,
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
            // There was no drain, or someone has run `resume`.
            None => {
                phase = Phase::Running;
                if let Some(request) = unapplied.take() {
                    unapplied = try_to_apply(&engine, request, view).await?;
                }
            }
        }
    };
    while drain.state == DrainState::Drained
        && let Ok(Some(Ok(line))) = timeout(LAST_LINES_TIMEOUT, lines.next()).await
    {
        view.output(&line);
    }
    drain::require_orderly(&drain)?;
    view.event("Drained.");
    Ok(())
}

/// Applies the request, or gives it back if an operator has drained the host. That is not an error, because the agent
/// has to keep running for the operator to resume it.
async fn try_to_apply(engine: &EngineHandle, request: Apply, view: &mut View) -> Outcome<Option<Apply>> {
    match engine.apply(request.clone()).await {
        Ok(ApplyResult { changes, notes, .. }) => {
            for line in notes.into_iter().chain(changes.iter().map(ToString::to_string)) {
                view.event(&line);
            }
            Ok(None)
        }
        Err(RequestError::Drained) => {
            view.event("The host was drained by `longshore drain`; waiting for `longshore resume`.");
            Ok(Some(request))
        }
        Err(error) => Err(error.into()),
    }
}

/// Acts on a Ctrl-C, and gives the next phase.
async fn handle_interrupt(engine: &EngineHandle, phase: Phase, view: &mut View) -> Outcome<Phase> {
    let (next, deadline) = match phase {
        Phase::Running => (Phase::Draining, None),
        Phase::Draining => (Phase::Forcing, Some(Duration::ZERO)),
        Phase::Forcing => return Err(Exit::TimedOut.because("left in mid-drain, so some containers may still run")),
    };
    engine.drain(Drain { cause: DrainCause::Interrupt, deadline, keep_daemons: false }).await?;
    view.event(next.hint());
    Ok(next)
}
