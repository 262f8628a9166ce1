//! What the system daemons add to a host: to the time for its first tasks to start, and to its memory when idle.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::contenders::{Contender, Longshore, Settings};
use crate::figures::{Spread, table};
use crate::process::{self, MEBIBYTE, mebibytes, succeed};
use crate::stage::{Role, Stage, pause};

#[derive(Clone, Copy, PartialEq, strum::Display)]
enum Setup {
    #[strum(to_string = "Ingress off")]
    Off,
    #[strum(to_string = "Names only (the default)")]
    Names,
    #[strum(to_string = "Names and the proxy")]
    Proxy,
}

/// The setups take turns, so that a slow spell of the machine falls on all.
pub fn run(stage: &Stage, tasks: u32, rounds: u32) {
    let mut samples = [Setup::Off, Setup::Names, Setup::Proxy].map(|setup| (setup, Vec::new()));
    for round in 1..=rounds {
        for (setup, samples) in &mut samples {
            eprintln!("round {round}, {setup}");
            samples.push(measure(stage, *setup, tasks));
        }
    }
    let rows = samples.map(|(setup, samples)| {
        let column = |index: usize| Spread::of(&samples.iter().map(|sample| sample[index]).collect::<Vec<_>>());
        [setup.to_string()].into_iter().chain((0..5).map(|index| column(index).to_string())).collect()
    });
    let head = [
        "Median (range)",
        "All tasks up, s",
        "Agent, MiB",
        "System daemons, MiB",
        "Of that not code, MiB",
        "Their Docker shims, MiB",
    ];
    println!("{}", table(&head, rows));
}

fn measure(stage: &Stage, setup: Setup, tasks: u32) -> [f64; 5] {
    let config = if setup == Setup::Off { "[capabilities]\ningress = \"off\"" } else { "" };
    let mut longshore = Longshore::configured(stage, Settings::Default, config);
    let began = SystemTime::now();
    if setup == Setup::Proxy {
        let service = json!({"task": longshore.task(Role::Task), "count": 0, "ports": {"http": {"port": 80}}});
        let stack = longshore.write("front", &json!({"name": "front", "services": {"front": service}}));
        succeed(&mut longshore.command(&["apply", "--detach", &stack]));
    }
    longshore.start_tasks(tasks);
    let up = stage.nth(tasks, Role::Task, "start", began).duration_since(began).unwrap();
    longshore.settle();

    let (daemons, shims) = longshore.system_processes();
    let heap = daemons.iter().fold(0.0, |sum, id| sum + process::heap(*id)) / MEBIBYTE;
    let sample = [up.as_secs_f64(), mebibytes(&longshore.processes()), mebibytes(&daemons), heap, mebibytes(&shims)];
    drop(longshore);
    pause(Duration::from_secs(1));
    sample
}
