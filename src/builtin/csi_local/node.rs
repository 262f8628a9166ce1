//! The Node service, which mounts and unmounts volumes. Its only state is the mount table, so a restarted driver can
//! unmount what an earlier one mounted.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, UnmountFlags};
use tonic::Status;

use super::data_dir::{DataDir, disk_usage};
use super::{RpcResult, missing, required};
use crate::adapters::csi::wire::{self, Empty, unit};
use crate::adapters::linux::is_mounted;
use crate::ports::csi::Context;

pub fn stage(data_dir: &DataDir, request: wire::NodeStageVolumeRequest) -> RpcResult<Empty> {
    let volume = data_dir.volume(&request.volume_id)?;
    let staging = required_path("the staging path", &request.staging_target_path)?;
    if let Some(flags) = mount_flags(request.volume_capability)? {
        volume.metadata()?;
        bind(&volume.data(), &staging, flags)?;
    } else {
        // A block volume needs no staging, so its device is only checked.
        device(&request.publish_context)?;
    }
    Ok(Empty {})
}

pub fn unstage(_: &DataDir, request: wire::NodeUnstageVolumeRequest) -> RpcResult<Empty> {
    required("the volume's id", &request.volume_id)?;
    unmount_all(&required_path("the staging path", &request.staging_target_path)?)?;
    Ok(Empty {})
}

pub fn publish(data_dir: &DataDir, request: wire::NodePublishVolumeRequest) -> RpcResult<Empty> {
    let volume = data_dir.volume(&request.volume_id)?;
    let target = required_path("the target path", &request.target_path)?;
    if let Some(flags) = mount_flags(request.volume_capability)? {
        volume.metadata()?;
        let staging = Path::new(&request.staging_target_path);
        if !is_mounted(staging)? {
            return Err(Status::failed_precondition("the volume is not staged"));
        }
        fs::create_dir_all(&target)?;
        // A plain bind mount inherits the flags of the staging mount.
        bind(staging, &target, if request.readonly { flags | MountFlags::RDONLY } else { MountFlags::empty() })?;
    } else {
        let device = device(&request.publish_context)?;
        if !target.exists() {
            File::create(&target)?;
        }
        bind(device, &target, MountFlags::empty())?;
    }
    Ok(Empty {})
}

pub fn unpublish(_: &DataDir, request: wire::NodeUnpublishVolumeRequest) -> RpcResult<Empty> {
    required("the volume's id", &request.volume_id)?;
    let target = required_path("the target path", &request.target_path)?;
    unmount_all(&target)?;
    match fs::symlink_metadata(&target) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir(target)?,
        Ok(_) => fs::remove_file(target)?,
        Err(_) => {}
    }
    Ok(Empty {})
}

pub fn volume_stats(
    data_dir: &DataDir,
    request: wire::NodeGetVolumeStatsRequest,
) -> RpcResult<wire::NodeGetVolumeStatsResponse> {
    let volume = data_dir.volume(&request.volume_id)?;
    let path = required_path("the volume's path", &request.volume_path)?;
    let total = volume.metadata()?.bytes;
    if !is_mounted(&path)? {
        return Err(Status::not_found("the volume is not mounted there"));
    }
    let used = disk_usage(&volume.data());
    let usage = wire::VolumeUsage { available: (total - used).max(0), total, used, unit: unit::BYTES };
    Ok(wire::NodeGetVolumeStatsResponse { usage: vec![usage] })
}

fn required_path(field: &str, text: &str) -> RpcResult<PathBuf> {
    required(field, text).map(PathBuf::from)
}

/// Parses the capability's mount flags. The result is `None` for a block volume.
fn mount_flags(capability: Option<wire::VolumeCapability>) -> RpcResult<Option<MountFlags>> {
    let Some(mount) = capability.ok_or_else(|| missing("a capability"))?.mount else { return Ok(None) };
    let mut flags = MountFlags::empty();
    for flag in &mount.mount_flags {
        flags |= match flag.as_str() {
            "ro" => MountFlags::RDONLY,
            "noatime" => MountFlags::NOATIME,
            "nodev" => MountFlags::NODEV,
            "noexec" => MountFlags::NOEXEC,
            "nosuid" => MountFlags::NOSUID,
            _ => {
                let message = "csi-local knows only the mount flags ro, noatime, nodev, noexec and nosuid";
                return Err(Status::invalid_argument(message));
            }
        };
    }
    Ok(Some(flags))
}

/// Returns a block volume's device, which must exist in the driver's container.
fn device(publish_context: &Context) -> RpcResult<&Path> {
    match publish_context.get("devicePath").map(Path::new) {
        Some(path) if path.exists() => Ok(path),
        _ => {
            Err(Status::failed_precondition("a block volume takes `volume attach`, and its device among the driver's"))
        }
    }
}

/// Bind-mounts `source` at `target` with `flags`, unless `target` is already mounted.
fn bind(source: &Path, target: &Path, flags: MountFlags) -> io::Result<()> {
    if is_mounted(target)? {
        return Ok(());
    }
    if flags.is_empty() {
        return Ok(rustix::mount::mount_bind(source, target)?);
    }
    // A remount does not propagate to the host, but a new bind mount inherits the flags of its source. So the flags are
    // set on a temporary private mount, and that mount is bound at the target.
    let temporary = std::env::temp_dir().join("csi-local-detour");
    fs::create_dir_all(&temporary)?;
    rustix::mount::mount_bind(source, &temporary)?;
    let outcome = rustix::mount::mount_remount(&temporary, flags | MountFlags::BIND, "")
        .and_then(|()| rustix::mount::mount_bind(&temporary, target));
    rustix::mount::unmount(&temporary, UnmountFlags::DETACH)?;
    Ok(outcome?)
}

/// Unmounts every mount that is stacked at `target`.
fn unmount_all(target: &Path) -> io::Result<()> {
    while is_mounted(target)? {
        rustix::mount::unmount(target, UnmountFlags::NOFOLLOW)?;
    }
    Ok(())
}
