//! A deploy of ten replicas of the shop's web application under load, with Longshore, Swarm and Compose. Each has a new
//! test host.

mod load;
mod tools;

use std::time::{Duration, Instant};

use strum::VariantArray;

use self::load::Load;
use self::tools::Tool;
use crate::figures::{Spread, table};
use crate::hosts::Hosts;
use crate::stage::pause;

const MEASURES: [&str; 4] = ["The command, s", "Requests", "Failed requests", "Slowest request, s"];

/// The tools take turns, so that a slow spell of the machine falls on all.
pub fn run(rounds: u32) {
    let mut samples: Vec<_> = Tool::VARIANTS.iter().map(|tool| (*tool, Vec::new())).collect();
    for round in 1..=rounds {
        for (tool, samples) in &mut samples {
            samples.push(measure(*tool));
            eprintln!("round {round}, {tool}: {:.2?}", samples.last());
        }
    }
    let rows = samples.iter().map(|(tool, samples)| {
        let cell = |index| Spread::of(&samples.iter().map(|it: &[f64; 4]| it[index]).collect::<Vec<_>>()).to_string();
        [tool.to_string()].into_iter().chain((0..MEASURES.len()).map(cell)).collect()
    });
    println!("{}", table(&[&["Median (range)"], &MEASURES[..]].concat(), rows));
}

fn measure(tool: Tool) -> [f64; 4] {
    let mut hosts = Hosts::start(1);
    tool.install(&mut hosts);
    let load = Load::start(&hosts, "1");

    let began = Instant::now();
    tool.deploy(&hosts, "2");
    let took = began.elapsed();
    // A proxy that has an old address fails requests after the command has returned, too.
    pause(Duration::from_secs(3));
    let tally = load.finish("2");
    [took.as_secs_f64(), tally.requests.into(), tally.failures.into(), tally.slowest.as_secs_f64()]
}
