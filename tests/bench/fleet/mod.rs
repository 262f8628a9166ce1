//! Compares a fleet of three managers with a Swarm of three. Every time is read from the hosts' own Docker events.

pub mod large;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::figures::{Spread, digits, table};
use crate::hosts::{self, Hosts, IDLE, IMAGE, address};
use crate::process::succeed;
use crate::stage::pause;

const TASKS: usize = 30;
const SHARE: usize = TASKS / 3;
const MEASURES: [&str; 3] = ["Place 30 tasks, s", "Replace a dead host's 10, s", "Heal to the last double's signal, s"];

#[derive(Clone, Copy, Debug)]
enum Contender {
    Longshore,
    Swarm,
}

pub fn run(rounds: u32) {
    let mut samples = [Contender::Longshore, Contender::Swarm].map(|contender| (contender, Vec::new()));
    for round in 1..=rounds {
        for (contender, samples) in &mut samples {
            samples.push(measure(*contender));
            eprintln!("round {round}, {contender:?}: {:.1?}", samples.last());
        }
    }
    let rows = MEASURES.iter().enumerate().map(|(index, measure)| {
        let [ours, theirs] =
            samples.each_ref().map(|(_, all)| Spread::of(&all.iter().map(|it| it[index]).collect::<Vec<_>>()));
        vec![measure.to_string(), ours.to_string(), theirs.to_string(), digits(ours.median / theirs.median)]
    });
    println!("{}", table(&["Median (range)", "Longshore", "Swarm", "Ratio"], rows));
}

fn measure(contender: Contender) -> [f64; 3] {
    let mut hosts = Hosts::start(3);
    match contender {
        Contender::Longshore => hosts.make_fleet(3),
        Contender::Swarm => make_swarm(&hosts),
    }
    pause(Duration::from_secs(3));
    let place = |name: &str| match contender {
        Contender::Longshore => hosts.apply(json!({name: {"task": hosts::task(), "count": TASKS}}), &["--detach"]),
        Contender::Swarm => {
            let create = ["service", "create", "--detach", "--no-resolve-image", "--name", name];
            hosts.docker(1, &[&create[..], &["--replicas", &TASKS.to_string(), IMAGE], &IDLE].concat());
        }
    };
    let script = |words: &[&str]| drop(succeed(&mut hosts.script(words)));

    let began = SystemTime::now();
    place("first");
    let placed = nth_event(&hosts, 3, TASKS, "start", began);
    pause(Duration::from_secs(5));

    let began = SystemTime::now();
    script(&["cut", "h3"]);
    nth_event(&hosts, 2, SHARE, "start", began);
    pause(Duration::from_secs(5));
    script(&["heal"]);
    let healed = nth_event(&hosts, 3, SHARE, "kill", SystemTime::now() - Duration::from_millis(50));

    // The third host must have its share again before it dies.
    let began = SystemTime::now();
    match contender {
        Contender::Longshore => drop(succeed(&mut hosts.longshore(1, &["remove", "--fleet", "first"]))),
        Contender::Swarm => drop(hosts.docker(1, &["service", "rm", "first"])),
    }
    nth_event(&hosts, 3, TASKS, "destroy", began);
    let began = SystemTime::now();
    place("second");
    nth_event(&hosts, 3, TASKS, "start", began);
    pause(Duration::from_secs(5));
    assert_eq!(hosts.docker(3, &["ps", "--quiet", "--filter", &format!("ancestor={IMAGE}")]).lines().count(), SHARE);
    let began = SystemTime::now();
    script(&["power-off", "h3"]);
    [placed, nth_event(&hosts, 2, SHARE, "start", began), healed]
}

fn make_swarm(hosts: &Hosts) {
    hosts.docker(1, &["swarm", "init", "--advertise-addr", &address(1)]);
    let token = hosts.docker(1, &["swarm", "join-token", "--quiet", "manager"]);
    for host in 2..=3 {
        hosts
            .docker(host, &["swarm", "join", "--advertise-addr", &address(host), "--token", token.trim(), &address(1)]);
    }
}

/// The seconds until the first `count` hosts together have had this many such events of the tasks.
fn nth_event(hosts: &Hosts, count: usize, nth: usize, action: &str, since: SystemTime) -> f64 {
    let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let format = "{{.TimeNano}} {{.Actor.Attributes.image}}";
    crate::stage::until(action, || {
        pause(Duration::from_secs(1));
        let [from, to] = [since, SystemTime::now()].map(|time| format!("{:.9}", seconds(time)));
        let filters = ["--filter", "type=container", "--filter", &format!("event={action}")];
        let events = [&["events", "--since", &from, "--until", &to, "--format", format], &filters[..]].concat();
        let lines: String = (1..=count).map(|host| hosts.docker(host, &events)).collect();
        let of_tasks = lines.lines().filter_map(|line| line.split_once(' ').filter(|it| !it.1.contains("longshore")));
        let mut times: Vec<f64> = of_tasks.map(|(nanoseconds, _)| nanoseconds.parse::<f64>().unwrap() / 1e9).collect();
        times.sort_by(f64::total_cmp);
        times.get(nth - 1).map(|time| time - seconds(since))
    })
}
