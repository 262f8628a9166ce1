//! What happens to the fleet in the soak, and which orders may fail because of it.
//!
//! No order may fail in a deploy, a rollback, a drain or the death of an agent. Each act ends when the fleet is whole
//! again.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use strum::VariantArray;

use super::super::Fleet;
use super::customers::Customers;
use super::stack::{Release, Shop};
use crate::kit::lan::name;
use crate::kit::process::Finished;
use crate::kit::*;

/// This host's agent and proxy run from the start to the end, so that a leak has the time to show.
pub const SPARED: usize = 0;
const HOSTS: usize = 3;
/// The other hosts' proxies get this long to stop sending requests to a host that has failed.
const DETECTION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Act {
    Deploy,
    DatabaseDeploy,
    BadDeploy,
    Rollback,
    HostDrain,
    AgentKill,
    ProxyKill,
    DockerRestart,
    Partition,
    PowerOff,
}

pub struct Soak {
    /// This field is first, so that the customers stop before the hosts do.
    pub customers: Customers,
    pub fleet: Fleet,
    pub shop: Shop,
    pub random: Rng,
    release: Release,
}

impl Soak {
    pub fn start(seed: u64) -> Soak {
        let fleet = Fleet::start(HOSTS, 0);
        let (shop, release) = (Shop::install(&fleet), Release { version: "1", crashes: false, database: 0 });
        apply(&fleet, &shop, &release, &[]).exits(0);
        Soak { customers: Customers::start(&fleet.lan), fleet, shop, random: Rng::with_seed(seed), release }
    }

    pub fn play(&mut self, act: Act) {
        let may_be_spared = matches!(act, Act::HostDrain | Act::Partition);
        let host = self.random.usize(if may_be_spared { SPARED } else { SPARED + 1 }..HOSTS);
        let began = self.customers.elapsed();
        let [db, redis] = ["db", "redis"].map(|service| self.fleet.hosts_of(service)[0]);
        eprintln!("{:5.0?}  {act:?}; victim {}, db on {}, redis on {}", began, name(host), name(db), name(redis));
        let is_needed = host == db || host == redis;
        match act {
            Act::Deploy => self.deploy(&[]),
            Act::DatabaseDeploy => {
                self.release.database += 1;
                apply(&self.fleet, &self.shop, &self.release, &[]).exits(0);
            }
            Act::BadDeploy => {
                let bad = Release { version: "bad", crashes: self.random.bool(), ..self.release };
                apply(&self.fleet, &self.shop, &bad, &[]).exits(1).says("rolled back");
            }
            Act::Rollback => {
                let before = self.release.clone();
                self.deploy(&[]);
                patiently(&self.fleet, &["rollback", "--fleet", "shop"]).exits(0);
                self.release = before;
            }
            Act::HostDrain => {
                patiently(&self.fleet, &["host", "drain", &name(host)]).exits(0);
                self.customers.await_orders();
                self.fleet.ok(&["host", "resume", &name(host)]);
            }
            Act::AgentKill => {
                self.deploy(&["--detach"]);
                self.pause(0..8);
                self.fleet.lan.hosts[host].kill();
                self.pause(0..15);
                self.fleet.lan.hosts[host].start();
            }
            Act::ProxyKill => self.kill_proxy(host),
            Act::DockerRestart => self.outage(host, is_needed, |soak| soak.fleet.lan.restart_docker(host)),
            Act::Partition => self.outage(host, is_needed, |soak| {
                soak.fleet.lan.script(&["cut", &name(host)]);
                soak.pause(5..30);
                soak.fleet.lan.script(&["heal"]);
            }),
            Act::PowerOff => self.outage(host, is_needed, |soak| soak.power_off(host)),
        }
        self.settle();
        let orders: Vec<_> = self.customers.so_far().into_iter().filter(|order| order.ended > began).collect();
        let failed = orders.iter().filter(|order| order.outcome.is_err()).count();
        eprintln!("        {failed} of {} orders failed", orders.len());
        self.customers.unexcused_failures(&orders).iter().for_each(|failure| eprintln!("        {failure}"));
    }

    fn pause(&mut self, seconds: Range<u64>) {
        sleep(Duration::from_millis(self.random.u64(seconds.start * 1_000..seconds.end * 1_000)));
    }

    fn deploy(&mut self, flags: &[&str]) {
        self.release.version = if self.release.version == "1" { "2" } else { "1" };
        apply(&self.fleet, &self.shop, &self.release, flags).exits(0);
    }

    /// Only the orders that are open at the kill may fail. Those of any host can pass through this proxy.
    fn kill_proxy(&mut self, host: usize) {
        let id = self.fleet.lan.hosts[host].system_container("longshore-ingress");
        let began = self.customers.elapsed();
        self.fleet.lan.spawn(host, &["docker", "kill", &id]).finish().exits(0);
        let span = began..self.customers.elapsed();
        (0..HOSTS).for_each(|host| self.customers.excuse(host, span.clone()));
    }

    /// Half of the time the host is fenced, which moves the database if that host has it.
    fn power_off(&mut self, host: usize) {
        let is_fenced = self.random.bool();
        self.fleet.power_off(host);
        if is_fenced {
            self.fleet.until_host_is(host, "lost");
            self.fleet.ok(&["host", "fence", &name(host), "--is-off"]);
        }
        self.pause(2..20);
        self.fleet.power_on(host);
        self.fleet.until_host_is(host, "up");
        if is_fenced {
            self.fleet.ok(&["host", "resume", &name(host)]);
        }
    }

    /// The host's own customers are excused until the fleet is whole. So are the others, if it has the only task of a
    /// service that they need.
    fn outage(&mut self, victim: usize, is_needed: bool, fault: impl FnOnce(&mut Soak)) {
        let began = self.customers.elapsed();
        fault(self);
        self.settle();
        for host in 0..HOSTS {
            let end = if host == victim || is_needed { self.customers.elapsed() } else { began + DETECTION };
            self.customers.excuse(host, began..end);
        }
    }

    fn settle(&self) {
        let fleet = &self.fleet;
        (0..HOSTS).for_each(|host| fleet.until_host_is(host, "up"));
        patiently(fleet, &["wait", "--fleet", "shop"]).exits(0);
        // Each of the three web tasks has a pause container too.
        let counts = [("web", 6), ("db", 1), ("redis", 1), ("worker", 1), ("logs", HOSTS), ("disks", HOSTS)];
        for (workload, count) in counts {
            until(&format!("Docker runs {count} of {workload}"), || fleet.hosts_of(workload).len() == count);
        }
        let versions = self.customers.await_orders();
        assert!(versions.iter().all(|version| version == self.release.version), "{versions:?}");
    }
}

fn apply(fleet: &Fleet, shop: &Shop, release: &Release, flags: &[&str]) -> Finished {
    fleet.files().write("shop.json", shop.stack(fleet, release));
    patiently(fleet, &[&["apply", "--fleet", "shop.json"], flags].concat())
}

fn patiently(fleet: &Fleet, args: &[&str]) -> Finished {
    fleet.lan.hosts[SPARED].spawn(args).finish_within(LONG_TIMEOUT)
}
