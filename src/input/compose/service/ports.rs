//! Reads a service's `ports` and `expose`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde_json::json;

use super::Draft;
use crate::input::compose::values::{self, last_of_each};
use crate::input::field::Object;
use crate::input::findings::NamedMapping;
use crate::spec::{NetworkMode, PortMapping, Protocol, Publication};

/// The limit on the ports of one service, counting each of a range. Docker runs a process for each that is published.
const PORTS_MAX: usize = 10_240;
const PROTOCOLS: [&str; 3] = ["tcp", "udp", "sctp"];

#[derive(Clone)]
struct Entry {
    address: Option<IpAddr>,
    /// Docker picks a port if this is absent, and one of the range if there is only one container port.
    host: Option<RangeInclusive<u16>>,
    container: RangeInclusive<u16>,
    protocol: &'static str,
    name: Option<String>,
}

pub fn read(keys: &mut Object<'_, '_>, draft: &mut Draft) {
    let (field, exposed) = (keys.get("ports"), keys.get("expose"));
    let entries = field.list(|entry| if entry.is_text() { entry.parse_with(short) } else { entry.object(long) });
    let only_exposed = exposed.list(|entry| entry.parse_with(short));
    if entries.iter().chain(&only_exposed).map(|entry| entry.container.len()).sum::<usize>() > PORTS_MAX {
        return field.error(format!("this is more than {PORTS_MAX} ports; use `network_mode: host` instead"));
    }
    let exposed = only_exposed.iter().flat_map(Entry::split);
    draft.options.exposed_ports.extend(exposed.map(|entry| entry.key()));
    if !entries.is_empty() && draft.task.network_mode != NetworkMode::Bridge {
        return field.warn("these have no effect with this network_mode");
    }

    let single = entries.iter().flat_map(Entry::split).collect();
    let identity = |it: &Entry| {
        let address = it.address.filter(|address| !(address.is_unspecified() && address.is_ipv4()));
        (address, it.host.clone().map(RangeInclusive::into_inner), it.key())
    };
    let mut passed: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for entry in last_of_each(single, identity) {
        if let Some(publication) = entry.publication() {
            draft.task.publish.push(publication);
            let Publication { container_port, protocol, .. } = publication;
            let mapping = PortMapping { container_port, protocol, ..PortMapping::default() };
            let container = draft.container.name.clone();
            draft.named_ports.extend(entry.name.map(|name| NamedMapping { name, container, mapping }));
        } else {
            let host = entry.host.as_ref().map(|host| format!("{}-{}", host.start(), host.end()));
            draft.options.exposed_ports.insert(entry.key());
            passed.entry(entry.key()).or_default().push(json!({"HostIp": entry.address, "HostPort": host}));
        }
    }
    draft.pass_to_host(json!({"PortBindings": passed}));
}

impl Entry {
    /// Returns one entry for each of the container's ports.
    fn split(&self) -> impl Iterator<Item = Entry> {
        self.container.clone().map(|port| {
            let paired = |host: RangeInclusive<u16>| {
                let own = host.start() + (port - self.container.start());
                if self.container.len() == 1 { host } else { own..=own }
            };
            Entry { host: self.host.clone().map(paired), container: port..=port, ..self.clone() }
        })
    }

    fn key(&self) -> String {
        format!("{}/{}", self.container.start(), self.protocol)
    }

    /// A range of host ports and SCTP are left to Docker, so Longshore does not know whether they are free.
    fn publication(&self) -> Option<Publication> {
        let protocol = [Protocol::Tcp, Protocol::Udp].into_iter().find(|known| known.to_string() == self.protocol)?;
        let is_one = self.host.as_ref().is_none_or(|host| host.len() == 1);
        let host_port = self.host.as_ref().map(|host| *host.start());
        is_one.then_some(Publication {
            address: self.address,
            host_port,
            container_port: *self.container.start(),
            protocol,
        })
    }
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty() && *range.start() > 0)
}

/// The inner `None` is a port that Docker picks.
fn host_range(text: &str) -> Option<Option<RangeInclusive<u16>>> {
    if text.is_empty() || text == "0" { Some(None) } else { range(text).map(Some) }
}

fn short(text: &str) -> Result<Entry, String> {
    let parse = || {
        let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        // The parts are taken from the right, because an IPv6 address has colons of its own.
        let mut parts = ports.rsplitn(3, ':');
        let (container, host) = (range(parts.next()?)?, host_range(parts.next().unwrap_or_default())?);
        let address =
            parts.next().filter(|it| !it.is_empty()).map(|it| it.trim_matches(['[', ']']).parse()).transpose().ok()?;
        let protocol = PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(protocol))?;
        let are_paired = container.len() == 1 || host.as_ref().is_none_or(|host| host.len() == container.len());
        are_paired.then_some(Entry { address, host, container, protocol, name: None })
    };
    parse().ok_or_else(|| {
        format!("{text:?} is not a port; write [[ADDRESS:]HOST_PORT:]PORT[/udp], where two ranges have the same length")
    })
}

fn long(keys: &mut Object<'_, '_>) -> Option<Entry> {
    // These say how Swarm and other platforms would route to the port. It is bound in the same way whatever they say.
    values::one_of(&keys.get("mode"), &["host", "ingress"]);
    keys.get("app_protocol").trimmed_text();
    let host = keys.get("published").parse_with(|text| host_range(text).ok_or("write a port, or a range as in 80-89"));
    let (address, name) = (keys.get("host_ip").parse(), keys.get("name").trimmed_text());
    let protocol = values::one_of(&keys.get("protocol"), &PROTOCOLS).unwrap_or("tcp");
    let port = keys.get("target").required().number(1..=u16::MAX)?;
    Some(Entry { address, host: host.flatten(), container: port..=port, protocol, name })
}
