//! What can go wrong, and how each is brought about.

use std::fmt;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::disk::{Disk, Space};
use super::docker::{Container, KILLED};
use super::journal::{Entry, Fact};
use super::world::{State, World};
use crate::model::{Health, RuntimeId};

/// A fault that needs a container waits this long for one, and then kills the agent instead.
const VICTIM_PATIENCE: Duration = Duration::from_secs(20);

/// A fault that lies in wait for one effect: a call on Docker, or a commit.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Trap {
    KillBefore,
    /// A commit is cut short. A call is slow, and lands when the next agent is at work.
    KillDuring,
    /// It has taken effect, and its answer has not arrived.
    KillAfter,
    PanicBefore,
    PanicAfter,
    /// In a commit, or just after a call.
    PowerLoss,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    /// For the next effect.
    Trap(Trap),
    KillAgent,
    Reboot,
    DockerDown(Duration),
    DockerHung(Duration),
    DockerSlow(Duration),
    /// With or without its containers surviving.
    DockerRestart {
        live_restore: bool,
    },
    /// Events are lost, late or repeated.
    GarbledEvents(Duration),
    Freeze(Victim, Duration),
    KillContainer(Victim),
    RemoveContainer(Victim),
    Sicken(Victim),
    HangDriver,
    Disk(Space, Duration),
    /// The store is lost with the agent, and `store repair` is run before the next.
    LoseStore,
    /// By so many hours.
    ClockJump(i32),
}

/// The name of the daemon, service or family whose container is hit. `None` leaves it to chance.
pub type Victim = Option<&'static str>;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = |victim: &Victim| victim.map_or("a container".to_owned(), |name| format!("a container of {name}"));
        match self {
            Fault::Trap(Trap::KillBefore) => write!(f, "the agent is killed just before an effect"),
            Fault::Trap(Trap::KillDuring) => write!(f, "the agent is killed in the middle of an effect"),
            Fault::Trap(Trap::KillAfter) => write!(f, "the agent is killed between an effect and its answer"),
            Fault::Trap(Trap::PanicBefore) => write!(f, "an actor panics just before an effect"),
            Fault::Trap(Trap::PanicAfter) => write!(f, "an actor panics between an effect and its answer"),
            Fault::Trap(Trap::PowerLoss) => write!(f, "the power fails in the middle of an effect"),
            Fault::KillAgent => write!(f, "the agent is killed"),
            Fault::Reboot => write!(f, "the power fails"),
            Fault::DockerDown(_) => write!(f, "Docker refuses connections"),
            Fault::DockerHung(_) => write!(f, "Docker hangs"),
            Fault::DockerSlow(_) => write!(f, "Docker is slow"),
            Fault::DockerRestart { live_restore: true } => write!(f, "Docker restarts, and its containers run on"),
            Fault::DockerRestart { live_restore: false } => write!(f, "Docker restarts, and its containers die"),
            Fault::GarbledEvents(_) => write!(f, "Docker's events are unreliable"),
            Fault::Freeze(victim, _) => write!(f, "Docker freezes on {}", whose(victim)),
            Fault::KillContainer(victim) => write!(f, "{} is killed from outside", whose(victim)),
            Fault::RemoveContainer(victim) => write!(f, "{} is removed from outside", whose(victim)),
            Fault::Sicken(victim) => write!(f, "{} begins to fail its health check", whose(victim)),
            Fault::Disk(Space::Unsure, _) => write!(f, "the disk's syncs fail"),
            Fault::Disk(Space::None, _) => write!(f, "the disk is full, the store's reserve too"),
            Fault::Disk(..) => write!(f, "the disk is full"),
            Fault::HangDriver => write!(f, "a CSI driver hangs"),
            Fault::LoseStore => write!(f, "the store is lost"),
            Fault::ClockJump(hours) => write!(f, "the wall clock jumps by {hours} h"),
        }
    }
}

impl Fault {
    /// Returns when it is over.
    pub async fn inject(self, world: &World) {
        match self {
            Fault::Trap(trap) => world.state().traps.push((0, trap)),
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
            Fault::Freeze(victim, span) => {
                let Some(id) = choose(world, victim, Container::is_running).await else { return };
                self.last(world, span, |state| Some(&mut state.docker.containers.get_mut(&id)?.frozen)).await;
            }
            Fault::KillContainer(victim) => {
                let Some(id) = choose(world, victim, Container::is_running).await else { return };
                self.strike(world, |state| state.exit(&id, KILLED));
            }
            Fault::RemoveContainer(victim) => {
                let Some(id) = choose(world, victim, |_| true).await else { return };
                self.strike(world, |state| {
                    state.exit(&id, KILLED);
                    state.remove(&id);
                });
            }
            Fault::Sicken(victim) => {
                let is_checked =
                    |found: &Container| found.is_serving && found.subject.definition().health_check.is_some();
                let Some(id) = choose(world, victim, is_checked).await else { return };
                self.strike(world, |state| state.set_health(&id, Health::Unhealthy));
            }
            Fault::Disk(space, span) => {
                self.strike(world, |state| state.disk.set_space(space));
                sleep(span).await;
                world.state().disk.set_space(Space::Ample);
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
                    state.note(Entry::Happened(subject, Fact::Unhealthy));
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

async fn choose(world: &World, victim: Victim, fits: impl Fn(&Container) -> bool) -> Option<RuntimeId> {
    let chosen = world.until(|state| {
        let is_meant = |found: &Container| victim.is_none_or(|name| found.subject.assignment.name.as_str() == name);
        let all =
            state.docker.containers.iter().filter(|(_, found)| found.frozen == 0 && is_meant(found) && fits(found));
        state.rng.choice(all.map(|(id, _)| id.clone()).collect::<Vec<_>>())
    });
    timeout(VICTIM_PATIENCE, chosen).await.inspect_err(|_| Fault::KillAgent.strike(world, State::kill_agent)).ok()
}
