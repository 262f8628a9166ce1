//! Makes a task's host name resolve. Docker writes it to `/etc/hosts` only for an address that Docker gave.

use std::net::IpAddr;
use std::path::Path;
use std::{fs, io};

use crate::adapters::linux::mounts;

const MARK: &str = "# from CNI";

/// All the containers of a task have the `/etc/hosts` of its pause container, whose process this is.
pub fn add(pid: u32, address: IpAddr) -> io::Result<()> {
    let name = fs::read_to_string(format!("/proc/{pid}/root/etc/hostname"))?;
    // The pause container's own mount of it is read-only.
    let path = mounts::source(pid, Path::new("/etc/hosts"))?;
    let hosts = fs::read_to_string(&path)?;
    // An attach that was cut short may have left a line with another address.
    let kept: String = hosts.lines().filter(|line| !line.ends_with(MARK)).flat_map(|line| [line, "\n"]).collect();
    // A new file in its place would not reach the containers.
    fs::write(path, format!("{kept}{address}\t{} {MARK}\n", name.trim()))
}
