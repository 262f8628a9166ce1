//! Fleets of real hosts, each with its own Docker, on a real etcd.
//!
//! These tests run one at a time and after all the others, because a fleet takes a starved host for a lost one.

pub mod everyday;
pub mod faults;
pub mod interfaces;
pub mod recovery;
pub mod remote;
pub mod soak;

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::kit::lan::{Lan, address, name};
use crate::kit::load::Load;
use crate::kit::process::Finished;
use crate::kit::*;

/// The host port of the service `web`.
const PORT: u16 = 8480;

const VOLUME_ID: &str = "0123456789abcdef0123456789abcdef";

struct Fleet {
    lan: Lan,
    /// The manager on which commands run.
    console: usize,
}

impl Fleet {
    /// Starts the agents, and makes no fleet of them yet.
    fn of_strangers(size: usize) -> Fleet {
        let mut lan = Lan::start(size);
        lan.hosts.iter_mut().for_each(Host::start);
        Fleet { lan, console: 0 }
    }

    fn start(managers: usize, workers: usize) -> Fleet {
        let fleet = Fleet::of_strangers(managers + workers);
        fleet.ok(&["fleet", "init", "--advertise", &address(0)]);
        (1..managers + workers).for_each(|index| fleet.join(index, index < managers));
        fleet
    }

    #[track_caller]
    fn join(&self, index: usize, is_manager: bool) {
        let token = self.ok(if is_manager { &["fleet", "token", "--manager"] } else { &["fleet", "token"] }).stdout;
        self.lan.hosts[index].ok(&["fleet", "join", token.trim(), "--advertise", &address(index)]);
    }

    /// The first host's folder has the files that the tasks of all hosts share.
    fn files(&self) -> &Host {
        &self.lan.hosts[0]
    }

    #[track_caller]
    fn call(&self, args: &[&str]) -> Finished {
        self.lan.hosts[self.console].call(args)
    }

    #[track_caller]
    fn ok(&self, args: &[&str]) -> Finished {
        self.call(args).exits(0)
    }

    #[track_caller]
    fn try_apply(&self, stack: &Value, flags: &[&str]) -> Finished {
        self.lan.hosts[self.console].try_apply(stack, &[&["--fleet"], flags].concat())
    }

    #[track_caller]
    fn apply(&self, stack: &Value) -> Finished {
        self.try_apply(stack, &[]).exits(0)
    }

    fn set_secret(&self, name: &str, value: &str) {
        self.files().write("secret", value);
        let set = format!("{} secret set {name} <secret", env!("CARGO_BIN_EXE_longshore"));
        self.lan.spawn(0, &["env", "LONGSHORE_STATE_DIR=state", "sh", "-c", &set]).finish().exits(0);
    }

    /// Three replicas behind a host port. They note their requests in a folder, so they need `onHostLost` to move.
    fn web(&self, version: &str) -> Value {
        let listen = format!("127.0.0.1:{PORT}");
        let http = json!({"port": 80, "to": slow_app::PORT, "check": "/healthz", "listen": listen});
        let task = self.files().slow_app(version);
        json!({"task": task, "count": 3, "ports": {"http": http}, "onHostLost": "replace", "rollout": {"settle": "1s"}})
    }

    /// Makes the volume `VOLUME_ID`, which every host's driver can mount, and gives the folder with its data.
    fn make_volume(&self) -> PathBuf {
        let (files, volume) = (self.files(), format!("shared/volumes/{VOLUME_ID}"));
        files.write(&format!("{volume}/label"), json!({"bytes": 1 << 30, "source": null, "made_at": 0}));
        let data = files.path(&format!("{volume}/data"));
        std::fs::create_dir_all(&data).unwrap();
        data
    }

    fn driver(&self) -> Value {
        json!({"task": self.files().sharing([builtin("driver", &["csi-local", "--dir", "/shared"])]), "csi": "both"})
    }

    /// The service `web`, and the service `db` on a single-writer volume.
    fn shop(&self, version: &str) -> Value {
        self.make_volume();
        json!({
            "daemons": {"disks": self.driver()},
            "services": {"web": self.web(version), "db": {"task": lock_app::task(), "volumes": {"data": "pg"}}},
            "volumes": {"pg": {"driver": "disks", "id": VOLUME_ID}},
        })
    }

    /// Checks that `db` has started this often, and has had the volume alone each time.
    #[track_caller]
    fn assert_writers(&self, starts: usize) {
        let log = || self.files().read(&format!("shared/volumes/{VOLUME_ID}/data/log"));
        until("db has started", || log().lines().count() >= starts);
        assert_eq!(log(), "locked\n".repeat(starts));
    }

    fn load_on(&self, index: usize) -> Load {
        self.lan.in_network(&name(index), || Load::start(PORT))
    }

    /// What a host's own Docker runs of a workload, as the containers' ids.
    fn containers(&self, index: usize, workload: &str) -> BTreeSet<String> {
        let list = ["docker", "ps", "--quiet", "--filter", &format!("label=longshore.name={workload}")];
        self.lan.spawn(index, &list).finish().stdout.lines().map(str::to_owned).collect()
    }

    /// The host of each container of a workload. A host that is off has none.
    fn hosts_of(&self, workload: &str) -> Vec<usize> {
        (0..self.lan.hosts.len()).flat_map(|index| vec![index; self.containers(index, workload).len()]).collect()
    }

    /// Every container of the shop, which tells whether any has been stopped or started.
    fn shop_containers(&self, hosts: impl IntoIterator<Item = usize>) -> BTreeSet<String> {
        let pairs = hosts.into_iter().flat_map(|index| ["web", "db", "disks"].map(|workload| (index, workload)));
        pairs.flat_map(|(index, workload)| self.containers(index, workload)).collect()
    }

    /// The rows of `host ls`, or none while there is no leader.
    fn rows(&self) -> Vec<Value> {
        serde_json::from_str(&self.call(&["host", "ls", "--json"]).stdout).unwrap_or_default()
    }

    #[track_caller]
    fn until_host_is(&self, index: usize, liveness: &str) {
        let is_it = |row: &Value| row["name"] == name(index) && row["liveness"] == liveness;
        until(&format!("host {} is {liveness}", name(index)), || self.rows().iter().any(is_it));
    }

    #[track_caller]
    fn leader(&self) -> usize {
        let row = eventually("there is a leader", || self.rows().into_iter().find(|row| row["isLeader"] == true));
        (0..self.lan.hosts.len()).find(|index| row["name"] == name(*index)).unwrap()
    }

    fn power_off(&mut self, index: usize) {
        self.lan.script(&["power-off", &name(index)]);
        self.lan.hosts[index].kill();
    }

    fn power_on(&mut self, index: usize) {
        self.lan.script(&["power-on", &name(index)]);
        self.lan.hosts[index].start();
    }
}
