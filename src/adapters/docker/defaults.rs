//! What this Docker gives a container that asks for nothing. Its API does not tell its default log options or ulimits,
//! so they are read from a sample: a container that is created, inspected and removed, and never started.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bollard::models::{ContainerCreateBody, HostConfig, SystemInfoCgroupDriverEnum};
use bollard::query_parameters::{CreateContainerOptions, RemoveContainerOptions};
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Mutex, MutexGuard};

use super::error::{QUICK, SLOW, Tolerate, within};
use super::inspector::Inspector;
use super::labels::Owner;
use super::version::{Version, Versions};
use crate::ports::runtime::{Result, RuntimeError};
use crate::ports::sandbox::CgroupDriver;
use crate::spec::Ulimit;

/// As on Fargate. Definitions that are written for ECS count on it.
const OPEN_FILES: i64 = 65_535;
/// From this version on, containerd's unit passes systemd's soft limit of 1,024 open files on to containers.
const CONTAINERD_WITH_FEW_FILES: Version = Version([2, 0, 0]);

pub struct Defaults {
    pub api: Option<Version>,
    pub log_driver: String,
    /// They apply to each container with that driver, unless it states the same key.
    pub log_options: HashMap<String, String>,
    /// What to ask for, if Docker would allow a container too few open files.
    pub open_files: Option<Ulimit>,
}

#[derive(Default)]
struct Known {
    defaults: Option<Arc<Defaults>>,
    cgroup_driver: Option<CgroupDriver>,
}

pub struct Sampler {
    inspector: Inspector,
    owner: Owner,
    known: Mutex<Known>,
    is_outdated: AtomicBool,
}

impl Sampler {
    pub fn new(inspector: Inspector, owner: Owner) -> Sampler {
        Sampler { inspector, owner, known: Mutex::default(), is_outdated: AtomicBool::default() }
    }

    /// For when Docker may have been restarted, with other settings or as another version.
    pub fn forget(&self) {
        self.is_outdated.store(true, Ordering::SeqCst);
    }

    async fn known(&self) -> MutexGuard<'_, Known> {
        let mut known = self.known.lock().await;
        if self.is_outdated.swap(false, Ordering::SeqCst) {
            *known = Known::default();
        }
        known
    }

    /// Any image that is on the host serves for the sample.
    pub async fn defaults(&self, image: &str) -> Result<Arc<Defaults>> {
        let mut known = self.known().await;
        match &known.defaults {
            Some(defaults) => Ok(defaults.clone()),
            None => Ok(known.defaults.insert(Arc::new(self.learn(image).await?)).clone()),
        }
    }

    /// It is kept because Docker runs several programs to answer.
    pub async fn cgroup_driver(&self) -> Result<CgroupDriver> {
        let mut known = self.known().await;
        if let Some(driver) = known.cgroup_driver {
            return Ok(driver);
        }
        let driver = match within(QUICK, self.inspector.client.get()?.info()).await?.cgroup_driver {
            Some(SystemInfoCgroupDriverEnum::SYSTEMD) => CgroupDriver::Systemd,
            _ => CgroupDriver::Cgroupfs,
        };
        Ok(*known.cgroup_driver.insert(driver))
    }

    /// An agent that was killed may have left one.
    pub async fn remove_sample(&self) -> Result<()> {
        let (name, options) = (self.owner.sample_name(), RemoveContainerOptions { v: true, ..Default::default() });
        Ok(within(SLOW, self.inspector.client.get()?.remove_container(&name, Some(options))).await.tolerate(404)?)
    }

    async fn learn(&self, image: &str) -> Result<Defaults> {
        let client = self.inspector.client.get()?;
        let versions = async { Ok(Versions::from(within(QUICK, client.version()).await?)) };
        let (versions, sample) = futures::future::try_join(versions, self.sample(image)).await?;
        let is_stated = sample.ulimits.iter().flatten().any(|limit| limit.name.as_deref() == Some("nofile"));
        let open_files = match !is_stated && versions.containerd >= Some(CONTAINERD_WITH_FEW_FILES) {
            true => Some(self.open_files().await),
            false => None,
        };
        let logs = sample.log_config.unwrap_or_default();
        let (log_driver, log_options) = (logs.typ.unwrap_or_default(), logs.config.unwrap_or_default());
        Ok(Defaults { api: versions.api, log_driver, log_options, open_files })
    }

    /// A sample that cannot be removed must not keep every container from being created, and serves again.
    async fn sample(&self, image: &str) -> Result<HostConfig> {
        let name = self.owner.sample_name();
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            cmd: Some(vec!["never-started".to_owned()]),
            labels: Some(self.owner.sample_labels()),
            host_config: Some(HostConfig { network_mode: Some("none".to_owned()), ..Default::default() }),
            ..Default::default()
        };
        let _ = self.remove_sample().await;
        match within(SLOW, self.inspector.client.get()?.create_container(Some(options), body)).await {
            Err(failure) if failure.says("no such image") => return Err(RuntimeError::NoSuchImage),
            created => created.map(drop).tolerate(409)?,
        }
        let found = self.inspector.by_handle(&name).await;
        let _ = self.remove_sample().await;
        let status_unknown = || RuntimeError::Unavailable(format!("it does not show the container {name}"));
        found?.and_then(|sample| sample.host_config).ok_or_else(status_unknown)
    }

    /// Docker may lack the right to raise a hard limit, and a start would then fail. So the hard limit is its own, or
    /// the agent's if its process cannot be seen.
    async fn open_files(&self) -> Ulimit {
        let dockers = self.inspector.client.process().await.and_then(|pid| {
            let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
            limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace().nth(1)?.parse().ok()
        });
        let own = || getrlimit(Resource::Nofile).maximum?.try_into().ok();
        let hard_limit = dockers.or_else(own).unwrap_or(OPEN_FILES);
        Ulimit::open_files(OPEN_FILES.min(hard_limit), hard_limit)
    }
}
