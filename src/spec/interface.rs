//! A network interface of the host that a task claims.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An interface of the host that is moved into a task's network namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Interface {
    pub mac: Mac,
    /// The address to give the interface, with the length of its prefix.
    pub address: Option<(IpAddr, u8)>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

impl Interface {
    /// Returns how long the task waits for the interface to appear.
    pub fn wait_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(60))
    }

    /// Parses `ADDRESS/PREFIX`.
    pub fn parse_address(text: &str) -> Result<(IpAddr, u8), String> {
        if let Some((ip, prefix)) = text.split_once('/')
            && let (Ok(ip), Ok(prefix)) = (ip.trim().parse(), prefix.trim().parse())
            && IpNet::new(ip, prefix).is_ok()
        {
            return Ok((ip, prefix));
        }
        Err(format!("{text:?} is not an address with its prefix; write one, as in 10.0.0.5/24"))
    }
}

/// Parses `MAC[,ADDRESS/PREFIX]`.
impl FromStr for Interface {
    type Err = String;

    fn from_str(text: &str) -> Result<Interface, String> {
        Ok(match text.split_once(',') {
            Some((mac, address)) => {
                Interface { mac: mac.parse()?, address: Some(Interface::parse_address(address)?), timeout: None }
            }
            None => Interface { mac: text.parse()?, address: None, timeout: None },
        })
    }
}

/// A MAC address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Mac(pub [u8; 6]);

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Mac, String> {
        let mut bytes = [0; 6];
        let is_hex = hex::decode_to_slice(text.trim().replace([':', '-', '.'], ""), &mut bytes).is_ok();
        // An address of all zeros belongs to the loopback interface, which no task may claim.
        if !is_hex || bytes == [0; 6] {
            return Err(format!("{text:?} is not a MAC address; write one, as in 02:42:0a:00:00:05"));
        }
        Ok(Mac(bytes))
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
