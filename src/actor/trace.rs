//! What is recorded about each message that an actor handles, and the trait that takes those records.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::TaskId;
use crate::spec::Name;

/// A sender or a receiver: `client`, `engine`, `watcher`, `NAME/TASK` for a task actor, or `volume:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ActorName(Arc<str>);

impl ActorName {
    pub fn named(role: &'static str) -> ActorName {
        ActorName(role.into())
    }

    pub fn task(name: &Name, task: &TaskId) -> ActorName {
        ActorName(format!("{name}/{task}").into())
    }

    pub fn volume(name: &Name) -> ActorName {
        ActorName(format!("volume:{name}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The kind of actor, as the metrics label it.
    pub fn role(&self) -> &str {
        if self.as_task().is_some() { "worker" } else { self.0.split(':').next().unwrap_or_default() }
    }

    /// A task actor's name and task id.
    pub fn as_task(&self) -> Option<(&str, &str)> {
        self.0.split_once('/')
    }
}

impl fmt::Display for ActorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Identifies a message, until the agent restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct MessageId(pub u64);

/// One handled message. It is the JSON of `trace`, so add fields and change none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TraceEntry {
    pub id: MessageId,
    /// The message that the sender was handling.
    pub cause: Option<MessageId>,
    pub sender: ActorName,
    pub receiver: ActorName,
    pub kind: Cow<'static, str>,
    pub detail: String,
    /// The task that the message is about, if neither its sender nor its receiver is that task's actor.
    pub task: Option<TaskId>,
    pub sent_at: Timestamp,
    pub queued_micros: u64,
    pub handled_micros: u64,
    pub panicked: bool,
}

impl TraceEntry {
    pub fn received_at(&self) -> Timestamp {
        Timestamp(self.sent_at.0 + Duration::from_micros(self.queued_micros))
    }
}

/// What a message shows of itself in a trace.
pub trait Traced: Send + 'static {
    fn kind(&self) -> &'static str;

    /// A summary of names, ids, numbers and Longshore's own words. It must never hold part of a definition, or any text
    /// from Docker or a container, because each of those can hold a secret.
    fn detail(&self) -> String;

    fn task(&self) -> Option<TaskId> {
        None
    }
}

pub trait Tracer: Send + Sync {
    fn next_id(&self) -> MessageId;

    /// Records a message when its handler ends, so its entry can come after those of the messages that it caused.
    fn record(&self, entry: TraceEntry);
}
