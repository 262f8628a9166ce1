//! The query strings of the `GET` routes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{LogSelector, ReleaseNumber, Runs, TaskId};
use crate::spec::{Image, Name};

/// The query of `GET /tasks`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TasksQuery {
    /// Includes the tasks that have stopped.
    pub all: bool,
}

/// The query of `GET /watch`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WatchQuery {
    /// Watches one task. The snapshots then leave out every other task, and the workloads.
    pub task: Option<TaskId>,
}

/// The query of `GET /trace`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TraceQuery {
    pub follow: bool,
}

/// The query of `GET /logs`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    /// The default is every run that has not ended.
    pub target: Option<String>,
    pub container: Option<Name>,
    /// Reads only this many of each container's last lines. A container that starts later is read in full.
    pub tail: Option<u32>,
    pub follow: bool,
    /// Reads only what was written after this time, and includes the runs that have ended.
    pub since: Option<Timestamp>,
    /// Reads only what was written before this time, and includes the runs that have ended.
    pub until: Option<Timestamp>,
    /// Reads the last run that has ended.
    pub previous: bool,
    /// Includes the runs that have ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// Reads no output, and gives an empty line for each container that would be read. Wherever a part of the output
    /// is no longer kept, a line's `error` says so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub list: bool,
}

impl LogQuery {
    /// The containers that this query reads.
    pub fn selector(&self) -> LogSelector {
        let runs = if self.previous {
            Runs::Previous
        } else if self.all || self.since.is_some() || self.until.is_some() {
            Runs::All
        } else {
            Runs::Latest
        };
        LogSelector { target: self.target.clone(), container: self.container.clone(), runs }
    }
}

/// The query of `GET /events`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventQuery {
    pub target: Option<String>,
    /// Reads only the events after this cursor.
    pub after: Option<u64>,
    pub since: Option<Timestamp>,
    pub follow: bool,
}

/// The query of `GET /describe` and `GET /resolve`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetQuery {
    pub target: String,
}

/// The query of `GET /why`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WhyQuery {
    /// The default is the drain if there is one, and otherwise everything that waits or has failed.
    pub target: Option<String>,
}

/// The query of `GET /history`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HistoryQuery {
    pub stack: Name,
    /// Gives only this release. What it has created is then shown field by field too.
    pub release: Option<ReleaseNumber>,
    /// Shows the values of environment variables and options in the diffs.
    #[serde(default)]
    pub show_values: bool,
}

/// The query of `GET /usage`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    /// The default is every task that runs.
    pub target: Option<String>,
}

/// The query of `GET /images` and `POST /images`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageQuery {
    pub name: Image,
}
