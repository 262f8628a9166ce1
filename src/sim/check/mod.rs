//! The judge of a simulation. It reads only the journal, and shares no state and no logic with the engine.
//!
//! [`seen`] follows the journal, [`safety`] holds each line to the promises as it comes, and [`outcome`] judges where
//! the host came to rest. [`volumes`] does both for CSI, and [`resources`] for what else a run holds.
//! [`rollouts`] holds them to their bounds.

mod outcome;
mod resources;
mod rollouts;
mod safety;
mod seen;
mod volumes;

use self::seen::Seen;
use super::client::Step;
use super::journal::{Entry, Line};
use super::scenario::Scenario;

/// Says what is wrong, if anything.
pub type Expectation = fn(&[Line]) -> Option<String>;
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
    let (mut seen, mut volumes) = (Seen::default(), volumes::Volumes::default());
    let (mut resources, mut rollouts) = (resources::Resources::default(), rollouts::Rollouts::default());
    for line in journal {
        let verdict = match &line.entry {
            Entry::Settled(snapshot, store_size) => outcome::check(&seen, snapshot.as_deref(), *store_size),
            _ => safety::check(&seen, line),
        };
        let verdict = verdict.and_then(|()| resources.check_and_follow(&seen, &line.entry));
        let verdict = verdict.and_then(|()| rollouts.check_and_follow(&seen, line));
        if let Err(what) = verdict.and_then(|()| volumes.check_and_follow(&seen, &line.entry)) {
            return Some(format!("{what}\n  at {}", line.to_string().trim_start()));
        }
        seen.follow(line);
    }
    let scripted = scenario.script.iter().filter(|step| matches!(step, Step::Suffer(_))).count();
    let planned = scripted + scenario.faults.len() + scenario.trap.iter().len();
    if seen.faults.len() != planned {
        return Some(format!("{} of its {planned} faults went off", seen.faults.len()));
    }
    scenario.expectation?(journal)
}
