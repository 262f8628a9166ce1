//! Releases, as `history` shows them. A release is one numbered version of a whole stack.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, ReleaseNumber};
use crate::base::clock::Timestamp;

/// How a release has fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ReleaseState {
    Deploying,
    /// All that it changed has become stable.
    Succeeded,
    /// Something in it has failed, and an earlier definition was put back in force.
    RolledBack,
    /// Something in it has failed, and was not rolled back. It can still succeed while it is the latest.
    Failed,
    /// Another release was made while it was deploying.
    Superseded,
}

/// How the rollout of one daemon or service has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutOutcome {
    pub state: ReleaseState,
    pub at: Timestamp,
    /// Why it has failed, if it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What made a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReleaseCause {
    Apply,
    Rollback,
    Scale,
    /// A restart has found a tag moved.
    Restart,
    /// The agent found the stack running with no release on record, as after an upgrade or a repair.
    Adoption,
}

/// One row of `history`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseSummary {
    pub release: ReleaseNumber,
    pub at: Timestamp,
    /// The user who made the release, or the part of the agent that did.
    pub by: String,
    pub state: ReleaseState,
    pub cause: ReleaseCause,
    /// For a rollback, the release that it brought back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<ReleaseNumber>,
    /// How it differs from the release before.
    pub changes: Vec<Change>,
}
