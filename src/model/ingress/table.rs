//! The table of names, backends and routes that the engine derives from its stored records.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use crate::model::{HostId, RunId};
use crate::spec::{AppProtocol, Name, Port};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Table {
    /// Counts the tables of one agent process from 1. A table that was read from the file counts as 0.
    pub number: u64,
    /// What each name leads to from anywhere on the host. Names are in lower case, without a final dot.
    pub names: BTreeMap<String, NameEntry>,
    /// The addresses on which the network daemon answers DNS queries.
    pub views: Vec<View>,
    pub backends: Vec<Backend>,
    pub routes: Vec<RouteEntry>,
    /// The public address for HTTP, if a route needs it.
    pub http: Option<SocketAddr>,
    /// The public address for HTTPS, if a route needs it.
    pub https: Option<SocketAddr>,
    pub trusted_proxies: Vec<IpNet>,
    /// The host ports that the proxy needs and a task still publishes. When that task has ended, the table changes, and
    /// so the proxy tries again at once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited_ports: Vec<Port>,
    /// The proxies that have not been told to stop. A stopping proxy keeps its connections only while this names
    /// another one, which means that it is handing over.
    pub proxies: Vec<RunId>,
    /// Where the proxies of a fleet's other hosts connect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_address: Option<SocketAddr>,
    /// The hosts that have been removed from the fleet, whose connections are refused.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub removed_hosts: BTreeSet<HostId>,
}

/// One of Longshore's own addresses on the host's Docker network, counted down from the top of the subnet.
///
/// Docker gives containers the lowest free address, so it leaves the top quarter alone. An index is stored in place of
/// an address because Docker chooses the subnet, and may choose another one when the network is created again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AddressIndex(pub u16);

impl AddressIndex {
    /// The name server of the runs that belong to no stack, and of daemons.
    pub const HOST_VIEW: AddressIndex = AddressIndex(0);

    /// The part of a subnet that holds Longshore's own addresses, which is its top quarter.
    pub fn range(subnet: Ipv4Net) -> Option<Ipv4Net> {
        Some(Ipv4Net::new(subnet.broadcast(), subnet.prefix_len() + 2).ok()?.trunc())
    }

    /// Returns the address, unless the subnet is too small to have it.
    pub fn in_subnet(self, subnet: Ipv4Net) -> Option<Ipv4Addr> {
        let address = Ipv4Addr::from_bits(subnet.broadcast().to_bits().checked_sub(1 + u32::from(self.0))?);
        AddressIndex::range(subnet)?.contains(&address).then_some(address)
    }
}

/// What one name leads to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NameEntry {
    /// The address of a service that has `ports`. It is the answer in place of `ready`.
    pub address: Option<AddressIndex>,
    /// The addresses of the ready tasks.
    pub ready: Vec<IpAddr>,
    /// The answer for the service's own tasks: the addresses of all of them, ready or not.
    pub all: Vec<IpAddr>,
}

/// A name server's address, with the names that mean something else to the tasks that use it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct View {
    pub address: AddressIndex,
    /// A query for one of these names is answered from the entry of the other, as for `db` and `db.staging.internal`.
    pub renames: BTreeMap<String, String>,
    /// The names of the service whose tasks use this address.
    pub own: Vec<String>,
}

/// One of a service's ports, with the tasks that take new requests on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backend {
    /// The service's name on the host, which is `STACK/NAME` if another stack had the plain name first.
    pub service: Name,
    pub port_name: Name,
    pub address: AddressIndex,
    pub port: u16,
    pub listen: Option<SocketAddr>,
    pub protocol: AppProtocol,
    /// How long a request waits while there is no target. It is zero if none is to be expected.
    #[serde(with = "humantime_serde")]
    pub hold: Duration,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub request_timeout: Option<Duration>,
    pub targets: Vec<Target>,
}

/// A task behind a port. It has its own protocol and check, because those can change from one release to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub run: RunId,
    pub address: SocketAddr,
    pub protocol: AppProtocol,
    pub check: Option<String>,
    /// The task has passed a proxy's check before. A proxy uses such a target at once, and falls back on those if all
    /// fail. It sends any other nothing until its check has passed.
    pub is_confirmed: bool,
    /// This is set if the target is not a task, but the proxy of another host that has some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<Hop>,
}

/// How far a request has come between the hosts of a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hop {
    First,
    /// A host has lost its last task since the connection to it was made, and passes the request on. That happens once.
    Second,
}

/// A public route. The proxy matches the host, and then the longest path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteEntry {
    pub host: String,
    pub path: String,
    pub service: Name,
    pub port_name: Name,
    /// The route is served only over HTTPS. HTTP redirects there once its host has a certificate.
    pub has_tls: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_count_down_through_the_top_quarter_of_the_subnet() {
        let address = |index, subnet: &str| Some(AddressIndex(index).in_subnet(subnet.parse().unwrap())?.to_string());
        assert_eq!(address(0, "172.18.0.0/16").unwrap(), "172.18.255.254");
        assert_eq!(address(62, "10.0.5.0/24").unwrap(), "10.0.5.192");
        assert_eq!(address(63, "10.0.5.0/24"), None);
        assert_eq!(address(0, "10.0.5.0/31"), None);
    }
}
