//! The JSON of `routes`: each service's address, its targets and its public routes.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::TaskId;
use crate::spec::{AppProtocol, Name, Tls};

/// One of a service's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortStatus {
    pub stack: Name,
    /// The service's name as its stack file has it.
    pub service: Name,
    pub name: Name,
    pub protocol: AppProtocol,
    /// The service's address, once the network daemon has said what the subnet is.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub listen: Option<SocketAddr>,
    pub routes: Vec<RouteStatus>,
    pub targets: Vec<TargetStatus>,
    /// What keeps requests from being served, such as a host port that is taken, or the lack of a target.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteStatus {
    pub host: String,
    pub path: String,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetStatus {
    pub task: TaskId,
    pub address: SocketAddr,
    pub state: TargetState,
    /// Why the proxy's check fails, or how many requests a leaving task still has.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TargetState {
    /// The task is ready, and has yet to pass the proxy's check.
    Joining,
    Serving,
    /// The task has served, and now fails the proxy's check.
    Failing,
    /// The task gets no new request, and is signalled when it has finished those that it has.
    Leaving,
}
