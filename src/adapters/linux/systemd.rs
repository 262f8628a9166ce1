//! Talks to systemd through `systemctl`.
//!
//! A D-Bus library would need the message bus, which may already have stopped during a shutdown. As root, `systemctl`
//! connects to systemd directly.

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
    /// Parses the output of `systemctl show`, in which an empty line separates the units.
    pub fn parse_all(shown: &str) -> Vec<Unit> {
        let property = |line: &str| line.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        shown.split("\n\n").map(|unit| Unit(unit.lines().filter_map(property).collect())).collect()
    }

    /// Returns a property's value, which is empty if `systemctl` did not show the property.
    pub fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    /// Whether `unit` is in a property that is a list of units.
    pub fn lists(&self, property: &str, unit: &str) -> bool {
        self.get(property).split(' ').any(|listed| listed == unit)
    }

    /// Whether systemd stops this unit when a shutdown begins. The caller must have asked for `Conflicts`.
    pub fn stops_at_shutdown(&self) -> bool {
        self.lists("Conflicts", "shutdown.target")
    }
}

/// Reads the comma-separated `properties` of each unit, and returns the units in the given order.
pub async fn show(units: &[impl AsRef<str>], properties: &str) -> io::Result<Vec<Unit>> {
    // With no unit, `systemctl` would show the manager.
    if units.is_empty() {
        return Ok(Vec::new());
    }
    let command = ["show", "--property", properties, "--"].into_iter().chain(units.iter().map(AsRef::as_ref));
    Ok(Unit::parse_all(&systemctl(&command.collect::<Vec<_>>()).await?))
}

/// Runs `systemctl` and returns its standard output. If it fails, the error is its standard error.
pub async fn systemctl(args: &[&str]) -> io::Result<String> {
    let running = Command::new("systemctl").args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, running).await??;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}
