//! One real manager with its etcd, and many stand-in hosts: what it costs to place 20 tasks on each, and to be idle.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use crate::figures::{digits, table};
use crate::hosts::{Hosts, task};
use crate::process::{self, Background, CpuMeter, MEBIBYTE, succeed};
use crate::stage::{pause, until};

const TASKS_PER_HOST: usize = 20;
const TASKS_PER_SERVICE: usize = 100;
const IDLE: Duration = Duration::from_secs(15);

pub fn run(size: usize) {
    let head =
        ["Hosts", "Tasks", "To place them, s", "CPU for each, ms", "Idle CPU, % of a core", "Agent, MiB", "etcd, MiB"];
    println!("{}", table(&head, [size / 10, size].map(measure)));
}

pub fn serve_stand_ins(tokens: &Path) {
    let tokens = std::fs::read_to_string(tokens).unwrap().lines().map(str::to_owned).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(longshore::sim::stand_ins(tokens)).unwrap();
}

fn measure(size: usize) -> Vec<String> {
    let mut hosts = Hosts::start(1);
    hosts.make_fleet(1);
    let tokens: String = (0..size).map(|_| succeed(&mut hosts.longshore(1, &["fleet", "token"]))).collect();
    std::fs::write(hosts.path("tokens"), tokens).unwrap();
    let own = std::env::current_exe().unwrap();
    let stand_ins = Background::start(&mut hosts.on(1, &[own.to_str().unwrap(), "stand-ins", "tokens"]));
    hosts.processes.push(stand_ins);
    let sum_over_hosts = |count: fn(&Value) -> u64| {
        pause(Duration::from_secs(1));
        let rows: Vec<Value> =
            serde_json::from_str(&succeed(&mut hosts.longshore(1, &["host", "ls", "--json"]))).unwrap();
        rows.iter().filter(|row| row["liveness"] == "up").map(count).sum::<u64>() as usize
    };
    until("the hosts", || (sum_over_hosts(|_| 1) > size).then_some(()));

    let agent = process::descendants(hosts.processes[0].id())[0];
    let etcd = process::descendants(std::process::id())
        .into_iter()
        .find(|id| std::fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|name| name.starts_with("etcd")));
    let etcd = etcd.unwrap();
    let meter = CpuMeter::of(vec![agent, etcd]);
    let tasks = size * TASKS_PER_HOST;
    let service = json!({"task": task(), "count": TASKS_PER_SERVICE, "placement": {"labels": {"stand-in": "yes"}}});
    let services: Map<_, _> =
        (0..tasks / TASKS_PER_SERVICE).map(|index| (format!("s{index}"), service.clone())).collect();
    let (began, before) = (Instant::now(), meter.seconds());
    hosts.apply(services.into(), &["--detach"]);
    until("the tasks", || (sum_over_hosts(|row| row["tasks"].as_u64().unwrap()) == tasks).then_some(()));
    let (placed, cpu) = (began.elapsed().as_secs_f64(), meter.seconds() - before);

    pause(Duration::from_secs(3));
    let before = meter.seconds();
    pause(IDLE);
    let idle = (meter.seconds() - before) / IDLE.as_secs_f64();
    let [agent, etcd] = [agent, etcd].map(|id| process::memory(id) / MEBIBYTE);
    let figures = [placed, cpu * 1e3 / tasks as f64, idle * 100.0, agent, etcd].map(digits);
    [size.to_string(), tasks.to_string()].into_iter().chain(figures).collect()
}
