//! Detects each optional capability of the host, and applies its configured mode: `auto`, `on` or `off`.

use std::error::Error;
use std::fs;

use itertools::Itertools;
use rustix::thread::CapabilitySet;
use strum::VariantArray;

use super::{Finding, Preflight};
use crate::adapters::docker::DaemonInfo;
use crate::adapters::linux::{Hierarchy, NetworkList, Plugins, gpus};
use crate::base::text::listed;
use crate::model::CapabilityStatus;
use crate::spec::{Capability, Config, Interface, Mac, Mode};

/// What the kernel gives as Docker's process id when Docker runs outside this process's PID namespace.
const OUTSIDE_PID_NAMESPACE: i32 = 0;
/// Docker needs one of these programs to give GPUs to containers.
const NVIDIA_HOOKS: [&str; 2] = ["nvidia-container-runtime-hook", "nvidia-cdi-hook"];

/// Why a capability is not available, and how to fix that.
#[derive(Debug, thiserror::Error)]
enum Unavailable {
    #[error("[capabilities] {0} is off")]
    TurnedOff(Capability),
    #[error("this process lacks {0}; run it as root")]
    MissingPrivilege(&'static str),
    #[error(
        "Longshore is PID 1, so nothing reaps the children of a plugin; run it under an init, as with `docker run \
         --init`"
    )]
    NoInit,
    #[error(
        "it is not in Docker's namespaces, so Docker would not see what it mounts; run it on the host, and without \
         ProtectHome, ProtectSystem, PrivateTmp and their like"
    )]
    OtherMountNamespace,
    #[error("it cannot see Docker's processes; run it on the host")]
    OtherPidNamespace,
    #[error("it runs in a container, and Docker outside; run it on the host")]
    InContainer,
    #[error("this Docker is rootless or has no cgroup driver; use one that runs as root")]
    NoCgroupDriver,
    #[error("Docker's cgroup driver is systemd, which cannot be reached; run it on the host")]
    SystemdUnreachable,
    #[error("there is no network configuration list, so awsvpc uses Docker's network; set cni.config")]
    NoNetworkList,
    #[error("Docker cannot give them to containers; install the NVIDIA Container Toolkit")]
    NoNvidiaToolkit,
    /// The Linux adapter could not use the cgroups, the CNI plugins or the GPU driver.
    #[error(transparent)]
    Adapter(Box<dyn Error + Send + Sync>),
}

impl Unavailable {
    fn adapter(error: impl Into<Box<dyn Error + Send + Sync>>) -> Unavailable {
        Unavailable::Adapter(error.into())
    }
}

impl Preflight {
    /// Adds a finding and a status for each capability. Each `detect_*` function describes what it found.
    pub(super) async fn detect_capabilities(
        &mut self,
        config: &Config,
        docker: Option<&DaemonInfo>,
        docker_pid: Option<i32>,
    ) {
        for &name in Capability::VARIANTS {
            let mode = config.mode(name);
            let detected = match (mode, name) {
                (Mode::Off, _) => Err(Unavailable::TurnedOff(name)),
                (_, Capability::Cgroups) => detect_cgroups(docker, docker_pid),
                (_, Capability::Mounts) => detect_mounts(docker_pid),
                (_, Capability::Cni) => self.detect_cni(config, docker_pid).await,
                (_, Capability::Interfaces) => detect_interfaces(config, docker_pid).await,
                (_, Capability::Gpus) => self.detect_gpus(config),
                (_, Capability::Ingress) => Ok("names of ready tasks, ports and routes".to_owned()),
            };
            self.findings.push(match (&detected, mode) {
                (Ok(found), _) => Finding::ok(name.into(), found),
                (Err(why), Mode::Off) => Finding::skipped(name.into(), why),
                (Err(why), Mode::Auto) => Finding::warning(name.into(), format!("off: {why}")),
                (Err(why), Mode::On) => Finding::error(name.into(), format!("[capabilities] {name} is on, but {why}")),
            });
            let on = detected.is_ok();
            let detail = detected.unwrap_or_else(|why| why.to_string());
            self.capabilities.capabilities.push(CapabilityStatus { name, on, detail });
        }
    }

    async fn detect_cni(&mut self, config: &Config, docker_pid: Option<i32>) -> Result<String, Unavailable> {
        let path = config.cni.list.as_ref().ok_or(Unavailable::NoNetworkList)?;
        let list = NetworkList::read(path).map_err(Unavailable::adapter)?;
        check_can_run_plugins(docker_pid)?;
        Plugins::new(&config.cni).verify(&list).await.map_err(Unavailable::adapter)?;
        let found = format!("network {}, in version {}, with {}", list.name, list.cni_version, listed(list.programs()));
        self.capabilities.cni_maps_ports = list.maps_ports();
        self.network = Some(list);
        Ok(found)
    }

    /// Takes the configured GPUs on trust, and asks the driver only if none are configured.
    fn detect_gpus(&mut self, config: &Config) -> Result<String, Unavailable> {
        let ids = if config.gpus.is_empty() {
            let discovered = gpus::discover().map_err(Unavailable::adapter)?;
            if !NVIDIA_HOOKS.into_iter().any(is_on_path) {
                return Err(Unavailable::NoNvidiaToolkit);
            }
            discovered
        } else {
            config.gpus.iter().map(|id| id.as_str().into()).collect()
        };
        self.capabilities.gpus = ids.into_iter().unique_by(ToString::to_string).collect();
        Ok(listed(&self.capabilities.gpus))
    }
}

fn detect_cgroups(docker: Option<&DaemonInfo>, docker_pid: Option<i32>) -> Result<String, Unavailable> {
    let hierarchy = Hierarchy::usable().map_err(Unavailable::adapter)?;
    if docker.is_some_and(|facts| facts.is_rootless || facts.cgroup_driver == "none") {
        return Err(Unavailable::NoCgroupDriver);
    }
    if docker_pid == Some(OUTSIDE_PID_NAMESPACE) {
        return Err(Unavailable::InContainer);
    }
    let needs_systemd = docker.is_some_and(|facts| facts.cgroup_driver == "systemd");
    if needs_systemd && !(sd_notify::booted().unwrap_or(false) && is_on_path("systemctl")) {
        return Err(Unavailable::SystemdUnreachable);
    }
    Ok(format!("cgroup {hierarchy} caps the containers of a task together"))
}

fn detect_mounts(docker_pid: Option<i32>) -> Result<String, Unavailable> {
    check_privilege(CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN")?;
    if docker_pid.is_some_and(is_in_other_mount_namespace) {
        return Err(Unavailable::OtherMountNamespace);
    }
    Ok("the mounts of CSI drivers reach Docker".to_owned())
}

async fn detect_interfaces(config: &Config, docker_pid: Option<i32>) -> Result<String, Unavailable> {
    check_can_run_plugins(docker_pid)?;
    let example = Interface { mac: Mac([2; 6]), address: Some(([192, 0, 2, 1].into(), 24)), timeout: None };
    Plugins::new(&config.cni).verify(&NetworkList::moving(&example)).await.map_err(Unavailable::adapter)?;
    Ok("a task can claim an interface by its MAC address".to_owned())
}

/// Checks that an init process reaps orphaned processes, which Longshore as PID 1 would not do.
pub fn check_init() -> Finding {
    if is_longshore_pid_1() {
        Finding::warning("init", Unavailable::NoInit)
    } else {
        Finding::ok("init", "PID 1 is not Longshore")
    }
}

fn check_can_run_plugins(docker_pid: Option<i32>) -> Result<(), Unavailable> {
    check_privilege(CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN")?;
    check_privilege(CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN")?;
    if is_longshore_pid_1() {
        return Err(Unavailable::NoInit);
    }
    if docker_pid == Some(OUTSIDE_PID_NAMESPACE) {
        return Err(Unavailable::OtherPidNamespace);
    }
    Ok(())
}

fn check_privilege(privilege: CapabilitySet, name: &'static str) -> Result<(), Unavailable> {
    match rustix::thread::capabilities(None) {
        Ok(sets) if sets.effective.contains(privilege) => Ok(()),
        _ => Err(Unavailable::MissingPrivilege(name)),
    }
}

fn is_longshore_pid_1() -> bool {
    std::process::id() == 1 || fs::read_to_string("/proc/1/comm").is_ok_and(|name| name.trim() == "longshore")
}

/// Whether Docker is known to be in another mount namespace. One that cannot be inspected is taken to be in this one.
fn is_in_other_mount_namespace(docker_pid: i32) -> bool {
    if docker_pid == OUTSIDE_PID_NAMESPACE {
        return true;
    }
    let Ok(dockers) = fs::read_link(format!("/proc/{docker_pid}/ns/mnt")) else { return false };
    fs::read_link("/proc/self/ns/mnt").ok() != Some(dockers)
}

fn is_on_path(program: &str) -> bool {
    which::which(program).is_ok()
}
