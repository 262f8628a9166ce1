//! The tests that take long, which `cargo fast` skips.

mod kept_logs;

use std::collections::{BTreeMap, BTreeSet};

use strum::{VariantArray, VariantNames};

use super::volumes::{forgotten_volume, volume_in_doubt};
use super::{exits, passes};
use crate::model::VolumeAction;
use crate::sim::check::Check;
use crate::sim::fault::{Crash, Fault};
use crate::sim::journal::{Entry, Line, Transition};
use crate::sim::program::{Program, secret_value, task};
use crate::sim::scenarios::csi::successful_calls;
use crate::sim::scenarios::standard::{changed_secret, seconds, secrets_given, times_of};
use crate::sim::script::Request;
use crate::sim::script::Step::Ask;
use crate::sim::{Scenario, TraceFormat, explore};

const DEFAULT_SEEDS: u64 = 2_000;

#[test]
fn a_crash_at_any_effect_breaks_no_promise() {
    let found = explore(Scenario::sweep());
    assert!(found.failures().is_empty(), "{found}");
    assert!(Crash::VARIANTS.iter().all(|crash| found.faults[&crash.to_string()] > 800), "{found}");
}

#[test]
fn a_crash_at_any_effect_of_a_volume_in_doubt_leaks_no_volume() {
    for end in [VolumeAction::Remove, VolumeAction::Forget] {
        let found = explore(volume_in_doubt(end).with_every_crash());
        assert!(found.failures().is_empty(), "{found}");
    }
}

#[test]
fn a_crash_at_any_effect_deletes_nothing_that_was_to_be_forgotten() {
    for scenario in forgotten_volume().with_every_crash() {
        let deletes = successful_calls(&passes(&scenario), |rpc| <&str>::from(rpc).starts_with("delete")).len();
        assert_eq!(deletes, 0, "{}", scenario.name());
    }
}

#[test]
fn a_crash_at_any_effect_neither_loses_a_changed_secret_nor_rolls_for_it_twice() {
    for scenario in changed_secret().with_every_crash() {
        let journal = passes(&scenario);
        let given = secrets_given(&journal, "web");
        assert!(given.ends_with(&[1, 1].map(secret_value)), "{}: {given:?}", scenario.name());
        let has_rebooted = journal.iter().any(|line| matches!(line.entry, Entry::Rebooted));
        assert!(has_rebooted || given.len() == 4, "{}: {given:?}", scenario.name());
    }
}

/// Two seeds in five have tasks with a secret.
#[test]
fn random_runs_in_which_a_secret_changes_break_no_promise() {
    for seed in (0..400).filter(|seed| matches!(seed % 5, 1 | 3)) {
        let mut scenario = Scenario::from_seed(seed);
        // The secret changes at the time of each fault, so that the two meet.
        let changes: Vec<_> = scenario.faults.iter().map(|(at, _)| (*at, Fault::ChangeSecret)).collect();
        scenario.faults.extend(changes);
        passes(&scenario);
    }
}

/// `LONGSHORE_SEEDS` sets the number of seeds.
#[test]
fn random_runs_break_no_promise() {
    let seeds = std::env::var("LONGSHORE_SEEDS")
        .map_or(DEFAULT_SEEDS, |seeds| seeds.parse().expect("LONGSHORE_SEEDS is a number"));
    let found = explore(Scenario::standard().into_iter().chain((0..seeds).map(Scenario::from_seed)));
    assert!(found.failures().is_empty(), "{found}");

    // Fewer seeds need not meet every check and every fault.
    if seeds >= DEFAULT_SEEDS {
        for check in Check::VARIANTS {
            assert!(found.checks.contains_key(check), "{check} never ran: {found}");
        }
        let faults = Fault::VARIANTS.iter().filter(|kind| !["crash", "lose-store", "change-secret"].contains(kind));
        let kinds = faults.chain(&["event-lost", "event-late", "event-repeated"]).map(|kind| (*kind).to_owned());
        for kind in kinds.chain(Crash::VARIANTS.iter().map(Crash::to_string)) {
            assert!(found.faults.get(&kind) > Some(&100), "too few of {kind}: {found}");
        }
    }
}

#[test]
fn one_seed_gives_one_trace_byte_for_byte() {
    let traced = |seed: u64| {
        let report = seed.to_string().parse::<Scenario>().unwrap().run();
        report.journal() + &report.trace(TraceFormat::Perfetto)
    };
    for seed in 0..100 {
        // Another thread has other hash seeds.
        assert!(traced(seed) == std::thread::spawn(move || traced(seed)).join().unwrap(), "seed {seed}");
    }
    assert_ne!(traced(1), traced(2));
}

/// The store holds the last 50 tasks and the last 2,000 events, and nothing else that grows with the number of tasks.
#[test]
fn hundreds_of_short_tasks_leave_a_bounded_trail() {
    // Each task has three events, so this many fill the event log.
    const TASKS: usize = 700;
    let job = task("job", [Program::job(50, 0).container("main")]);
    let script = (0..TASKS).flat_map(|token| [Ask(Request::Run(job.clone(), token)), seconds(1)]).collect();
    let journal = passes(&Scenario { keeps_messages: false, ..Scenario::new("churn", script) });
    assert_eq!(exits(&journal, "job").len(), TASKS);
    assert_eq!(times_of(&journal, "job", |it| it == Transition::Removed).len(), TASKS - 50);
    assert_eq!(
        records(&journal),
        BTreeMap::from([("event", 2_000), ("host", 1), ("progress", 50), ("run", 50), ("told", 50)])
    );
}

/// How many records of each kind the store holds at the end.
fn records(journal: &[Line]) -> BTreeMap<&str, usize> {
    let mut keys = BTreeSet::new();
    for line in journal {
        let Entry::Committed(writes, _) = &line.entry else { continue };
        for write in writes {
            match write.json {
                Some(_) => keys.insert(write.key.as_str()),
                None => keys.remove(write.key.as_str()),
            };
        }
    }
    let mut counts = BTreeMap::new();
    for key in keys {
        *counts.entry(key.split('/').next().unwrap()).or_default() += 1;
    }
    counts
}
