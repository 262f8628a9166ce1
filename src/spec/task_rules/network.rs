//! The rules for ports, links and names, which depend on the network mode.

use std::collections::{BTreeMap, BTreeSet};

use super::{DURATION_MAX, Rules};
use crate::spec::{ContainerDefinition, NetworkMode, Port};

/// Docker runs a proxy process for each.
const PUBLISHED_MAX: usize = 10_240;

impl Rules<'_> {
    pub(super) fn ports(&mut self) {
        let mode = self.task.network_mode;
        let (mut holders, mut published) = (BTreeMap::new(), 0);
        for (index, container) in self.task.containers.iter().enumerate() {
            for (position, mapping) in container.port_mappings.iter().enumerate() {
                let is_shared = matches!(mode, NetworkMode::Host | NetworkMode::Awsvpc);
                published += if mode == NetworkMode::Bridge { mapping.ports().len() } else { 0 };
                let message = if mapping.container_port == 0 || mapping.host_port == Some(0) {
                    "0 is not a port; use 1 to 65535".to_owned()
                } else if mapping.ports().is_empty() || (mapping.last_port.is_some() && mapping.host_port.is_some()) {
                    "write a range as FIRST-LAST, with the lower port first and no hostPort".to_owned()
                } else if mode == NetworkMode::None || container.network.is_disabled {
                    "this container has no network, and so no ports; remove the mapping or give it one".to_owned()
                } else if is_shared && mapping.host_port.is_some_and(|port| port != mapping.container_port) {
                    let other_way = if mode == NetworkMode::Awsvpc { ", and use publish" } else { "" };
                    format!("networkMode \"{mode}\" cannot map a port to another; remove hostPort{other_way}")
                } else if published > PUBLISHED_MAX {
                    return self.broken(
                        format!("containerDefinitions[{index}].portMappings"),
                        format!("map at most {PUBLISHED_MAX} ports"),
                    );
                } else {
                    // In a shared namespace, the containers' own ports can clash.
                    let mut ports = mapping.fixed(if is_shared { NetworkMode::Host } else { mode });
                    let clash = |port: Port| Some((port, holders.insert(port, &container.name)?));
                    let Some((port, holder)) = ports.find_map(clash) else { continue };
                    let whose = if mode == NetworkMode::Awsvpc { "" } else { "host " };
                    format!("{whose}port {port} is also mapped by container {holder}; change one")
                };
                self.broken(format!("containerDefinitions[{index}].portMappings[{position}]"), message);
            }
        }

        if !self.task.publish.is_empty() {
            self.publish();
        }
    }

    fn publish(&mut self) {
        let (task, mut seen) = (self.task, BTreeSet::new());
        let has_network = |index: usize| !task.containers[index].network.is_disabled;
        let is_second = |port: &Port| port.clashes_with_any(&seen) || !seen.insert(*port);
        let message = match task.network_mode {
            mode @ (NetworkMode::Host | NetworkMode::None) => {
                format!("this is for bridge and awsvpc tasks, and this one is {mode}; remove it")
            }
            NetworkMode::Bridge if !task.publish.iter().all(|it| task.publisher(*it).is_some_and(has_network)) => {
                "no container with a network maps this port; add it to the portMappings of one".to_owned()
            }
            _ => match task.fixed_ports().into_iter().find(is_second) {
                Some(port) => format!("host port {port} is published twice; change one"),
                None => return,
            },
        };
        self.broken("publish", message);
    }

    pub(super) fn interfaces(&mut self) {
        let (claimed, mut seen) = (&self.task.interfaces, BTreeSet::new());
        if !claimed.is_empty() && self.task.network_mode != NetworkMode::Awsvpc {
            self.broken(
                "interfaces",
                format!("these are for awsvpc tasks, and this one is {}; set its networkMode", self.task.network_mode),
            );
        }
        if let Some(twice) = claimed.iter().find(|it| !seen.insert(it.mac)) {
            self.broken("interfaces", format!("{} is claimed twice; remove one", twice.mac));
        }
        if claimed.iter().any(|it| it.patience() > DURATION_MAX) {
            self.broken("interfaces", "a timeout is more than a year; the unit is seconds");
        }
    }

    pub(super) fn network(&mut self, at: &str, container: &ContainerDefinition) {
        let (mode, network) = (self.task.network_mode, &container.network);
        for (index, link) in network.links.iter().enumerate() {
            self.container_named(format!("{at}.links[{index}]"), &link.container);
        }
        if !network.links.is_empty() && (mode != NetworkMode::Bridge || network.is_disabled) {
            let message = "links need networkMode \"bridge\"; remove them, and in awsvpc or host mode use localhost";
            self.broken(format!("{at}.links"), message);
        }
        let first_hostname = self.task.containers.iter().find_map(|other| other.network.hostname.as_ref());
        if mode == NetworkMode::Awsvpc && network.hostname.as_ref().is_some_and(|own| Some(own) != first_hostname) {
            self.broken(format!("{at}.hostname"), "the containers of an awsvpc task share one hostname; give just one");
        }
        if mode == NetworkMode::Host && container.linux.sysctls.keys().any(|key| key.starts_with("net.")) {
            let message = "in networkMode \"host\", a net.* setting would be the host's own; set it there";
            self.broken(format!("{at}.systemControls"), message);
        }
        // They become lines of /etc/hosts and /etc/resolv.conf.
        let names = [
            ("hostname", network.hostname.iter().collect::<Vec<_>>()),
            ("extraHosts", network.extra_hosts.iter().map(|(name, _)| name).collect()),
            ("dnsSearchDomains", network.dns_search_domains.iter().collect()),
            ("links", network.links.iter().map(|link| &link.alias).collect()),
        ];
        let is_plain =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        for (field, names) in names {
            if let Some(name) = names.into_iter().find(|name| !is_plain(name)) {
                self.broken(
                    format!("{at}.{field}"),
                    format!("{name:?} is not a host name; use letters, digits, dots and hyphens"),
                );
            }
        }
    }
}
