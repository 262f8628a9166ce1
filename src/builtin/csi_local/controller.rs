//! Makes, copies and deletes the folders.

use std::time::UNIX_EPOCH;

use tonic::Status;

use super::Answer;
use super::data_dir::{DataDir, Label, id_for};
use crate::adapters::csi::wire;
use crate::adapters::csi::wire::Empty;

fn label(bytes: i64, source: Option<String>) -> Label {
    Label { bytes, source, made_at: UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs().cast_signed()) }
}

fn some<T>(field: &str, items: &[T]) -> Answer<()> {
    if items.is_empty() { Err(Status::invalid_argument(format!("{field} is required"))) } else { Ok(()) }
}

pub fn create(shelf: &DataDir, request: wire::CreateVolume) -> Answer<wire::CreatedVolume> {
    let volume_id = id_for(&request.name)?;
    some("a capability", &request.capabilities)?;
    if let Some(key) = request.parameters.keys().next() {
        return Err(Status::invalid_argument(format!("csi-local takes no parameters, and got {key:?}")));
    }
    if request.capabilities.iter().any(|capability| capability.block.is_some()) {
        return Err(Status::invalid_argument("csi-local makes folders, not block volumes"));
    }
    if request.source.as_ref().is_some_and(|source| source.volume.is_some()) {
        return Err(Status::invalid_argument("csi-local does not clone; restore a snapshot"));
    }
    let wire::CapacityRange { required_bytes, limit_bytes } = request.capacity.unwrap_or_default();
    let (volume, source) =
        (shelf.volume(&volume_id)?, request.source.as_ref().and_then(|it| Some(it.snapshot.as_ref()?.value.clone())));
    let capacity_bytes = match volume.find()? {
        Some(known)
            if known.source == source
                && known.bytes >= required_bytes
                && (limit_bytes == 0 || known.bytes <= limit_bytes) =>
        {
            known.bytes
        }
        Some(_) => return Err(Status::already_exists("a volume of this name exists, with another size or source")),
        None => {
            let snapshot = source.as_deref().map(|id| shelf.snapshot(id)).transpose()?;
            let bytes = snapshot
                .as_ref()
                .map(|snapshot| snapshot.label())
                .transpose()?
                .map_or(0, |it| it.bytes)
                .max(required_bytes);
            volume.make(&label(bytes, source), snapshot.as_ref())?;
            bytes
        }
    };
    let volume = wire::Volume { capacity_bytes, volume_id, context: Default::default(), source: request.source };
    Ok(wire::CreatedVolume { volume: Some(volume) })
}

pub fn delete(shelf: &DataDir, request: wire::Delete) -> Answer<Empty> {
    Ok(shelf.volume(&request.id)?.delete().map(|()| Empty {})?)
}

pub fn validate(
    shelf: &DataDir,
    wire::Validate { volume_id, capabilities }: wire::Validate,
) -> Answer<wire::Validated> {
    some("a capability", &capabilities)?;
    shelf.volume(&volume_id)?.label()?;
    let is_folder = capabilities.iter().all(|capability| capability.mount.is_some());
    let message = if is_folder { "" } else { "it is a folder, not a block volume" }.to_owned();
    Ok(wire::Validated { confirmed: is_folder.then_some(wire::Confirmed { capabilities }), message })
}

pub fn expand(shelf: &DataDir, request: wire::ControllerExpand) -> Answer<wire::Expanded> {
    let volume = shelf.volume(&request.volume_id)?;
    let wanted = request.capacity.ok_or_else(|| Status::invalid_argument("a capacity is required"))?.required_bytes;
    let mut label = volume.label()?;
    label.bytes = label.bytes.max(wanted);
    volume.relabel(&label)?;
    Ok(wire::Expanded { capacity_bytes: label.bytes, node_expansion_required: false })
}

pub fn snapshot(shelf: &DataDir, request: wire::CreateSnapshot) -> Answer<wire::CreatedSnapshot> {
    let (snapshot_id, source_volume_id) = (id_for(&request.name)?, request.source_volume_id);
    let (snapshot, volume) = (shelf.snapshot(&snapshot_id)?, shelf.volume(&source_volume_id)?);
    if snapshot.find()?.is_none() {
        snapshot.make(&label(volume.label()?.bytes, Some(source_volume_id.clone())), Some(&volume))?;
    }
    let Label { bytes: size_bytes, source, made_at: seconds } = snapshot.label()?;
    if source.as_ref() != Some(&source_volume_id) {
        return Err(Status::already_exists("a snapshot of this name is of another volume"));
    }
    let creation_time = Some(wire::Time { seconds, nanos: 0 });
    Ok(wire::CreatedSnapshot {
        snapshot: Some(wire::Snapshot { size_bytes, snapshot_id, source_volume_id, creation_time, ready_to_use: true }),
    })
}

pub fn delete_snapshot(shelf: &DataDir, request: wire::Delete) -> Answer<Empty> {
    Ok(shelf.snapshot(&request.id)?.delete().map(|()| Empty {})?)
}
