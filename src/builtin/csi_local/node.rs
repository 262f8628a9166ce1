//! Mounts and unmounts. The mount table is its only state, so any instance can undo what another did.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, UnmountFlags};
use tonic::Status;

use super::data_dir::DataDir;
use super::{Answer, data_dir, required};
use crate::adapters::csi::wire;
use crate::adapters::csi::wire::{Empty, number};
use crate::adapters::linux::is_mounted;

fn path(field: &str, text: &str) -> Answer<PathBuf> {
    required(field, text).map(PathBuf::from)
}

/// `None` for a block volume.
fn flags(capability: Option<wire::VolumeCapability>) -> Answer<Option<MountFlags>> {
    let Some(mount) = capability.ok_or_else(|| Status::invalid_argument("a capability is required"))?.mount else {
        return Ok(None);
    };
    let flag = |word: &String| match word.as_str() {
        "ro" => Ok(MountFlags::RDONLY),
        "noatime" => Ok(MountFlags::NOATIME),
        "nodev" => Ok(MountFlags::NODEV),
        "noexec" => Ok(MountFlags::NOEXEC),
        "nosuid" => Ok(MountFlags::NOSUID),
        _ => {
            Err(Status::invalid_argument("csi-local knows only the mount flags ro, noatime, nodev, noexec and nosuid"))
        }
    };
    mount.mount_flags.iter().map(flag).collect::<Answer<_>>().map(Some)
}

/// A change of flags does not reach the host, but a bind takes its source's. So they are set on a private bind first.
fn bind(source: &Path, target: &Path, flags: MountFlags) -> io::Result<()> {
    if is_mounted(target)? {
        return Ok(());
    }
    if flags.is_empty() {
        return Ok(rustix::mount::mount_bind(source, target)?);
    }
    let detour = std::env::temp_dir().join("csi-local-detour");
    fs::create_dir_all(&detour)?;
    rustix::mount::mount_bind(source, &detour)?;
    let bound = rustix::mount::mount_remount(&detour, flags | MountFlags::BIND, "")
        .and_then(|()| rustix::mount::mount_bind(&detour, target));
    rustix::mount::unmount(&detour, UnmountFlags::DETACH)?;
    Ok(bound?)
}

fn unbind(target: &Path) -> io::Result<()> {
    while is_mounted(target)? {
        rustix::mount::unmount(target, UnmountFlags::NOFOLLOW)?;
    }
    Ok(())
}

fn device(publish_context: &crate::ports::csi::Context) -> Answer<&Path> {
    let path = publish_context.get("devicePath").map(Path::new).filter(|path| path.exists());
    path.ok_or_else(|| {
        Status::failed_precondition("a block volume takes `volume attach`, and its device among the driver's")
    })
}

pub fn stage(shelf: &DataDir, request: wire::NodeStage) -> Answer<Empty> {
    let (volume, staging) = (shelf.volume(&request.volume_id)?, path("the staging path", &request.staging_path)?);
    match flags(request.capability)? {
        None => drop(device(&request.publish_context)?),
        Some(flags) => volume.label().and_then(|_| Ok(bind(&volume.data(), &staging, flags)?))?,
    }
    Ok(Empty {})
}

pub fn unstage(_: &DataDir, request: wire::NodeUndo) -> Answer<Empty> {
    required("the volume's id", &request.volume_id)?;
    Ok(unbind(&path("the staging path", &request.path)?).map(|()| Empty {})?)
}

pub fn publish(shelf: &DataDir, request: wire::NodePublish) -> Answer<Empty> {
    let (volume, target) = (shelf.volume(&request.volume_id)?, path("the target path", &request.target_path)?);
    let Some(flags) = flags(request.capability)? else {
        let device = device(&request.publish_context)?;
        if !target.exists() {
            File::create(&target)?;
        }
        return Ok(bind(device, &target, MountFlags::empty()).map(|()| Empty {})?);
    };
    volume.label()?;
    let staging = Path::new(&request.staging_path);
    if !is_mounted(staging)? {
        return Err(Status::failed_precondition("the volume is not staged"));
    }
    fs::create_dir_all(&target)?;
    bind(staging, &target, if request.readonly { flags | MountFlags::RDONLY } else { MountFlags::empty() })?;
    Ok(Empty {})
}

pub fn unpublish(_: &DataDir, request: wire::NodeUndo) -> Answer<Empty> {
    required("the volume's id", &request.volume_id)?;
    let target = path("the target path", &request.path)?;
    unbind(&target)?;
    match fs::symlink_metadata(&target) {
        Ok(known) if known.is_dir() => fs::remove_dir(target)?,
        Ok(_) => fs::remove_file(target)?,
        Err(_) => {}
    }
    Ok(Empty {})
}

pub fn measure(shelf: &DataDir, request: wire::NodeStats) -> Answer<wire::Usages> {
    let (volume, at) = (shelf.volume(&request.volume_id)?, path("the volume's path", &request.path)?);
    let total = volume.label()?.bytes;
    if !is_mounted(&at)? {
        return Err(Status::not_found("the volume is not mounted there"));
    }
    let used = data_dir::used(&volume.data());
    Ok(wire::Usages { all: vec![wire::Usage { available: (total - used).max(0), total, used, unit: number::BYTES }] })
}
