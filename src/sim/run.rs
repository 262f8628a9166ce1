//! Plays a scenario: its script and its faults, then time to settle, and then time in which nothing may happen.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, join, join_all, select};
use tokio::time::sleep;

use super::client;
use super::client::STEP_TIMEOUT;
use super::journal::{Entry, Line};
use super::log_files::SimLogFiles;
use super::scenarios::Scenario;
use super::world::ports::FaultPorts;
use super::world::{HOST_ID, State, World};
use crate::archive::{Archive, ArchivingRuntime};
use crate::engine;
use crate::engine::EngineHandle;
use crate::model::DrainState;
use crate::ports::store::Records;
use crate::spec::Config;

/// The host has settled once it has been idle for this long, which is longer than any back-off, grace or timeout.
const SETTLE_TIME: Duration = Duration::from_secs(200);
/// How long the simulation then goes on, to show that the host stays idle.
const IDLE_TIME: Duration = Duration::from_secs(200);

pub struct Played {
    pub journal: Vec<Line>,
    /// How many effects the agents had begun when the script was done.
    pub effects: u32,
    #[cfg(test)]
    pub log_files: SimLogFiles,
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
            state.csi.behavior = scenario.driver_behavior;
            state.kernel.failing_releases = scenario.failing_releases;
            state.docker.cancels_starts = scenario.cancels_starts;
            state.keeps_messages = scenario.keeps_messages;
            state.ingress.is_on = scenario.has_ingress;
        });
        let log_files = SimLogFiles::default();
        tokio::spawn(supervise_with(world.clone(), log_files.clone()));
        tokio::spawn(watch_drains(world.clone()));
        let faults = scenario.faults.iter().map(|(at, fault)| sleep(*at).then(|()| fault.inject(&world)));
        join(client::play(&world, &scenario.script), join_all(faults)).await;
        let effects = world.state().effects;

        // A host that never settles fails the check that it stays idle.
        let _ = tokio::time::timeout(STEP_TIMEOUT, wait_until_settled(&world)).await;
        let snapshot = client::snapshot(&world);
        let store_size = world.state().disk.size();
        world.note(Entry::Settled(snapshot, store_size));
        sleep(IDLE_TIME).await;
        let journal = std::mem::take(&mut world.state().journal);
        // The world and the agent's handle refer to each other, so neither would be freed otherwise.
        world.change(State::kill_agent);
        Played {
            journal,
            effects,
            #[cfg(test)]
            log_files,
        }
    })
}

async fn wait_until_settled(world: &World) {
    loop {
        let left = {
            let state = world.state();
            let last = state.journal.iter().rfind(|line| line.entry.is_activity()).map(|line| line.at);
            (last.unwrap_or_default() + SETTLE_TIME).saturating_sub(state.elapsed())
        };
        if left.is_zero() {
            return;
        }
        sleep(left).await;
    }
}

/// Journals a drain that goes on. A drain that has shown as stuck is left alone, as it may move again once it is freed.
async fn watch_drains(world: World) {
    let mut was_stuck = false;
    loop {
        sleep(Duration::from_secs(10)).await;
        match client::snapshot(&world).and_then(|it| it.host.drain.as_ref().map(|drain| drain.state)) {
            Some(DrainState::Draining) if !was_stuck => world.note(Entry::StillDraining),
            Some(state) => was_stuck |= state == DrainState::Stuck,
            None => was_stuck = false,
        }
    }
}

/// Starts the agent, and starts it again whenever it dies, as an init system does.
pub async fn supervise(world: World) {
    supervise_with(world, SimLogFiles::default()).await;
}

async fn supervise_with(world: World, log_files: SimLogFiles) {
    loop {
        if std::mem::take(&mut world.state().needs_repair) {
            repair(&world).await;
        }
        if let Err(why) = run_agent(&world, &log_files).await {
            world.change(|state| {
                state.note(Entry::AgentFailed(why));
                state.kill_agent();
            });
        }
        world.random_delay(20..=2_500).await;
    }
}

/// Runs one agent until a fault kills it. It is an error if the agent cannot start, or ends by itself.
async fn run_agent(world: &World, log_files: &SimLogFiles) -> Result<(), String> {
    let agent_number = world.state().agent_number;
    let mut ports = FaultPorts::begin(world).map_err(|error| error.to_string())?;
    // Scenarios move the clock by years, and the kept logs are examined only at the end.
    let config = Config { log_max_age: Some(Duration::MAX), ..Config::default() };
    let archive = Archive::new(Arc::new(log_files.clone()), ports.clock.clone(), &config);
    ports.runtime = ArchivingRuntime::wrap(ports.runtime, archive);
    let started = EngineHandle::start(ports, HOST_ID.into(), engine::Options::of(&Default::default())).await;
    let (agent, ended) = started.map_err(|error| error.to_string())?;
    world.change(|state| {
        state.agent = Some(agent.clone());
        state.note(Entry::AgentStarted);
    });
    let killed = Box::pin(world.wait_until(move |state| state.agent_number != agent_number));
    let has_ended = matches!(select(killed, ended).await, Either::Right(_));
    agent.kill();
    if has_ended { Err("its engine has ended".to_owned()) } else { Ok(()) }
}

/// Does what `longshore store repair` does.
async fn repair(world: &World) {
    // By the time that someone has typed the command, the dead agent's calls have taken effect.
    sleep(Duration::from_secs(10)).await;
    let ports = FaultPorts::begin(world).expect("a new store opens");
    let containers =
        ports.runtime.recovered_containers().await.expect("no scenario loses the store and Docker at once");
    let repaired = engine::repair(ports.clock.now(), &ports.host.boot_id(), &Records::new(), &containers);
    ports.store.commit(repaired.writes).await.expect("a new disk has room");
    world.state().disk.close();
}
