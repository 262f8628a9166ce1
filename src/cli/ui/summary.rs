//! Sums up the state of a task or of the host in a phrase, for the tables and the live views.

use std::time::Duration;

use indicatif::HumanBytes;

use crate::base::clock::{Roughly, Timestamp};
use crate::base::text::listed;
use crate::model::{DrainCause, DrainState, DrainStatus, HostStatus, State, TaskStatus, WaitCode};

/// Rounds a duration down to whole seconds, for display.
pub fn in_seconds(span: Duration) -> Roughly {
    Roughly(Duration::from_secs(span.as_secs()))
}

/// How long ago the task started, or was created if it has not started.
pub fn age(task: &TaskStatus, now: Timestamp) -> String {
    in_seconds(now.since(task.started_at.unwrap_or(task.created_at))).to_string()
}

/// The same as [`why`], with the progress of an image pull and the time until a deadline.
pub fn why_with_progress(task: &TaskStatus, now: Timestamp) -> String {
    let mut text = why(task).unwrap_or_default();
    let Some(waiting) = &task.waiting else { return text };
    if let Some(transfer) = waiting.progress {
        text += &format!("; {} of {}", HumanBytes(transfer.done), HumanBytes(transfer.total));
    }
    if let Some(until) = waiting.until {
        let left = in_seconds(until.since(now));
        text += &match waiting.code {
            WaitCode::Backoff => format!("; restarts in {left}"),
            _ => format!("; at most {left} more"),
        };
    }
    text
}

/// Why the task waits or has stopped. Gives `None` if it is simply running.
pub fn why(task: &TaskStatus) -> Option<String> {
    let reason = task.stop_reason.as_ref().map(|reason| &reason.message);
    match (reason, task.waiting.as_ref().map(|waiting| &waiting.message)) {
        (Some(reason), Some(waiting)) if task.state != State::Stopped => Some(format!("{reason}; {waiting}")),
        (Some(reason), _) => Some(reason.to_string()),
        (None, waiting) => waiting.cloned(),
    }
}

/// Whether the host takes work, and how far its drain has come.
pub fn host_state(host: &HostStatus) -> String {
    match &host.drain {
        Some(drain) => drain_state(drain),
        None if host.docker_error.is_some() || host.store_error.is_some() => "degraded".to_owned(),
        None => "taking work".to_owned(),
    }
}

fn drain_state(drain: &DrainStatus) -> String {
    let cause = match drain.cause {
        DrainCause::Operator => "`longshore drain`",
        DrainCause::Shutdown => "a shutdown",
        DrainCause::Interrupt => "Ctrl-C",
    };
    match drain.state {
        DrainState::Drained => format!("drained by {cause}; `longshore resume` ends that"),
        DrainState::Draining => format!("being drained by {cause}; yet to stop: {}", listed(&drain.remaining)),
        DrainState::Stuck => format!("being drained by {cause}, and stuck on {}", listed(&drain.remaining)),
    }
}
