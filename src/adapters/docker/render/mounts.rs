//! Renders a container's mounts, apart from CSI volumes: its task's volumes, `volumesFrom`, and the run's own files.

use std::path::Path;

use bollard::models::{
    HostConfig, Mount, MountBindOptions, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig,
};
use itertools::Itertools;

use super::{Owner, RenderContext, unless_empty};
use crate::adapters::docker::{builtin_image, firelens};
use crate::ports::runtime::Container;
use crate::spec::{DockerVolume, MountOptions, MountPoint, SecretRefs, Volume, VolumeSource};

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
    for (index, target) in definition.docker.iter().flat_map(|options| options.files.keys()).enumerate() {
        mounts.push(read_only(&run_files.inline_file(run, index), target));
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
        let options = options_at(container, target);
        let can_be_bind = !options.must_exist && !options.is_flat && !target.contains(':');
        let mount = |kind, source, volume_options| Mount {
            bind_options: (kind == MountType::BIND).then(|| bind_options(&options)).flatten(),
            typ: Some(kind),
            source: Some(source),
            target: Some(target.clone()),
            read_only: Some(*read_only),
            volume_options,
            ..Default::default()
        };
        match &volume.source {
            VolumeSource::Host { path } if can_be_bind && !path.contains(':') => {
                let access = if *read_only { "ro" } else { "rw" };
                let flags = [Some(access), options.relabel.as_deref(), options.propagation.as_deref()];
                binds.push(format!("{path}:{target}:{}", flags.into_iter().flatten().join(",")));
            }
            VolumeSource::Beside { path, .. } if let Some(copy) = container.assignment.pins.files.get(path) => {
                let copy = layout.stored_files().join(copy.name());
                mounts.push(mount(MountType::BIND, copy.to_string_lossy().into_owned(), None));
            }
            VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => {
                mounts.push(mount(MountType::BIND, path.clone(), None));
            }
            VolumeSource::Shared { docker, .. } => {
                mounts.push(mount(
                    MountType::VOLUME,
                    volume.name.to_string(),
                    Some(volume_options(docker, &options, owner)),
                ));
            }
            VolumeSource::Task { docker } => {
                let name = owner.resource_name(&container.assignment, &volume.name);
                mounts.push(mount(MountType::VOLUME, name, Some(volume_options(docker, &options, owner))));
            }
            VolumeSource::AtLaunch => {}
        }
    }
    (binds, mounts)
}

/// Mounts the volume with this name where the container has an anonymous one.
pub fn anonymous_volume(container: &Container, owner: &Owner, name: String, target: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name),
        target: Some(target.to_owned()),
        read_only: Some(read_only),
        volume_options: Some(volume_options(&DockerVolume::default(), &options_at(container, target), owner)),
        ..Default::default()
    }
}

fn options_at(container: &Container, target: &str) -> MountOptions {
    let options = container.definition().docker.as_ref();
    options.and_then(|options| options.mount_options.get(target).cloned()).unwrap_or_default()
}

fn bind_options(options: &MountOptions) -> Option<MountBindOptions> {
    let propagation = options.propagation.as_ref().and_then(|mode| mode.parse().ok());
    let bind = MountBindOptions { propagation, non_recursive: options.is_flat.then_some(true), ..Default::default() };
    (bind != MountBindOptions::default()).then_some(bind)
}

fn volume_options(volume: &DockerVolume, options: &MountOptions, owner: &Owner) -> MountVolumeOptions {
    let driver = MountVolumeOptionsDriverConfig {
        name: volume.driver.clone(),
        options: Some(volume.driver_opts.clone().into_iter().collect()),
    };
    MountVolumeOptions {
        labels: Some(volume.labels.clone().into_iter().chain(owner.labels()).collect()),
        driver_config: Some(driver),
        no_copy: options.no_copy.then_some(true),
        subpath: options.subpath.clone(),
    }
}
