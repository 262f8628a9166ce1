//! What a system daemon tells the agent.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::model::RunId;
use crate::spec::Name;

/// The upper bounds of the latency histogram's buckets, in seconds.
pub const LATENCY_BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// One line from a daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DaemonMessage {
    Report(Report),
    Traffic(Traffic),
}

/// Where a daemon stands. It reports once it has put a connection's first table in force, and then at each change.
/// Nothing here changes with ordinary traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The daemon's own run.
    pub run: RunId,
    /// The number of the table in force. No new request or answer leads to a task that this table does not have.
    pub table: u64,
    /// From the network daemon: the subnet of the host's Docker network.
    #[serde(default)]
    pub subnet: Option<Ipv4Net>,
    /// From the network daemon: the addresses that have left a name, and that a client may still have in its cache.
    #[serde(default)]
    pub cached: Vec<IpAddr>,
    /// From a proxy: the tasks that have left the table, with how many requests and connections are still open to each.
    #[serde(default)]
    pub open: Vec<(RunId, u32)>,
    /// From a proxy: the verdict on each target that has one.
    #[serde(default)]
    pub checks: Vec<TargetCheck>,
    /// Why the daemon cannot listen, by the address. A proxy tries again each second.
    #[serde(default)]
    pub listen_errors: BTreeMap<String, String>,
}

impl Report {
    /// Returns a report that only acknowledges a table.
    pub fn new(run: RunId, table: u64) -> Report {
        Report {
            run,
            table,
            subnet: None,
            cached: Vec::new(),
            open: Vec::new(),
            checks: Vec::new(),
            listen_errors: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetCheck {
    pub run: RunId,
    pub port_name: Name,
    /// Why the target fails, as in "GET /healthz answers 503". It passes if this is absent.
    pub failure: Option<String>,
}

/// What a proxy has carried since its last such message. It sends one at most twice a second, and none while idle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Traffic {
    pub services: BTreeMap<Name, ServiceTraffic>,
    pub targets: Vec<TargetTraffic>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceTraffic {
    /// The HTTP requests by the class of their status, from 1xx to 5xx. The proxy's own answers are among them.
    pub requests: [u64; 5],
    /// The requests and TCP connections that the proxy itself failed, for want of a target or of an answer.
    pub errors: u64,
    /// The connections to `tcp` ports.
    pub connections: u64,
    /// How many requests took up to each of [`LATENCY_BUCKETS`] until their answer began, and last, how many took
    /// longer. Each request counts in one bucket only.
    pub latency: [u64; LATENCY_BUCKETS.len() + 1],
    pub latency_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetTraffic {
    pub run: RunId,
    pub requests: u64,
    /// The requests that ended with a 5xx, whether the task sent it or gave no answer.
    pub errors: u64,
}
