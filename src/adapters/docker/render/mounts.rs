//! Renders a container's mounts, apart from CSI volumes: its task's volumes, `volumesFrom`, and the run's own files.

use std::path::Path;

use bollard::models::{HostConfig, Mount, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig};

use super::{Owner, RenderContext, unless_empty};
use crate::adapters::docker::{builtin_image, firelens};
use crate::ports::runtime::Container;
use crate::spec::{DockerVolume, MountPoint, SecretRefs, Volume, VolumeSource};

/// Sets the request's binds, mounts and `VolumesFrom`.
pub fn apply(host: &mut HostConfig, container: &Container, context: &RenderContext<'_>) {
    let RenderContext { owner, run_files, .. } = context;
    let definition = container.definition();
    let run = &container.assignment.run;
    let (binds, mut mounts) = volumes(container, context);

    let read_only = |source: &Path, target| Mount { read_only: Some(true), ..bind(source, target) };
    if !definition.secrets.files.is_empty() {
        mounts.push(read_only(&run_files.secrets_dir(run, container.index), SecretRefs::FOLDER));
    }
    if let Some(router) = &definition.firelens {
        mounts.push(bind(&run_files.socket_dir(run), firelens::SOCKET_DIR));
        for file in firelens::files(container, router, &run_files.cluster) {
            mounts.push(read_only(&run_files.path(run, file.name), file.target));
        }
    }
    mounts.extend(context.executable.iter().map(|link| read_only(link, builtin_image::PATH_IN_IMAGE)));
    host.binds = Some(binds);
    host.mounts = Some(mounts);
    host.volumes_from = unless_empty(definition.volumes_from.iter().map(|from| {
        let source = owner.resource_name(&container.assignment, &from.source_container);
        if from.read_only { format!("{source}:ro") } else { source }
    }));
}

/// Makes a bind mount that fails if its source is missing. An entry of `Binds` would mount an empty directory instead.
pub fn bind(source: &Path, target: &str) -> Mount {
    let source = Some(source.to_string_lossy().into_owned());
    Mount { typ: Some(MountType::BIND), source, target: Some(target.to_owned()), ..Default::default() }
}

/// Returns each of the container's mount points that is not bound to a CSI volume, with the task's volume that it
/// names.
pub fn non_csi_mounts(container: &Container) -> Vec<(&MountPoint, &Volume)> {
    let assignment = &container.assignment;
    let mut mounts = Vec::new();
    for mount_point in &container.definition().mount_points {
        let name = &mount_point.source_volume;
        if !assignment.volumes.contains_key(name)
            && let Some(volume) = assignment.task.volumes.iter().find(|volume| volume.name == *name)
        {
            mounts.push((mount_point, volume));
        }
    }
    mounts
}

/// Renders the task's volumes as Docker's `Binds` and `Mounts`.
///
/// A host path goes into `Binds`, because Docker creates the missing source of a bind, and rejects that of a mount. But
/// the syntax of a bind cannot express a path with a colon, so such a path goes into `Mounts`.
fn volumes(
    container: &Container,
    RenderContext { owner, layout, .. }: &RenderContext<'_>,
) -> (Vec<String>, Vec<Mount>) {
    let mut binds = Vec::new();
    let mut mounts = Vec::new();
    for (MountPoint { container_path: target, read_only, .. }, volume) in non_csi_mounts(container) {
        let mount = |kind, source, volume_options| Mount {
            typ: Some(kind),
            source: Some(source),
            target: Some(target.clone()),
            read_only: Some(*read_only),
            volume_options,
            ..Default::default()
        };
        match &volume.source {
            VolumeSource::Host { path } if !path.contains(':') && !target.contains(':') => {
                binds.push(format!("{path}:{target}:{}", if *read_only { "ro" } else { "rw" }));
            }
            VolumeSource::Beside { path, .. } if let Some(copy) = container.assignment.pins.files.get(path) => {
                let copy = layout.stored_files().join(copy.name());
                mounts.push(mount(MountType::BIND, copy.to_string_lossy().into_owned(), None));
            }
            VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => {
                mounts.push(mount(MountType::BIND, path.clone(), None));
            }
            VolumeSource::Shared { docker, .. } => {
                mounts.push(mount(MountType::VOLUME, volume.name.to_string(), Some(volume_options(docker, owner))));
            }
            VolumeSource::Task { docker } => {
                let name = owner.resource_name(&container.assignment, &volume.name);
                mounts.push(mount(MountType::VOLUME, name, Some(volume_options(docker, owner))));
            }
            VolumeSource::AtLaunch => {}
        }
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
