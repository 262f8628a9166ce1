//! The messages of CSI v1 that we use, declared from the specification's field numbers. Only numbers and types are on
//! the wire, so messages of one shape share a type. None can be printed: many hold secrets.

use crate::ports::csi::Context;

/// Any message without fields.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Empty {}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Flag {
    #[prost(bool, tag = 1)]
    pub value: bool,
}

/// An enum in a message of its own, as capabilities and access modes are.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Number {
    #[prost(int32, tag = 1)]
    pub value: i32,
}

/// An id in a message of its own.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Text {
    #[prost(string, tag = 1)]
    pub value: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Time {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
    #[prost(int32, tag = 2)]
    pub nanos: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct PluginInfo {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub vendor_version: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Probed {
    #[prost(message, optional, tag = 1)]
    pub ready: Option<Flag>,
}

/// Of a plugin, a controller or a node. Only a plugin has `expansion`.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Capability {
    #[prost(message, optional, tag = 1)]
    pub kind: Option<Number>,
    #[prost(message, optional, tag = 2)]
    pub expansion: Option<Number>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Capabilities {
    #[prost(message, repeated, tag = 1)]
    pub all: Vec<Capability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeInfo {
    #[prost(string, tag = 1)]
    pub node_id: String,
    #[prost(message, optional, tag = 3)]
    pub topology: Option<Topology>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Topology {
    #[prost(btree_map = "string, string", tag = 1)]
    pub segments: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct TopologyRequirement {
    #[prost(message, repeated, tag = 1)]
    pub requisite: Vec<Topology>,
    #[prost(message, repeated, tag = 2)]
    pub preferred: Vec<Topology>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct MountVolume {
    #[prost(string, tag = 1)]
    pub fs_type: String,
    #[prost(string, repeated, tag = 2)]
    pub mount_flags: Vec<String>,
}

/// Exactly one of `block` and `mount` is set.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct VolumeCapability {
    #[prost(message, optional, tag = 1)]
    pub block: Option<Empty>,
    #[prost(message, optional, tag = 2)]
    pub mount: Option<MountVolume>,
    #[prost(message, optional, tag = 3)]
    pub access_mode: Option<Number>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CapacityRange {
    #[prost(int64, tag = 1)]
    pub required_bytes: i64,
    #[prost(int64, tag = 2)]
    pub limit_bytes: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ContentSource {
    #[prost(message, optional, tag = 1)]
    pub snapshot: Option<Text>,
    #[prost(message, optional, tag = 2)]
    pub volume: Option<Text>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CreateVolume {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub capacity: Option<CapacityRange>,
    #[prost(message, repeated, tag = 3)]
    pub capabilities: Vec<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = 4)]
    pub parameters: Context,
    #[prost(btree_map = "string, string", tag = 5)]
    pub secrets: Context,
    #[prost(message, optional, tag = 6)]
    pub source: Option<ContentSource>,
    #[prost(message, optional, tag = 7)]
    pub topology: Option<TopologyRequirement>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Volume {
    #[prost(int64, tag = 1)]
    pub capacity_bytes: i64,
    #[prost(string, tag = 2)]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub context: Context,
    #[prost(message, optional, tag = 4)]
    pub source: Option<ContentSource>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CreatedVolume {
    #[prost(message, optional, tag = 1)]
    pub volume: Option<Volume>,
}

/// Of a volume or a snapshot.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Delete {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Validate {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(message, repeated, tag = 3)]
    pub capabilities: Vec<VolumeCapability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Confirmed {
    #[prost(message, repeated, tag = 2)]
    pub capabilities: Vec<VolumeCapability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Validated {
    #[prost(message, optional, tag = 1)]
    pub confirmed: Option<Confirmed>,
    #[prost(string, tag = 2)]
    pub message: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerPublish {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub node_id: String,
    #[prost(message, optional, tag = 3)]
    pub capability: Option<VolumeCapability>,
    #[prost(bool, tag = 4)]
    pub readonly: bool,
    #[prost(btree_map = "string, string", tag = 5)]
    pub secrets: Context,
    #[prost(btree_map = "string, string", tag = 6)]
    pub volume_context: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerPublished {
    #[prost(btree_map = "string, string", tag = 1)]
    pub publish_context: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerUnpublish {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub node_id: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerExpand {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(message, optional, tag = 2)]
    pub capacity: Option<CapacityRange>,
    #[prost(btree_map = "string, string", tag = 3)]
    pub secrets: Context,
    #[prost(message, optional, tag = 4)]
    pub capability: Option<VolumeCapability>,
}

/// By a controller, or without the second field by a node.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Expanded {
    #[prost(int64, tag = 1)]
    pub capacity_bytes: i64,
    #[prost(bool, tag = 2)]
    pub node_expansion_required: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CreateSnapshot {
    #[prost(string, tag = 1)]
    pub source_volume_id: String,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Snapshot {
    #[prost(int64, tag = 1)]
    pub size_bytes: i64,
    #[prost(string, tag = 2)]
    pub snapshot_id: String,
    #[prost(string, tag = 3)]
    pub source_volume_id: String,
    #[prost(message, optional, tag = 4)]
    pub creation_time: Option<Time>,
    #[prost(bool, tag = 5)]
    pub ready_to_use: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CreatedSnapshot {
    #[prost(message, optional, tag = 1)]
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeStage {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub publish_context: Context,
    #[prost(string, tag = 3)]
    pub staging_path: String,
    #[prost(message, optional, tag = 4)]
    pub capability: Option<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = 5)]
    pub secrets: Context,
    #[prost(btree_map = "string, string", tag = 6)]
    pub volume_context: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodePublish {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub publish_context: Context,
    #[prost(string, tag = 3)]
    pub staging_path: String,
    #[prost(string, tag = 4)]
    pub target_path: String,
    #[prost(message, optional, tag = 5)]
    pub capability: Option<VolumeCapability>,
    #[prost(bool, tag = 6)]
    pub readonly: bool,
    #[prost(btree_map = "string, string", tag = 7)]
    pub secrets: Context,
    #[prost(btree_map = "string, string", tag = 8)]
    pub volume_context: Context,
}

/// To unstage or to unpublish.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeUndo {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub path: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeExpand {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub path: String,
    #[prost(message, optional, tag = 3)]
    pub capacity: Option<CapacityRange>,
    #[prost(string, tag = 4)]
    pub staging_path: String,
    #[prost(message, optional, tag = 5)]
    pub capability: Option<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = 6)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeStats {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub path: String,
    #[prost(string, tag = 3)]
    pub staging_path: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Usage {
    #[prost(int64, tag = 1)]
    pub available: i64,
    #[prost(int64, tag = 2)]
    pub total: i64,
    #[prost(int64, tag = 3)]
    pub used: i64,
    #[prost(int32, tag = 4)]
    pub unit: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Usages {
    #[prost(message, repeated, tag = 1)]
    pub all: Vec<Usage>,
}

/// The numbers of the capabilities, and of the unit of bytes.
pub mod number {
    pub const CONTROLLER_SERVICE: i32 = 1;
    pub const TOPOLOGY: i32 = 2;
    pub const EXPANDS_ONLINE: i32 = 1;
    pub const EXPANDS_OFFLINE: i32 = 2;

    pub const CREATE_DELETE_VOLUME: i32 = 1;
    pub const PUBLISH_UNPUBLISH_VOLUME: i32 = 2;
    pub const CREATE_DELETE_SNAPSHOT: i32 = 5;
    pub const PUBLISH_READONLY: i32 = 8;
    pub const EXPAND_VOLUME: i32 = 9;

    pub const STAGE_UNSTAGE_VOLUME: i32 = 1;
    pub const GET_VOLUME_STATS: i32 = 2;
    pub const NODE_EXPAND_VOLUME: i32 = 3;
    pub const SINGLE_NODE_MULTI_WRITER: i32 = 5;

    pub const BYTES: i32 = 1;
}

impl Capabilities {
    pub fn of(kinds: &[i32]) -> Capabilities {
        Capabilities {
            all: kinds.iter().map(|&value| Capability { kind: Some(Number { value }), expansion: None }).collect(),
        }
    }

    pub fn has(&self, value: i32) -> bool {
        self.all.iter().any(|capability| capability.kind == Some(Number { value }))
    }

    pub fn expands(&self, value: i32) -> bool {
        self.all.iter().any(|capability| capability.expansion == Some(Number { value }))
    }
}
