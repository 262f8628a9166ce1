//! A simulated Docker. It holds containers and runs their programs; [`calls`] is the runtime port on top of it.
//!
//! It keeps the habits of the real one that have hurt agents: an exited container can be started again, a name is taken
//! before its container can be inspected, a stop carries on without its caller, and a list is old when it arrives. A start
//! whose caller has died goes on, as up to Docker 23, or is cancelled, as from 24.

mod calls;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use tokio::sync::Notify;
use tokio::time::sleep;

pub use self::calls::SimDocker;
use super::{State, World};
use crate::base::clock::Timestamp;
use crate::model::{Health, RunId, RuntimeId};
use crate::ports::runtime::{Change, Event, Identity, RunningInfo, Status};
use crate::sim::journal::{ContainerRef, Entry, EventFate, Transition};
use crate::sim::program::Program;
use crate::spec::{Image, Name};

pub const KILLED: i32 = 137;

#[derive(Default)]
pub struct DockerState {
    pub containers: BTreeMap<RuntimeId, Container>,
    /// A name is here from the moment that its create begins.
    names: BTreeMap<(RunId, usize), RuntimeId>,
    images: BTreeSet<Image>,
    /// How many containers have been created, and how many started of each daemon, service or family.
    created: u64,
    starts: BTreeMap<Name, usize>,
    subscribers: Vec<UnboundedSender<Event>>,
    /// Counts its restarts. A call that began before one is lost.
    generation: u32,
    /// How many faults of each kind are in force.
    pub down: u32,
    pub hung: u32,
    pub slow: u32,
    pub garbling: u32,
    pub cancels_starts: bool,
    /// The next call takes this much longer.
    pub extra_delay: Duration,
}

pub struct Container {
    pub subject: Arc<ContainerRef>,
    pub status: Status,
    created_at: Timestamp,
    /// Tells the timers of its present process from those of an earlier one.
    starts: u32,
    started_at: Duration,
    pub is_serving: bool,
    /// It accepts CSI calls, and answers none.
    pub is_hung: bool,
    /// While it is, calls on it hang and its exit goes unreported.
    pub frozen: u32,
    /// Docker handles the calls on one container in the order of their arrival.
    turn: Arc<tokio::sync::Mutex<()>>,
    exit: Arc<Notify>,
}

impl Container {
    pub fn is_running(&self) -> bool {
        matches!(self.status, Status::Running(_))
    }

    fn identity(&self, id: &RuntimeId) -> Identity {
        Identity { run: self.subject.run().clone(), container: self.subject.definition().name.clone(), id: id.clone() }
    }
}

impl DockerState {
    pub fn running(&self) -> impl Iterator<Item = (&RuntimeId, &Container)> {
        self.containers.iter().filter(|(_, container)| container.is_running())
    }

    pub fn hang_up(&mut self) {
        self.subscribers.clear();
    }
}

impl State {
    /// Journals a fact about a container, and publishes Docker's event for it if there is one.
    fn happened(&mut self, id: &RuntimeId, transition: Option<Transition>, change: Option<Change>) {
        let Some(container) = self.docker.containers.get(id) else { return };
        let (subject, identity) = (container.subject.clone(), container.identity(id));
        transition.into_iter().for_each(|transition| self.note(Entry::Happened(subject.clone(), transition)));
        let Some(event) = change.map(|change| Event { identity, change }) else { return };
        self.docker.subscribers.retain(|subscriber| !subscriber.is_closed());
        for subscriber in self.docker.subscribers.clone() {
            let fates = [None, Some(EventFate::Lost), Some(EventFate::Late), Some(EventFate::Repeated)];
            let fate = if self.docker.garbling > 0 { fates[self.rng.usize(..fates.len())] } else { None };
            fate.into_iter().for_each(|fate| self.note(Entry::Event(fate)));
            if matches!(fate, None | Some(EventFate::Repeated)) {
                let _ = subscriber.unbounded_send(event.clone());
            }
            if matches!(fate, Some(EventFate::Late | EventFate::Repeated)) {
                let (delay, event) = (sleep(Duration::from_millis(self.rng.u64(1..20_000))), event.clone());
                tokio::spawn(async move {
                    delay.await;
                    let _ = subscriber.unbounded_send(event);
                });
            }
        }
    }

    pub fn exit(&mut self, id: &RuntimeId, code: i32) {
        let (at, elapsed) = (Some(self.now().wall), self.elapsed());
        let Some(container) = self.docker.containers.get_mut(id).filter(|container| container.is_running()) else {
            return;
        };
        (container.status, container.is_serving) =
            (Status::Exited { code, oom: false, at, ran_for: elapsed - container.started_at }, false);
        container.exit.notify_waiters();
        self.happened(id, Some(Transition::Exited(code)), Some(Change::Died { code: Some(code) }));
        self.kill_mounts_of(id);
    }

    pub fn remove(&mut self, id: &RuntimeId) {
        self.happened(id, Some(Transition::Removed), Some(Change::Other));
        if let Some(Container { subject, .. }) = self.docker.containers.remove(id) {
            self.docker.names.remove(&(subject.run().clone(), subject.index));
        }
    }

    pub fn set_health(&mut self, id: &RuntimeId, health: Health) {
        let Some(container) = self.docker.containers.get_mut(id) else { return };
        if let Status::Running(running_info) = &mut container.status
            && running_info.health < Some(health)
        {
            (running_info.health, container.is_serving) = (Some(health), health == Health::Healthy);
            self.happened(id, (health == Health::Unhealthy).then_some(Transition::Unhealthy), Some(Change::Other));
        }
    }

    /// Docker ends with all its containers, and tells nobody.
    pub fn stop_docker(&mut self, code: i32) {
        self.restart_docker_alone();
        let running: Vec<_> = self.docker.running().map(|(id, _)| id.clone()).collect();
        running.iter().for_each(|id| self.exit(id, code));
    }

    /// As with live-restore: the containers run on, but the calls under way are lost, and with them their timers.
    pub fn restart_docker_alone(&mut self) {
        let DockerState { containers, names, generation, .. } = &mut self.docker;
        *generation += 1;
        names.retain(|_, id| containers.contains_key(id));
        self.docker.hang_up();
    }
}

impl World {
    /// Starts the container's process.
    fn launch(&self, id: &RuntimeId) {
        let Some((subject, nth)) = self.change(|state| {
            let now = state.elapsed();
            let container = state.docker.containers.get_mut(id)?;
            container.started_at = now;
            (container.status, container.starts) = (Status::Running(RunningInfo::default()), container.starts + 1);
            let subject = container.subject.clone();
            let starts = state.docker.starts.entry(subject.assignment.name.clone()).or_default();
            *starts += 1;
            let nth = *starts;
            state.happened(id, Some(Transition::Started), Some(Change::Other));
            Some((subject, nth))
        }) else {
            return;
        };
        let program = Program::of(subject.definition());
        if let Some((after, code)) = if nth <= program.fails_first { Some((50, 1)) } else { program.exits } {
            self.in_process(id, after, move |state, id| state.exit(id, code));
        }
        let serve = |state: &mut State, id: &RuntimeId| {
            state.docker.containers.get_mut(id).into_iter().for_each(|container| container.is_serving = true);
            state.happened(id, Some(Transition::Serving), None);
        };
        match program.serves_after {
            _ if nth <= program.deaf_first => {}
            0 => self.change(|state| serve(state, id)),
            after => self.in_process(id, after, serve),
        }
        if let Some(check) = &subject.definition().health_check {
            let interval = u64::try_from(check.interval.as_millis()).unwrap_or(u64::MAX);
            let first_pass = (program.serves_after + 1).next_multiple_of(interval);
            self.in_process(id, first_pass, |state, id| state.set_health(id, Health::Healthy));
        }
    }

    /// Something that the container's present process does after so many milliseconds, if it still runs then.
    fn in_process(&self, id: &RuntimeId, after: u64, act: impl FnOnce(&mut State, &RuntimeId) + Send + 'static) {
        let process = |state: &State, id| state.docker.containers.get(id).filter(|c| c.is_running()).map(|c| c.starts);
        let (world, id, present) = (self.clone(), id.clone(), process(&self.state(), id));
        tokio::spawn(async move {
            sleep(Duration::from_millis(after)).await;
            world.thawed(&id).await;
            let starts = |state: &State| state.docker.containers.get(&id).filter(|c| c.is_running()).map(|c| c.starts);
            world.change(|state| (starts(state) == present).then(|| act(state, &id)));
        });
    }

    async fn exited(&self, id: &RuntimeId) {
        let exit = self.state().docker.containers.get(id).filter(|it| it.is_running()).map(|it| it.exit.clone());
        if let Some(exit) = exit {
            exit.notified().await;
        }
    }

    pub async fn thawed(&self, id: &RuntimeId) {
        self.until(|state| state.docker.containers.get(id).is_none_or(|container| container.frozen == 0).then_some(()))
            .await;
    }
}
