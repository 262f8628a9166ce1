//! Scripts for what the agent keeps of runs that have ended.

use std::time::Duration;

use super::{passes, starts};
use crate::sim::fault::Fault;
use crate::sim::program::{ContainerBuilder, LOG_DAEMON, Program, daemon, name, stack, task};
use crate::sim::scenarios::standard::{logs, seconds};
use crate::sim::script::Step::{Ask, Await, Inject};
use crate::sim::script::{Goal, Request};
use crate::sim::world::World;
use crate::sim::{Scenario, client, run};
use crate::spec::{Daemon, Restart};

#[test]
fn a_daemon_that_fails_five_hundred_times_leaves_a_bounded_trail() {
    let flaky = task(
        LOG_DAEMON,
        [Program { fails_first: 500, serves_after: 100, ..Program::server(1) }.container("sink").port(1)],
    );
    let restart = Restart { delay: Duration::from_millis(10), max_delay: Duration::from_secs(1), ..Restart::default() };
    let apply = Ask(Request::Apply(stack([Daemon { restart, ..daemon(flaky, &[]) }], [])));
    let journal =
        passes(&Scenario::new("loop", vec![apply, seconds(300), Inject(Fault::KillAgent), Await(Goal::Ready)]));
    assert_eq!(starts(&journal, LOG_DAEMON).len(), 501);
}

/// If an attempt's number were given twice, a late call about the old container would reach the new one.
#[test]
fn a_daemon_that_is_applied_again_while_an_old_attempt_is_being_removed_gets_a_new_number() {
    run::on_paused_time(async {
        let world = World::new(1);
        tokio::spawn(run::supervise(world.clone()));
        let apply = Ask(Request::Apply(stack([logs(1)], [])));
        let kill = Inject(Fault::KillContainer(None));
        client::play(&world, &[apply.clone(), Await(Goal::Ready), kill, seconds(5), Await(Goal::Ready)]).await;

        // The removal of the first attempt hangs, so the second attempt is removed before it.
        world.state().docker.containers.values_mut().find(|it| !it.is_running()).unwrap().is_frozen = true;
        let remove = Ask(Request::Stop { target: name(LOG_DAEMON), remove: true });
        client::play(&world, &[remove, seconds(5), apply, Await(Goal::Ready)]).await;

        let attempts: Vec<_> = world.state().docker.containers.values().map(|it| it.info.run().attempt).collect();
        assert_eq!(attempts, [1, 3]);
    });
}
