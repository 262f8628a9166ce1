//! Runs many scenarios, on every core.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use strum::VariantArray;

use super::fault::{Crash, Fault};
use super::journal::Entry;
use super::report::{Failure, Report};
use super::scenarios::Scenario;
use super::{run, scenarios};

/// What many scenarios came to. It prints as a summary.
#[derive(Default)]
pub struct Exploration {
    runs: u64,
    simulated: Duration,
    /// How often each kind of fault went off.
    pub(super) faults: BTreeMap<String, u64>,
    failures: Vec<Failure>,
}

/// Runs them all, whatever fails.
pub fn explore(scenarios: impl IntoIterator<Item = Scenario, IntoIter: Send>) -> Exploration {
    let (scenarios, exploration) = (Mutex::new(scenarios.into_iter()), Mutex::new(Exploration::default()));
    let next = || scenarios.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                for report in std::iter::from_fn(next).map(|scenario| scenario.run()) {
                    exploration.lock().unwrap_or_else(PoisonError::into_inner).add(&report);
                }
            });
        }
    });
    exploration.into_inner().unwrap_or_else(PoisonError::into_inner)
}

impl Exploration {
    /// In no particular order.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    fn add(&mut self, report: &Report) {
        self.runs += 1;
        self.simulated += report.journal.last().map(|line| line.at).unwrap_or_default();
        self.failures.extend(report.verdict().err());
        for line in &report.journal {
            let kind = match &line.entry {
                Entry::Fault(Fault::Crash(crash)) => crash.to_string(),
                Entry::Fault(fault) => <&str>::from(fault).to_owned(),
                Entry::Event(fate) => format!("event-{fate}"),
                _ => continue,
            };
            *self.faults.entry(kind).or_default() += 1;
        }
    }
}

impl fmt::Display for Exploration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        self.faults.iter().try_for_each(|(kind, count)| writeln!(f, "{count:>9} × {kind}"))?;
        self.failures.iter().take(SHOWN).try_for_each(|failure| writeln!(f, "{failure}"))?;
        let hours = self.simulated.as_secs() / 3_600;
        write!(f, "{} runs, {hours} simulated hours, {} failed", self.runs, self.failures.len())
    }
}

impl Scenario {
    /// Every standard workload, once for each way of crashing at each of its effects.
    pub fn sweep() -> Vec<Scenario> {
        let crashes = |workload: Scenario| {
            let effects = 0..run::play(&workload).effects;
            effects
                .flat_map(|effect| Crash::VARIANTS.iter().map(move |crash| (effect, *crash)))
                .map(move |crash| workload.with_crash(crash))
        };
        scenarios::workloads().into_iter().flat_map(crashes).collect()
    }
}
