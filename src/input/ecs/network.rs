//! Reads a container's ports, links, host names and name servers.

use std::net::IpAddr;

use crate::input::field::{Field, Object};
use crate::input::findings::NamedMapping;
use crate::spec::{Link, Name, Networking, PortMapping};

pub fn networking(container: &mut Object<'_, '_>) -> Networking {
    Networking {
        is_disabled: container.get("disableNetworking").is_true(),
        hostname: container.get("hostname").trimmed_text(),
        extra_hosts: container.get("extraHosts").objects(|host| {
            host.get("hostname").required().trimmed_text().zip(address(&host.get("ipAddress").required()))
        }),
        dns_servers: container.get("dnsServers").list(address),
        dns_search_domains: container.get("dnsSearchDomains").list(Field::trimmed_text),
        links: container.get("links").list(link),
    }
}

fn address(field: &Field<'_>) -> Option<IpAddr> {
    field.parse_with(|text| {
        text.parse().map_err(|_| format!("{text:?} is not an IP address; write one, as in 10.0.0.2"))
    })
}

/// Reads `NAME[:ALIAS]`.
fn link(field: &Field<'_>) -> Option<Link> {
    field.parse_with(|text| {
        let (container, alias) = text.split_once(':').unwrap_or((text, text));
        container.trim().parse().map(|container| Link { container, alias: alias.trim().to_owned() })
    })
}

/// Reads one of a container's `portMappings`, and records its name if it has one.
pub fn port_mapping(container: Option<&Name>, object: &mut Object<'_, '_>) -> Option<PortMapping> {
    object.accept_aws_only(&["appProtocol"]);
    let field = object.get("name");
    let mapping = mapped_ports(object)?;
    if field.is_specified() {
        field.note_mapped("a service's `ports` can name this mapping in `to`");
    }
    if let (Some(name), Some(container)) = (field.node().text(), container) {
        field.record_named_mapping(NamedMapping {
            name: name.trim().to_owned(),
            container: container.clone(),
            mapping,
        });
    }
    Some(mapping)
}

/// As in ECS, a `hostPort` of 0 means that Docker picks one.
fn mapped_ports(mapping: &mut Object<'_, '_>) -> Option<PortMapping> {
    let host_port = mapping.get("hostPort").number(0..=u16::MAX).filter(|port| *port != 0);
    let protocol = mapping.get("protocol").keyword().unwrap_or_default();
    let range = mapping.get("containerPortRange");
    let single = mapping.get("containerPort");
    if !range.is_specified() {
        let container_port = single.required().number(0..=u16::MAX)?;
        return Some(PortMapping { container_port, last_port: None, host_port, protocol });
    }
    if single.number(0..=u16::MAX).is_some_and(|port| port != 0) {
        return single.reject("give either containerPort or containerPortRange, not both");
    }
    let (first, last) = range.parse_with(|text| {
        let ends =
            text.split_once('-').and_then(|(first, last)| first.trim().parse().ok().zip(last.trim().parse().ok()));
        ends.ok_or_else(|| format!("{text:?} is not a range of ports; write FIRST-LAST, as in 8000-8010"))
    })?;
    range.note_mapped(
        "in bridge mode Docker picks a host port for each, and they need not be in a row; `ps` shows them",
    );
    Some(PortMapping { container_port: first, last_port: Some(last), host_port, protocol })
}
