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

impl Fault {
    /// Returns when it is over.
    pub async fn inject(self, world: &World) {
        match self {
            Fault::Crash(crash) => world.state().pending_crashes.push((0, crash)),
            Fault::KillAgent => self.strike(world, State::kill_agent),
            Fault::Reboot => self.strike(world, State::lose_power),
            Fault::DockerDown(span) => self.outage(world, span, |_| {}).await,
            Fault::DockerRestart { live_restore: true } => {
                self.outage(world, RESTART, State::restart_docker_alone).await
            }
            Fault::DockerRestart { live_restore: false } => {
                self.outage(world, RESTART, |state| state.stop_docker(KILLED)).await
            }
            Fault::DockerHung(span) => self.last(world, span, |state| Some(&mut state.docker.hung)).await,
            Fault::DockerSlow(span) => self.last(world, span, |state| Some(&mut state.docker.slow)).await,
            Fault::GarbledEvents(span) => self.last(world, span, |state| Some(&mut state.docker.garbling)).await,
            Fault::Freeze(target, span) => {
                let Some(id) = choose(world, target, Container::is_running).await else { return };
                self.last(world, span, |state| Some(&mut state.docker.containers.get_mut(&id)?.frozen)).await;
            }
            Fault::KillContainer(target) => {
                let Some(id) = choose(world, target, Container::is_running).await else { return };
                self.strike(world, |state| state.exit(&id, KILLED));
            }
            Fault::RemoveContainer(target) => {
                let Some(id) = choose(world, target, |_| true).await else { return };
                self.strike(world, |state| {
                    state.exit(&id, KILLED);
                    state.remove(&id);
                });
            }
            Fault::Sicken(target) => {
                let is_checked =
                    |found: &Container| found.is_serving && found.subject.definition().health_check.is_some();
                let Some(id) = choose(world, target, is_checked).await else { return };
                self.strike(world, |state| state.set_health(&id, Health::Unhealthy));
            }
            Fault::Disk(space, span) => {
                self.strike(world, |state| state.disk.set_space(space));
                sleep(span).await;
                world.state().disk.set_space(DiskSpace::Ample);
                world.note(Entry::Healed(self));
            }
            Fault::HangDriver => {
                let Some(id) =
                    choose(world, None, |found| found.is_serving && found.subject.assignment.driver.is_some()).await
                else {
                    return;
                };
                self.strike(world, |state| {
                    let Some(driver) = state.docker.containers.get_mut(&id) else { return };
                    driver.is_hung = true;
                    let subject = driver.subject.clone();
                    state.note(Entry::Happened(subject, Transition::Unhealthy));
                });
            }
            Fault::LoseStore => self.strike(world, |state| {
                state.kill_agent();
                (state.disk, state.needs_repair) = (Disk::formatted(), true);
            }),
            Fault::ClockJump(hours) => self.strike(world, |state| {
                let jump = Duration::from_secs(3_600) * hours.unsigned_abs();
                state.wall_base = if hours < 0 { state.wall_base - jump } else { state.wall_base + jump };
            }),
        }
    }

    fn strike(self, world: &World, act: impl FnOnce(&mut State)) {
        world.change(|state| {
            state.note(Entry::Fault(self));
            act(state);
        });
    }

    /// Raises a count of such faults for a while.
    async fn last(self, world: &World, span: Duration, count: impl Fn(&mut State) -> Option<&mut u32>) {
        self.strike(world, |state| count(state).into_iter().for_each(|count| *count += 1));
        sleep(span).await;
        world.change(|state| count(state).into_iter().for_each(|count| *count -= 1));
        world.note(Entry::Healed(self));
    }

    async fn outage(self, world: &World, span: Duration, first: impl FnOnce(&mut State)) {
        self.strike(world, |state| {
            state.docker.hang_up();
            state.docker.down += 1;
            first(state);
        });
        sleep(span).await;
        world.change(|state| state.docker.down -= 1);
        world.note(Entry::Healed(self));
    }
}

const RESTART: Duration = Duration::from_secs(4);

async fn choose(world: &World, target: Target, fits: impl Fn(&Container) -> bool) -> Option<RuntimeId> {
    let chosen = world.until(|state| {
        let is_meant = |found: &Container| target.is_none_or(|name| found.subject.assignment.name.as_str() == name);
        let all =
            state.docker.containers.iter().filter(|(_, found)| found.frozen == 0 && is_meant(found) && fits(found));
        state.rng.choice(all.map(|(id, _)| id.clone()).collect::<Vec<_>>())
    });
    timeout(TARGET_TIMEOUT, chosen).await.inspect_err(|_| Fault::KillAgent.strike(world, State::kill_agent)).ok()
}
