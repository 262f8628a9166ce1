//! Decides which events are worth a notification. It reads no clock and does no I/O, so the same events always give the
//! same notifications.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{Event, EventKind, History, ReasonText, RunId, Subject, TaskId};
use crate::ports::store::Record;
use crate::spec::Name;

/// A workload is in a crash loop from this many restarts in a row.
const LOOP_RESTARTS: u32 = 3;
/// A crash loop is over once a restarted run has lasted this long.
const RECOVERY_TIME: Duration = Duration::from_secs(600);

/// A failure that the command is to be told of. It is stored until then, and is the command's JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub event: Failure,
    /// The cursor of the event that it comes from.
    pub cursor: u64,
    pub at: Timestamp,
    pub kind: Subject,
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    pub message: String,
}

impl Record for Notification {
    const KIND: &str = "notification";
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Failure {
    RolledBack,
    JobFailed,
    CrashLoop,
}

/// What has been gathered from the events up to a cursor.
#[derive(Default, Serialize, Deserialize)]
pub struct Detector {
    pub cursor: u64,
    streaks: BTreeMap<Name, Streak>,
}

impl Record for Detector {
    const KIND: &str = "notifier";
}

/// A workload's restarts since it last ran well.
///
/// Replicas that fail together are no crash loop, so a restart counts only if it follows the end of a run that was
/// itself a restart.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Streak {
    restarts: u32,
    /// The runs of the latest restart that counted, and of those after it.
    runs: BTreeSet<RunId>,
    /// When the last of those runs started, if it has.
    started_at: Option<Timestamp>,
    has_ended_again: bool,
}

impl Streak {
    /// Records that a run is restarted, and returns whether that begins a crash loop.
    fn restart(&mut self, run: RunId, at: Timestamp) -> bool {
        if self.started_at.take().is_some_and(|started_at| at.since(started_at) >= RECOVERY_TIME) {
            *self = Streak::default();
        }
        let counts = self.restarts == 0 || std::mem::take(&mut self.has_ended_again);
        if counts {
            self.restarts = self.restarts.saturating_add(1);
            self.runs.clear();
        }
        self.runs.insert(run);
        counts && self.restarts == LOOP_RESTARTS
    }
}

impl Detector {
    /// Takes no notice of the events up to this cursor.
    pub fn after(cursor: u64) -> Detector {
        Detector { cursor, ..Detector::default() }
    }

    /// Reads the events that are new.
    pub fn advance(&mut self, history: &History) -> Vec<Notification> {
        let mut notifications = Vec::new();
        for event in history.after(self.cursor) {
            self.cursor = event.cursor;
            if let Some(name) = &event.name
                && matches!(event.kind, Subject::Daemon | Subject::Service | Subject::Job)
                && let Some(failure) = self.judge(name, event)
            {
                notifications.push(describe(failure, name, event, history));
            }
        }
        notifications
    }

    fn judge(&mut self, name: &Name, event: &Event) -> Option<Failure> {
        let run = event.task.clone().zip(event.attempt).map(|(task, attempt)| RunId { task, attempt });
        match (event.event, run) {
            (EventKind::RolledBack, _) => {
                self.streaks.remove(name);
                Some(Failure::RolledBack)
            }
            (EventKind::Failed, _) if event.kind == Subject::Job => Some(Failure::JobFailed),
            // The restart policy has given up before the restarts were enough for a notification.
            (EventKind::Failed, _) => {
                self.streaks.remove(name).filter(|streak| streak.restarts < LOOP_RESTARTS).map(|_| Failure::CrashLoop)
            }
            (EventKind::Applied | EventKind::Removed, _) => {
                self.streaks.remove(name);
                None
            }
            (EventKind::Restarting, Some(run)) => {
                self.streaks.entry(name.clone()).or_default().restart(run, event.at).then_some(Failure::CrashLoop)
            }
            // A `restartPolicy` ends a container and starts it again within one run.
            (EventKind::Restarted, Some(run)) => {
                let streak = self.streaks.entry(name.clone()).or_default();
                streak.has_ended_again |= streak.runs.contains(&run);
                let begins_loop = streak.restart(run, event.at);
                streak.started_at = Some(event.at);
                begins_loop.then_some(Failure::CrashLoop)
            }
            (kind @ (EventKind::Started | EventKind::Stopped), Some(run)) => {
                let streak = self.streaks.get_mut(name).filter(|streak| streak.runs.contains(&run))?;
                if kind == EventKind::Started {
                    streak.started_at = Some(event.at);
                } else {
                    streak.has_ended_again = true;
                }
                None
            }
            _ => None,
        }
    }
}

fn describe(failure: Failure, name: &Name, event: &Event, history: &History) -> Notification {
    let cause = match (failure, event.event) {
        (Failure::RolledBack, _) | (_, EventKind::Restarted) => event,
        _ => last_stop(event, history).unwrap_or(event),
    };
    let summary = match failure {
        Failure::RolledBack => "was rolled back",
        Failure::JobFailed => "has failed",
        Failure::CrashLoop if event.event == EventKind::Failed => "keeps failing, and is no longer restarted",
        Failure::CrashLoop => "keeps failing",
    };
    // A quote of what a container printed can hold anything, so it does not leave the host.
    let reason = ReasonText::parse(cause.message.clone());
    Notification {
        event: failure,
        cursor: event.cursor,
        at: event.at,
        kind: event.kind,
        name: name.clone(),
        task: cause.task.clone(),
        exit_code: cause.exit_code,
        message: format!("{} {name} {summary}: {:.1000}", event.kind, reason.without_quote()),
    }
}

/// The end of the run that has led to this event. It is found by its time, because a workload's event is listed before
/// those of its runs.
fn last_stop<'a>(event: &Event, history: &'a History) -> Option<&'a Event> {
    let events = || history.events.iter().map(AsRef::as_ref).filter(|other| other.name == event.name);
    let mut stops = events().filter(|other| other.event == EventKind::Stopped && other.kind == event.kind);
    match (event.event, event.kind, &event.task) {
        (EventKind::Failed, _, Some(_)) => stops.rfind(|stop| stop.task == event.task),
        // A job can fail for another cause than its last run, if that succeeded or has had a notification of its own.
        (EventKind::Failed, Subject::Job, None) => stops.rfind(|stop| stop.at <= event.at).filter(|stop| {
            stop.exit_code != Some(0) && !events().any(|it| it.event == EventKind::Failed && it.task == stop.task)
        }),
        _ => stops.rfind(|stop| stop.at <= event.at),
    }
}
