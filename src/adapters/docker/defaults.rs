//! Finds and caches the settings that this Docker gives a container that states none.
//!
//! Docker's API does not report its default log options or ulimits. They are read from a sample container, which is
//! created, inspected and removed without ever being started.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bollard::models::{ContainerCreateBody, HostConfig, SystemInfoCgroupDriverEnum};
use bollard::query_parameters::{CreateContainerOptions, RemoveContainerOptions};
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Mutex, MutexGuard};

use super::error::{IgnoreStatus, with_timeout};
use super::inspector::Inspector;
use super::labels::Owner;
use super::version::{Version, Versions};
use crate::ports::runtime::{READ_TIMEOUT, Result, RuntimeError, WRITE_TIMEOUT};
use crate::ports::sandbox::CgroupDriver;
use crate::spec::Ulimit;

/// The limit on open files that Fargate gives a container. Definitions that were written for ECS rely on it.
const OPEN_FILES: i64 = 65_535;
/// From this version on, containerd's unit passes systemd's soft limit of 1,024 open files on to containers.
const CONTAINERD_WITH_LOW_FILE_LIMIT: Version = Version([2, 0, 0]);

/// What rendering needs to know about this Docker.
pub struct Defaults {
    pub api: Option<Version>,
    pub log_driver: String,
    /// Docker adds these to every container that uses `log_driver`, unless the container states the same key.
    pub log_options: HashMap<String, String>,
    /// The limit on open files to ask for, if Docker's default would be too low.
    pub open_files: Option<Ulimit>,
}

#[derive(Default)]
struct Cached {
    defaults: Option<Arc<Defaults>>,
    cgroup_driver: Option<CgroupDriver>,
}

/// Asks Docker for each value once, and again after [`DefaultsCache::invalidate`].
pub struct DefaultsCache {
    inspector: Inspector,
    owner: Owner,
    /// The lock is held while Docker is asked, so there is never more than one sample.
    cached: Mutex<Cached>,
    is_stale: AtomicBool,
}

impl DefaultsCache {
    pub fn new(inspector: Inspector, owner: Owner) -> DefaultsCache {
        DefaultsCache { inspector, owner, cached: Mutex::default(), is_stale: AtomicBool::default() }
    }

    /// Empties the cache, for when Docker may have restarted with other settings or as another version.
    pub fn invalidate(&self) {
        self.is_stale.store(true, Ordering::SeqCst);
    }

    /// Returns the defaults. `image` is for the sample container, and can be any image that is on the host.
    pub async fn get(&self, image: &str) -> Result<Arc<Defaults>> {
        let mut cached = self.lock().await;
        if let Some(defaults) = &cached.defaults {
            return Ok(defaults.clone());
        }
        let defaults = Arc::new(self.probe(image).await?);
        cached.defaults = Some(defaults.clone());
        Ok(defaults)
    }

    /// Returns Docker's cgroup driver. It is cached because Docker runs several programs to answer an `info` call.
    pub async fn cgroup_driver(&self) -> Result<CgroupDriver> {
        let mut cached = self.lock().await;
        if let Some(driver) = cached.cgroup_driver {
            return Ok(driver);
        }
        let driver = match with_timeout(READ_TIMEOUT, self.inspector.client.get()?.info()).await?.cgroup_driver {
            Some(SystemInfoCgroupDriverEnum::SYSTEMD) => CgroupDriver::Systemd,
            _ => CgroupDriver::Cgroupfs,
        };
        cached.cgroup_driver = Some(driver);
        Ok(driver)
    }

    /// Removes the sample container, which an agent that was killed may have left behind.
    pub async fn remove_sample(&self) -> Result<()> {
        let name = self.owner.sample_name();
        let options = RemoveContainerOptions { v: true, ..Default::default() };
        let remove = self.inspector.client.get()?.remove_container(&name, Some(options));
        Ok(with_timeout(WRITE_TIMEOUT, remove).await.ignore_status(404)?)
    }

    async fn lock(&self) -> MutexGuard<'_, Cached> {
        let mut cached = self.cached.lock().await;
        if self.is_stale.swap(false, Ordering::SeqCst) {
            *cached = Cached::default();
        }
        cached
    }

    async fn probe(&self, image: &str) -> Result<Defaults> {
        let client = self.inspector.client.get()?;
        let versions = async { Ok(Versions::from(with_timeout(READ_TIMEOUT, client.version()).await?)) };
        let (versions, sample) = futures::future::try_join(versions, self.sample(image)).await?;
        let docker_sets_limit = sample.ulimits.iter().flatten().any(|limit| limit.name.as_deref() == Some("nofile"));
        let open_files = if !docker_sets_limit && versions.containerd >= Some(CONTAINERD_WITH_LOW_FILE_LIMIT) {
            Some(self.open_files().await)
        } else {
            None
        };
        let logs = sample.log_config.unwrap_or_default();
        Ok(Defaults {
            api: versions.api,
            log_driver: logs.typ.unwrap_or_default(),
            log_options: logs.config.unwrap_or_default(),
            open_files,
        })
    }

    /// Creates, inspects and removes the sample container.
    ///
    /// A failure to remove it is ignored, because that must not block the creation of every other container. A sample
    /// that is left over is simply inspected again.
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
        match with_timeout(WRITE_TIMEOUT, self.inspector.client.get()?.create_container(Some(options), body)).await {
            Err(error) if error.message_contains("no such image") => return Err(RuntimeError::NoSuchImage),
            result => result.ignore_status(409)?,
        }
        let inspected = self.inspector.inspect(&name).await;
        let _ = self.remove_sample().await;
        let host_config = inspected?.and_then(|sample| sample.host_config);
        host_config.ok_or_else(|| RuntimeError::Unavailable(format!("it does not show the container {name}")))
    }

    /// Chooses the limit on open files.
    ///
    /// Docker may lack the privilege to raise a hard limit, and the container's start would then fail. So the hard
    /// limit is that of Docker's own process, or that of the agent if Docker's process is not visible.
    async fn open_files(&self) -> Ulimit {
        let docker_limit = self.inspector.client.process().await.and_then(hard_file_limit);
        let agent_limit = || getrlimit(Resource::Nofile).maximum?.try_into().ok();
        let hard_limit = docker_limit.or_else(agent_limit).unwrap_or(OPEN_FILES);
        Ulimit::open_files(OPEN_FILES.min(hard_limit), hard_limit)
    }
}

fn hard_file_limit(pid: i32) -> Option<i64> {
    let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace().nth(1)?.parse().ok()
}
