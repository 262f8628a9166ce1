//! Checks on the agent as a whole: it does not fail by itself, leak a secret, hang in a drain or work without need.

use std::time::Duration;

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::sim::journal::Entry;
use crate::sim::program::{FETCHED_SECRET, PRIVATE_VALUE};

/// The longest default deadline of any simulated stack. It has 30 s for requests, 5 s for each of three tasks that
/// need each other, 2 s for a pause container, 60 s for volumes, 15 s for daemons, and 10 s to confirm the exits.
const LONGEST_DEADLINE: Duration = Duration::from_secs(30 + 3 * 5 + 2 + 60 + 15 + 10);
/// After that, each step can be stuck in turn, for its grace and 10 s more. The steps are the killed tasks, `stats`
/// with its two containers, `logs`, and the system daemons.
pub const LONGEST_DRAIN: Duration = Duration::from_secs(LONGEST_DEADLINE.as_secs() + 10 + 20 + 15 + 20);

pub fn check(observed: &Observed, entry: &Entry) -> Verdict {
    if observed.has_settled {
        ensure!(observed, SettledHostIsIdle, !entry.is_activity(), "the host does not stay still");
    }
    match entry {
        Entry::StillDraining => {
            let is_in_time = observed.now < observed.drain_counts_from + LONGEST_DRAIN;
            ensure!(observed, DrainEndsOrExplains, is_in_time, "the drain neither ends nor says what blocks it");
        }
        Entry::AgentFailed(_) if !observed.exemptions.may_fail_to_start(observed.now) => check_panic(observed)?,
        Entry::Message(message) => {
            let leaks = message.detail.contains(PRIVATE_VALUE) || message.detail.contains(FETCHED_SECRET);
            ensure!(observed, NoSecretInTrace, !leaks, "a secret is in the trace");
            if message.panicked {
                check_panic(observed)?;
            }
        }
        Entry::Committed(writes, _) => {
            for json in writes.iter().flat_map(|write| &write.json) {
                let leaks = String::from_utf8_lossy(json).contains(FETCHED_SECRET);
                ensure!(observed, NoSecretInStore, !leaks, "a secret is in the store");
            }
        }
        _ => {}
    }
    Ok(())
}

fn check_panic(observed: &Observed) -> Verdict {
    ensure!(observed, OnlyInjectedPanics, observed.exemptions.may_panic(observed.now), "an actor has failed by itself");
    Ok(())
}
