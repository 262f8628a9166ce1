//! What the leader wants of one host. Like an assignment, it states the whole situation.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, HostRecord, Revision};
use crate::model::{BootId, HostId, ReleaseNumber};
use crate::spec::Name;

/// Tells which state of the fleet some orders come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// A random number for each election.
    pub term: u64,
    /// Counts the commits to etcd, through all terms. A host never goes back to a lower one.
    pub serial: u64,
    /// Counts the changes within a term, some of which need no commit.
    pub edition: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Orders {
    pub version: Version,
    /// A manager has an order for every workload, and every claim, so that the fleet can be rebuilt without etcd.
    pub workloads: BTreeMap<Name, Order>,
    pub claims: BTreeMap<String, Claim>,
    /// The sealed secrets that the workloads need, by name.
    pub secrets: BTreeMap<String, String>,
    pub managers: BTreeMap<HostId, SocketAddr>,
    /// The hosts whose certificates no longer count.
    pub removed: BTreeSet<HostId>,
    /// The host's own labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// For a manager, every host.
    pub hosts: BTreeMap<HostId, HostRecord>,
    /// For each of the host's volumes that may still be attached to a fenced host, the driver's id of that node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fenced_nodes: BTreeMap<Name, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub stack: Name,
    pub digest: Digest,
    pub revision: Arc<Revision>,
    /// How many tasks this host runs.
    pub count: u32,
    /// How many tasks the whole fleet runs.
    pub total: u32,
    pub release: ReleaseNumber,
    /// The revision is the one that the fleet is going to, and not one that a rollout has yet to replace.
    pub is_target: bool,
    /// The workload is a job that has succeeded with this revision.
    pub is_done: bool,
    /// The proxies of some other hosts that have ready tasks.
    pub peers: Vec<SocketAddr>,
    /// What the ECS API knows of the workload, such as its tags.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation: Option<Arc<serde_json::Value>>,
}

/// Ties a volume, or a folder that a stack writes, to one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub host: HostId,
    /// The volume that can move, if the claim is for one. Any other data is on its host for good.
    pub volume: Option<Name>,
    /// The host is to let go of the volume, and has not yet reported that it has.
    pub is_withdrawn: bool,
}

/// A host's request for newer orders, which is also its sign of life.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Poll {
    pub obeyed: Version,
    /// The `number` of the last report that the host has sent.
    pub report: u64,
    /// The host has booted since it last heard from a leader, so the leader must prove that it still leads.
    pub needs_proof: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PollReply {
    Orders(Arc<Orders>),
    Unchanged,
    /// The leader has no orders yet.
    Wait,
    /// The leader lacks the host's last report, or wants one that has its orders in it.
    NeedsReport {
        with_orders: bool,
    },
    Removed,
}

/// What a host's engine must know of its fleet. It is stored, because the engine goes on without a leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Duties {
    /// The stacks on this host that are the fleet's.
    pub stacks: BTreeSet<Name>,
    /// Where the proxy listens for the other hosts' proxies.
    pub proxy: SocketAddr,
    /// For each service that has tasks anywhere, the proxies to send to.
    pub peers: BTreeMap<Name, Vec<SocketAddr>>,
    pub removed: BTreeSet<HostId>,
    /// The volumes whose claims this host holds.
    pub claims: BTreeSet<Name>,
    /// The last boot in which a leader has confirmed all this.
    pub confirmed_in: Option<BootId>,
    /// As in [`Orders::fenced_nodes`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fenced_nodes: BTreeMap<Name, String>,
}
