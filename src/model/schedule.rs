//! The status of a scheduled job. It is part of the JSON of `status`, and a result is stored, so change no field.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ReasonText, TaskId};
use crate::base::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleStatus {
    pub expression: String,
    pub timezone: String,
    /// The next due time. There is none while the job is stopped or the host is drained, or after the last.
    pub next: Option<Timestamp>,
    /// How the last run that has ended came out.
    pub last_result: Option<JobResult>,
    /// When the last run that has succeeded ended.
    pub last_success: Option<Timestamp>,
    /// Why the job cannot be scheduled, such as a zone that is gone from the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// How one run of a scheduled job came out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobResult {
    pub task: TaskId,
    /// The due time that the run was for. A run by `run --job` has none.
    pub due: Option<Timestamp>,
    pub ended_at: Timestamp,
    pub outcome: JobOutcome,
    pub exit_code: Option<i32>,
    pub message: ReasonText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JobOutcome {
    Succeeded,
    /// The run ended without success, and without being asked to.
    Failed,
    /// A request, a drain or the next run has stopped the run.
    Stopped,
}
