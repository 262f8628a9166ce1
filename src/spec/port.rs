//! Ports of containers, and how they come to be ports of the host.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{NetworkMode, is_default};

/// A port of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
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
        numbers.into_iter().flatten().map(move |number| Port { number, protocol: self.protocol })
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
        self.host_port.map(|number| Port { number, protocol: self.protocol })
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
