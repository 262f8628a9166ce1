//! Scripts for one-off tasks: their clients, and their turns when the host is full.

use std::time::Duration;

use super::{exits, passes, starts};
use crate::sim::Scenario;
use crate::sim::program::{Client, ContainerBuilder, Program, task};
use crate::sim::scenarios::standard::seconds;
use crate::sim::script::Step::{Ask, Await};
use crate::sim::script::{Goal, Request};

#[test]
fn a_task_that_needs_input_does_not_start_without_its_client() {
    let main = Program { client: Some(Client::Dies), ..Program::ignoring_sigterm() }.container("main");
    let job = task("job", [main.with(|it| it.linux.has_stdin = true)]);
    let journal = passes(&Scenario::new("input", vec![Ask(Request::Run(job, 1)), Await(Goal::Finished)]));
    assert_eq!(starts(&journal, "job").len(), 0);
}

#[test]
fn a_queued_task_starts_as_soon_as_its_resources_are_free() {
    let job = task("job", [Program::job(500, 0).container("main").memory(600)]);
    let script = (0..100).map(|token| Ask(Request::Run(job.clone(), token))).chain([Await(Goal::Finished)]).collect();
    let journal = passes(&Scenario::new("queue", script));
    let gaps: Vec<_> = exits(&journal, "job")
        .into_iter()
        .zip(&starts(&journal, "job")[1..])
        .map(|(exit, next)| *next - exit)
        .collect();
    assert!(gaps.len() == 99 && gaps.iter().all(|gap| *gap < Duration::from_secs(1)), "{gaps:?}");
}

#[test]
fn a_big_task_neither_blocks_small_ones_nor_starves_behind_them() {
    let sized = |family, takes, memory| task(family, [Program::job(takes, 0).container("main").memory(memory)]);
    let mut script = vec![
        Ask(Request::Run(sized("first", 8_000, 300), 0)),
        seconds(3),
        Ask(Request::Run(sized("big", 100, 600), 1)),
    ];
    // The small tasks overlap, so the host would never be empty by chance.
    script.extend((2..40).flat_map(|token| [Ask(Request::Run(sized("small", 2_500, 100), token)), seconds(1)]));
    let journal = passes(&Scenario::new("fairness", script));
    let (big, small) = (starts(&journal, "big")[0], starts(&journal, "small"));
    assert!(small[0] < exits(&journal, "first")[0] && big < small[20], "{big:?} {small:?}");
}
