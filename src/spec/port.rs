//! Ports of containers, and how they come to be ports of the host.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{NetworkMode, TaskDefinition, is_default};

/// A port of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
    /// Without one, it is on every address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
}

impl Port {
    /// Whether the two cannot both be bound.
    pub fn clashes(self, other: Port) -> bool {
        let covers =
            |one: IpAddr, other: IpAddr| one == other || (one.is_unspecified() && one.is_ipv4() == other.is_ipv4());
        (self.number, self.protocol) == (other.number, other.protocol)
            && self.address.zip(other.address).is_none_or(|(one, other)| covers(one, other) || covers(other, one))
    }

    /// In the order of ports, all that can clash with this one lie in this range.
    pub fn rivals(self) -> RangeInclusive<Port> {
        Port { address: None, ..self }..=Port { address: Some(Ipv6Addr::from_bits(u128::MAX).into()), ..self }
    }

    pub fn clashes_with_any(self, ports: &BTreeSet<Port>) -> bool {
        ports.range(self.rivals()).any(|other| self.clashes(*other))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(f, "{}/{}", SocketAddr::new(address, self.number), self.protocol),
            None => write!(f, "{}/{}", self.number, self.protocol),
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub container_port: u16,
    /// With this, it is a range.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_port: Option<u16>,
    /// Docker picks one if this is absent.
    pub host_port: Option<u16>,
    #[serde(default)]
    pub protocol: Protocol,
}

impl PortMapping {
    pub fn ports(self) -> RangeInclusive<u16> {
        self.container_port..=self.last_port.unwrap_or(self.container_port)
    }

    /// The host's ports, if they are known before the start and so must be reserved.
    pub fn fixed(self, mode: NetworkMode) -> impl Iterator<Item = Port> {
        let numbers = match mode {
            NetworkMode::Host => Some(self.ports()),
            NetworkMode::Bridge => self.host_port.map(|port| port..=port),
            NetworkMode::Awsvpc | NetworkMode::None => None,
        };
        numbers.into_iter().flatten().map(move |number| Port { number, protocol: self.protocol, address: None })
    }
}

/// An entry of `publish`: `[[ADDRESS:]HOST_PORT:]PORT[/udp]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Publication {
    pub address: Option<IpAddr>,
    /// Docker picks one if this is absent.
    pub host_port: Option<u16>,
    pub container_port: u16,
    pub protocol: Protocol,
}

impl Publication {
    pub fn fixed(self) -> Option<Port> {
        self.host_port.map(|number| Port { number, protocol: self.protocol, address: self.address })
    }
}

impl TaskDefinition {
    /// The host ports that Docker is to bind for the member at this place. In `bridge` mode, an entry of `publish` takes
    /// the place of the mapping of its port. In `awsvpc` mode, the pause container has them all.
    pub fn publications(&self, index: usize) -> Vec<Publication> {
        match self.network_mode {
            NetworkMode::Awsvpc if self.pause() == Some(index) => self.publish.clone(),
            NetworkMode::Bridge => {
                let mapped = self.member(index).port_mappings.iter().flat_map(|mapping| {
                    let (host_port, protocol) = (mapping.host_port, mapping.protocol);
                    mapping.ports().map(move |container_port| Publication {
                        address: None,
                        host_port,
                        container_port,
                        protocol,
                    })
                });
                let own: Vec<_> =
                    self.publish.iter().copied().filter(|it| self.publisher(*it) == Some(index)).collect();
                let is_replaced = |port: &Publication| {
                    own.iter().any(|it| (it.container_port, it.protocol) == (port.container_port, port.protocol))
                };
                mapped.filter(|port| !is_replaced(port)).chain(own.iter().copied()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The container of a `bridge` task that an entry of `publish` leads to: the first that maps its port, or else the
    /// first essential one that is no log router.
    pub fn publisher(&self, entry: Publication) -> Option<usize> {
        let maps = |mapping: &PortMapping| {
            mapping.protocol == entry.protocol && mapping.ports().contains(&entry.container_port)
        };
        let mapper = self.containers.iter().position(|container| container.port_mappings.iter().any(maps));
        mapper.or_else(|| {
            self.containers.iter().position(|container| container.essential && container.firelens.is_none())
        })
    }

    /// The host's ports that are known before the start, and so must be reserved.
    pub fn fixed_ports(&self) -> Vec<Port> {
        let mappings = self.containers.iter().flat_map(|container| &container.port_mappings);
        match self.network_mode {
            NetworkMode::Bridge if !self.publish.is_empty() => (0..self.containers.len())
                .flat_map(|index| self.publications(index))
                .filter_map(Publication::fixed)
                .collect(),
            mode => {
                mappings.flat_map(|it| it.fixed(mode)).chain(self.publish.iter().filter_map(|it| it.fixed())).collect()
            }
        }
    }

    /// Whether Docker picks a host port for it on an address that the task does not state.
    pub fn has_picked_ports(&self) -> bool {
        (0..self.members().count())
            .flat_map(|index| self.publications(index))
            .any(|it| it.host_port.is_none() && it.address.is_none())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a port to publish; write [[ADDRESS:]HOST_PORT:]PORT[/udp], as in 8080:80")]
pub struct InvalidPublication(String);

impl FromStr for Publication {
    type Err = InvalidPublication;

    fn from_str(text: &str) -> Result<Publication, InvalidPublication> {
        let read = || {
            let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
            let protocol = *Protocol::VARIANTS.iter().find(|known| known.to_string().eq_ignore_ascii_case(protocol))?;
            let mut parts = ports.rsplitn(3, ':').map(str::trim);
            let container_port = parts.next()?.parse().ok().filter(|port| *port != 0)?;
            let host_port = parts.next().filter(|port| !port.is_empty()).map(str::parse).transpose().ok()?;
            let address = parts.next().map(|address| address.trim_matches(['[', ']']).parse()).transpose().ok()?;
            Some(Publication { address, host_port: host_port.filter(|port| *port != 0), container_port, protocol })
        };
        read().ok_or_else(|| InvalidPublication(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_clash_by_address_number_and_protocol() {
        let port = |text: &str| text.parse::<Publication>().unwrap().fixed().unwrap();
        for (one, other, clash) in [
            ("80:1", "127.0.0.1:80:1", true),
            ("0.0.0.0:80:1", "127.0.0.1:80:1", true),
            ("127.0.0.1:80:1", "127.0.0.1:80:2", true),
            ("127.0.0.2:80:1", "127.0.0.1:80:1", false),
            ("0.0.0.0:80:1", "[::1]:80:1", false),
            ("80:1", "80:1/udp", false),
        ] {
            let found =
                [(one, other), (other, one)].map(|(one, other)| port(one).clashes_with_any(&[port(other)].into()));
            assert_eq!(found, [clash; 2], "{one} and {other}");
        }
    }
}
