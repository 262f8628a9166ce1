//! Scripts for rollouts, and for data that may have only one writer.

use std::time::Duration;

use super::{passes, starts};
use crate::sim::check::{Check, judge};
use crate::sim::journal::{Answer, Entry, Line};
use crate::sim::program::{ContainerBuilder, Program, STACK, name, stack, task};
use crate::sim::scenarios::releases;
use crate::sim::scenarios::standard::seconds;
use crate::sim::script::Step::{Ask, Await};
use crate::sim::script::{Goal, Request};
use crate::sim::{Scenario, run};
use crate::spec::{Service, Update};

#[test]
fn a_release_that_never_turns_healthy_is_tried_once() {
    let version = |program: Program| {
        let container = program.container("app").health_check(Duration::from_secs(1));
        Ask(Request::Apply(stack([], [Service::new(task("web", [container]), 2)])))
    };
    let bad = Program { version: 2, serves_after: 1_000_000, ..Program::ignoring_sigterm() };
    let script = vec![version(Program::server(10)), Await(Goal::Ready), seconds(5), version(bad), Await(Goal::Ready)];
    assert_eq!(starts(&passes(&Scenario::new("unhealthy", script)), "web").len(), 3);
}

#[test]
fn a_database_and_a_one_off_of_its_definition_never_run_at_once() {
    let db = releases::database("db", Program::job(20_000, 0));
    let apply = Ask(Request::Apply(stack([], [db.clone()])));
    let run = |token| Ask(Request::Run(db.task.clone(), token));
    let script = vec![
        run(1),
        seconds(2),
        apply,
        Await(Goal::Ready),
        run(2),
        Ask(Request::Stop { target: name(STACK), remove: false }),
    ];
    let journal = passes(&Scenario::new("beside", script));
    let is_refusal =
        |line: &&Line| matches!(&line.entry, Entry::Answered(Answer::Refused(why)) if why.contains("service db runs"));
    assert_eq!((starts(&journal, "db").len(), journal.iter().filter(is_refusal).count()), (2, 1));
}

#[test]
fn a_database_that_asks_for_overlap_gets_two_writers() {
    let version = |version| {
        let db = releases::database("db", Program { version, ..Program::server(500) });
        Ask(Request::Apply(stack([], [Service { update: Some(Update::Overlap), ..db }])))
    };
    let scenario = Scenario::new("overlap", vec![version(1), seconds(5), version(2), Await(Goal::Ready)]);
    let (verdict, _) = judge(&scenario, &run::play(&scenario).journal);
    assert_eq!(verdict.unwrap_err().check, Check::HostPathHasOneWriter);
}
