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

    /// The host ids on the containers that were made from this state directory.
    pub async fn hosts_of(&self, state_dir: &Path) -> Result<BTreeSet<HostId>, NoDocker> {
        let options =
            ListContainersOptions { all: true, filters: Some(labels::made_from(state_dir)), ..Default::default() };
        let list = async { lenient::list(within(QUICK, self.get()?.list_containers(Some(options))).await) };
        let listed = list.await.map_err(|failure| NoDocker::new(self.address.to_string(), &failure))?;
        Ok(listed.iter().filter_map(|container| labels::host(container.labels.as_ref()?)).collect())
    }
}
