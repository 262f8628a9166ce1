//! The judge of a simulation. It reads only the journal, and shares no state and no logic with the engine.
//!
//! [`seen`] follows the journal, [`safety`] holds each line to the promises as it comes, and [`outcome`] judges where
//! the host came to rest. [`volumes`] does both for CSI, and [`resources`] for what else a run holds.
//! [`rollouts`] holds them to their bounds.

mod observed;
mod outcome;
mod resources;
mod rollouts;
mod safety;
mod volumes;

use self::observed::Observed;
use super::journal::{Entry, Line};
use super::scenarios::Scenario;
use super::script::Step;

type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}
use ensure;

/// The first promise that was broken.
pub fn broken(scenario: &Scenario, journal: &[Line]) -> Option<String> {
    let (mut observed, mut volumes) = (Observed::default(), volumes::Volumes::default());
    let (mut resources, mut rollouts) = (resources::Resources::default(), rollouts::Rollouts::default());
    for line in journal {
        let verdict = match &line.entry {
            Entry::Settled(snapshot, store_size) => outcome::check(&observed, snapshot.as_deref(), *store_size),
            _ => safety::check(&observed, line),
        };
        let verdict = verdict.and_then(|()| resources.check_and_follow(&observed, &line.entry));
        let verdict = verdict.and_then(|()| rollouts.check_and_follow(&observed, line));
        if let Err(what) = verdict.and_then(|()| volumes.check_and_follow(&observed, &line.entry)) {
            return Some(format!("{what}\n  at {}", line.to_string().trim_start()));
        }
        observed.follow(line);
    }
    let scripted = scenario.script.iter().filter(|step| matches!(step, Step::Inject(_))).count();
    let planned = scripted + scenario.faults.len() + scenario.crash.iter().len();
    if observed.faults.len() != planned {
        return Some(format!("{} of its {planned} faults went off", observed.faults.len()));
    }
    scenario.expectation?(journal)
}
