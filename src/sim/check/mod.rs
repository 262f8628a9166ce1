//! Judges a simulation from its journal alone. The checker shares no state and no logic with the engine.
//!
//! ```text
//!  journal ─► each line ─► agent, ingress, starts, stops, resources, releases, rollouts, schedules, volumes ─► a violation
//!                 │        outcome (at the line that says that the host has settled)
//!                 │             ▲
//!                 └─► observed ─┘   what the earlier lines show, with the exemptions that are in force
//! ```
//!
//! To add a check, name it in [`Check`], state it with `ensure!`, and give it a journal that trips it in
//! `tests/cases.rs`. Return early where the check does not apply, so that its count shows how often it really ran.

mod agent;
mod catalog;
mod exemptions;
mod ingress;
mod observed;
mod outcome;
mod releases;
mod resources;
mod rollouts;
mod schedules;
mod starts;
mod stops;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeMap;

pub use self::catalog::Check;
use self::ingress::Ingress;
use self::observed::Observed;
use self::resources::Resources;
use self::rollouts::Rollouts;
use self::schedules::Schedules;
use self::volumes::Volumes;
use super::journal::Line;
use super::scenarios::Scenario;

/// A check that failed.
#[derive(Clone, Debug)]
pub struct Violation {
    pub check: Check,
    pub message: String,
}

type Verdict = Result<(), Violation>;

/// How often each check was evaluated.
pub type Counts = BTreeMap<Check, u64>;

/// Counts one evaluation of a check, and returns its violation from the calling function if the condition is false.
macro_rules! ensure {
    ($observed:expr, $check:ident, $condition:expr, $($message:tt)*) => {{
        let check = $crate::sim::check::Check::$check;
        $observed.count(check);
        let holds: bool = $condition;
        if !holds {
            return Err($crate::sim::check::Violation { check, message: format!($($message)*) });
        }
    }};
}
use ensure;

/// Checks a journal up to its first violation.
pub fn judge(scenario: &Scenario, journal: &[Line]) -> (Verdict, Counts) {
    let mut checker = Checker::default();
    let verdict = checker.check_journal(scenario, journal);
    (verdict, checker.observed.counts.into_inner())
}

#[derive(Default)]
struct Checker {
    observed: Observed,
    ingress: Ingress,
    resources: Resources,
    rollouts: Rollouts,
    schedules: Schedules,
    volumes: Volumes,
}

impl Checker {
    fn check_journal(&mut self, scenario: &Scenario, journal: &[Line]) -> Verdict {
        for line in journal {
            if let Err(Violation { check, message }) = self.check_line(line) {
                return Err(Violation { check, message: format!("{message}\n  at {}", line.to_string().trim_start()) });
            }
        }
        if self.observed.has_settled {
            self.check_scenario(scenario, journal)?;
        }
        Ok(())
    }

    /// Each check sees the state before the line, and the time of the line.
    fn check_line(&mut self, Line { at, entry }: &Line) -> Verdict {
        self.observed.now = *at;
        agent::check(&self.observed, entry)?;
        self.ingress.check_and_follow(&self.observed, entry)?;
        if ingress::is_about_system_daemon(entry) {
            self.observed.exemptions.follow(*at, entry);
            return Ok(());
        }
        starts::check(&self.observed, entry)?;
        stops::check(&self.observed, entry)?;
        releases::check(&self.observed, entry)?;
        outcome::check(&self.observed, entry)?;
        self.resources.check_and_follow(&self.observed, entry)?;
        self.rollouts.check_and_follow(&self.observed, entry)?;
        self.schedules.check_and_follow(&self.observed, entry)?;
        self.volumes.check_and_follow(&self.observed, entry)?;
        self.observed.follow(entry);
        Ok(())
    }

    fn check_scenario(&self, scenario: &Scenario, journal: &[Line]) -> Verdict {
        let (happened, planned) = (self.observed.faults, scenario.planned_faults());
        ensure!(self.observed, FaultsHappen, happened == planned, "{happened} of its {planned} faults went off");
        if let Some(expectation) = scenario.expectation {
            let problem = expectation(journal);
            ensure!(self.observed, ExpectationIsMet, problem.is_none(), "{}", problem.unwrap_or_default());
        }
        Ok(())
    }
}
