//! The port to CSI drivers.
//!
//! A driver is addressed by its run, because each run has a socket of its own.

mod layout;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use tonic::Code;

pub use self::layout::{ENDPOINT, Layout, SOCKET_DIR};
use crate::model::{RunId, Usage};
use crate::spec::{CsiVolume, Role, Size};

/// How long a driver has to answer a probe.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a driver has to answer any other call.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The specification's limit for a string, in bytes.
pub const NAME_MAX: usize = 128;

/// A map of strings, which CSI uses for contexts, parameters and secrets.
pub type Context = BTreeMap<String, String>;

/// A gRPC status from a driver, or a failure to reach the driver.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CsiError {
    pub code: Code,
    pub message: String,
    /// The last lines of the driver's log, if the caller has added them.
    pub driver_log: Option<String>,
}

impl CsiError {
    pub fn new(code: Code, message: impl ToString) -> CsiError {
        CsiError { code, message: message.to_string(), driver_log: None }
    }

    /// Whether the error is final: the driver has rejected the call. After any other error, the operation may still be
    /// in progress.
    pub fn is_refusal(&self) -> bool {
        use Code::*;
        !matches!(
            self.code,
            Cancelled | DeadlineExceeded | Unavailable | Unknown | Internal | Aborted | ResourceExhausted
        )
    }

    /// Whether the error is final for a call that creates a volume or a snapshot. For those calls, `ResourceExhausted`
    /// means that the storage has no capacity, and is final too.
    pub fn is_final_for_create(&self) -> bool {
        self.is_refusal() || self.code == Code::ResourceExhausted
    }
}

#[async_trait]
pub trait Csi: Send + Sync {
    /// Probes a driver, and returns `None` if it answers but is not ready yet. For a ready driver, the value says
    /// whether its plugin has a controller service. That is asked only if `identify` is set, and is false otherwise.
    async fn probe(&self, driver: &RunId, identify: bool) -> Result<Option<bool>, CsiError>;

    /// Makes one call about a volume, without retries.
    async fn call(&self, driver: &RunId, call: Call) -> Result<Reply, CsiError>;
}

/// A call to a driver, with everything that any RPC may need. It contains secrets, so it does not implement `Debug`.
#[derive(Clone)]
pub struct Call {
    pub rpc: Rpc,
    /// The name for `CreateVolume`, which is unique to this host and volume. A repeated call returns the same volume.
    pub name: String,
    /// The driver's id for the volume.
    pub id: String,
    pub volume: Arc<CsiVolume>,
    pub capabilities: PluginCapabilities,
    pub volume_context: Context,
    pub publish_context: Context,
    /// The staging path, if the plugin stages volumes.
    pub staging: Option<PathBuf>,
    pub secrets: Context,
}

/// The operation of a [`Call`].
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Rpc {
    /// Reads the capabilities of the controller service or of the node service.
    Describe(Role),
    Create {
        snapshot: Option<String>,
    },
    Delete,
    /// `ControllerPublishVolume`.
    Attach {
        node: String,
    },
    /// `ControllerUnpublishVolume`.
    Detach {
        node: String,
    },
    Stage,
    Unstage,
    Publish {
        target: PathBuf,
        read_only: bool,
    },
    Unpublish {
        target: PathBuf,
    },
    Expand,
    ExpandOnNode {
        path: PathBuf,
    },
    Snapshot {
        name: String,
    },
    DeleteSnapshot {
        id: String,
    },
    /// `NodeGetVolumeStats`.
    Measure {
        path: PathBuf,
    },
}

/// The result of a successful [`Call`].
#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    /// The capabilities that the call carried, updated with those of the service that was asked.
    Described(PluginCapabilities),
    Created {
        id: String,
        context: Context,
        size: Option<Size>,
    },
    /// The publish context of an attached volume.
    Attached(Context),
    Expanded {
        size: Size,
        also_on_node: bool,
    },
    /// A snapshot has been created. The driver may need more time before it is ready to use.
    SnapshotCreated {
        id: String,
        is_ready: bool,
    },
    /// The volume's usage in bytes, if the driver reports that.
    Measured(Option<Usage>),
}

/// The capabilities and the node information that a plugin reports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PluginCapabilities {
    pub has_controller: bool,
    pub expands_offline_only: bool,
    pub node_id: Option<String>,
    pub topology: Option<Context>,
    pub stages: bool,
    /// The node service has `GET_VOLUME_STATS`.
    pub measures: bool,
    pub expands_on_node: bool,
    /// The node service has `SINGLE_NODE_MULTI_WRITER`, so it accepts the two newer single-node access modes.
    pub has_single_node_multi_writer: bool,
    pub creates: bool,
    pub attaches: bool,
    pub attaches_read_only: bool,
    pub expands: bool,
    pub snapshots: bool,
}
