//! The port to CSI drivers. [`Grpc`] is its real side, and [`wire`] the messages of the specification that we use.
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

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The specification's limit for a string, in bytes.
pub const NAME_MAX: usize = 128;

pub type Context = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CsiError {
    pub code: Code,
    pub message: String,
}

impl CsiError {
    pub fn new(code: Code, message: impl ToString) -> CsiError {
        CsiError { code, message: message.to_string() }
    }

    /// Whether the driver has said no, and is not at work on the call. After any other error it may be.
    pub fn is_refusal(&self) -> bool {
        use Code::*;
        !matches!(
            self.code,
            Cancelled | DeadlineExceeded | Unavailable | Unknown | Internal | Aborted | ResourceExhausted
        )
    }

    /// The same for a call that makes a volume or a snapshot, where a lack of room is a refusal too.
    pub fn refuses_to_make(&self) -> bool {
        self.is_refusal() || self.code == Code::ResourceExhausted
    }
}

#[async_trait]
pub trait Csi: Send + Sync {
    /// `None` means that it answers, and is still starting. Otherwise, whether its plugin has a controller; that is
    /// asked only to `identify` it.
    async fn probe(&self, driver: &RunId, identify: bool) -> Result<Option<bool>, CsiError>;

    async fn call(&self, driver: &RunId, call: Call) -> Result<Reply, CsiError>;
}

/// It holds secrets, and so cannot be printed.
#[derive(Clone)]
pub struct Call {
    pub rpc: Rpc,
    /// Unique to this host and volume. Creating by it twice gives one volume.
    pub name: String,
    pub id: String,
    pub volume: Arc<CsiVolume>,
    pub capabilities: PluginCapabilities,
    pub volume_context: Context,
    pub publish_context: Context,
    pub staging: Option<PathBuf>,
    pub secrets: Context,
}

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Rpc {
    Describe(Role),
    Create { snapshot: Option<String> },
    Delete,
    Attach { node: String },
    Detach { node: String },
    Stage,
    Unstage,
    Publish { target: PathBuf, read_only: bool },
    Unpublish { target: PathBuf },
    Expand,
    ExpandOnNode { path: PathBuf },
    Snapshot { name: String },
    DeleteSnapshot { id: String },
    Measure { path: PathBuf },
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    /// The call's own, with those of the side that was asked filled in.
    Described(PluginCapabilities),
    Created {
        id: String,
        context: Context,
        size: Option<Size>,
    },
    Attached(Context),
    Expanded {
        size: Size,
        also_on_node: bool,
    },
    Cut {
        id: String,
        is_ready: bool,
    },
    Measured(Option<Usage>),
}

/// What a plugin says that it can do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PluginCapabilities {
    pub has_controller: bool,
    pub expands_offline_only: bool,
    pub node_id: Option<String>,
    pub topology: Option<Context>,
    pub stages: bool,
    pub measures: bool,
    pub expands_on_node: bool,
    /// It knows the two newer single-node access modes.
    pub counts_writers: bool,
    pub creates: bool,
    pub attaches: bool,
    pub attaches_read_only: bool,
    pub expands: bool,
    pub snapshots: bool,
}
