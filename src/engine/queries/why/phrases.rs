//! Parts of sentences that several explanations share.

use std::time::Duration;

use crate::base::clock::{Now, Roughly, Timestamp};
use crate::engine::state::TrackedRun;
use crate::model::{Health, RuntimeId, StopCode, Waiting};

pub fn whole_seconds(span: Duration) -> Roughly {
    Roughly(Duration::from_secs(span.as_secs()))
}

pub fn ago(now: Now, then: Timestamp) -> String {
    let span = now.wall.since(then);
    if span.as_secs() == 0 { "just now".to_owned() } else { format!("{} ago", whole_seconds(span)) }
}

/// How a slot's runs have failed, as in "exited 1 four times".
pub fn failures(last: &TrackedRun) -> String {
    const NUMBERS: [&str; 7] = ["three", "four", "five", "six", "seven", "eight", "nine"];
    let times = match last.record.history.failures + 1 {
        1 => String::new(),
        2 => " twice".to_owned(),
        count @ 3..=9 => format!(" {} times", NUMBERS[count as usize - 3]),
        count => format!(" {count} times"),
    };
    match (&last.report.stop_reason, last.report.exit_code) {
        (Some(reason), _) if reason.code == StopCode::OutOfMemory => format!("ran out of memory{times}"),
        (Some(reason), Some(code)) if reason.code == StopCode::Exited => format!("exited {code}{times}"),
        (Some(reason), _) => format!("failed{times} ({})", reason.message),
        (None, _) => format!("failed{times} ()"),
    }
}

/// Rewords a wait of the status, such as "waiting for image x", so that it can follow a name: "waits for image x".
pub fn wait(now: Now, waiting: &Waiting) -> String {
    let message = waiting.message.to_string();
    let words = match message.split_once(' ') {
        Some(("waiting", rest)) => format!("waits {rest}"),
        Some(("needs" | "stops" | "is", _)) => message,
        _ => format!("is held up: {message}"),
    };
    match waiting.until {
        Some(until) => format!("{words}, for at most {} more", whole_seconds(until.since(now.wall))),
        None => words,
    }
}

/// The run's wait as a further clause, or nothing if it has none.
pub fn and_waits(now: Now, run: &TrackedRun) -> String {
    run.waiting().map(|waiting| format!(", and {}", wait(now, &waiting))).unwrap_or_default()
}

/// The container whose output is most likely to show what went wrong with the run.
pub fn suspect_container(run: &TrackedRun) -> Option<RuntimeId> {
    let message = run.report.stop_reason.as_ref().map(|reason| reason.message.to_string()).unwrap_or_default();
    let containers = run.report.containers.iter().zip(&run.assignment().task.containers);
    let created = containers.rev().filter(|(status, _)| status.runtime_id.is_some());
    let (suspect, _) = created.max_by_key(|(status, definition)| {
        let is_named_in_reason = message.starts_with(&format!("container {} ", status.name));
        let has_failed = status.exit_code.is_some_and(|code| code != 0) || status.health > Some(Health::Healthy);
        (is_named_in_reason, has_failed, definition.essential)
    })?;
    suspect.runtime_id.clone()
}
