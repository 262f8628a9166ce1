//! The ways in which a call to the agent fails.

use std::path::PathBuf;

use crate::model::api_v1::ApiError;

pub type Result<T, E = ClientError> = std::result::Result<T, E>;

/// Why a call to the agent failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no agent is running on {0:?}; start one with `longshore agent`, or name its --state-dir")]
    NoAgent(PathBuf),
    #[error("this user may not reach the agent on {0:?}; run the command as the user that runs the agent")]
    Forbidden(PathBuf),
    /// Another machine, or the agent on it, does not answer just now.
    #[error("{0}")]
    Unreachable(String),
    /// A connection to another machine has failed in a way that trying again will not fix.
    #[error("{0}")]
    Unusable(String),
    /// The connection broke or timed out, so the request may or may not have taken effect.
    #[error("lost the agent ({0}); its containers run on, and `longshore ps` shows them once it is back")]
    Lost(String),
    #[error("cannot understand the agent's answer ({0}); use the same version of Longshore for both")]
    Garbled(#[from] serde_json::Error),
    /// The agent responded with an error.
    #[error(transparent)]
    Refused(#[from] ApiError),
}

impl ClientError {
    pub(super) fn lost(reason: impl ToString) -> ClientError {
        ClientError::Lost(reason.to_string())
    }
}
