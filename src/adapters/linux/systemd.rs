//! Talks to systemd through `systemctl`, which as root needs no message bus.

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Some properties of one unit.
#[derive(Default)]
pub struct Unit(BTreeMap<String, String>);

impl Unit {
    /// The units in what `systemctl show` has printed.
    pub fn parse_all(shown: &str) -> Vec<Unit> {
        let property = |line: &str| line.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        shown.split("\n\n").map(|unit| Unit(unit.lines().filter_map(property).collect())).collect()
    }

    /// A property that was not shown is empty.
    pub fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    /// Whether a property that is a list of units has this one.
    pub fn lists(&self, property: &str, unit: &str) -> bool {
        self.get(property).split(' ').any(|listed| listed == unit)
    }

    /// Whether systemd stops it when a shutdown begins. That needs the property `Conflicts`.
    pub fn stops_at_shutdown(&self) -> bool {
        self.lists("Conflicts", "shutdown.target")
    }
}

/// `properties` are separated by commas. The answer is in the order of `units`.
pub async fn show(units: &[impl AsRef<str>], properties: &str) -> io::Result<Vec<Unit>> {
    // With no unit, `systemctl` would show the manager.
    if units.is_empty() {
        return Ok(Vec::new());
    }
    let command = ["show", "--property", properties, "--"].into_iter().chain(units.iter().map(AsRef::as_ref));
    Ok(Unit::parse_all(&systemctl(&command.collect::<Vec<_>>()).await?))
}

/// Returns what it has printed.
pub async fn systemctl(args: &[&str]) -> io::Result<String> {
    let running = Command::new("systemctl").args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, running).await??;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}
