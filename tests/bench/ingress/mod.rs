//! Measures the proxy beside HAProxy, nginx, Caddy and Traefik.

pub mod backend;
mod cores;
mod load;
mod proxies;

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use strum::VariantArray;

use self::cores::Cores;
use self::load::Load;
use self::proxies::{Proxy, Setup};
use crate::figures::{Spread, digits, table};
use crate::process::{self, CpuMeter, MEBIBYTE};
use crate::stage::{Stage, pause};

const WARM_UP: Duration = Duration::from_millis(500);

/// The column of the load that goes straight to the back end.
const NO_PROXY: &str = "No proxy";

#[derive(clap::Args)]
pub struct Args {
    /// How long each load lasts
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The requests a second at which the latency is measured
    #[arg(long, default_value_t = 2_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The idle connections with which the memory is measured
    #[arg(long, default_value_t = 10_000)]
    connections: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, VariantArray)]
enum Scheme {
    #[strum(to_string = "HTTP")]
    Http,
    #[strum(to_string = "TLS")]
    Tls,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
enum Figure {
    Throughput,
    Cpu,
    Saturation,
    Latency,
    Memory,
}

impl Figure {
    fn label(self, scheme: Scheme, args: &Args) -> String {
        match self {
            Figure::Throughput => format!("{scheme}: thousand requests a second"),
            Figure::Cpu => format!("{scheme}: CPU for each request, µs"),
            Figure::Saturation => format!("{scheme}: use of the proxy's cores, %"),
            Figure::Latency => format!("{scheme}: p99 at {} requests a second, ms", args.rate),
            Figure::Memory => format!("{scheme}: memory with {} idle connections, MiB", args.connections),
        }
    }
}

type Samples = BTreeMap<(String, Scheme, Figure), Vec<f64>>;

pub fn run(stage: &Stage, args: &Args, rounds: u32, includes: impl Fn(&str) -> bool) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let is_wanted = |proxy: &Proxy| includes(&proxy.to_string());
    let proxies: Vec<_> = Proxy::VARIANTS.iter().copied().filter(is_wanted).filter(|proxy| proxy.is_there()).collect();
    let (proxy_cores, other_cores) = Cores::split();
    eprintln!("each proxy has the cores {proxy_cores}, and the load and the back end share {other_cores}");
    let setup = Setup::new(stage, backend::start(stage, &other_cores), proxy_cores);
    let load = Load::new(&other_cores, setup.certificate.clone());

    let mut samples = Samples::new();
    for round in 1..=rounds {
        let mut add = |name: &str, scheme, figure: Figure, value| {
            eprintln!("round {round}, {name}, {} = {}", figure.label(scheme, args), digits(value));
            samples.entry((name.to_owned(), scheme, figure)).or_default().push(value);
        };
        let requests = load.flat_out(setup.backend, Scheme::Http, args.duration);
        add(NO_PROXY, Scheme::Http, Figure::Throughput, requests.per_second() / 1e3);
        add(
            NO_PROXY,
            Scheme::Http,
            Figure::Latency,
            load.p99(setup.backend, Scheme::Http, args.rate, args.duration) * 1e3,
        );
        for &scheme in Scheme::VARIANTS {
            for &proxy in &proxies {
                for (figure, value) in measure(&setup, &load, proxy, scheme, args) {
                    add(&proxy.to_string(), scheme, figure, value);
                }
            }
        }
    }
    print_tables(&samples, &proxies, args);
}

fn measure(setup: &Setup, load: &Load, proxy: Proxy, scheme: Scheme, args: &Args) -> [(Figure, f64); 5] {
    let running = setup.start(proxy, scheme);
    load.wait_for(running.address, scheme);
    load.flat_out(running.address, scheme, WARM_UP);
    let meter = CpuMeter::of(running.processes());
    let before = meter.seconds();
    let requests = load.flat_out(running.address, scheme, args.duration);
    let cpu = meter.seconds() - before;
    let p99 = load.p99(running.address, scheme, args.rate, args.duration);
    drop(running);

    // A new process keeps what the load has left on the heap out of this figure.
    let running = setup.start(proxy, scheme);
    load.wait_for(running.address, scheme);
    let memory: f64 = load.while_idle(running.address, scheme, args.connections, || {
        pause(WARM_UP);
        running.processes().into_iter().map(process::memory).sum()
    });
    [
        (Figure::Throughput, requests.per_second() / 1e3),
        (Figure::Cpu, cpu / requests.count * 1e6),
        (Figure::Saturation, cpu / requests.seconds / setup.cores.count() as f64 * 100.0),
        (Figure::Latency, p99 * 1e3),
        (Figure::Memory, memory / MEBIBYTE),
    ]
}

fn print_tables(samples: &Samples, proxies: &[Proxy], args: &Args) {
    let spread = |name: &str, scheme, figure| Some(Spread::of(samples.get(&(name.to_owned(), scheme, figure))?));
    let rows = || Scheme::VARIANTS.iter().flat_map(|scheme| Figure::VARIANTS.iter().map(|figure| (*scheme, *figure)));
    let names: Vec<_> = proxies.iter().map(Proxy::to_string).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();

    let columns = [&names[..], &[NO_PROXY]].concat();
    let medians = rows().map(|(scheme, figure)| {
        let cell = |name: &&str| spread(name, scheme, figure).map(|spread| spread.to_string()).unwrap_or_default();
        [figure.label(scheme, args)].into_iter().chain(columns.iter().map(cell)).collect()
    });
    println!("{}", table(&[&["Median (range)"], &columns[..]].concat(), medians));

    let ["Longshore", others @ ..] = &names[..] else { return };
    let ratios = rows().filter(|(_, figure)| *figure != Figure::Saturation).map(|(scheme, figure)| {
        let median = |name| spread(name, scheme, figure).unwrap().median;
        let cells = others.iter().map(|other| digits(median("Longshore") / median(other)));
        [figure.label(scheme, args)].into_iter().chain(cells).collect()
    });
    println!("{}", table(&[&["Longshore's median ÷ that of"], others].concat(), ratios));
}
