//! Gives a run its cgroup and its network attachments on Linux.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::cgroups::Cgroups;
use super::cni::{Attachments, NetworkList, Plugins};
use super::links;
use crate::model::{Assignment, HostCapabilities, HostId, RunId};
use crate::ports::sandbox::{CgroupDriver, Holder, Sandbox};
use crate::spec::Mac;

pub struct LinuxSandbox {
    capabilities: Arc<HostCapabilities>,
    cgroups: Cgroups,
    attachments: Attachments,
}

impl LinuxSandbox {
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

    /// Makes sure that systemd leaves the tasks which an earlier release has started to the drain of a shutdown.
    pub async fn adopt_slices(&self) -> io::Result<()> {
        self.cgroups.slices.leave_to_the_drain().await
    }
}

#[async_trait]
impl Sandbox for LinuxSandbox {
    fn capabilities(&self) -> Arc<HostCapabilities> {
        self.capabilities.clone()
    }

    async fn confine(&self, assignment: &Assignment, driver: CgroupDriver) -> io::Result<String> {
        self.cgroups.make(assignment, driver).await
    }

    async fn await_interface(&self, mac: Mac) -> io::Result<()> {
        links::appearance(mac).await
    }

    async fn attach(&self, assignment: &Assignment, holder: &Holder) -> io::Result<Option<IpAddr>> {
        self.attachments.attach(assignment, holder).await
    }

    async fn release(&self, run: &RunId) -> io::Result<()> {
        let (network, cgroup) = futures::join!(self.attachments.detach(run), self.cgroups.remove(run));
        network.and(cgroup)
    }

    fn holders(&self) -> BTreeSet<RunId> {
        self.cgroups.runs().into_iter().chain(self.attachments.runs()).collect()
    }
}

/// The runs that have a file in `dir`, named with these around the run's id.
pub(super) fn runs_in(dir: &Path, prefix: &str, suffix: &str) -> Vec<RunId> {
    let names = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| RunId::from_flat(name.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?)).collect()
}
