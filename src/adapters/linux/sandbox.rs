//! Implements the sandbox port with cgroups and CNI.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::cgroups::Cgroups;
use super::cni::{Attachments, NetworkList, Plugins};
use super::netlink;
use crate::model::{Assignment, HostCapabilities, HostId, RunId};
use crate::ports::sandbox::{CgroupDriver, PauseContainer, Sandbox};
use crate::spec::Mac;

/// Creates and removes the cgroups and network attachments of runs.
pub struct LinuxSandbox {
    capabilities: Arc<HostCapabilities>,
    cgroups: Cgroups,
    attachments: Attachments,
}

impl LinuxSandbox {
    /// `network` is the CNI network for `awsvpc` tasks, if one is configured.
    pub fn new(
        host: &HostId,
        state_dir: &Path,
        capabilities: HostCapabilities,
        plugins: Plugins,
        network: Option<NetworkList>,
    ) -> LinuxSandbox {
        let attachments = Attachments::new(host.clone(), state_dir, plugins, network);
        LinuxSandbox { capabilities: Arc::new(capabilities), cgroups: Cgroups::new(host), attachments }
    }

    /// Keeps systemd from stopping the tasks of release 0.1.0 at shutdown, so that the drain can stop them in order.
    pub async fn adopt_slices(&self) -> io::Result<()> {
        self.cgroups.slices.exempt_transient_from_shutdown().await
    }
}

#[async_trait]
impl Sandbox for LinuxSandbox {
    fn capabilities(&self) -> Arc<HostCapabilities> {
        self.capabilities.clone()
    }

    async fn create_cgroup(&self, assignment: &Assignment, driver: CgroupDriver) -> io::Result<String> {
        self.cgroups.create(assignment, driver).await.map_err(io::Error::other)
    }

    async fn wait_for_interface(&self, mac: Mac) -> io::Result<()> {
        netlink::wait_for_interface(mac).await
    }

    async fn attach(&self, assignment: &Assignment, pause: &PauseContainer) -> io::Result<Option<IpAddr>> {
        self.attachments.attach(assignment, pause).await.map_err(io::Error::other)
    }

    async fn release(&self, run: &RunId) -> io::Result<()> {
        let (network, cgroup) = futures::join!(self.attachments.detach(run), self.cgroups.remove(run));
        network.map_err(io::Error::other)?;
        cgroup.map_err(io::Error::other)
    }

    fn list_runs(&self) -> BTreeSet<RunId> {
        self.cgroups.runs().into_iter().chain(self.attachments.runs()).collect()
    }
}
