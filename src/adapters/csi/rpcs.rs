//! Translates the port's calls to the RPCs of the CSI specification, and their responses back.

use std::path::Path;

use prost::Message;

use super::connection::Connection;
use super::wire::{self, Empty, access_mode, controller_rpc, node_rpc, service, unit, volume_expansion};
use crate::model::Usage;
use crate::ports::csi::{Call, Code, CsiError, PluginCapabilities, Reply, Rpc};
use crate::spec::{Access, Role, Size, VolumeMode};

/// Implements [`Csi::probe`](crate::ports::csi::Csi::probe).
pub async fn probe(driver: &mut Connection, identify: bool) -> Result<Option<bool>, CsiError> {
    // A response without `ready` means that the driver is ready.
    let wire::ProbeResponse { ready } = driver.unary("Identity/Probe", Empty {}).await?;
    if ready.is_some_and(|ready| !ready.value) {
        return Ok(None);
    }
    Ok(Some(identify && plugin_capabilities(driver).await?.has_service(service::CONTROLLER_SERVICE)))
}

/// Implements [`Csi::call`](crate::ports::csi::Csi::call).
pub async fn perform(driver: &mut Connection, call: Call) -> Result<Reply, CsiError> {
    let volume_capability = Some(volume_capability(&call));
    let Call { rpc, name, id: volume_id, volume, capabilities, volume_context, publish_context, staging, secrets } =
        call;
    let staging_target_path = staging.as_deref().map(path_text).unwrap_or_default();
    let capacity_range = volume.size.map(|size| wire::CapacityRange { required_bytes: size.0, limit_bytes: 0 });
    match rpc {
        Rpc::Describe(Role::Controller) => describe_controller(driver, capabilities).await.map(Reply::Described),
        Rpc::Describe(_) => describe_node(driver, capabilities).await.map(Reply::Described),
        Rpc::Create { snapshot } => {
            let volume_content_source = snapshot.map(|snapshot_id| wire::VolumeContentSource {
                snapshot: Some(wire::SnapshotSource { snapshot_id }),
                volume: None,
            });
            let accessibility_requirements = capabilities.topology.map(|segments| {
                let this_node = vec![wire::Topology { segments }];
                wire::TopologyRequirement { requisite: this_node.clone(), preferred: this_node }
            });
            let request = wire::CreateVolumeRequest {
                name,
                capacity_range,
                volume_capabilities: volume_capability.into_iter().collect(),
                parameters: volume.parameters.clone(),
                secrets,
                volume_content_source,
                accessibility_requirements,
            };
            let wire::CreateVolumeResponse { volume } = driver.unary("Controller/CreateVolume", request).await?;
            let created = volume.filter(|volume| !volume.volume_id.is_empty()).ok_or_else(missing_id)?;
            // A capacity of zero means that the driver does not know it.
            let size = if created.capacity_bytes > 0 { Some(Size(created.capacity_bytes)) } else { None };
            Ok(Reply::Created { id: created.volume_id, context: created.volume_context, size })
        }
        Rpc::Delete => send(driver, "Controller/DeleteVolume", wire::DeleteVolumeRequest { volume_id, secrets }).await,
        Rpc::Attach { node: node_id } => {
            let request = wire::ControllerPublishVolumeRequest {
                volume_id,
                node_id,
                volume_capability,
                readonly: volume.access.is_read_only() && capabilities.attaches_read_only,
                secrets,
                volume_context,
            };
            let wire::ControllerPublishVolumeResponse { publish_context } =
                driver.unary("Controller/ControllerPublishVolume", request).await?;
            Ok(Reply::Attached(publish_context))
        }
        Rpc::Detach { node: node_id } => {
            let request = wire::ControllerUnpublishVolumeRequest { volume_id, node_id, secrets };
            send(driver, "Controller/ControllerUnpublishVolume", request).await
        }
        Rpc::Stage => {
            let request = wire::NodeStageVolumeRequest {
                volume_id,
                publish_context,
                staging_target_path,
                volume_capability,
                secrets,
                volume_context,
            };
            send(driver, "Node/NodeStageVolume", request).await
        }
        Rpc::Unstage => {
            let request = wire::NodeUnstageVolumeRequest { volume_id, staging_target_path };
            send(driver, "Node/NodeUnstageVolume", request).await
        }
        Rpc::Publish { target, read_only } => {
            let request = wire::NodePublishVolumeRequest {
                volume_id,
                publish_context,
                staging_target_path,
                target_path: path_text(&target),
                volume_capability,
                readonly: read_only,
                secrets,
                volume_context,
            };
            send(driver, "Node/NodePublishVolume", request).await
        }
        Rpc::Unpublish { target } => {
            let request = wire::NodeUnpublishVolumeRequest { volume_id, target_path: path_text(&target) };
            send(driver, "Node/NodeUnpublishVolume", request).await
        }
        Rpc::Expand => {
            let request = wire::ControllerExpandVolumeRequest { volume_id, capacity_range, secrets, volume_capability };
            let wire::ControllerExpandVolumeResponse { capacity_bytes, node_expansion_required } =
                driver.unary("Controller/ControllerExpandVolume", request).await?;
            Ok(Reply::Expanded { size: Size(capacity_bytes), also_on_node: node_expansion_required })
        }
        Rpc::ExpandOnNode { path } => {
            let request = wire::NodeExpandVolumeRequest {
                volume_id,
                volume_path: path_text(&path),
                capacity_range,
                staging_target_path,
                volume_capability,
                secrets,
            };
            send(driver, "Node/NodeExpandVolume", request).await
        }
        Rpc::Snapshot { name } => {
            let request = wire::CreateSnapshotRequest { source_volume_id: volume_id, name, secrets };
            let wire::CreateSnapshotResponse { snapshot } = driver.unary("Controller/CreateSnapshot", request).await?;
            let created = snapshot.filter(|snapshot| !snapshot.snapshot_id.is_empty()).ok_or_else(missing_id)?;
            Ok(Reply::SnapshotCreated { id: created.snapshot_id, is_ready: created.ready_to_use })
        }
        Rpc::DeleteSnapshot { id: snapshot_id } => {
            send(driver, "Controller/DeleteSnapshot", wire::DeleteSnapshotRequest { snapshot_id, secrets }).await
        }
        Rpc::Measure { path } => {
            let request =
                wire::NodeGetVolumeStatsRequest { volume_id, volume_path: path_text(&path), staging_target_path };
            let wire::NodeGetVolumeStatsResponse { usage } = driver.unary("Node/NodeGetVolumeStats", request).await?;
            let bytes = usage.into_iter().find(|usage| usage.unit == unit::BYTES);
            Ok(Reply::Measured(bytes.map(|bytes| Usage { used: Size(bytes.used), total: Size(bytes.total) })))
        }
    }
}

/// Makes a call whose response has no field that the agent uses.
async fn send(driver: &mut Connection, method: &str, request: impl Message + 'static) -> Result<Reply, CsiError> {
    let Empty {} = driver.unary(method, request).await?;
    Ok(Reply::Done)
}

async fn plugin_capabilities(driver: &mut Connection) -> Result<wire::GetPluginCapabilitiesResponse, CsiError> {
    driver.unary("Identity/GetPluginCapabilities", Empty {}).await
}

/// Returns `known`, updated with the capabilities of the controller service.
async fn describe_controller(
    driver: &mut Connection,
    known: PluginCapabilities,
) -> Result<PluginCapabilities, CsiError> {
    let controller: wire::ControllerGetCapabilitiesResponse =
        driver.unary("Controller/ControllerGetCapabilities", Empty {}).await?;
    Ok(PluginCapabilities {
        creates: controller.has(controller_rpc::CREATE_DELETE_VOLUME),
        attaches: controller.has(controller_rpc::PUBLISH_UNPUBLISH_VOLUME),
        attaches_read_only: controller.has(controller_rpc::PUBLISH_READONLY),
        expands: controller.has(controller_rpc::EXPAND_VOLUME),
        snapshots: controller.has(controller_rpc::CREATE_DELETE_SNAPSHOT),
        ..known
    })
}

/// Returns `known`, updated with the capabilities of the plugin and its node service, and with the node's information.
async fn describe_node(driver: &mut Connection, known: PluginCapabilities) -> Result<PluginCapabilities, CsiError> {
    let plugin = plugin_capabilities(driver).await?;
    let node: wire::NodeGetCapabilitiesResponse = driver.unary("Node/NodeGetCapabilities", Empty {}).await?;
    let info = match driver.unary("Node/NodeGetInfo", Empty {}).await {
        Err(error) if error.code == Code::Unimplemented => wire::NodeGetInfoResponse::default(),
        info => info?,
    };
    let topology = match info.accessible_topology {
        Some(topology) if plugin.has_service(service::VOLUME_ACCESSIBILITY_CONSTRAINTS) => Some(topology.segments),
        _ => None,
    };
    Ok(PluginCapabilities {
        has_controller: plugin.has_service(service::CONTROLLER_SERVICE),
        expands_offline_only: plugin.has_expansion(volume_expansion::OFFLINE)
            && !plugin.has_expansion(volume_expansion::ONLINE),
        node_id: if info.node_id.is_empty() { None } else { Some(info.node_id) },
        topology,
        stages: node.has(node_rpc::STAGE_UNSTAGE_VOLUME),
        measures: node.has(node_rpc::GET_VOLUME_STATS),
        expands_on_node: node.has(node_rpc::EXPAND_VOLUME),
        has_single_node_multi_writer: node.has(node_rpc::SINGLE_NODE_MULTI_WRITER),
        ..known
    })
}

/// Describes how the volume is used. A plugin that lacks the two newer single-node modes gets the older, general one.
fn volume_capability(Call { volume, capabilities, .. }: &Call) -> wire::VolumeCapability {
    let mode = match volume.access {
        Access::SingleNodeSingleWriter if capabilities.has_single_node_multi_writer => {
            access_mode::SINGLE_NODE_SINGLE_WRITER
        }
        Access::SingleNodeMultiWriter if capabilities.has_single_node_multi_writer => {
            access_mode::SINGLE_NODE_MULTI_WRITER
        }
        Access::SingleNodeWriter | Access::SingleNodeSingleWriter | Access::SingleNodeMultiWriter => {
            access_mode::SINGLE_NODE_WRITER
        }
        Access::SingleNodeReaderOnly => access_mode::SINGLE_NODE_READER_ONLY,
        Access::MultiNodeReaderOnly => access_mode::MULTI_NODE_READER_ONLY,
        Access::MultiNodeSingleWriter => access_mode::MULTI_NODE_SINGLE_WRITER,
        Access::MultiNodeMultiWriter => access_mode::MULTI_NODE_MULTI_WRITER,
    };
    let access_mode = Some(wire::AccessMode { mode });
    match volume.form {
        VolumeMode::Block => wire::VolumeCapability { block: Some(wire::BlockVolume {}), mount: None, access_mode },
        VolumeMode::Filesystem => {
            let fs_type = volume.fs_type.clone().unwrap_or_default();
            let mount = wire::MountVolume { fs_type, mount_flags: volume.mount_flags.clone() };
            wire::VolumeCapability { block: None, mount: Some(mount), access_mode }
        }
    }
}

fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn missing_id() -> CsiError {
    CsiError::new(Code::Internal, "its answer has no id")
}
