//! The messages of CSI v1 that Longshore uses, with the specification's names and field numbers.
//!
//! Fields that Longshore neither sends nor reads are left out. No message implements `Debug`, because many of them
//! contain secrets.

use crate::ports::csi::Context;

// Common types.

/// Stands for each request and response that has no field that Longshore uses.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Empty {}

/// `google.protobuf.BoolValue`.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct BoolValue {
    #[prost(bool, tag = 1)]
    pub value: bool,
}

/// `google.protobuf.Timestamp`.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Timestamp {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
    #[prost(int32, tag = 2)]
    pub nanos: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Topology {
    #[prost(btree_map = "string, string", tag = 1)]
    pub segments: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CapacityRange {
    #[prost(int64, tag = 1)]
    pub required_bytes: i64,
    #[prost(int64, tag = 2)]
    pub limit_bytes: i64,
}

/// Exactly one of `block` and `mount` is set.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct VolumeCapability {
    #[prost(message, optional, tag = 1)]
    pub block: Option<BlockVolume>,
    #[prost(message, optional, tag = 2)]
    pub mount: Option<MountVolume>,
    #[prost(message, optional, tag = 3)]
    pub access_mode: Option<AccessMode>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct BlockVolume {}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct MountVolume {
    #[prost(string, tag = 1)]
    pub fs_type: String,
    #[prost(string, repeated, tag = 2)]
    pub mount_flags: Vec<String>,
}

/// `mode` is one of [`access_mode`].
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct AccessMode {
    #[prost(int32, tag = 1)]
    pub mode: i32,
}

// The Identity service.

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct GetPluginInfoResponse {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub vendor_version: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ProbeResponse {
    #[prost(message, optional, tag = 1)]
    pub ready: Option<BoolValue>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct GetPluginCapabilitiesResponse {
    #[prost(message, repeated, tag = 1)]
    pub capabilities: Vec<PluginCapability>,
}

/// Exactly one field is set.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct PluginCapability {
    #[prost(message, optional, tag = 1)]
    pub service: Option<Service>,
    #[prost(message, optional, tag = 2)]
    pub volume_expansion: Option<VolumeExpansion>,
}

/// `type` is one of [`service`].
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Service {
    #[prost(int32, tag = 1)]
    pub r#type: i32,
}

/// `type` is one of [`volume_expansion`].
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct VolumeExpansion {
    #[prost(int32, tag = 1)]
    pub r#type: i32,
}

// The Controller service.

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerGetCapabilitiesResponse {
    #[prost(message, repeated, tag = 1)]
    pub capabilities: Vec<ControllerServiceCapability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerServiceCapability {
    #[prost(message, optional, tag = 1)]
    pub rpc: Option<ControllerRpc>,
}

/// `ControllerServiceCapability.RPC`. `type` is one of [`controller_rpc`].
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerRpc {
    #[prost(int32, tag = 1)]
    pub r#type: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CreateVolumeRequest {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub capacity_range: Option<CapacityRange>,
    #[prost(message, repeated, tag = 3)]
    pub volume_capabilities: Vec<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = 4)]
    pub parameters: Context,
    #[prost(btree_map = "string, string", tag = 5)]
    pub secrets: Context,
    #[prost(message, optional, tag = 6)]
    pub volume_content_source: Option<VolumeContentSource>,
    #[prost(message, optional, tag = 7)]
    pub accessibility_requirements: Option<TopologyRequirement>,
}

/// Exactly one field is set.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct VolumeContentSource {
    #[prost(message, optional, tag = 1)]
    pub snapshot: Option<SnapshotSource>,
    #[prost(message, optional, tag = 2)]
    pub volume: Option<VolumeSource>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct SnapshotSource {
    #[prost(string, tag = 1)]
    pub snapshot_id: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct VolumeSource {
    #[prost(string, tag = 1)]
    pub volume_id: String,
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
pub struct CreateVolumeResponse {
    #[prost(message, optional, tag = 1)]
    pub volume: Option<Volume>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Volume {
    #[prost(int64, tag = 1)]
    pub capacity_bytes: i64,
    #[prost(string, tag = 2)]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub volume_context: Context,
    #[prost(message, optional, tag = 4)]
    pub content_source: Option<VolumeContentSource>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct DeleteVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ValidateVolumeCapabilitiesRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(message, repeated, tag = 3)]
    pub volume_capabilities: Vec<VolumeCapability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ValidateVolumeCapabilitiesResponse {
    #[prost(message, optional, tag = 1)]
    pub confirmed: Option<Confirmed>,
    #[prost(string, tag = 2)]
    pub message: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Confirmed {
    #[prost(message, repeated, tag = 2)]
    pub volume_capabilities: Vec<VolumeCapability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerPublishVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub node_id: String,
    #[prost(message, optional, tag = 3)]
    pub volume_capability: Option<VolumeCapability>,
    #[prost(bool, tag = 4)]
    pub readonly: bool,
    #[prost(btree_map = "string, string", tag = 5)]
    pub secrets: Context,
    #[prost(btree_map = "string, string", tag = 6)]
    pub volume_context: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerPublishVolumeResponse {
    #[prost(btree_map = "string, string", tag = 1)]
    pub publish_context: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerUnpublishVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub node_id: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerExpandVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(message, optional, tag = 2)]
    pub capacity_range: Option<CapacityRange>,
    #[prost(btree_map = "string, string", tag = 3)]
    pub secrets: Context,
    #[prost(message, optional, tag = 4)]
    pub volume_capability: Option<VolumeCapability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct ControllerExpandVolumeResponse {
    #[prost(int64, tag = 1)]
    pub capacity_bytes: i64,
    #[prost(bool, tag = 2)]
    pub node_expansion_required: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CreateSnapshotRequest {
    #[prost(string, tag = 1)]
    pub source_volume_id: String,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CreateSnapshotResponse {
    #[prost(message, optional, tag = 1)]
    pub snapshot: Option<Snapshot>,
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
    pub creation_time: Option<Timestamp>,
    #[prost(bool, tag = 5)]
    pub ready_to_use: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct DeleteSnapshotRequest {
    #[prost(string, tag = 1)]
    pub snapshot_id: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub secrets: Context,
}

// The Node service.

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeGetCapabilitiesResponse {
    #[prost(message, repeated, tag = 1)]
    pub capabilities: Vec<NodeServiceCapability>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeServiceCapability {
    #[prost(message, optional, tag = 1)]
    pub rpc: Option<NodeRpc>,
}

/// `NodeServiceCapability.RPC`. `type` is one of [`node_rpc`].
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeRpc {
    #[prost(int32, tag = 1)]
    pub r#type: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeGetInfoResponse {
    #[prost(string, tag = 1)]
    pub node_id: String,
    #[prost(message, optional, tag = 3)]
    pub accessible_topology: Option<Topology>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeStageVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub publish_context: Context,
    #[prost(string, tag = 3)]
    pub staging_target_path: String,
    #[prost(message, optional, tag = 4)]
    pub volume_capability: Option<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = 5)]
    pub secrets: Context,
    #[prost(btree_map = "string, string", tag = 6)]
    pub volume_context: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeUnstageVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub staging_target_path: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodePublishVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub publish_context: Context,
    #[prost(string, tag = 3)]
    pub staging_target_path: String,
    #[prost(string, tag = 4)]
    pub target_path: String,
    #[prost(message, optional, tag = 5)]
    pub volume_capability: Option<VolumeCapability>,
    #[prost(bool, tag = 6)]
    pub readonly: bool,
    #[prost(btree_map = "string, string", tag = 7)]
    pub secrets: Context,
    #[prost(btree_map = "string, string", tag = 8)]
    pub volume_context: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeUnpublishVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub target_path: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeExpandVolumeRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub volume_path: String,
    #[prost(message, optional, tag = 3)]
    pub capacity_range: Option<CapacityRange>,
    #[prost(string, tag = 4)]
    pub staging_target_path: String,
    #[prost(message, optional, tag = 5)]
    pub volume_capability: Option<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = 6)]
    pub secrets: Context,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeGetVolumeStatsRequest {
    #[prost(string, tag = 1)]
    pub volume_id: String,
    #[prost(string, tag = 2)]
    pub volume_path: String,
    #[prost(string, tag = 3)]
    pub staging_target_path: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct NodeGetVolumeStatsResponse {
    #[prost(message, repeated, tag = 1)]
    pub usage: Vec<VolumeUsage>,
}

/// `unit` is one of [`unit`].
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct VolumeUsage {
    #[prost(int64, tag = 1)]
    pub available: i64,
    #[prost(int64, tag = 2)]
    pub total: i64,
    #[prost(int64, tag = 3)]
    pub used: i64,
    #[prost(int32, tag = 4)]
    pub unit: i32,
}

// The values of the specification's enums.

/// `VolumeCapability.AccessMode.Mode`.
pub mod access_mode {
    pub const SINGLE_NODE_WRITER: i32 = 1;
    pub const SINGLE_NODE_READER_ONLY: i32 = 2;
    pub const MULTI_NODE_READER_ONLY: i32 = 3;
    pub const MULTI_NODE_SINGLE_WRITER: i32 = 4;
    pub const MULTI_NODE_MULTI_WRITER: i32 = 5;
    pub const SINGLE_NODE_SINGLE_WRITER: i32 = 6;
    pub const SINGLE_NODE_MULTI_WRITER: i32 = 7;
}

/// `PluginCapability.Service.Type`.
pub mod service {
    pub const CONTROLLER_SERVICE: i32 = 1;
    pub const VOLUME_ACCESSIBILITY_CONSTRAINTS: i32 = 2;
}

/// `PluginCapability.VolumeExpansion.Type`.
pub mod volume_expansion {
    pub const ONLINE: i32 = 1;
    pub const OFFLINE: i32 = 2;
}

/// `ControllerServiceCapability.RPC.Type`.
pub mod controller_rpc {
    pub const CREATE_DELETE_VOLUME: i32 = 1;
    pub const PUBLISH_UNPUBLISH_VOLUME: i32 = 2;
    pub const CREATE_DELETE_SNAPSHOT: i32 = 5;
    pub const PUBLISH_READONLY: i32 = 8;
    pub const EXPAND_VOLUME: i32 = 9;
}

/// `NodeServiceCapability.RPC.Type`.
pub mod node_rpc {
    pub const STAGE_UNSTAGE_VOLUME: i32 = 1;
    pub const GET_VOLUME_STATS: i32 = 2;
    pub const EXPAND_VOLUME: i32 = 3;
    pub const SINGLE_NODE_MULTI_WRITER: i32 = 5;
}

/// `VolumeUsage.Unit`.
pub mod unit {
    pub const BYTES: i32 = 1;
}

impl GetPluginCapabilitiesResponse {
    pub fn has_service(&self, r#type: i32) -> bool {
        self.capabilities.iter().any(|capability| capability.service == Some(Service { r#type }))
    }

    pub fn has_expansion(&self, r#type: i32) -> bool {
        self.capabilities.iter().any(|capability| capability.volume_expansion == Some(VolumeExpansion { r#type }))
    }
}

impl ControllerGetCapabilitiesResponse {
    pub fn of(types: &[i32]) -> Self {
        let capability = |&r#type| ControllerServiceCapability { rpc: Some(ControllerRpc { r#type }) };
        Self { capabilities: types.iter().map(capability).collect() }
    }

    pub fn has(&self, r#type: i32) -> bool {
        self.capabilities.iter().any(|capability| capability.rpc == Some(ControllerRpc { r#type }))
    }
}

impl NodeGetCapabilitiesResponse {
    pub fn of(types: &[i32]) -> Self {
        let capability = |&r#type| NodeServiceCapability { rpc: Some(NodeRpc { r#type }) };
        Self { capabilities: types.iter().map(capability).collect() }
    }

    pub fn has(&self, r#type: i32) -> bool {
        self.capabilities.iter().any(|capability| capability.rpc == Some(NodeRpc { r#type }))
    }
}
