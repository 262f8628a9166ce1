//! Plays a scenario: its script and its faults, then time to settle, then time in which nothing may happen.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, join, join_all, select};
use tokio::time::sleep;

use super::client;
use super::client::STEP_TIMEOUT;
use super::journal::{Entry, Line};
use super::scenarios::Scenario;
use super::world::ports::FaultPorts;
use super::world::{State, World};
use crate::engine;
use crate::engine::EngineHandle;
use crate::model::DrainState;
use crate::ports::store::Records;

/// Longer than any back-off, grace or deadline of a call.
const QUIET: Duration = Duration::from_secs(200);
const STILL: Duration = Duration::from_secs(200);

pub struct Played {
    pub journal: Vec<Line>,
    /// How many effects there were until the script was done.
    pub effects: u32,
}

/// Runs a future on one thread, on a clock that jumps to the next timer whenever nothing is ready.
pub fn on_paused_time<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O needs nothing of the system").block_on(future)
}

pub fn play(scenario: &Scenario) -> Played {
    on_paused_time(async {
        let world = World::new(scenario.seed);
        world.change(|state| {
            state.pending_crashes.extend(scenario.crash);
            state.storage.driver_behavior = scenario.driver_behavior;
            state.kernel.failing_releases = scenario.failing_releases;
            state.docker.cancels_starts = scenario.cancels_starts;
            state.keeps_messages = scenario.keeps_messages;
        });
        tokio::spawn(supervise(world.clone()));
        tokio::spawn(watch_drains(world.clone()));
        let faults = scenario.faults.iter().map(|(at, fault)| sleep(*at).then(|()| fault.inject(&world)));
        join(client::play(&world, &scenario.script), join_all(faults)).await;
        let effects = world.state().effects;

        let _ = tokio::time::timeout(STEP_TIMEOUT, quiet(&world)).await;
        let (snapshot, store_size) = (client::snapshot(&world), world.state().disk.size());
        world.note(Entry::Settled(snapshot, store_size));
        sleep(STILL).await;
        let journal = std::mem::take(&mut world.state().journal);
        // The agent's handle leads back to the world.
        world.change(State::kill_agent);
        Played { journal, effects }
    })
}

async fn quiet(world: &World) {
    loop {
        let left = {
            let state = world.state();
            let last = state.journal.iter().rfind(|line| line.entry.is_activity()).map(|line| line.at);
            (last.unwrap_or_default() + QUIET).saturating_sub(state.elapsed())
        };
        if left.is_zero() {
            return;
        }
        sleep(left).await;
    }
}

/// A drain that has said what blocks it may move again when that has passed.
async fn watch_drains(world: World) {
    let mut has_said_why = false;
    loop {
        sleep(Duration::from_secs(10)).await;
        match client::snapshot(&world).and_then(|it| it.host.drain.as_ref().map(|drain| drain.state)) {
            Some(DrainState::Draining) if !has_said_why => world.note(Entry::StillDraining),
            Some(state) => has_said_why |= state == DrainState::Stuck,
            None => has_said_why = false,
        }
    }
}

/// Starts the agent, and again whenever it dies, as an init system does.
pub async fn supervise(world: World) {
    loop {
        if std::mem::take(&mut world.state().needs_repair) {
            repair(&world).await;
        }
        let life = world.state().life;
        let killed = Box::pin(world.until(|state| (state.life != life).then_some(())));
        let started = async {
            EngineHandle::start(
                FaultPorts::begin(&world)?,
                "5171a7ed0000".into(),
                engine::Options::of(&Default::default()),
            )
            .await
        };
        let failure = match started.await {
            Err(error) => Some(error.to_string()),
            Ok((agent, ended)) => {
                world.change(|state| {
                    state.agent = Some(agent.clone());
                    state.note(Entry::AgentStarted);
                });
                let has_failed = matches!(select(killed, ended).await, Either::Right(_));
                agent.kill();
                has_failed.then(|| "its engine has ended".to_owned())
            }
        };
        if let Some(why) = failure {
            world.change(|state| {
                state.note(Entry::AgentFailed(why));
                state.kill_agent();
            });
        }
        world.random_delay(20..=2_500).await;
    }
}

async fn repair(world: &World) {
    // By the time that someone has typed the command, the dead agent's calls have landed.
    sleep(Duration::from_secs(10)).await;
    let ports = FaultPorts::begin(world).expect("a new store opens");
    let recovered_containers =
        ports.runtime.recovered_containers().await.expect("no scenario loses the store and Docker at once");
    let repaired = engine::repair(ports.clock.now(), &ports.host.boot_id(), &Records::new(), &recovered_containers);
    ports.store.commit(repaired.writes).await.expect("a new disk has room");
    world.state().disk.close();
}
