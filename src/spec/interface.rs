//! A network interface of the host that a task claims.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Interface {
    pub mac: Mac,
    /// With the length of its prefix.
    pub address: Option<(IpAddr, u8)>,
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
}

impl Interface {
    /// How long the task waits for it to appear.
    pub fn patience(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(60))
    }

    pub fn address(text: &str) -> Result<(IpAddr, u8), String> {
        let parsed =
            text.split_once('/').and_then(|(ip, bits)| ip.trim().parse::<IpAddr>().ok().zip(bits.trim().parse().ok()));
        let fits = |(ip, bits): &(IpAddr, u8)| *bits <= if ip.is_ipv4() { 32 } else { 128 };
        parsed
            .filter(fits)
            .ok_or_else(|| format!("{text:?} is not an address with its prefix; write one, as in 10.0.0.5/24"))
    }
}

/// `MAC[,ADDRESS/PREFIX]`.
impl FromStr for Interface {
    type Err = String;

    fn from_str(text: &str) -> Result<Interface, String> {
        let (mac, address) = text.split_once(',').map_or((text, None), |(mac, address)| (mac, Some(address)));
        Ok(Interface { mac: mac.parse()?, address: address.map(Interface::address).transpose()?, timeout: None })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mac(pub [u8; 6]);

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Mac, String> {
        let bytes = hex::decode(text.trim().replace([':', '-', '.'], "")).ok().and_then(|bytes| bytes.try_into().ok());
        // The loopback interface has all zeros.
        let mac = bytes.filter(|bytes| *bytes != [0; 6]).map(Mac);
        mac.ok_or_else(|| format!("{text:?} is not a MAC address; write one, as in 02:42:0a:00:00:05"))
    }
}

impl TryFrom<String> for Mac {
    type Error = String;

    fn try_from(text: String) -> Result<Mac, String> {
        text.parse()
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> String {
        mac.to_string()
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}
