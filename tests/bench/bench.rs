//! The benchmark: `cargo bench`. `docs/performance.md` has its method and its figures.

#![allow(clippy::unwrap_used, reason = "a panic is how a measurement fails, and unwinding cleans up")]

mod chart;
mod churn;
mod compare;
mod contenders;
mod deploy;
#[path = "../docker/kit/docker.rs"]
mod docker;
mod figures;
mod fleet;
mod growth;
mod hosts;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../docker/kit/image.rs"]
mod image;
mod ingress;
mod overhead;
mod process;
mod stage;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

/// Runs the same work on Longshore, on the bare Docker API, on Swarm, and on Nomad and Compose where they are on the PATH
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Args {
    /// How many tasks run at once
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(2..))]
    tasks: u32,
    /// How often each contender does the work
    #[arg(long, global = true, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long an idle agent is watched
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// Run only the contenders whose names contain this; it can be given more than once
    #[arg(long, global = true)]
    only: Vec<String>,
    /// Draw the medians in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true, global = true)]
    bench: bool,
    #[command(subcommand)]
    instead: Option<Instead>,
}

impl Args {
    fn includes(&self, contender: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| contender.to_lowercase().contains(&part.to_lowercase()))
    }
}

#[derive(Subcommand)]
enum Instead {
    /// Compare Longshore's cost per task at one size with that at a tenth of it
    Growth {
        /// Tasks on Docker
        #[arg(long, default_value_t = 500)]
        real: u32,
        /// One-offs that are submitted to a full host, and wait
        #[arg(long, default_value_t = 1_000)]
        queued: u32,
        /// Tasks in the simulator
        #[arg(long, default_value_t = 10_000)]
        simulated: u32,
    },
    /// Run one-off tasks without a pause, and watch what the agent holds
    Churn {
        #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Compare the proxy with HAProxy, nginx, Caddy and Traefik, where they are on the PATH
    Ingress(ingress::Args),
    /// Measure what the system daemons add to the start of the tasks, and to an idle host's memory
    Overhead,
    /// Compare a deploy of ten replicas under load with Swarm's and Compose's
    Deploy,
    /// Compare a fleet with Swarm on three test hosts
    Fleet,
    /// Compare what a large fleet costs its manager with what a tenth of it does
    LargeFleet {
        #[arg(long, default_value_t = 1_000)]
        hosts: usize,
    },
    /// The main comparison, on its test host
    #[command(hide = true)]
    Compare,
    /// The hosts of `large-fleet`, in a process of their own
    #[command(hide = true)]
    StandIns { tokens: PathBuf },
    /// The back end of `ingress`, in its container
    #[command(hide = true)]
    Backend {
        #[arg(value_delimiter = ',')]
        cores: Vec<usize>,
    },
    /// One simulation of `growth`, in a process of its own
    #[command(hide = true)]
    Simulate { tasks: u32 },
}

fn main() -> ExitCode {
    let args = Args::parse();
    if let Some(Instead::Simulate { tasks }) = args.instead {
        growth::simulate(tasks);
        return ExitCode::SUCCESS;
    }
    if let Some(Instead::Backend { cores }) = args.instead {
        ingress::backend::serve(cores);
        return ExitCode::SUCCESS;
    }
    if let Some(Instead::StandIns { tokens }) = args.instead {
        fleet::large::serve_stand_ins(&tokens);
        return ExitCode::SUCCESS;
    }
    if !args.only.is_empty() && !matches!(args.instead, None | Some(Instead::Compare | Instead::Ingress(_))) {
        eprintln!("--only applies to the main comparison and to `ingress`; leave it out");
        return ExitCode::FAILURE;
    }
    if !rustix::process::geteuid().is_root() || !docker::answers() {
        eprintln!("the benchmark needs Docker, and root to kill its own containers' processes");
        return ExitCode::FAILURE;
    }
    let stage = stage::Stage::set(matches!(args.instead, Some(Instead::Ingress(_))));
    match args.instead {
        Some(Instead::Growth { real, queued, simulated }) => growth::run(&stage, real, queued, simulated),
        Some(Instead::Churn { duration }) => churn::run(&stage, duration),
        Some(Instead::Ingress(ref own)) => ingress::run(&stage, own, args.rounds, |name| args.includes(name)),
        Some(Instead::Overhead) => overhead::run(&stage, args.tasks, args.rounds),
        Some(Instead::Fleet) => fleet::run(args.rounds),
        Some(Instead::LargeFleet { hosts }) => fleet::large::run(hosts),
        Some(Instead::Deploy) => deploy::run(args.rounds),
        None => return compare::on_a_test_host(),
        _ => {
            let figures = compare::run(&stage, &args);
            println!("{figures}");
            args.chart.inspect(|path| std::fs::write(path, chart::draw(&figures)).unwrap());
        }
    }
    ExitCode::SUCCESS
}
