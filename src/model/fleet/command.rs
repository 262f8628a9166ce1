//! The requests that clients make of a fleet, the commands that those become for its leader, and its answers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Builds;
use crate::model::api_v1::{ApplyRequest, HistoryQuery, RollbackRequest, ScaleRequest};
use crate::model::{Capacity, FileCopy, HostId, WorkloadStatus};
use crate::spec::{Image, Name, PinnedImage, Resources};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    Apply(Box<FleetApply>),
    RollBack(RollbackRequest),
    Scale(ScaleRequest),
    Remove(Vec<String>),
    Host(String, HostAction),
    AddToken {
        hash: String,
        is_manager: bool,
    },
    Join(Join),
    /// Stores a secret that is sealed to the managers. Without a value, it removes the secret.
    SetSecret(String, Option<String>),
    Restore(BTreeMap<String, Value>),
    Adopt,
    AbortRollout(Name),
    /// Replaces what the ECS API keeps with a workload.
    Annotate(Name, Arc<Value>),
    /// Changes the ECS API's own records.
    WriteEcs(Vec<EcsWrite>),
    PlaceOneOff(OneOff),

    Overview,
    /// Every workload with its definition and its rollouts, and without its tasks.
    Workloads,
    /// The ECS API's records whose keys begin so.
    ReadEcs(String),
    /// The names of the images that the fleet has pinned.
    Images,
    /// One secret, sealed to the managers.
    Secret(String),
    Resolve(String),
    Why(Option<String>),
    History(HistoryQuery),
    Events,
    Secrets,
    Backup,
}

impl Command {
    pub fn only_reads(&self) -> bool {
        use Command::*;
        matches!(self, Overview | Resolve(_) | Why(_) | History(_) | Events | Secrets | Backup)
            || matches!(self, Workloads | ReadEcs(_) | Images | Secret(_))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FleetApply {
    pub request: ApplyRequest,
    pub files: BTreeMap<String, FileCopy>,
    /// An image that is left out stays as the fleet has pinned it.
    #[serde(default)]
    pub images: BTreeMap<Image, FoundImage>,
    #[serde(default)]
    pub ecs: Option<EcsApply>,
}

/// What an image's name stands for at the time of an apply.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum FoundImage {
    /// A host has this image from a registry. Unless it has just pulled it, it may have done so long ago.
    Pulled {
        image: PinnedImage,
        host: HostId,
        is_fresh: bool,
    },
    Built(Builds),
}

/// What the ECS API adds to the apply of one service.
#[derive(Debug, Serialize, Deserialize)]
pub struct EcsApply {
    pub annotation: Arc<Value>,
    /// Replaces the tasks although nothing has changed.
    pub restarts: bool,
}

/// A change of one record, which is refused if another manager has changed that record since it was read.
#[derive(Debug, Serialize, Deserialize)]
pub struct EcsWrite {
    pub key: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// A task that is to run once, on a host that the leader chooses.
#[derive(Debug, Serialize, Deserialize)]
pub struct OneOff {
    /// A request with the same token gets the same host.
    pub token: String,
    /// The host, if the client has chosen one.
    pub host: Option<HostId>,
    pub labels: BTreeMap<String, String>,
    pub resources: Resources,
    pub secrets: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum HostAction {
    /// Sets each label that has a value, and removes each that has none.
    Label(BTreeMap<String, Option<String>>),
    Drain,
    Resume,
    /// Has the fence command run.
    Fence,
    /// The operator vouches that the host is off.
    MarkOff,
    Remove {
        force: bool,
    },
}

/// What a host says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub name: Name,
    pub address: SocketAddr,
    pub labels: BTreeMap<String, String>,
    /// The public key to which its secrets are sealed.
    pub seal_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    pub secret: String,
    pub host: HostId,
    pub profile: Profile,
    /// The public key for the host's certificate.
    #[serde(with = "hex")]
    pub public_key: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostRecord {
    #[serde(flatten)]
    pub profile: Profile,
    pub is_manager: bool,
    pub state: HostState,
    /// The serial of the commit that has set the state.
    pub since: u64,
    /// The host is fenced by an operator's word that it is off. A fence command may have cut off only its storage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_off: bool,
}

/// What has been decided about a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HostState {
    Active,
    Draining,
    /// The host may start nothing, and the fence command has yet to succeed.
    Fencing,
    Fenced,
    Removed,
}

/// What the leader has heard from a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Liveness {
    /// The leader is new, or is asking the proxy of a silent host.
    Unknown,
    Up,
    /// The agent is silent, and the proxy answers.
    Away,
    Lost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub leader: HostId,
    /// Why nothing changes, if the fleet's state cannot be trusted.
    pub frozen: Option<String>,
    pub hosts: Vec<HostRow>,
    pub workloads: Vec<WorkloadStatus>,
}

/// A row of `host ls`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostRow {
    pub id: HostId,
    pub name: Name,
    pub address: SocketAddr,
    pub labels: BTreeMap<String, String>,
    pub is_manager: bool,
    pub is_leader: bool,
    pub state: HostState,
    pub liveness: Liveness,
    /// The host has taken its latest orders.
    pub is_current: bool,
    /// How many of the fleet's tasks have not ended there, as it last said.
    pub tasks: u32,
    pub capacity: Option<Capacity>,
    pub reserved: Resources,
}

/// The body of `POST /fleet/init`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InitRequest {
    pub advertise: SocketAddr,
    pub name: Option<Name>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The etcd to run, as the path of its program or as an image.
    pub etcd_program: Option<PathBuf>,
    pub etcd_image: Option<Image>,
    /// The URLs of an etcd that runs already.
    #[serde(default)]
    pub etcd_urls: Vec<String>,
    /// For that etcd, a client's key, its certificate and then the authority's, in PEM.
    pub etcd_identity: Option<String>,
}

/// The body of `POST /fleet/join`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JoinRequest {
    pub token: String,
    pub host: InitRequest,
}

/// The body of `POST /fleet/recover`, on a host that is to take the place of a lost manager.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecoverRequest {
    pub backup: BTreeMap<String, Value>,
    pub host: InitRequest,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TokenRequest {
    pub manager: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LeaveRequest {
    pub force: bool,
}

/// The body of `POST /fleet/secrets`. It has no `Debug`, so that no message can print the value.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRequest {
    pub name: String,
    /// The value in hex. Without one, the secret is removed.
    pub value: Option<String>,
}
