//! The ports through which a fleet's leader reaches etcd and the hosts, and a host reaches the leader.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;

use super::store::{Records, Write};
use crate::model::fleet::{HostReport, Poll, PollReply, Profile};

/// How long a leader stays one after its last renewal.
pub const LEASE_TIME: Duration = Duration::from_secs(5);

/// How long the leader holds a poll for which it has no news.
pub const POLL_TIME: Duration = Duration::from_secs(3);

/// The right to lead, for as long as it is renewed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub id: i64,
    /// The revision at which etcd has created the leader's key.
    pub revision: i64,
}

/// Each call has a timeout. After an error in a commit, the caller cannot know how much of it was stored.
#[async_trait]
pub trait Etcd: Send + Sync {
    /// Becomes the leader, unless there is one.
    async fn campaign(&self) -> Result<Option<Lease>, String>;

    /// Returns whether the lease still holds.
    async fn renew(&self, lease: Lease) -> Result<bool, String>;

    async fn resign(&self, lease: Lease);

    /// Reads every record, as of one revision that is no older than the call.
    async fn load(&self) -> Result<Records, String>;

    /// Stores the writes in order, and fails unless the lease holds at each. Without writes, it checks only that.
    async fn commit(&self, lease: Lease, writes: Vec<Write>) -> Result<(), String>;

    /// Makes these managers the members, and fails while one is not. It changes only the fleet's own etcd.
    async fn maintain(&self, managers: &[SocketAddr]) -> Result<(), String>;
}

/// What the leader does to other hosts.
#[async_trait]
pub trait Hosts: Send + Sync {
    /// Whether the proxy of the host with this address answers.
    async fn probe(&self, address: SocketAddr) -> bool;

    fn can_fence(&self) -> bool;

    /// Succeeds only once the host has lost its power or its storage.
    async fn fence(&self, host: &Profile) -> Result<(), String>;
}

/// Whichever manager leads. Each call has a timeout.
#[async_trait]
pub trait Leader: Send + Sync {
    async fn poll(&self, poll: &Poll) -> Result<PollReply, String>;

    async fn report(&self, report: &HostReport) -> Result<(), String>;
}
