//! Looks for each optional capability, and holds all of them to one rule: `auto`, `on` or `off`.

use std::{env, fs};

use strum::VariantArray;

use super::{Finding, Level, Preflight};
use crate::adapters::docker::Facts;
use crate::adapters::linux::{Hierarchy, NetworkList, Plugins, gpus};
use crate::base::text::listed;
use crate::model::CapabilityStatus;
use crate::spec::{Capability, Config, Interface, Mac, Mode};

const NET_ADMIN: (&str, u32) = ("CAP_NET_ADMIN", 12);
const SYS_ADMIN: (&str, u32) = ("CAP_SYS_ADMIN", 21);
const NO_REAPER: &str =
    "Longshore is PID 1, so nothing reaps the children of a plugin; run it under an init, as with `docker run --init`";

/// What was found, or why it is lacking and how to mend that.
type Looked = Result<String, String>;

fn lacks_reaper() -> bool {
    std::process::id() == 1 || fs::read_to_string("/proc/1/comm").is_ok_and(|name| name.trim() == "longshore")
}

pub fn init() -> Finding {
    if lacks_reaper() { Level::Warning.of("init", NO_REAPER) } else { Level::Ok.of("init", "PID 1 is not Longshore") }
}

fn has_right((name, bit): (&str, u32)) -> Result<(), String> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> bit & 1 == 1)
        .then_some(())
        .ok_or_else(|| format!("this process lacks {name}; run it as root"))
}

/// A Docker that is away, or whose process cannot be looked at, gets the benefit of the doubt.
fn shares(kind: &str, docker_pid: Option<i32>) -> Result<(), String> {
    let namespace = |process: &dyn std::fmt::Display| fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
    let differs = docker_pid
        .is_some_and(|pid| pid == 0 || namespace(&pid).is_some_and(|theirs| Some(theirs) != namespace(&"self")));
    let why = "it is not in Docker's namespaces, so Docker would not see what it mounts; run it on the host, and without \
        ProtectHome, ProtectSystem, PrivateTmp and their like";
    if differs { Err(why.to_owned()) } else { Ok(()) }
}

fn is_on_path(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(program).exists())
}

fn cgroups(docker: Option<&Facts>, docker_pid: Option<i32>) -> Looked {
    let hierarchy = Hierarchy::usable()?;
    match docker.map(|facts| (facts.cgroup_driver.as_str(), facts.is_rootless)) {
        Some(("none", _) | (_, true)) => {
            Err("this Docker is rootless or has no cgroup driver; use one that runs as root".to_owned())
        }
        _ if docker_pid == Some(0) => Err("it runs in a container, and Docker outside; run it on the host".to_owned()),
        Some(("systemd", _)) if !sd_notify::booted().unwrap_or(false) || !is_on_path("systemctl") => {
            Err("Docker's cgroup driver is systemd, which cannot be reached; run it on the host".to_owned())
        }
        _ => Ok(format!("cgroup {hierarchy} caps the containers of a task together")),
    }
}

fn may_run_plugins(docker_pid: Option<i32>) -> Result<(), String> {
    [SYS_ADMIN, NET_ADMIN].into_iter().try_for_each(has_right)?;
    match docker_pid {
        _ if lacks_reaper() => Err(NO_REAPER.to_owned()),
        Some(0) => Err("it cannot see Docker's processes; run it on the host".to_owned()),
        _ => Ok(()),
    }
}

impl Preflight {
    pub(super) async fn find_capabilities(&mut self, config: &Config, docker: Option<&Facts>, docker_pid: Option<i32>) {
        for &name in Capability::VARIANTS {
            let looked = match (config.mode(name), name) {
                (Mode::Off, _) => Err(format!("[capabilities] {name} is off")),
                (_, Capability::Cgroups) => cgroups(docker, docker_pid),
                (_, Capability::Mounts) => has_right(SYS_ADMIN)
                    .and(shares("mnt", docker_pid))
                    .map(|()| "the mounts of CSI drivers reach Docker".to_owned()),
                (_, Capability::Cni) => self.cni(config, docker_pid).await,
                (_, Capability::Interfaces) => interfaces(config, docker_pid).await,
                (_, Capability::Gpus) => self.gpus(config),
            };
            let (on, detail) = (looked.is_ok(), looked.unwrap_or_else(|why| why));
            self.findings.push(match (on, config.mode(name)) {
                (true, _) => Level::Ok.of(name.into(), &detail),
                (false, Mode::Off) => Level::Skipped.of(name.into(), &detail),
                (false, Mode::Auto) => Level::Warning.of(name.into(), format!("off: {detail}")),
                (false, Mode::On) => Level::Error.of(name.into(), format!("[capabilities] {name} is on, but {detail}")),
            });
            self.capabilities.capabilities.push(CapabilityStatus { name, on, detail });
        }
    }

    async fn cni(&mut self, config: &Config, docker_pid: Option<i32>) -> Looked {
        let path = config
            .cni
            .list
            .as_ref()
            .ok_or("there is no network configuration list, so awsvpc uses Docker's network; set [cni] config")?;
        let list = NetworkList::read(path)?;
        may_run_plugins(docker_pid)?;
        Plugins::new(&config.cni).verify(&list).await.map_err(|error| error.to_string())?;
        let found = format!("network {}, in version {}, with {}", list.name, list.cni_version, listed(list.programs()));
        (self.capabilities.cni_maps_ports, self.network) = (list.maps_ports(), Some(list));
        Ok(found)
    }

    fn gpus(&mut self, config: &Config) -> Looked {
        let mut ids = if config.gpus.is_empty() {
            gpus::discover()?
        } else {
            config.gpus.iter().map(|id| id.as_str().into()).collect()
        };
        if config.gpus.is_empty() && !["nvidia-container-runtime-hook", "nvidia-cdi-hook"].into_iter().any(is_on_path) {
            return Err("Docker cannot give them to containers; install the NVIDIA Container Toolkit".to_owned());
        }
        let mut seen = std::collections::BTreeSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        self.capabilities.gpus = ids;
        Ok(listed(&self.capabilities.gpus))
    }
}

async fn interfaces(config: &Config, docker_pid: Option<i32>) -> Looked {
    may_run_plugins(docker_pid)?;
    let any = Interface { mac: Mac([2; 6]), address: Some(([192, 0, 2, 1].into(), 24)), timeout: None };
    Plugins::new(&config.cni).verify(&NetworkList::moving(&any)).await.map_err(|error| error.to_string())?;
    Ok("a task can claim an interface by its MAC address".to_owned())
}
