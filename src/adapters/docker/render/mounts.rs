//! A container's volumes, those that it takes from another, and the run's own files.

use std::path::Path;

use bollard::models::{HostConfig, Mount, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig};

use super::{Owner, Setting, unless_empty};
use crate::adapters::docker::firelens;
use crate::ports::runtime::Container;
use crate::spec::{DockerVolume, MountPoint, SecretRefs, Volume, VolumeSource};

pub fn equip(host: &mut HostConfig, container: &Container, Setting { owner, scratch, .. }: &Setting<'_>) {
    let (assignment, definition) = (&container.assignment, container.definition());
    let (binds, mut mounts) = volumes(container, owner);
    let read_only = |source: &Path, target| Mount { read_only: Some(true), ..bind(source, target) };
    if !definition.secrets.files.is_empty() {
        mounts.push(read_only(&scratch.secrets(&assignment.run, container.index), SecretRefs::FOLDER));
    }
    if let Some(router) = &definition.firelens {
        mounts.push(bind(&scratch.sockets(&assignment.run), firelens::SOCKET_DIR));
        let files = firelens::files(container, router, &scratch.cluster);
        mounts.extend(files.into_iter().map(|file| read_only(&scratch.file(&assignment.run, file.name), file.target)));
    }
    host.volumes_from = unless_empty(definition.volumes_from.iter().map(|from| {
        format!("{}{}", owner.part_name(assignment, &from.source_container), if from.read_only { ":ro" } else { "" })
    }));
    (host.binds, host.mounts) = (Some(binds), Some(mounts));
}

/// Unlike one of Docker's `Binds`, this fails if its source is missing, rather than give an empty folder.
pub fn bind(source: &Path, target: &str) -> Mount {
    let source = Some(source.to_string_lossy().into_owned());
    Mount { typ: Some(MountType::BIND), source, target: Some(target.to_owned()), ..Default::default() }
}

/// Each of the container's mount points that is not bound to a CSI volume, with its volume.
pub fn mounted(container: &Container) -> Vec<(&MountPoint, &Volume)> {
    let volume = |mount: &MountPoint| container.assignment.task.volumes.iter().find(|v| v.name == mount.source_volume);
    let own = container
        .definition()
        .mount_points
        .iter()
        .filter(|it| !container.assignment.volumes.contains_key(&it.source_volume));
    own.filter_map(|mount| Some((mount, volume(mount)?))).collect()
}

/// Docker makes the missing source of a bind and refuses that of a mount. A bind cannot hold a colon.
fn volumes(container: &Container, owner: &Owner) -> (Vec<String>, Vec<Mount>) {
    let (mut binds, mut mounts) = (Vec::new(), Vec::new());
    for (MountPoint { container_path: target, read_only, .. }, volume) in mounted(container) {
        let (kind, source, docker) = match &volume.source {
            VolumeSource::Host { path } if !path.contains(':') && !target.contains(':') => {
                binds.push(format!("{path}:{target}:{}", if *read_only { "ro" } else { "rw" }));
                continue;
            }
            VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => (MountType::BIND, path.clone(), None),
            VolumeSource::AtLaunch => continue,
            VolumeSource::Shared { docker, .. } => (MountType::VOLUME, volume.name.to_string(), Some(docker)),
            VolumeSource::Task { docker } => {
                (MountType::VOLUME, owner.part_name(&container.assignment, &volume.name), Some(docker))
            }
        };
        mounts.push(Mount {
            typ: Some(kind),
            source: Some(source),
            target: Some(target.clone()),
            read_only: Some(*read_only),
            volume_options: docker.map(|docker| volume_options(docker, owner)),
            ..Default::default()
        });
    }
    (binds, mounts)
}

fn volume_options(volume: &DockerVolume, owner: &Owner) -> MountVolumeOptions {
    let driver = MountVolumeOptionsDriverConfig {
        name: volume.driver.clone(),
        options: Some(volume.driver_opts.clone().into_iter().collect()),
    };
    MountVolumeOptions {
        labels: Some(volume.labels.clone().into_iter().chain(owner.labels()).collect()),
        driver_config: Some(driver),
        ..Default::default()
    }
}
