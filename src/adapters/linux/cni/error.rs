//! The errors of CNI configuration and of CNI plugins.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::clock::Roughly;
use crate::base::text::listed;

/// The specification's error code for "try again later".
const TRY_AGAIN_LATER: u64 = 11;

#[derive(Debug, thiserror::Error)]
pub enum CniError {
    #[error("cannot read {path:?} ({source}); check cni.config")]
    UnreadableList { path: PathBuf, source: io::Error },
    #[error("{path:?} is not a network configuration list ({source}); correct it")]
    InvalidList { path: PathBuf, source: ListError },
    #[error("the capability cni is off now")]
    Disabled,
    #[error("the pause container's process cannot be found")]
    NoPauseProcess,
    #[error(
        "the CNI plugin {plugin} is not in {}; install containernetworking-plugins, or set cni.plugin_dirs",
        listed(.dirs.iter().map(|dir| dir.display()))
    )]
    NotInstalled { plugin: String, dirs: Vec<PathBuf> },
    #[error("the CNI plugin {plugin} knows versions {supported} and not {wanted}; change cniVersion, or upgrade it")]
    UnsupportedVersion { plugin: String, supported: String, wanted: String },
    #[error("the CNI plugin {plugin} cannot be run: {source}")]
    Spawn { plugin: String, source: io::Error },
    #[error("the CNI plugin {plugin} did not finish within {}", Roughly(*.timeout))]
    TimedOut { plugin: String, timeout: Duration },
    #[error("the CNI plugin {plugin} fails: {message:.400}")]
    Failed { plugin: String, code: Option<u64>, message: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What is wrong in a network configuration list.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it needs plugins, each with a type")]
    NoPlugins,
    #[error("it needs a cniVersion, such as 1.0.0")]
    NoVersion,
}

impl CniError {
    /// Whether a plugin has asked to be called again later.
    pub(super) fn is_retryable(&self) -> bool {
        matches!(self, CniError::Failed { code: Some(TRY_AGAIN_LATER), .. })
    }

    /// Whether a plugin failed because its interface does not exist. The specification says that DEL succeeds in that
    /// case, but the `host-device` plugin fails.
    pub(super) fn is_link_not_found(&self) -> bool {
        matches!(self, CniError::Failed { message, .. } if message.contains("Link not found"))
    }
}
