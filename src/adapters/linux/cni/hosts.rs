//! Adds a task's host name to its `/etc/hosts`. Docker does that only for an address that Docker itself assigned.

use std::net::IpAddr;
use std::path::Path;
use std::{fs, io};

use crate::adapters::linux::mounts;

/// The comment that ends the added line.
const MARKER: &str = "# from CNI";

/// Adds the line for the pause container with this `pid`. All containers of a task share that container's `/etc/hosts`.
pub fn add(pid: u32, address: IpAddr) -> io::Result<()> {
    let name = fs::read_to_string(format!("/proc/{pid}/root/etc/hostname"))?;
    // The file is written through the host's path, because the pause container mounts it read-only.
    let path = mounts::bind_source(pid, Path::new("/etc/hosts"))?;
    let hosts = fs::read_to_string(&path)?;
    // An interrupted attachment may have left a line with another address.
    let kept: String = hosts.lines().filter(|line| !line.ends_with(MARKER)).flat_map(|line| [line, "\n"]).collect();
    // The file is rewritten in place, because the containers' bind mounts would not follow a rename.
    fs::write(path, format!("{kept}{address}\t{} {MARKER}\n", name.trim()))
}
