//! The way to Docker, which need not be there yet.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use bollard::BollardRequest;
use bollard::models::SystemInfoCgroupVersionEnum;
use bollard::query_parameters::ListContainersOptions;

use super::error::{Failure, NoDocker, QUICK, within};
use super::version::Versions;
use super::{image_dir, labels, lenient, peer};
use crate::model::HostId;
use crate::spec::Limit;

#[derive(Clone)]
pub struct Connection {
    address: Arc<str>,
    /// bollard makes no client for a socket that does not exist.
    client: Arc<OnceLock<bollard::Docker>>,
}

/// What Docker says of itself.
pub struct Facts {
    pub version: String,
    pub api_version: String,
    pub has_live_restore: bool,
    /// `cgroupfs`, `systemd` or `none`.
    pub cgroup_driver: String,
    pub is_rootless: bool,
    pub is_podman: bool,
    pub root_dir: String,
    pub images_dir: Option<PathBuf>,
    /// The fields of a definition that it accepts and does not apply, as the kernel lacks them.
    pub ignored_limits: Vec<Limit>,
}

impl Connection {
    /// To `DOCKER_HOST`, or else to the usual socket.
    pub fn from_environment() -> Connection {
        let address = std::env::var("DOCKER_HOST").ok().filter(|address| !address.is_empty());
        Connection {
            address: address.as_deref().unwrap_or("unix:///var/run/docker.sock").into(),
            client: Arc::default(),
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its requests name no API version, so each Docker answers in its own.
    pub(super) fn get(&self) -> Result<&bollard::Docker, Failure> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = bollard::Docker::connect_with_host(&self.address).map_err(Failure::Client)?;
        // Each call brings its own deadline, so the client's single one must never be the first to pass.
        Ok(self.client.get_or_init(|| {
            client.with_timeout(Duration::from_secs(1 << 26)).with_request_modifier(with_url_safe_login)
        }))
    }

    pub async fn facts(&self, deadline: Duration) -> Result<Facts, NoDocker> {
        let ask = async {
            let client = self.get()?;
            within(deadline, futures::future::try_join(client.version(), client.info())).await
        };
        let (version, info) = ask.await.map_err(|failure| NoDocker::new(self.address.to_string(), &failure))?;
        let limits = [
            (Limit::Memory, info.memory_limit),
            (Limit::MaxSwap, info.swap_limit),
            (Limit::Swappiness, Some(info.cgroup_version != Some(SystemInfoCgroupVersionEnum::_2))),
            (Limit::ContainerCpu, info.cpu_shares),
            (Limit::TaskCpu, info.cpu_cfs_quota),
        ];
        Ok(Facts {
            is_podman: Versions::from(version.clone()).is_podman,
            images_dir: image_dir::folder(&info),
            ignored_limits: limits.into_iter().filter(|(_, has)| *has == Some(false)).map(|(field, _)| field).collect(),
            version: version.version.unwrap_or_default(),
            api_version: version.api_version.unwrap_or_default(),
            has_live_restore: info.live_restore_enabled == Some(true),
            cgroup_driver: info.cgroup_driver.map(|driver| driver.to_string()).unwrap_or_default(),
            is_rootless: info.security_options.iter().flatten().any(|option| option.contains("name=rootless")),
            root_dir: info.docker_root_dir.unwrap_or_default(),
        })
    }

    /// The process that answers on its socket, if that is a Unix socket. 0 is one in another pid namespace.
    pub async fn process(&self) -> Option<i32> {
        peer::process(self.address.strip_prefix("unix://")?).await
    }

    /// The host ids on the containers that were made from this state directory.
    pub async fn hosts_of(&self, state_dir: &Path) -> Result<BTreeSet<HostId>, NoDocker> {
        let options =
            ListContainersOptions { all: true, filters: Some(labels::made_from(state_dir)), ..Default::default() };
        let list = async { lenient::list(within(QUICK, self.get()?.list_containers(Some(options))).await) };
        let listed = list.await.map_err(|failure| NoDocker::new(self.address.to_string(), &failure))?;
        Ok(listed.iter().filter_map(|container| labels::host(container.labels.as_ref()?)).collect())
    }
}

/// bollard writes a login in base64's standard alphabet. Docker reads only the URL-safe one, and pulls anonymously if
/// that fails.
fn with_url_safe_login(mut request: BollardRequest) -> BollardRequest {
    if let Some(header) = request.headers_mut().get_mut("X-Registry-Auth")
        && let Ok(login) = STANDARD.decode(header.as_bytes())
        && let Ok(rewritten) = URL_SAFE.encode(login).try_into()
    {
        *header = rewritten;
    }
    request
}
