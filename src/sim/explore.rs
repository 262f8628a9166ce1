//! Runs many scenarios on every core, and sums up what came of them.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use strum::VariantArray;

use super::check::{Check, Counts};
use super::fault::{Crash, Fault};
use super::journal::Entry;
use super::report::{Failure, Report};
use super::run;
use super::scenarios::Scenario;

const FAILURES_SHOWN: usize = 20;

/// What many scenarios came to. It prints how often each check ran, how often each fault happened, and the failures.
#[derive(Default)]
pub struct Exploration {
    runs: u64,
    simulated: Duration,
    /// How often each check was evaluated, which is whenever it applied and no exemption covered it.
    pub(super) checks: Counts,
    /// How often each kind of fault happened.
    pub(super) faults: BTreeMap<String, u64>,
    failures: Vec<Failure>,
}

/// Runs all the scenarios, even if some fail.
pub fn explore(scenarios: impl IntoIterator<Item = Scenario, IntoIter: Send>) -> Exploration {
    let scenarios = Mutex::new(scenarios.into_iter());
    let exploration = Mutex::new(Exploration::default());
    let next = || scenarios.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(scenario) = next() {
                    let report = scenario.run();
                    exploration.lock().unwrap_or_else(PoisonError::into_inner).add(&report);
                }
            });
        }
    });
    exploration.into_inner().unwrap_or_else(PoisonError::into_inner)
}

impl Scenario {
    /// Every standard workload, once for each way of crashing at each of its effects.
    pub fn sweep() -> Vec<Scenario> {
        Scenario::standard().iter().flat_map(Scenario::with_every_crash).collect()
    }

    /// Plays this scenario to count its effects, and returns one copy for each way of crashing at each of them.
    pub(super) fn with_every_crash(&self) -> Vec<Scenario> {
        let mut scenarios = Vec::new();
        for effect in 0..run::play(self).effects {
            scenarios.extend(Crash::VARIANTS.iter().map(|crash| self.with_crash(effect, *crash)));
        }
        scenarios
    }
}

impl Exploration {
    /// The failures, in no particular order.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    fn add(&mut self, report: &Report) {
        self.runs += 1;
        self.simulated += report.journal.last().map(|line| line.at).unwrap_or_default();
        self.failures.extend(report.verdict().err());
        for (check, count) in &report.checks {
            *self.checks.entry(*check).or_default() += count;
        }
        for line in &report.journal {
            let kind = match &line.entry {
                Entry::Fault(Fault::Crash(crash)) => crash.to_string(),
                Entry::Fault(fault) => <&str>::from(fault).to_owned(),
                Entry::Event(fault) => format!("event-{fault}"),
                _ => continue,
            };
            *self.faults.entry(kind).or_default() += 1;
        }
    }
}

impl fmt::Display for Exploration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Checks:")?;
        for check in Check::VARIANTS {
            writeln!(f, "{:>9} × {check}", self.checks.get(check).unwrap_or(&0))?;
        }
        writeln!(f, "Faults:")?;
        for (kind, count) in &self.faults {
            writeln!(f, "{count:>9} × {kind}")?;
        }
        for failure in self.failures.iter().take(FAILURES_SHOWN) {
            writeln!(f, "{failure}")?;
        }
        let hours = self.simulated.as_secs() / 3_600;
        write!(f, "{} runs, {hours} simulated hours, {} failed", self.runs, self.failures.len())
    }
}
