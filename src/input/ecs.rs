//! The task-level fields of an ECS task definition, and its volumes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha2::{Digest, Sha256};
use strum::{Display, VariantArray};

use super::container::container;
use super::field::{Field, Object};
use crate::spec::{Cpu, DockerVolume, Memory, Name, NetworkMode, TaskDefinition, Volume, VolumeSource};

/// `family` stands in if it names none.
pub fn task(field: &Field<'_>, family: Name) -> Option<TaskDefinition> {
    field.object(|task| Some(fields(task, family)))
}

fn fields(task: &mut Object<'_, '_>, fallback: Name) -> TaskDefinition {
    task.only_in_aws(&[
        "taskRoleArn",
        "executionRoleArn",
        "requiresCompatibilities",
        "placementConstraints",
        "runtimePlatform",
        "tags",
        "ephemeralStorage",
        "enableFaultInjection",
        "proxyConfiguration",
        "inferenceAccelerators",
        "trustedExecutionConfiguration",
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
    let containers = task.get("containerDefinitions").required().list(container);
    let definition = TaskDefinition {
        family: task.get("family").parse().unwrap_or(fallback),
        revision: 0,
        cpu: task.get("cpu").parse().filter(|cpu| *cpu != Cpu(0)),
        memory: task.get("memory").parse().filter(|memory| *memory != Memory(0)),
        network_mode: network_mode(&task.get("networkMode")).unwrap_or_default(),
        pid_mode: task.get("pidMode").choice(),
        ipc_mode: task.get("ipcMode").choice(),
        max_runtime: task.get("maxRuntime").duration().filter(|span| !span.is_zero()),
        publish: Vec::new(),
        interfaces: Vec::new(),
        volumes: task.get("volumes").objects(volume),
        containers,
    };
    task.honour_the_rest();
    definition
}

fn network_mode(field: &Field<'_>) -> Option<NetworkMode> {
    let is_default = field.is_text() && field.text()?.trim().eq_ignore_ascii_case("default");
    let mode = if is_default { NetworkMode::Bridge } else { field.choice()? };
    if mode == NetworkMode::Awsvpc {
        field.maps_to(
            "the containers share one address, from CNI or else on this host's Docker network; `publish` gives their ports to the host",
        );
    }
    Some(mode)
}

fn volume(volume: &mut Object<'_, '_>) -> Option<Volume> {
    let mut at_launch = volume.get("configuredAtLaunch").is_set();
    for key in ["efsVolumeConfiguration", "s3filesVolumeConfiguration", "fsxWindowsFileServerVolumeConfiguration"] {
        let share = volume.get(key);
        if share.says_something() {
            share.maps_to("the volume is whichever CSI volume the stack or `run --volume` binds it to");
            at_launch = true;
        }
    }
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
    let path = field.word()?;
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
    match (volume.get("scope").choice().unwrap_or(Scope::Task), autoprovision.is_set()) {
        (Scope::Shared, autoprovision) => Some(VolumeSource::Shared { docker, autoprovision }),
        (Scope::Task, false) => Some(VolumeSource::Task { docker }),
        (Scope::Task, true) => autoprovision.refuse("this applies to shared volumes; set \"scope\": \"shared\""),
    }
}
