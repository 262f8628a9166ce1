//! Moves the sysctls of a container's own network interface to where Docker expects them.
//!
//! From API 1.46 on, Docker takes them as options of the network endpoint. From API 1.48 on, it rejects them among the
//! container's other sysctls.

use bollard::models::ContainerCreateBody;
use itertools::Itertools;

use crate::adapters::docker::version::Version;

const FIRST_API: Version = Version([1, 46, 0]);
const OPTION: &str = "com.docker.network.endpoint.sysctls";

/// Moves each `net.*.*.eth0.*` sysctl into the endpoint's options. The request must already have its network mode.
pub fn move_to_endpoint(body: &mut ContainerCreateBody, api: Option<Version>) {
    let host = body.host_config.get_or_insert_default();
    let Some(network) = host.network_mode.clone() else { return };
    let has_endpoint = network != "host" && network != "none" && !network.starts_with("container:");
    if !has_endpoint || api < Some(FIRST_API) {
        return;
    }
    let mut moved = Vec::new();
    host.sysctls.get_or_insert_default().retain(|key, value| {
        let Some(("net", protocol, table, "eth0", name)) = key.splitn(5, '.').collect_tuple() else { return true };
        moved.push(format!("net.{protocol}.{table}.IFNAME.{name}={value}"));
        false
    });
    if !moved.is_empty() {
        let endpoints = body.networking_config.get_or_insert_default().endpoints_config.get_or_insert_default();
        let options = endpoints.entry(network).or_default().driver_opts.get_or_insert_default();
        options.insert(OPTION.to_owned(), moved.into_iter().sorted().join(","));
    }
}
