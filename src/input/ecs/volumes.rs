//! Reads the `volumes` of a task definition.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha2::{Digest, Sha256};
use strum::{Display, VariantArray};

use crate::input::field::{Field, Object};
use crate::spec::{DockerVolume, Volume, VolumeSource};

/// Reads one entry of `volumes`. A file share of AWS's counts as a volume that is bound at launch.
pub fn volume(volume: &mut Object<'_, '_>) -> Option<Volume> {
    let mut at_launch = volume.get("configuredAtLaunch").is_true();
    for key in ["efsVolumeConfiguration", "s3filesVolumeConfiguration", "fsxWindowsFileServerVolumeConfiguration"] {
        let share = volume.get(key);
        if share.is_specified() {
            share
                .note_mapped("the volume is whichever CSI volume the stack, `run --volume` or the ECS API binds it to");
            at_launch = true;
        }
    }
    let name = volume.get("name").required().parse();
    let host = volume.get("host");
    let on_host = host.object(|host| source_path(&host.get("sourcePath")));
    let source = match (on_host, volume.get("dockerVolumeConfiguration").object(docker_volume)) {
        (Some(_), Some(_)) => return host.reject("give either host or dockerVolumeConfiguration, not both"),
        (Some(_), None) | (None, Some(_)) if at_launch => return host.reject("this volume has two sources; keep one"),
        (None, None) if at_launch => VolumeSource::AtLaunch,
        (Some(source), None) | (None, Some(source)) => source,
        (None, None) => VolumeSource::Task { docker: DockerVolume::default() },
    };
    Some(Volume { name: name?, source })
}

fn source_path(field: &Field<'_>) -> Option<VolumeSource> {
    let path = field.trimmed_text()?;
    if path.starts_with('/') {
        return Some(VolumeSource::Host { path });
    }
    let path = field.resolve_path(&path);
    match relative_source(&path) {
        Ok(source) => Some(source),
        Err(error) => {
            field.reject(format!("cannot use {path:?}: {error}; a relative path must exist beside this file"))
        }
    }
}

/// Makes the source for a path that was given relative to the definition. A file's content goes into it as a digest.
fn relative_source(path: &Path) -> io::Result<VolumeSource> {
    let path = fs::canonicalize(path)?;
    let sha256 = if path.is_file() { Some(digest(&path)?) } else { None };
    let path = path.into_os_string().into_string().map_err(|_| io::Error::other("its full path is not Unicode"))?;
    Ok(VolumeSource::Beside { path, sha256 })
}

fn digest(path: &Path) -> io::Result<String> {
    let mut file = BufReader::new(File::open(path)?);
    let mut hash = Sha256::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}

#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Scope {
    Task,
    Shared,
}

fn docker_volume(volume: &mut Object<'_, '_>) -> Option<VolumeSource> {
    let docker = DockerVolume {
        driver: volume.get("driver").trimmed_text(),
        driver_opts: volume.get("driverOpts").text_map(),
        labels: volume.get("labels").text_map(),
    };
    let autoprovision = volume.get("autoprovision");
    match (volume.get("scope").keyword().unwrap_or(Scope::Task), autoprovision.is_true()) {
        (Scope::Shared, autoprovision) => Some(VolumeSource::Shared { docker, autoprovision }),
        (Scope::Task, false) => Some(VolumeSource::Task { docker }),
        (Scope::Task, true) => autoprovision.reject("this applies to shared volumes; set \"scope\": \"shared\""),
    }
}
