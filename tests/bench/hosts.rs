//! Test hosts, each with a Docker of its own, and Longshore's agents on them.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::image;
use crate::process::{Background, exit_code, succeed};
use crate::stage::until;

pub const IMAGE: &str = "bench:1";

/// The command of a task, which runs until it is signalled.
pub const IDLE: [&str; 3] = ["sh", "-c", "trap 'exit 0' TERM; while :; do sleep 1000 & wait $!; done"];

/// The hosts are numbered from 1.
pub struct Hosts {
    dir: TempDir,
    /// What runs on the hosts, with the agents first. These must outlive the hosts, which wait for their exits.
    pub processes: Vec<Background>,
}

pub fn address(host: usize) -> String {
    format!("10.213.0.{host}")
}

impl Hosts {
    pub fn start(count: usize) -> Hosts {
        let hosts = Hosts { dir: tempfile::tempdir().unwrap(), processes: Vec::new() };
        succeed(&mut hosts.script(&["up", &count.to_string()]));
        std::fs::write(hosts.path("image.tar"), &*image::ARCHIVE).unwrap();
        for host in 1..=count {
            succeed(&mut hosts.on(host, &["docker", "import", "--change", "ENV PATH=/bin", "image.tar", IMAGE]));
        }
        hosts
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn script(&self, words: &[&str]) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/test-hosts"));
        command.args(words).env("TEST_HOSTS_DIR", self.path("hosts")).current_dir(&self.dir);
        command
    }

    pub fn on(&self, host: usize, words: &[&str]) -> Command {
        self.script(&[&["exec", &format!("h{host}")], words].concat())
    }

    /// Runs Docker's client from outside the host, which costs less than entering it.
    pub fn docker(&self, host: usize, words: &[&str]) -> String {
        let socket = format!("unix://{}", self.path(&format!("hosts/h{host}/docker.sock")).display());
        succeed(Command::new("docker").args(["--host", &socket]).args(words))
    }

    pub fn longshore(&self, host: usize, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_longshore"));
        command.args(words).env("LONGSHORE_STATE_DIR", self.path(&format!("state{host}"))).current_dir(&self.dir);
        command
    }

    /// Returns when it answers.
    pub fn start_agent(&mut self, host: usize) {
        std::fs::write(self.path("config.toml"), "").unwrap();
        let state = self.path(&format!("state{host}"));
        let mut agent = self.on(host, &[env!("CARGO_BIN_EXE_longshore"), "agent", "--config", "config.toml"]);
        self.processes.push(Background::start(agent.env("LONGSHORE_STATE_DIR", state)));
        until("the agent", || (exit_code(&mut self.longshore(host, &["status"])) == Some(0)).then_some(()));
    }

    /// Makes a fleet in which each of the first `count` hosts is a manager.
    pub fn make_fleet(&mut self, count: usize) {
        for host in 1..=count {
            self.start_agent(host);
            let mut enrol = self.longshore(host, &["fleet"]);
            match host {
                1 => enrol.arg("init"),
                _ => enrol.args(["join", succeed(&mut self.longshore(1, &["fleet", "token", "--manager"])).trim()]),
            };
            succeed(enrol.args(["--advertise", &address(host)]));
        }
    }

    pub fn apply(&self, services: Value, flags: &[&str]) {
        std::fs::write(self.path("stack.json"), json!({"name": "bench", "services": services}).to_string()).unwrap();
        succeed(self.longshore(1, &["apply", "--fleet", "stack.json"]).args(flags));
    }
}

pub fn task() -> Value {
    json!({"containerDefinitions": [{"name": "main", "image": IMAGE, "command": IDLE}]})
}

impl Drop for Hosts {
    fn drop(&mut self) {
        let _ = self.script(&["down"]).status();
    }
}
