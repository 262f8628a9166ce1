//! Brings each kind of fault about in the simulated world.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::disk::Disk;
use super::docker::{Container, KILLED};
use super::{State, World};
use crate::model::{Health, RuntimeId};
use crate::sim::fault::{DiskSpace, Fault, Target};
use crate::sim::journal::{Entry, Transition};

/// A fault that needs a container waits this long for one, and then kills the agent instead.
const TARGET_TIMEOUT: Duration = Duration::from_secs(20);
/// How long Docker refuses connections when it restarts.
const DOCKER_RESTART_TIME: Duration = Duration::from_secs(4);

impl Fault {
    /// Brings the fault about, and returns when it is over.
    pub async fn inject(self, world: &World) {
        match self {
            Fault::Crash(crash) => world.state().pending_crashes.push((0, crash)),
            Fault::KillAgent => self.begin(world, State::kill_agent),
            Fault::Reboot => self.begin(world, State::lose_power),
            Fault::Upgrade => self.begin(world, |state| {
                state.kill_agent();
                state.ingress.upgrades += 1;
            }),
            Fault::DockerDown(span) => self.take_docker_down(world, span, |_| {}).await,
            Fault::DockerRestart { live_restore: true } => {
                self.take_docker_down(world, DOCKER_RESTART_TIME, State::restart_docker_with_live_restore).await
            }
            Fault::DockerRestart { live_restore: false } => {
                self.take_docker_down(world, DOCKER_RESTART_TIME, |state| state.stop_docker(KILLED)).await
            }
            Fault::DockerHung(span) => self.raise_count(world, span, |state| &mut state.docker.hung).await,
            Fault::DockerSlow(span) => self.raise_count(world, span, |state| &mut state.docker.slow).await,
            Fault::GarbledEvents(span) => self.raise_count(world, span, |state| &mut state.docker.garbled).await,
            Fault::Freeze(target, span) => {
                let Some(id) = choose(world, target, Container::is_running).await else { return };
                let info = world.state().docker.containers[&id].info.clone();
                let set_frozen = |state: &mut State, is_frozen| {
                    if let Some(container) = state.docker.containers.get_mut(&id) {
                        container.is_frozen = is_frozen;
                    }
                    let transition = if is_frozen { Transition::Frozen } else { Transition::Thawed };
                    state.note(Entry::Happened(info.clone(), transition));
                };
                self.begin(world, |state| set_frozen(state, true));
                sleep(span).await;
                world.change(|state| set_frozen(state, false));
                world.note(Entry::Healed(self));
            }
            Fault::KillContainer(target) => {
                let Some(id) = choose(world, target, Container::is_running).await else { return };
                self.begin(world, |state| state.exit(&id, KILLED));
            }
            Fault::RemoveContainer(target) => {
                let Some(id) = choose(world, target, |_| true).await else { return };
                self.begin(world, |state| {
                    state.exit(&id, KILLED);
                    state.remove(&id);
                });
            }
            Fault::Sicken(target) => {
                let passes_a_check = |it: &Container| it.is_serving && it.info.definition().health_check.is_some();
                let Some(id) = choose(world, target, passes_a_check).await else { return };
                self.begin(world, |state| state.set_health(&id, Health::Unhealthy));
            }
            Fault::Disk(space, span) => {
                self.begin(world, |state| state.disk.set_space(space));
                sleep(span).await;
                world.state().disk.set_space(DiskSpace::Ample);
                world.note(Entry::Healed(self));
            }
            Fault::HangDriver => {
                let is_serving_driver = |it: &Container| it.is_serving && it.info.assignment.driver.is_some();
                let Some(id) = choose(world, None, is_serving_driver).await else { return };
                self.begin(world, |state| {
                    let Some(driver) = state.docker.containers.get_mut(&id) else { return };
                    driver.is_hung = true;
                    let info = driver.info.clone();
                    state.note(Entry::Happened(info, Transition::Unhealthy));
                });
            }
            Fault::LoseStore => self.begin(world, |state| {
                state.kill_agent();
                state.disk = Disk::formatted();
                state.needs_repair = true;
            }),
            Fault::ChangeSecret => self.begin(world, |state| state.secret_changes += 1),
            Fault::ClockJump(hours) => self.begin(world, |state| {
                let jump = Duration::from_secs(3_600) * hours.unsigned_abs();
                state.wall_base = if hours < 0 { state.wall_base - jump } else { state.wall_base + jump };
            }),
        }
    }

    /// Journals the fault, and makes its change to the world.
    fn begin(self, world: &World, change: impl FnOnce(&mut State)) {
        world.change(|state| {
            state.note(Entry::Fault(self));
            change(state);
        });
    }

    /// Adds one to a count of faults for a while. Counting lets two faults of one kind overlap.
    async fn raise_count(self, world: &World, span: Duration, count: fn(&mut State) -> &mut u32) {
        self.begin(world, |state| *count(state) += 1);
        sleep(span).await;
        world.change(|state| *count(state) -= 1);
        world.note(Entry::Healed(self));
    }

    async fn take_docker_down(self, world: &World, span: Duration, also: impl FnOnce(&mut State)) {
        self.begin(world, |state| {
            state.docker.close_event_streams();
            state.docker.down += 1;
            also(state);
        });
        sleep(span).await;
        world.change(|state| state.docker.down -= 1);
        world.note(Entry::Healed(self));
    }
}

/// Picks a random container of the target that fits and is not frozen. If none comes, this kills the agent instead, so
/// that every planned fault has an entry in the journal.
async fn choose(world: &World, target: Target, fits: impl Fn(&Container) -> bool) -> Option<RuntimeId> {
    let chosen = world.until(|state| {
        let is_target = |container: &Container| target.is_none_or(|name| container.info.name().as_str() == name);
        let candidates = state.docker.containers.iter().filter(|(_, it)| !it.is_frozen && is_target(it) && fits(it));
        state.rng.choice(candidates.map(|(id, _)| id.clone()).collect::<Vec<_>>())
    });
    let chosen = timeout(TARGET_TIMEOUT, chosen).await.ok();
    if chosen.is_none() {
        Fault::KillAgent.begin(world, State::kill_agent);
    }
    chosen
}
