//! Takes the network daemon out of the `/etc/resolv.conf` of a task whose CNI network cannot reach it. Each of the
//! task's look-ups would otherwise wait for that daemon first.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::adapters::linux::mounts;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Checks the first name server of the pause container with this `pid`, and returns that server if it was removed.
pub async fn remove_if_unreachable(pid: u32) -> io::Result<Option<IpAddr>> {
    let (reply, outcome) = tokio::sync::oneshot::channel();
    // The thread moves into the task's namespace, so it must not be one of a pool.
    std::thread::Builder::new().spawn(move || reply.send(check(pid)))?;
    outcome.await.map_err(io::Error::other)?
}

fn check(pid: u32) -> io::Result<Option<IpAddr>> {
    let path = mounts::bind_source(pid, Path::new("/etc/resolv.conf"))?;
    let text = fs::read_to_string(&path)?;
    let first = text.lines().find_map(|line| Some((line, line.strip_prefix("nameserver ")?.trim().parse().ok()?)));
    let Some((line, server)): Option<(&str, IpAddr)> = first else { return Ok(None) };

    move_into_link_name_space(File::open(format!("/proc/{pid}/ns/net"))?.as_fd(), Some(LinkNameSpaceType::Network))?;
    if TcpStream::connect_timeout(&(server, 53).into(), CONNECT_TIMEOUT).is_ok() {
        return Ok(None);
    }
    // The line stays as one that is no server's, so that a second attachment does not take the next for ours.
    if !text.contains("# unreachable: ") {
        fs::write(path, text.replacen(line, &format!("# unreachable: {server}"), 1))?;
    }
    Ok(Some(server))
}
