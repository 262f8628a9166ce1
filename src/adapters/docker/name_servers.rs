//! The name servers of a container that has a resolver: the network daemon first, and then the host's own, so that
//! outside names resolve even while that daemon is dead.

use std::fs;
use std::net::IpAddr;

use ipnet::Ipv4Net;

use crate::model::ingress::AddressIndex;
use crate::ports::runtime::{Result, RuntimeError};

const HOST_FILE: &str = "/etc/resolv.conf";
/// This file has the real servers on a host whose `resolv.conf` names only systemd's local one.
const SYSTEMD_FILE: &str = "/run/systemd/resolve/resolv.conf";
/// Docker and the C library both ignore any further server.
const SERVERS_MAX: usize = 3;

#[derive(Debug, Default, PartialEq)]
pub struct NameServers {
    pub servers: Vec<String>,
    /// The options that replace the host's. There are none unless those must be replaced.
    pub options: Vec<String>,
}

impl NameServers {
    pub fn read(resolver: AddressIndex, subnet: Ipv4Net) -> Result<NameServers> {
        let Some(address) = resolver.in_subnet(subnet) else {
            return Err(RuntimeError::Refused(format!(
                "the host's network {subnet} has no address left for a name server; give Docker larger \
                 default-address-pools, and then drain and resume the host"
            )));
        };
        let [host, systemd] = [HOST_FILE, SYSTEMD_FILE].map(|path| fs::read_to_string(path).unwrap_or_default());
        Ok(NameServers::after(address.into(), &host, &systemd))
    }

    fn after(own: IpAddr, host_file: &str, systemd_file: &str) -> NameServers {
        let mut fallbacks = reachable_servers(host_file);
        if fallbacks.is_empty() {
            fallbacks = reachable_servers(systemd_file);
        }
        let servers = [own].into_iter().chain(fallbacks).take(SERVERS_MAX).map(|server| server.to_string()).collect();

        // If `ndots` is set, Docker does not forward a name without a dot, which a service's name is.
        let (ndots, mut options): (Vec<_>, Vec<_>) =
            values(host_file, "options").partition(|it| it.starts_with("ndots:"));
        if ndots.is_empty() {
            options.clear();
        } else if options.is_empty() {
            // This is the default. An empty list would leave the host's options in force.
            options.push("attempts:2");
        }
        NameServers { servers, options: options.into_iter().map(str::to_owned).collect() }
    }
}

/// The servers in a file that a container can reach.
fn reachable_servers(file: &str) -> Vec<IpAddr> {
    let servers = values(file, "nameserver").filter_map(|text| text.parse().ok());
    servers.filter(|server: &IpAddr| server.is_ipv4() && !server.is_loopback()).collect()
}

fn values<'a>(file: &'a str, keyword: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = file.lines().map(str::split_whitespace);
    lines.filter_map(move |mut words| (words.next()? == keyword).then_some(words)).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_of_the_host_follow_the_network_daemon() {
        let cases = [
            // (the host's file, systemd's file, the servers after our own, the options)
            ("nameserver 10.0.0.1\nnameserver 10.0.0.2\nnameserver 10.0.0.3", "", "10.0.0.1 10.0.0.2", ""),
            ("nameserver 127.0.0.53\noptions edns0", "# up\nnameserver 10.0.0.9\nnameserver ::2", "10.0.0.9", ""),
            ("nameserver 127.0.0.1\noptions ndots:5", "", "", "attempts:2"),
            ("options ndots:2 rotate", "", "", "rotate"),
        ];
        for (host, systemd, servers, options) in cases {
            let found = NameServers::after([172, 18, 255, 254].into(), host, systemd);
            assert_eq!(found.servers[0], "172.18.255.254");
            assert_eq!((found.servers[1..].join(" ").as_str(), found.options.join(" ").as_str()), (servers, options));
        }
    }
}
