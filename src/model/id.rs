//! The identifiers of hosts, boots, releases, tasks, runs, containers and GPUs.

use std::fmt;
use std::sync::Arc;

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident($text:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(#[schemars(with = "String")] $text);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> $name {
                $name(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

text_id! {
    /// Tells one state directory's containers from every other's on the same Docker.
    HostId(Arc<str>)
}

text_id! {
    /// Changes when the host boots, and only then.
    BootId(Arc<str>)
}

text_id! {
    /// Identifies a task, or a daemon for as long as it is applied. The text is held inline, since tables are keyed by
    /// it.
    TaskId(CompactString)
}

text_id! {
    /// What the container runtime calls a container.
    RuntimeId(Arc<str>)
}

text_id! {
    /// What Docker takes for one GPU: a UUID or an index.
    GpuId(Arc<str>)
}

fn twelve_hex_digits(rng: &mut fastrand::Rng) -> String {
    format!("{:012x}", rng.u64(..1 << 48))
}

impl HostId {
    pub fn parse(text: &str) -> Option<HostId> {
        (text.len() == 12 && hex::decode(text).is_ok()).then(|| text.into())
    }

    pub fn random(rng: &mut fastrand::Rng) -> HostId {
        HostId(twelve_hex_digits(rng).into())
    }
}

impl TaskId {
    pub fn random(rng: &mut fastrand::Rng) -> TaskId {
        TaskId(twelve_hex_digits(rng).into())
    }
}

/// One run of a set of containers, from pull to exit. A task has one; a daemon has one for each time it is started.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    pub task: TaskId,
    /// Counts a daemon's runs from 1. For any other run it is 1.
    pub attempt: u32,
}

impl RunId {
    /// The range in which every attempt of the task lies.
    pub fn all_of(task: &TaskId) -> std::ops::RangeInclusive<RunId> {
        RunId { task: task.clone(), attempt: 0 }..=RunId { task: task.clone(), attempt: u32::MAX }
    }

    /// The id as part of the name of a file or a systemd unit, in which a slash or a hyphen would mean something.
    pub fn flat(&self) -> String {
        format!("{}_{}", self.task, self.attempt)
    }

    /// The name of a folder that belongs to the run.
    pub fn folder(&self) -> String {
        format!("{}-{}", self.task, self.attempt)
    }

    pub fn from_flat(text: &str) -> Option<RunId> {
        let (task, attempt) = text.split_once('_')?;
        Some(RunId { task: task.into(), attempt: attempt.parse().ok()? })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.task, self.attempt)
    }
}

/// Counts a stack's releases from 1. A record that states no release is of the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ReleaseNumber(pub u32);

impl ReleaseNumber {
    pub const FIRST: ReleaseNumber = ReleaseNumber(1);

    pub fn is_first(&self) -> bool {
        *self == ReleaseNumber::FIRST
    }

    pub fn next(self) -> ReleaseNumber {
        ReleaseNumber(self.0 + 1)
    }
}

impl Default for ReleaseNumber {
    fn default() -> ReleaseNumber {
        ReleaseNumber::FIRST
    }
}

impl fmt::Display for ReleaseNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
