//! Runs very many tasks for the growth benchmark. Nothing is journalled or checked, as that would be most of the cost.

use std::time::Duration;

use super::client;
use super::program::{Program, service, stack, task};
use super::run::{on_paused_time, supervise};
use super::scenarios::standard::{DRAIN, logs};
use super::script::Step::{Ask, Await};
use super::script::{Goal, Request, Step};
use super::world::{State, World};

/// Calls `read` five times: with only a daemon up, after the tasks have started, after the agent has been killed, after
/// a restore, and after a drain.
pub fn crowd(tasks: u32, mut read: impl FnMut()) {
    let apply = |count| {
        let crowd = service(task("crowd", [Program::server(100).container("main")]), count);
        Ask(Request::Apply(stack([logs(1)], [crowd])))
    };
    on_paused_time(async {
        let world = World::new(0);
        world.state().keeps_journal = false;
        tokio::spawn(supervise(world.clone()));
        let mut phase = async |script: &[Step], running: u32| {
            client::play(&world, script).await;
            assert_eq!(world.state().docker.running().count(), running as usize, "after {script:?}");
            read();
        };
        phase(&[apply(0), Await(Goal::Ready)], 1).await;
        phase(&[apply(tasks), Await(Goal::Ready)], tasks + 1).await;
        world.change(State::kill_agent);
        // The dead agent's actors are dropped meanwhile, which a killed process never pays for.
        tokio::time::sleep(Duration::from_millis(1)).await;
        phase(&[], tasks + 1).await;
        phase(&[Await(Goal::Ready)], tasks + 1).await;
        phase(&[DRAIN, Await(Goal::Drained)], 0).await;
        world.change(State::kill_agent);
    });
}
