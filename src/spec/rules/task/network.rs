//! The rules for ports, interfaces, links and host names. Most of them depend on the network mode.

use std::collections::{BTreeMap, BTreeSet};

use super::Validator;
use crate::spec::rules::DURATION_MAX;
use crate::spec::{ContainerDefinition, NetworkMode, PortMapping, TaskDefinition};

/// The limit on the ports that a `bridge` task maps. Docker runs a proxy process for each.
const PUBLISHED_MAX: usize = 10_240;

impl Validator<'_> {
    pub(super) fn check_ports(&mut self) {
        let mode = self.task.network_mode;
        let shares_namespace = matches!(mode, NetworkMode::Host | NetworkMode::Awsvpc);
        // In any shared namespace the containers' own ports can clash, as they do in the host's.
        let clash_mode = if shares_namespace { NetworkMode::Host } else { mode };
        let mut holders = BTreeMap::new();
        let mut published = 0;
        for (index, container) in self.task.containers.iter().enumerate() {
            let at = format!("containerDefinitions[{index}].portMappings");
            for (position, mapping) in container.port_mappings.iter().enumerate() {
                if mode == NetworkMode::Bridge {
                    published += mapping.ports().len();
                }
                if let Some(message) = mapping_error(mapping, container, mode) {
                    self.report(format!("{at}[{position}]"), message);
                    continue;
                }
                if published > PUBLISHED_MAX {
                    self.report(at, format!("map at most {PUBLISHED_MAX} ports"));
                    return;
                }
                for port in mapping.fixed(clash_mode) {
                    if let Some(holder) = holders.insert(port, &container.name) {
                        let kind = if mode == NetworkMode::Awsvpc { "port" } else { "host port" };
                        let message = format!("{kind} {port} is also mapped by container {holder}; change one");
                        self.report(format!("{at}[{position}]"), message);
                        break;
                    }
                }
            }
        }
        if let Some(message) = publish_error(self.task) {
            self.report("publish", message);
        }
    }

    pub(super) fn check_interfaces(&mut self) {
        let interfaces = &self.task.interfaces;
        let mode = self.task.network_mode;
        if !interfaces.is_empty() && mode != NetworkMode::Awsvpc {
            let message = format!("these are for awsvpc tasks, and this one is {mode}; set its networkMode");
            self.report("interfaces", message);
        }
        let mut seen = BTreeSet::new();
        if let Some(repeated) = interfaces.iter().find(|interface| !seen.insert(interface.mac)) {
            self.report("interfaces", format!("{} is claimed twice; remove one", repeated.mac));
        }
        if interfaces.iter().any(|interface| interface.timeout > Some(DURATION_MAX)) {
            self.report("interfaces", "a timeout is more than a year; the unit is seconds");
        }
    }

    pub(super) fn check_network(&mut self, at: &str, container: &ContainerDefinition) {
        let mode = self.task.network_mode;
        let network = &container.network;
        for (index, link) in network.links.iter().enumerate() {
            self.resolve_container(format!("{at}.links[{index}]"), &link.container);
        }
        if !network.links.is_empty() && (mode != NetworkMode::Bridge || network.is_disabled) {
            let message = "links need networkMode \"bridge\"; remove them, and in awsvpc or host mode use localhost";
            self.report(format!("{at}.links"), message);
        }
        let first_hostname = self.task.containers.iter().find_map(|other| other.network.hostname.as_ref());
        if mode == NetworkMode::Awsvpc && network.hostname.as_ref().is_some_and(|own| Some(own) != first_hostname) {
            self.report(format!("{at}.hostname"), "the containers of an awsvpc task share one hostname; give just one");
        }
        if mode == NetworkMode::Host && container.linux.sysctls.keys().any(|key| key.starts_with("net.")) {
            let message = "in networkMode \"host\", a net.* setting would be the host's own; set it there";
            self.report(format!("{at}.systemControls"), message);
        }
        // These names become lines of /etc/hosts and /etc/resolv.conf.
        let names = [
            ("hostname", network.hostname.iter().collect::<Vec<_>>()),
            ("extraHosts", network.extra_hosts.iter().map(|(name, _)| name).collect()),
            ("dnsSearchDomains", network.dns_search_domains.iter().collect()),
            ("links", network.links.iter().map(|link| &link.alias).collect()),
        ];
        let is_host_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        for (field, names) in names {
            if let Some(name) = names.into_iter().find(|name| !is_host_name(name)) {
                self.report(
                    format!("{at}.{field}"),
                    format!("{name:?} is not a host name; use letters, digits, dots and hyphens"),
                );
            }
        }
    }
}

/// Returns what is wrong with one port mapping by itself.
fn mapping_error(mapping: &PortMapping, container: &ContainerDefinition, mode: NetworkMode) -> Option<String> {
    let changes_number = mapping.host_port.is_some_and(|port| port != mapping.container_port);
    if mapping.container_port == 0 || mapping.host_port == Some(0) {
        Some("0 is not a port; use 1 to 65535".to_owned())
    } else if mapping.ports().is_empty() || (mapping.last_port.is_some() && mapping.host_port.is_some()) {
        Some("write a range as FIRST-LAST, with the lower port first and no hostPort".to_owned())
    } else if mode == NetworkMode::None || container.network.is_disabled {
        Some("this container has no network, and so no ports; remove the mapping or give it one".to_owned())
    } else if changes_number && mode != NetworkMode::Bridge {
        let alternative = if mode == NetworkMode::Awsvpc { ", and use publish" } else { "" };
        Some(format!("networkMode \"{mode}\" cannot map a port to another; remove hostPort{alternative}"))
    } else {
        None
    }
}

/// Returns the first thing that is wrong with the task's `publish` entries.
fn publish_error(task: &TaskDefinition) -> Option<String> {
    if task.publish.is_empty() {
        return None;
    }
    let mode = task.network_mode;
    if matches!(mode, NetworkMode::Host | NetworkMode::None) {
        return Some(format!("this is for bridge and awsvpc tasks, and this one is {mode}; remove it"));
    }
    let has_network = |index: usize| !task.containers[index].network.is_disabled;
    if mode == NetworkMode::Bridge && !task.publish.iter().all(|entry| task.publisher(*entry).is_some_and(has_network))
    {
        return Some("no container with a network maps this port; add it to the portMappings of one".to_owned());
    }
    let mut seen = BTreeSet::new();
    for port in task.fixed_ports() {
        if port.clashes_with_any(&seen) {
            return Some(format!("host port {port} is published twice; change one"));
        }
        seen.insert(port);
    }
    None
}
