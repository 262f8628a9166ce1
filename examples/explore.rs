//! Looks for a broken promise in many simulations, or replays one.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use longshore::sim::{Scenario, TraceFormat, explore};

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
    /// Replay one scenario, and print its timeline
    #[arg(long, conflicts_with_all = ["seeds", "from", "sweep"])]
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
    let (text, has_failed) = match &args.seed {
        Some(scenario) => {
            let report = scenario.run();
            let timeline = || if args.verbose { report.journal() } else { report.timeline() };
            let text = args.trace.map_or_else(timeline, |format| report.trace(format));
            (text, report.verdict().inspect_err(|failure| eprintln!("{failure}")).is_err())
        }
        None => {
            let seeds = args.from..args.from.saturating_add(args.seeds);
            let found = if args.sweep { explore(Scenario::sweep()) } else { explore(seeds.map(Scenario::from_seed)) };
            (format!("{found}\n"), !found.failures().is_empty())
        }
    };
    // Whoever reads it may stop early, as `head` does.
    let _ = io::stdout().write_all(text.as_bytes());
    ExitCode::from(u8::from(has_failed))
}
