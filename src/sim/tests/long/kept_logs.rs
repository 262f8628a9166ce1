//! Checks that the output of each removed container is kept once, whatever interrupts the agent.

use std::collections::BTreeMap;

use crate::sim::fault::Fault;
use crate::sim::journal::{Entry, Transition};
use crate::sim::program::{Program, STACK, name, service, stack, task};
use crate::sim::scenarios::standard::seconds;
use crate::sim::script::Step::{Ask, Await};
use crate::sim::script::{Goal, Request};
use crate::sim::{Scenario, run};

/// Asserts that each container which has run and has been removed has one kept log, with one line for each start.
/// Returns how many such containers there are.
fn assert_output_is_kept(scenario: &Scenario) -> usize {
    let played = run::play(scenario);
    let files = &played.log_files.folder().files;
    let mut starts = BTreeMap::new();
    let mut removed = 0;
    for line in &played.journal {
        let Entry::Happened(container, transition) = &line.entry else { continue };
        let name = format!("{}_{}.log", container.run().flat(), container.index);
        match (transition, starts.get(&name)) {
            (Transition::Started, _) if !container.is_pause() => *starts.entry(name).or_insert(0) += 1,
            (Transition::Removed, Some(starts)) => {
                let kept = files.get(&name).map(|file| String::from_utf8_lossy(file).matches(" stdout F up\n").count());
                assert_eq!(kept, Some(*starts), "{container} in {}", scenario.name());
                removed += 1;
            }
            _ => {}
        }
    }
    removed
}

#[test]
fn a_crash_at_any_effect_loses_no_output_and_doubles_none() {
    let web = service(task("web", [Program::server(10).container("main")]), 1);
    let remove = Ask(Request::Stop { target: name(STACK), remove: true });
    let script = vec![Ask(Request::Apply(stack([], [web]))), Await(Goal::Ready), remove, seconds(2)];
    for scenario in Scenario::new("kept-logs", script).with_every_crash() {
        assert!(assert_output_is_kept(&scenario) >= 1, "{}", scenario.name());
    }
}

#[test]
fn random_runs_lose_no_output_and_double_none() {
    let removes_from_outside =
        |scenario: &Scenario| scenario.faults.iter().any(|(_, fault)| matches!(fault, Fault::RemoveContainer(_)));
    let scenarios = (0..80).map(Scenario::from_seed).filter(|scenario| !removes_from_outside(scenario));
    assert!(scenarios.map(|scenario| assert_output_is_kept(&scenario)).sum::<usize>() > 0);
}
