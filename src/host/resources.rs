//! The port for what a run has of the kernel beside its containers: a cgroup, and what plugins put in its network
//! namespace. All of it is found by the run's id, so it can be released by an agent that knows nothing else.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::cgroups::Cgroups;
use super::cni::{Attachments, NetworkList, Plugins};
use super::links;
use crate::protocol::{Abilities, HostId, Order, RunId, RuntimeId};
use crate::spec::Mac;

/// Who manages Docker's cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

/// The container that holds a network namespace.
#[derive(Clone, Debug)]
pub struct Holder {
    pub id: RuntimeId,
    pub pid: Option<u32>,
}

#[async_trait]
pub trait Resources: Send + Sync {
    fn abilities(&self) -> Arc<Abilities>;

    /// Makes the run's cgroup, if it is not there, and gives the name by which Docker knows it.
    async fn confine(&self, order: &Order, driver: CgroupDriver) -> io::Result<String>;

    /// Returns when the host has an interface with this address.
    async fn await_interface(&self, mac: Mac) -> io::Result<()>;

    /// Puts the run on the CNI network and gives it its interfaces. Gives its address, if that is from CNI. After an
    /// earlier attempt it takes that over if it was whole, and otherwise undoes it first.
    async fn attach(&self, order: &Order, holder: &Holder) -> io::Result<Option<IpAddr>>;

    /// Undoes both, however far they had come. What fails is still owed.
    async fn release(&self, run: &RunId) -> io::Result<()>;

    /// The runs that have anything to release.
    fn holders(&self) -> BTreeSet<RunId>;
}

pub struct Kernel {
    abilities: Arc<Abilities>,
    cgroups: Cgroups,
    attachments: Attachments,
}

impl Kernel {
    pub fn new(
        host: &HostId,
        state_dir: &Path,
        abilities: Abilities,
        plugins: Plugins,
        network: Option<NetworkList>,
    ) -> Kernel {
        let attachments = Attachments::new(host.clone(), state_dir, plugins, network);
        Kernel { abilities: Arc::new(abilities), cgroups: Cgroups::new(host), attachments }
    }

    /// Makes sure that systemd leaves the tasks which an earlier release has started to the drain of a shutdown.
    pub async fn adopt_slices(&self) -> io::Result<()> {
        self.cgroups.slices.leave_to_the_drain().await
    }
}

#[async_trait]
impl Resources for Kernel {
    fn abilities(&self) -> Arc<Abilities> {
        self.abilities.clone()
    }

    async fn confine(&self, order: &Order, driver: CgroupDriver) -> io::Result<String> {
        self.cgroups.make(order, driver).await
    }

    async fn await_interface(&self, mac: Mac) -> io::Result<()> {
        links::appearance(mac).await
    }

    async fn attach(&self, order: &Order, holder: &Holder) -> io::Result<Option<IpAddr>> {
        self.attachments.attach(order, holder).await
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
