//! Runs the proxy's executable without an agent, for what only a real process shows. The tests beside
//! `src/builtin/ingress` cover the rest.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

struct Proxy(Child);

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn proxy() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_longshore"));
    command.args(["builtin", "ingress"]).env_remove("LONGSHORE_RUN");
    command
}

fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn ask(address: SocketAddr, path: &str) -> Option<()> {
    let mut stream = TcpStream::connect(address).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    answer.contains(" 404 ").then_some(())
}

fn child_of(parent: u32) -> Option<i32> {
    let mut ids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let line = format!("\nPPid:\t{parent}\n");
    ids.find(|id| fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|text| text.contains(&line)))
}

#[test]
fn the_proxy_serves_its_stored_table_outlives_a_crash_and_ends_at_sigterm() {
    let folder = tempfile::tempdir().unwrap();
    let address = SocketAddr::from((Ipv4Addr::new(127, 255, fastrand::u8(..255), fastrand::u8(..)), 18_080));
    fs::write(folder.path().join("table.json"), json!({"http": address}).to_string()).unwrap();
    let mut command = proxy();
    command.arg("--folder").arg(folder.path()).env("LONGSHORE_RUN", "proxy_1");
    let mut proxy = Proxy(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    eventually("the proxy answers", || ask(address, "/before"));

    let crashed = child_of(proxy.0.id()).unwrap();
    kill_process(Pid::from_raw(crashed).unwrap(), Signal::KILL).unwrap();
    eventually("another child runs", || child_of(proxy.0.id()).filter(|child| *child != crashed));
    eventually("the proxy answers again", || ask(address, "/after"));

    kill_process(Pid::from_child(&proxy.0), Signal::TERM).unwrap();
    assert!(eventually("the proxy ends", || proxy.0.try_wait().unwrap()).success());
    let errors = std::io::read_to_string(proxy.0.stderr.take().unwrap()).unwrap();
    assert!(errors.contains("is started again"), "{errors}");
    assert_eq!(ask(address, "/"), None);
}

#[test]
fn only_the_agent_starts_the_proxy() {
    let output = proxy().output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("LONGSHORE_RUN is not set"));
}
