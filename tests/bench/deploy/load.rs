//! POSTs at a steady rate, each on a new connection. A slow answer delays no other request, and none is sent again.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;

use super::tools::PORT;
use crate::hosts::{Hosts, address};
use crate::process::succeed;
use crate::stage::{pause, until};

const INTERVAL: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(10);
/// This ends the load even if a deploy hangs.
const REQUESTS_MAX: u32 = 30_000;

#[derive(Default)]
pub struct Tally {
    pub requests: u32,
    pub failures: u32,
    pub slowest: Duration,
    last_version: Option<String>,
}

pub struct Load {
    is_done: Arc<AtomicBool>,
    thread: JoinHandle<Tally>,
}

impl Load {
    /// Begins once the site serves this version without a failure.
    pub fn start(hosts: &Hosts, version: &'static str) -> Load {
        let network = File::open(succeed(&mut hosts.script(&["network", "lan"])).trim()).unwrap();
        let (is_done, (ready, is_ready)) = (Arc::<AtomicBool>::default(), std::sync::mpsc::channel());
        let stops = is_done.clone();
        let thread = thread::spawn(move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            until("the site", || (0..50).all(|_| post().is_some_and(|served| served == version)).then_some(()));
            ready.send(()).unwrap();
            send(&stops)
        });
        is_ready.recv().unwrap();
        pause(Duration::from_secs(1));
        Load { is_done, thread }
    }

    /// Checks that this version has answered last.
    pub fn finish(self, version: &str) -> Tally {
        self.is_done.store(true, Ordering::Relaxed);
        let tally = self.thread.join().unwrap();
        assert_eq!(tally.last_version.as_deref(), Some(version));
        tally
    }
}

fn send(is_done: &AtomicBool) -> Tally {
    let (began, mut requests) = (Instant::now(), Vec::new());
    for number in (0..REQUESTS_MAX).take_while(|_| !is_done.load(Ordering::Relaxed)) {
        let due = began + INTERVAL * number;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        requests.push(thread::spawn(move || (post(), due.elapsed())));
    }
    let mut tally = Tally::default();
    for (version, took) in requests.into_iter().map(|request| request.join().unwrap()) {
        tally.requests += 1;
        tally.failures += u32::from(version.is_none());
        tally.slowest = tally.slowest.max(took);
        tally.last_version = version.or(tally.last_version);
    }
    tally
}

/// Gives the version that has answered.
fn post() -> Option<String> {
    let site = format!("{}:{PORT}", address(1)).parse().unwrap();
    let (mut socket, mut answer) = (TcpStream::connect_timeout(&site, PATIENCE).ok()?, String::new());
    socket.set_read_timeout(Some(PATIENCE)).ok()?;
    socket.write_all(b"POST / HTTP/1.0\r\nHost: shop.test\r\nContent-Length: 0\r\n\r\n").ok()?;
    socket.read_to_string(&mut answer).ok()?;
    let body: Value = serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?;
    Some(body["version"].as_str()?.to_owned())
}
