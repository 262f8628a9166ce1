//! The port for what a run has of the kernel beside its containers: a cgroup, and what plugins put in its network
//! namespace. All of it is found by the run's id, so it can be released by an agent that knows nothing else.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Assignment, HostCapabilities, RunId, RuntimeId};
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
pub trait Sandbox: Send + Sync {
    fn capabilities(&self) -> Arc<HostCapabilities>;

    /// Makes the run's cgroup, if it is not there, and gives the name by which Docker knows it.
    async fn confine(&self, assignment: &Assignment, driver: CgroupDriver) -> io::Result<String>;

    /// Returns when the host has an interface with this address.
    async fn await_interface(&self, mac: Mac) -> io::Result<()>;

    /// Puts the run on the CNI network and gives it its interfaces. Gives its address, if that is from CNI. After an
    /// earlier attempt it takes that over if it was whole, and otherwise undoes it first.
    async fn attach(&self, assignment: &Assignment, holder: &Holder) -> io::Result<Option<IpAddr>>;

    /// Undoes both, however far they had come. What fails is still owed.
    async fn release(&self, run: &RunId) -> io::Result<()>;

    /// The runs that have anything to release.
    fn holders(&self) -> BTreeSet<RunId>;
}
