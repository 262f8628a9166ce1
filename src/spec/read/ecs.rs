//! The task-level fields of an ECS task definition, and its volumes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha2::{Digest, Sha256};
use strum::{Display, VariantArray};

use super::container::container;
use super::field::{Field, Object};
use crate::spec::{Cpu, DockerVolume, Memory, Name, NetworkMode, TaskDefinition, Volume, VolumeSource};

/// Reads a task definition and holds it to its rules. `family` stands in if it names none.
pub fn task(field: &Field<'_>, family: Option<Name>) -> Option<TaskDefinition> {
    let task = field.if_sound(|| field.object(|task| fields(task, family)))?;
    field.if_sound(|| {
        field.report(task.check());
        Some(task)
    })
}

fn fields(task: &mut Object<'_, '_>, fallback: Option<Name>) -> Option<TaskDefinition> {
    task.not_yet(&["pidMode", "ipcMode", "proxyConfiguration", "inferenceAccelerators"]);
    task.only_in_aws(&[
        "taskRoleArn",
        "executionRoleArn",
        "requiresCompatibilities",
        "placementConstraints",
        "runtimePlatform",
        "tags",
        "ephemeralStorage",
        "enableFaultInjection",
        "taskDefinitionArn",
        "revision",
        "status",
        "requiresAttributes",
        "compatibilities",
        "registeredAt",
        "registeredBy",
        "deregisteredAt",
        "deleteRequestedAt",
    ]);
    let family = task.get("family");
    let family = if fallback.is_some() { family.parse().or(fallback) } else { family.required().parse() };
    let containers = task.get("containerDefinitions").required().list(container);
    let (cpu, memory) = (task.get("cpu"), task.get("memory"));
    for limit in [&cpu, &memory].into_iter().filter(|limit| limit.says_something() && containers.len() > 1) {
        limit.note("is reserved once, but limits each container by itself rather than all of them together");
    }
    Some(TaskDefinition {
        cpu: cpu.parse().filter(|cpu| *cpu != Cpu(0)),
        memory: memory.parse().filter(|memory| *memory != Memory(0)),
        network_mode: network_mode(&task.get("networkMode")).unwrap_or_default(),
        volumes: task.get("volumes").list(|item| item.object(volume)),
        containers,
        family: family?,
    })
}

fn network_mode(field: &Field<'_>) -> Option<NetworkMode> {
    match field.word()?.to_lowercase().as_str() {
        "default" => Some(NetworkMode::Bridge),
        "awsvpc" => field.refuse("awsvpc is not supported yet; use bridge, host or none"),
        _ => field.choice(),
    }
}

fn volume(volume: &mut Object<'_, '_>) -> Option<Volume> {
    volume.not_yet(&["s3filesVolumeConfiguration", "fsxWindowsFileServerVolumeConfiguration"]);
    let efs = volume.get("efsVolumeConfiguration");
    if efs.says_something() {
        efs.note("has no effect here; the volume is whichever CSI volume it is bound to");
    }
    let at_launch = volume.get("configuredAtLaunch").flag().unwrap_or(false) || efs.says_something();
    let name = volume.get("name").required().parse();
    let host = volume.get("host");
    let on_host = host.object(|host| source_path(&host.get("sourcePath")));
    let source = match (on_host, volume.get("dockerVolumeConfiguration").object(docker_volume)) {
        (Some(_), Some(_)) => return host.refuse("give either host or dockerVolumeConfiguration, not both"),
        (Some(_), None) | (None, Some(_)) if at_launch => return host.refuse("this volume has two sources; keep one"),
        (None, None) if at_launch => VolumeSource::AtLaunch,
        (Some(source), None) | (None, Some(source)) => source,
        (None, None) => VolumeSource::Task { docker: DockerVolume::default() },
    };
    Some(Volume { name: name?, source })
}

fn source_path(field: &Field<'_>) -> Option<VolumeSource> {
    let path = field.text().filter(|path| !path.is_empty())?;
    if path.starts_with('/') {
        return Some(VolumeSource::Host { path });
    }
    let wanted = field.beside(&path);
    beside(&wanted).map_or_else(
        |error| field.refuse(format!("cannot use {wanted:?}: {error}; a relative path must exist beside this file")),
        Some,
    )
}

fn beside(path: &Path) -> io::Result<VolumeSource> {
    let path = fs::canonicalize(path)?;
    let sha256 = path.is_file().then(|| digest(&path)).transpose()?;
    let path = path.into_os_string().into_string().map_err(|_| io::Error::other("its full path is not Unicode"))?;
    Ok(VolumeSource::Beside { path, sha256 })
}

fn digest(path: &Path) -> io::Result<String> {
    let (mut file, mut hash) = (BufReader::new(File::open(path)?), Sha256::new());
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
        driver: volume.get("driver").word(),
        driver_opts: volume.get("driverOpts").texts(),
        labels: volume.get("labels").texts(),
    };
    let autoprovision = volume.get("autoprovision");
    match (volume.get("scope").choice().unwrap_or(Scope::Task), autoprovision.flag().unwrap_or(false)) {
        (Scope::Shared, autoprovision) => Some(VolumeSource::Shared { docker, autoprovision }),
        (Scope::Task, false) => Some(VolumeSource::Task { docker }),
        (Scope::Task, true) => autoprovision.refuse("this applies to shared volumes; set \"scope\": \"shared\""),
    }
}
