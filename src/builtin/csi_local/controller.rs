//! The Controller service, which creates, expands and deletes volumes and snapshots.

use tonic::Status;

use super::data_dir::{DataDir, Metadata, id_for};
use super::{RpcResult, missing};
use crate::adapters::csi::wire::{self, Empty};

/// Creates a volume. A repeated call returns the existing volume, if its source and size suit the request.
pub fn create_volume(data_dir: &DataDir, request: wire::CreateVolumeRequest) -> RpcResult<wire::CreateVolumeResponse> {
    let volume_id = id_for(&request.name)?;
    if request.volume_capabilities.is_empty() {
        return Err(missing("a capability"));
    }
    if let Some(key) = request.parameters.keys().next() {
        return Err(Status::invalid_argument(format!("csi-local takes no parameters, and got {key:?}")));
    }
    if request.volume_capabilities.iter().any(|capability| capability.block.is_some()) {
        return Err(Status::invalid_argument("csi-local makes folders, not block volumes"));
    }
    let source = request.volume_content_source.clone().unwrap_or_default();
    if source.volume.is_some() {
        return Err(Status::invalid_argument("csi-local does not clone; restore a snapshot"));
    }
    let snapshot_id = source.snapshot.map(|snapshot| snapshot.snapshot_id);
    let wire::CapacityRange { required_bytes, limit_bytes } = request.capacity_range.unwrap_or_default();

    let volume = data_dir.volume(&volume_id)?;
    let capacity_bytes = if let Some(existing) = volume.find_metadata()? {
        let size_fits = existing.bytes >= required_bytes && (limit_bytes == 0 || existing.bytes <= limit_bytes);
        if existing.source != snapshot_id || !size_fits {
            return Err(Status::already_exists("a volume of this name exists, with another size or source"));
        }
        existing.bytes
    } else {
        let snapshot = snapshot_id.as_deref().map(|id| data_dir.snapshot(id)).transpose()?;
        let snapshot_bytes = match &snapshot {
            Some(snapshot) => snapshot.metadata()?.bytes,
            None => 0,
        };
        let bytes = snapshot_bytes.max(required_bytes);
        volume.create(&Metadata::new(bytes, snapshot_id), snapshot.as_ref())?;
        bytes
    };
    let content_source = request.volume_content_source;
    let volume = wire::Volume { capacity_bytes, volume_id, volume_context: Default::default(), content_source };
    Ok(wire::CreateVolumeResponse { volume: Some(volume) })
}

pub fn delete_volume(data_dir: &DataDir, request: wire::DeleteVolumeRequest) -> RpcResult<Empty> {
    data_dir.volume(&request.volume_id)?.delete()?;
    Ok(Empty {})
}

pub fn validate_capabilities(
    data_dir: &DataDir,
    request: wire::ValidateVolumeCapabilitiesRequest,
) -> RpcResult<wire::ValidateVolumeCapabilitiesResponse> {
    let wire::ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities } = request;
    if volume_capabilities.is_empty() {
        return Err(missing("a capability"));
    }
    data_dir.volume(&volume_id)?.metadata()?;
    let mut response = wire::ValidateVolumeCapabilitiesResponse::default();
    if volume_capabilities.iter().all(|capability| capability.mount.is_some()) {
        response.confirmed = Some(wire::Confirmed { volume_capabilities });
    } else {
        response.message = "it is a folder, not a block volume".to_owned();
    }
    Ok(response)
}

pub fn expand_volume(
    data_dir: &DataDir,
    request: wire::ControllerExpandVolumeRequest,
) -> RpcResult<wire::ControllerExpandVolumeResponse> {
    let volume = data_dir.volume(&request.volume_id)?;
    let required_bytes = request.capacity_range.ok_or_else(|| missing("a capacity"))?.required_bytes;
    let mut metadata = volume.metadata()?;
    metadata.bytes = metadata.bytes.max(required_bytes);
    volume.write_metadata(&metadata)?;
    Ok(wire::ControllerExpandVolumeResponse { capacity_bytes: metadata.bytes, node_expansion_required: false })
}

/// Copies a volume. A repeated call returns the existing snapshot, if that is of the same volume.
pub fn create_snapshot(
    data_dir: &DataDir,
    request: wire::CreateSnapshotRequest,
) -> RpcResult<wire::CreateSnapshotResponse> {
    let snapshot_id = id_for(&request.name)?;
    let source_volume_id = request.source_volume_id;
    let snapshot = data_dir.snapshot(&snapshot_id)?;
    let volume = data_dir.volume(&source_volume_id)?;
    if snapshot.find_metadata()?.is_none() {
        snapshot.create(&Metadata::new(volume.metadata()?.bytes, Some(source_volume_id.clone())), Some(&volume))?;
    }
    let metadata = snapshot.metadata()?;
    if metadata.source.as_ref() != Some(&source_volume_id) {
        return Err(Status::already_exists("a snapshot of this name is of another volume"));
    }
    let snapshot = wire::Snapshot {
        size_bytes: metadata.bytes,
        snapshot_id,
        source_volume_id,
        creation_time: Some(wire::Timestamp { seconds: metadata.created_at, nanos: 0 }),
        ready_to_use: true,
    };
    Ok(wire::CreateSnapshotResponse { snapshot: Some(snapshot) })
}

pub fn delete_snapshot(data_dir: &DataDir, request: wire::DeleteSnapshotRequest) -> RpcResult<Empty> {
    data_dir.snapshot(&request.snapshot_id)?.delete()?;
    Ok(Empty {})
}
