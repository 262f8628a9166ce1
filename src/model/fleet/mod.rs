//! What the hosts of a fleet and its leader tell each other, and what clients ask of a fleet.
//!
//! Hosts are upgraded one at a time, and both sides store some of this. So add fields with a default, and change none.

mod command;
mod orders;
mod report;
mod revision;

use std::net::SocketAddr;

pub use self::command::{
    Command, EcsApply, EcsWrite, FleetApply, FoundImage, HostAction, HostRecord, HostRow, HostState, InitRequest, Join,
    JoinRequest, LeaveRequest, Liveness, OneOff, Overview, Profile, RecoverRequest, SecretRequest, TokenRequest,
};
pub use self::orders::{Claim, Duties, Order, Orders, Poll, PollReply, Version};
pub use self::report::{HostFacts, HostReport, WorkloadFacts};
pub use self::revision::{Builds, Digest, FleetImage, RELEASE_LABEL, Revision};

/// The system daemon that runs a manager's member of etcd.
pub const ETCD_DAEMON: &str = "longshore-etcd";

/// Each service that the ECS API makes in a fleet has a stack of its own, with this in front of the service's name.
pub const ECS_STACK_PREFIX: &str = "ecs-api-";

/// The name that every host's certificate has.
pub const ANY_HOST: &str = "host.fleet.internal";

/// The name that only a manager's certificate has.
pub const ANY_MANAGER: &str = "manager.fleet.internal";

/// A host's certificate also has its id, followed by this.
pub const ID_SUFFIX: &str = ".id.fleet.internal";

/// The ports of a host, each as its distance from the port that the host advertises.
#[derive(Clone, Copy)]
pub enum HostPort {
    Proxy = 1,
    EtcdClient = 2,
    EtcdPeer = 3,
}

impl HostPort {
    /// The port of an advertised address that states none.
    pub const DEFAULT_BASE: u16 = 9480;

    pub fn of(self, host: SocketAddr) -> SocketAddr {
        SocketAddr::new(host.ip(), host.port().saturating_add(self as u16))
    }
}
