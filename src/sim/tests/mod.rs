//! Scripts that run the real engine in the simulator, by subject. The checker's own tests are in `check/tests/`.

mod crashes;
mod drains;
mod long;
mod one_offs;
mod releases;
mod retention;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use super::journal::{Line, Transition};
use super::scenarios::standard::times_of;
use super::world::World;
use super::world::docker::SimDocker;
use super::{Scenario, contract, run};

/// Runs a scenario, asserts that it breaks no promise, and returns its journal.
#[track_caller]
fn passes(scenario: &Scenario) -> Vec<Line> {
    let report = scenario.run();
    assert!(report.verdict().is_ok(), "{}{:?}", report.timeline(), report.verdict());
    report.journal
}

fn exits(journal: &[Line], of: &str) -> Vec<Duration> {
    times_of(journal, of, |transition| matches!(transition, Transition::Exited(_)))
}

fn starts(journal: &[Line], of: &str) -> Vec<Duration> {
    times_of(journal, of, |transition| transition == Transition::Started)
}

#[test]
fn the_simulated_docker_keeps_the_contract() {
    for case in contract::names() {
        run::on_paused_time(async { contract::check(case, Arc::new(SimDocker(World::new(1))), "case:1").await });
    }
}

/// After a change that is meant to alter behaviour, run this test with `UPDATE_EXPECT=1`.
#[test]
fn the_standard_workloads_and_fifty_seeds_pass_with_the_same_calls_and_commits() {
    let mut fingerprints = String::new();
    for scenario in Scenario::standard().into_iter().chain((0..50).map(Scenario::from_seed)) {
        let report = scenario.run();
        assert!(report.verdict().is_ok(), "{}{:?}", report.timeline(), report.verdict());
        fingerprints += &format!("{} {}\n", scenario.name, report.fingerprint());
    }
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/fingerprints.txt")]
        .assert_eq(&fingerprints);
}
