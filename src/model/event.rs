//! The host's events. They are stored, and they are the JSON of `events`, so add fields and change none.

use std::collections::VecDeque;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RunId, Subject, TaskId};
use crate::base::clock::Timestamp;
use crate::spec::Name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// Counts the host's events from 1, through every restart of the agent.
    pub cursor: u64,
    pub at: Timestamp,
    pub kind: Subject,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    pub event: EventKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// For a `requested` event, the user or the token that has asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The name of the host, in an answer about a fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
}

impl Event {
    /// An event without a message. The event log gives it its cursor.
    pub fn new(at: Timestamp, kind: Subject, name: Option<&Name>, run: Option<&RunId>, event: EventKind) -> Event {
        let (task, attempt) = run.map(|run| (run.task.clone(), run.attempt)).unzip();
        Event {
            cursor: 0,
            at,
            kind,
            name: name.cloned(),
            task,
            attempt,
            event,
            message: String::new(),
            exit_code: None,
            by: None,
            host: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EventKind {
    // Of a run.
    Restarting,
    Waiting,
    /// An image could not be pulled, and the one on the host is used.
    PullFailed,
    Started,
    Ready,
    Unhealthy,
    Stopping,
    Stopped,
    // Of one of its containers.
    Exited,
    OutOfMemory,
    Killed,
    Restarted,
    // Of a daemon, a service, a job or a volume.
    Applied,
    RolledOut,
    RolledBack,
    Changed,
    Failed,
    Removed,
    // Of a scheduled job.
    Skipped,
    Missed,
    // Of the host.
    /// A user has asked for a change, or has run a command in a container.
    Requested,
    Draining,
    Drained,
    Stuck,
    Resumed,
    DockerLost,
    DockerBack,
    /// Stands for events that are no longer kept.
    Gap,
}

/// The events that are on disk. Readers see no others, so a cursor never comes to mean another event.
#[derive(Default)]
pub struct History {
    pub events: VecDeque<Arc<Event>>,
    /// The cursor of the newest event, even if that is not on disk yet.
    pub noted: u64,
}

impl History {
    /// The cursor of the newest event on disk.
    pub fn newest(&self) -> u64 {
        self.events.back().map_or(0, |event| event.cursor)
    }

    pub fn after(&self, cursor: u64) -> impl Iterator<Item = &Arc<Event>> {
        self.events.range(self.events.partition_point(|event| event.cursor <= cursor)..)
    }
}
