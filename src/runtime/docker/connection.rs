//! The way to Docker, which need not be there yet.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::query_parameters::ListContainersOptions;

use super::error::{Failure, NoDocker, QUICK, within};
use super::{labels, lenient};
use crate::protocol::HostId;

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
    pub root_dir: String,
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

    /// Its requests name no API version, so each Docker answers in its own.
    pub(super) fn get(&self) -> Result<&bollard::Docker, Failure> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = bollard::Docker::connect_with_host(&self.address).map_err(Failure::Client)?;
        // Each call brings its own deadline, so the client's single one must never be the first to pass.
        Ok(self.client.get_or_init(|| client.with_timeout(Duration::from_secs(1 << 26))))
    }

    pub async fn facts(&self, deadline: Duration) -> Result<Facts, NoDocker> {
        let ask = async {
            let client = self.get()?;
            within(deadline, futures::future::try_join(client.version(), client.info())).await
        };
        let (version, info) = ask.await.map_err(|failure| NoDocker::new(self.address.to_string(), &failure))?;
        Ok(Facts {
            version: version.version.unwrap_or_default(),
            api_version: version.api_version.unwrap_or_default(),
            has_live_restore: info.live_restore_enabled == Some(true),
            cgroup_driver: info.cgroup_driver.map(|driver| driver.to_string()).unwrap_or_default(),
            is_rootless: info.security_options.iter().flatten().any(|option| option.contains("name=rootless")),
            root_dir: info.docker_root_dir.unwrap_or_default(),
        })
    }

    /// The process that listens on its socket, if that is a Unix socket. 0 is one in another pid namespace.
    pub async fn listener(&self) -> Option<i32> {
        let socket = tokio::net::UnixStream::connect(self.address.strip_prefix("unix://")?).await.ok()?;
        socket.peer_cred().ok()?.pid()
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
