//! The sysctls of a container's own network interface. From API 1.46 on they are options of its endpoint, and from 1.48
//! on Docker refuses them among the others.

use bollard::models::ContainerCreateBody;
use itertools::Itertools;

use crate::adapters::docker::version::Version;

const FIRST_API: Version = Version([1, 46, 0]);
const OPTION: &str = "com.docker.network.endpoint.sysctls";

pub fn move_to_endpoint(body: &mut ContainerCreateBody, api: Option<Version>) {
    let host = body.host_config.get_or_insert_default();
    let has_endpoint = |mode: &String| !["host", "none"].contains(&mode.as_str()) && !mode.starts_with("container:");
    let Some(network) = host.network_mode.clone().filter(has_endpoint).filter(|_| api >= Some(FIRST_API)) else {
        return;
    };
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
