//! Scripts for a drain that Docker holds up.

use std::time::Duration;

use super::{exits, passes};
use crate::sim::Scenario;
use crate::sim::fault::Fault;
use crate::sim::journal::{DockerCall, Entry};
use crate::sim::program::{LOG_DAEMON, Program, daemon, stack, task};
use crate::sim::scenarios::standard::{DRAIN, logs, seconds, web};
use crate::sim::script::Step::{Ask, Await, Inject};
use crate::sim::script::{Goal, Request};
use crate::spec::Daemon;

#[test]
fn a_frozen_task_holds_up_only_the_daemons_that_it_needs() {
    let stats = Daemon { required: false, ..daemon(task("stats", [Program::server(10).container("main")]), &[]) };
    let thaw = Duration::from_secs(300);
    let stack = stack([logs(1), stats], [web(Program::server(10), 2)]);
    let script = vec![Ask(Request::Apply(stack)), Await(Goal::Ready), Inject(Fault::Freeze(Some("web"), thaw)), DRAIN];
    let journal = passes(&Scenario::new("frozen", script));
    let early = |of| exits(&journal, of).into_iter().filter(|at| *at < thaw).count();
    assert_eq!([early("web"), early("stats"), early(LOG_DAEMON)], [1, 1, 0]);
}

/// Nothing else happens on a drained host, so only a timer of the drain's own can end its wait for the network.
#[test]
fn a_drain_ends_although_the_removal_of_the_network_hangs() {
    let script = vec![
        Ask(Request::Run(task("job", [Program::job(50, 0).container("main")]), 1)),
        Await(Goal::Finished),
        Inject(Fault::DockerHung(Duration::from_secs(600))),
        seconds(60),
        DRAIN,
        Await(Goal::Drained),
    ];
    let journal = passes(&Scenario::new("hung network", script));
    let drain = journal.iter().skip_while(|line| !matches!(line.entry, Entry::Asked(Request::Drain { .. })));
    assert!(drain.clone().any(|line| matches!(line.entry, Entry::Called(DockerCall::CleanUp, _))));
    // The status is sampled every 10 s.
    assert!(drain.filter(|line| matches!(line.entry, Entry::StillDraining)).count() <= 3);
}
