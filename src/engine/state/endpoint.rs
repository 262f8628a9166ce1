//! A run's place in the names and behind the ports of its workload.
//!
//! ```text
//!  has addresses ─► ready ─► confirmed by the system daemons ─► told to stop ─► no endpoint ─► signalled
//!                            (now it counts as serving)         (out of the table, finishing its requests)
//! ```
//!
//! The endpoint is stored, so a restarted agent publishes the same table before Docker has shown it any container.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::spec::{AppProtocol, Name};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    /// The address of each container, in the order of the definition.
    pub addresses: Vec<Option<IpAddr>>,
    pub is_ready: bool,
    /// The run is ready, the system daemons have it in their tables, and it has passed the proxy's checks.
    pub is_confirmed: bool,
    /// The run has been ready, so it may have requests.
    pub has_been_ready: bool,
    /// Where each of the service's ports leads. An outdated run keeps those of its own definition.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ports: BTreeMap<Name, EndpointPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointPort {
    pub address: SocketAddr,
    pub protocol: AppProtocol,
    pub check: Option<String>,
    #[serde(with = "humantime_serde")]
    pub drain_timeout: Duration,
}

impl Endpoint {
    /// How long a task without `ports` waits to be signalled at most. That covers the time for which clients cache its
    /// address.
    const NAME_TIMEOUT: Duration = Duration::from_secs(5);

    /// How long the run's stop signal may wait for its requests.
    pub fn drain_timeout(&self) -> Duration {
        self.ports.values().map(|port| port.drain_timeout).max().unwrap_or(Endpoint::NAME_TIMEOUT)
    }
}
