//! What the agent and its two system daemons tell each other.
//!
//! The **network daemon** answers names, owns the service addresses and keeps every listening socket open. The
//! **proxy** borrows those sockets and carries the traffic. The agent sends both the same [`Table`], and each answers
//! with a [`Report`]. Both messages state a whole situation, so either can be sent again at any time.
//!
//! A daemon connects to the agent's socket in the ingress [`Folder`], and each message is one line of JSON. A daemon
//! can outlive several upgrades of the agent, so both sides ignore unknown fields, and a new field needs a default.

mod folder;
mod report;
mod table;

pub use self::folder::Folder;
pub use self::report::{DaemonMessage, LATENCY_BUCKETS, Report, ServiceTraffic, TargetCheck, TargetTraffic, Traffic};
pub use self::table::{AddressIndex, Backend, Hop, NameEntry, RouteEntry, Table, Target, View};

/// The stack of the two system daemons. No stack file may use this name.
pub const SYSTEM_STACK: &str = "longshore-system";
/// The daemon that runs `longshore builtin network`.
pub const NETWORK_DAEMON: &str = "longshore-network";
/// The daemon that runs `longshore builtin ingress`.
pub const PROXY_DAEMON: &str = "longshore-ingress";
/// The environment variable that gives a system daemon its run's id, in the form of `RunId::flat`.
pub const RUN_VARIABLE: &str = "LONGSHORE_RUN";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::golden::assert_round_trips;

    #[test]
    fn the_messages_keep_their_json() {
        assert_round_trips::<Table>("ingress/table");
        assert_round_trips::<DaemonMessage>("ingress/message");
    }
}
