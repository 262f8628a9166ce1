//! Reads the Docker daemon's version and settings, for the checks that run before the agent starts.

use std::path::PathBuf;
use std::time::Duration;

use bollard::models::{SystemInfo, SystemInfoCgroupVersionEnum};

use super::error::{ConnectError, with_timeout};
use super::version::Versions;
use super::{Connection, image_dir};
use crate::spec::Limit;

/// What the Docker daemon reports about itself.
pub struct DaemonInfo {
    pub version: String,
    pub api_version: String,
    /// Whether containers keep running while the daemon restarts.
    pub has_live_restore: bool,
    /// One of `cgroupfs`, `systemd` and `none`.
    pub cgroup_driver: String,
    pub is_rootless: bool,
    pub is_podman: bool,
    /// Docker's `data-root`.
    pub root_dir: String,
    /// The directory that holds the images, which can be outside `root_dir`.
    pub images_dir: Option<PathBuf>,
    /// The limits that Docker accepts but does not apply, because the kernel does not support them.
    pub ignored_limits: Vec<Limit>,
}

impl Connection {
    /// Asks the daemon about itself.
    pub async fn facts(&self, timeout: Duration) -> Result<DaemonInfo, ConnectError> {
        let request = async {
            let client = self.get()?;
            with_timeout(timeout, futures::future::try_join(client.version(), client.info())).await
        };
        let (version, info) = request.await.map_err(|error| ConnectError::new(self.address(), &error))?;
        Ok(DaemonInfo {
            is_podman: Versions::from(version.clone()).is_podman,
            images_dir: image_dir::find(&info),
            ignored_limits: ignored_limits(&info),
            version: version.version.unwrap_or_default(),
            api_version: version.api_version.unwrap_or_default(),
            has_live_restore: info.live_restore_enabled == Some(true),
            cgroup_driver: info.cgroup_driver.map(|driver| driver.to_string()).unwrap_or_default(),
            is_rootless: info.security_options.iter().flatten().any(|option| option.contains("name=rootless")),
            root_dir: info.docker_root_dir.unwrap_or_default(),
        })
    }
}

fn ignored_limits(info: &SystemInfo) -> Vec<Limit> {
    let support = [
        (Limit::Memory, info.memory_limit),
        (Limit::MaxSwap, info.swap_limit),
        (Limit::Swappiness, Some(info.cgroup_version != Some(SystemInfoCgroupVersionEnum::_2))),
        (Limit::ContainerCpu, info.cpu_shares),
        (Limit::TaskCpu, info.cpu_cfs_quota),
    ];
    support.into_iter().filter(|(_, is_supported)| *is_supported == Some(false)).map(|(limit, _)| limit).collect()
}
