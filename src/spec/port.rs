//! Ports of the host, and the two ways to map them to containers: `portMappings` and `publish`.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::is_default;

/// A port of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
    /// If this is absent, the port is bound on every address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
}

impl Port {
    /// Whether the two ports cannot both be bound.
    pub fn clashes(self, other: Port) -> bool {
        if self.number != other.number || self.protocol != other.protocol {
            return false;
        }
        let (Some(ours), Some(theirs)) = (self.address, other.address) else { return true };
        // `0.0.0.0` and `::` each cover every address of their own family.
        ours == theirs || (ours.is_ipv4() == theirs.is_ipv4() && (ours.is_unspecified() || theirs.is_unspecified()))
    }

    /// Returns the range of sorted ports that have this number and protocol. Only those can clash with this port.
    pub(super) fn on_any_address(self) -> RangeInclusive<Port> {
        Port { address: None, ..self }..=Port { address: Some(Ipv6Addr::from_bits(u128::MAX).into()), ..self }
    }

    /// Whether this port cannot be bound together with one of `ports`.
    pub fn clashes_with_any(self, ports: &BTreeSet<Port>) -> bool {
        ports.range(self.on_any_address()).any(|other| self.clashes(*other))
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
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

/// An entry of a container's `portMappings`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub container_port: u16,
    /// If this is set, the mapping is for the range from `container_port` to this port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_port: Option<u16>,
    /// Docker picks one if this is absent.
    pub host_port: Option<u16>,
    #[serde(default)]
    pub protocol: Protocol,
}

impl PortMapping {
    /// Returns the container's ports that are mapped.
    pub fn ports(self) -> RangeInclusive<u16> {
        self.container_port..=self.last_port.unwrap_or(self.container_port)
    }
}

/// An entry of `publish`: `[[ADDRESS:]HOST_PORT:]PORT[/udp]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Publication {
    pub address: Option<IpAddr>,
    /// Docker picks one if this is absent.
    pub host_port: Option<u16>,
    pub container_port: u16,
    pub protocol: Protocol,
}

impl Publication {
    /// Returns the host port, unless Docker is to pick it.
    pub fn fixed(self) -> Option<Port> {
        self.host_port.map(|number| Port { number, protocol: self.protocol, address: self.address })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a port to publish; write [[ADDRESS:]HOST_PORT:]PORT[/udp], as in 8080:80")]
pub struct InvalidPublication(String);

impl FromStr for Publication {
    type Err = InvalidPublication;

    fn from_str(text: &str) -> Result<Publication, InvalidPublication> {
        parse_publication(text).ok_or_else(|| InvalidPublication(text.to_owned()))
    }
}

fn parse_publication(text: &str) -> Option<Publication> {
    let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let protocol = *Protocol::VARIANTS.iter().find(|known| known.to_string().eq_ignore_ascii_case(protocol))?;
    // The parts are taken from the right, because an IPv6 address has colons of its own.
    let mut parts = ports.rsplitn(3, ':').map(str::trim);
    let container_port = parts.next()?.parse().ok().filter(|port| *port != 0)?;
    let host_port = match parts.next() {
        None | Some("") => None,
        Some(port) => Some(port.parse().ok()?).filter(|port| *port != 0),
    };
    let address = match parts.next() {
        None => None,
        Some(address) => Some(address.trim_matches(['[', ']']).parse().ok()?),
    };
    Some(Publication { address, host_port, container_port, protocol })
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
