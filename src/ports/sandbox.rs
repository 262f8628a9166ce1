//! The port to a run's sandbox: its cgroup, and the interfaces that CNI plugins put in its network namespace.
//!
//! Every part of a sandbox is found by the run's id, so an agent can release it without knowing anything else.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Assignment, HostCapabilities, RunId, RuntimeId};
use crate::spec::Mac;

/// Docker's cgroup driver, which decides how a task's cgroup must be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

/// The pause container, which keeps a run's network namespace open.
#[derive(Clone, Debug)]
pub struct PauseContainer {
    pub id: RuntimeId,
    pub pid: Option<u32>,
}

#[async_trait]
pub trait Sandbox: Send + Sync {
    /// The optional features that this host supports, as found when the agent started.
    fn capabilities(&self) -> Arc<HostCapabilities>;

    /// Creates the run's cgroup unless it exists, and returns its name for Docker's `CgroupParent`.
    async fn create_cgroup(&self, assignment: &Assignment, driver: CgroupDriver) -> io::Result<String>;

    /// Waits until the host has an interface with this MAC address.
    async fn wait_for_interface(&self, mac: Mac) -> io::Result<()>;

    /// Attaches the run to the CNI network, and moves its host interfaces into its namespace. Returns the run's address
    /// if CNI assigned one. An earlier attempt is reused if it was complete, and is undone first if it was not.
    async fn attach(&self, assignment: &Assignment, pause: &PauseContainer) -> io::Result<Option<IpAddr>>;

    /// Removes the run's cgroup and network attachments, even if they are incomplete. After an error, the caller must
    /// try again.
    async fn release(&self, run: &RunId) -> io::Result<()>;

    /// Lists the runs that have a cgroup or a network attachment on this host.
    fn list_runs(&self) -> BTreeSet<RunId>;
}
