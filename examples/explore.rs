//! Looks for a broken promise in many simulations, or replays one.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use longshore::sim::{Report, Scenario, TraceFormat, explore};

#[derive(Parser)]
struct Args {
    /// Run this many random scenarios
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Crash at every effect of each standard workload instead
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    sweep: bool,
    /// Print the fingerprint of each standard workload and of each seed instead
    #[arg(long, conflicts_with = "sweep")]
    fingerprints: bool,
    /// Replay one scenario, and print its timeline
    #[arg(long, conflicts_with_all = ["seeds", "from", "sweep", "fingerprints"])]
    seed: Option<Scenario>,
    /// Add every call, commit and message to the timeline
    #[arg(long, requires = "seed")]
    verbose: bool,
    /// Print the actors' messages instead
    #[arg(long, requires = "seed", conflicts_with = "verbose")]
    trace: Option<TraceFormat>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let seeds = (args.from..args.from.saturating_add(args.seeds)).map(Scenario::from_seed);
    let has_passed = if let Some(scenario) = &args.seed {
        replay(scenario, &args)
    } else if args.fingerprints {
        print_fingerprints(Scenario::standard().into_iter().chain(seeds))
    } else {
        let found = if args.sweep { explore(Scenario::sweep()) } else { explore(seeds) };
        print(&format!("{found}\n"));
        found.failures().is_empty()
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(scenario: &Scenario, args: &Args) -> bool {
    let report = scenario.run();
    print(&match args.trace {
        Some(format) => report.trace(format),
        None if args.verbose => report.journal(),
        None => report.timeline(),
    });
    has_passed(&report)
}

/// Comparing this output between two commits shows whether a change has altered behaviour.
fn print_fingerprints(scenarios: impl Iterator<Item = Scenario>) -> bool {
    let mut all_passed = true;
    for scenario in scenarios {
        let report = scenario.run();
        print(&format!("{} {}\n", scenario.name(), report.fingerprint()));
        all_passed &= has_passed(&report);
    }
    all_passed
}

/// Prints the failure, if there is one.
fn has_passed(report: &Report) -> bool {
    let Err(failure) = report.verdict() else { return true };
    eprintln!("{failure}");
    false
}

/// Unlike `print!`, this does not panic if the reader has stopped early, as `head` does.
fn print(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}
