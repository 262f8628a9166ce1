//! The requests that clients make of a fleet, the commands that those become for its leader, and its answers.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::api_v1::{ApplyRequest, HistoryQuery, RollbackRequest, ScaleRequest};
use crate::model::{Capacity, FileCopy, HostId, WorkloadStatus};
use crate::spec::{Image, Name, Resources};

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

    Overview,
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
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FleetApply {
    pub request: ApplyRequest,
    pub files: BTreeMap<String, FileCopy>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// What has been decided about a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JoinRequest {
    pub token: String,
    pub host: InitRequest,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TokenRequest {
    pub manager: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeaveRequest {
    pub force: bool,
}

/// The body of `POST /fleet/secrets`. It has no `Debug`, so that no message can print the value.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretRequest {
    pub name: String,
    /// The value in hex. Without one, the secret is removed.
    pub value: Option<String>,
}
