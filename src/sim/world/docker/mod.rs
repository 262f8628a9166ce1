//! A simulated Docker, which holds containers and runs their programs. [`calls`] is the runtime port on top of it.
//!
//! It imitates the behaviours of the real Docker that are hard for an agent:
//!
//! - An exited container can be started again.
//! - A name is taken before its container can be inspected.
//! - A stop carries on without its caller.
//! - A list is out of date when it arrives.
//! - A start whose caller has died goes on, as up to Docker 23, or is cancelled, as from Docker 24.

mod calls;
mod images;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use tokio::sync::Notify;
use tokio::time::sleep;

pub use self::calls::SimDocker;
use super::{State, World};
use crate::base::clock::Timestamp;
use crate::model::{Health, RunId, RuntimeId};
pub use crate::ports::runtime::KILLED;
use crate::ports::runtime::{Change, Event, Identity, RunningInfo, Status};
use crate::sim::journal::{ContainerInfo, Entry, EventFault, Transition};
use crate::sim::program::Program;
use crate::spec::{Name, PinnedImage};

#[derive(Default)]
pub struct DockerState {
    pub containers: BTreeMap<RuntimeId, Container>,
    /// The names that are taken. A name is taken from the moment that its create begins.
    names: BTreeMap<(RunId, usize), RuntimeId>,
    pub images: images::Images,
    /// How many containers have been created.
    created: u64,
    /// How many containers of each workload or family have been started.
    starts: BTreeMap<Name, usize>,
    subscribers: Vec<UnboundedSender<Event>>,
    /// How often Docker has restarted. A call that began before a restart is lost.
    generation: u32,
    /// How many faults of each kind are in force.
    pub down: u32,
    pub hung: u32,
    pub slow: u32,
    pub garbled: u32,
    /// Whether Docker cancels a start whose caller has died.
    pub cancels_starts: bool,
    /// The next call takes this much longer.
    pub extra_delay: Duration,
}

pub struct Container {
    pub info: Arc<ContainerInfo>,
    pub status: Status,
    /// This is `None` for the built-in image.
    pub image: Option<PinnedImage>,
    created_at: Timestamp,
    /// How often it has started, which tells the timers of its present process from those of an earlier one.
    starts: u32,
    started_at: Duration,
    pub is_serving: bool,
    /// The container accepts CSI calls, and answers none.
    pub is_hung: bool,
    /// Calls on the container hang, and its process does nothing until it is thawed.
    pub is_frozen: bool,
    /// Docker handles the calls on one container in the order of their arrival.
    lock: Arc<tokio::sync::Mutex<()>>,
    /// Wakes the stop calls that wait for the container to exit.
    exit: Arc<Notify>,
}

impl Container {
    pub fn is_running(&self) -> bool {
        matches!(self.status, Status::Running(_))
    }

    fn identity(&self, id: &RuntimeId) -> Identity {
        Identity { run: self.info.run().clone(), container: self.info.definition().name.clone(), id: id.clone() }
    }
}

impl DockerState {
    pub fn running(&self) -> impl Iterator<Item = (&RuntimeId, &Container)> {
        self.containers.iter().filter(|(_, container)| container.is_running())
    }

    pub fn close_event_streams(&mut self) {
        self.subscribers.clear();
    }
}

impl State {
    /// Journals a transition of a container, and publishes an event about it. Either may be left out.
    fn record(&mut self, id: &RuntimeId, transition: Option<Transition>, change: Option<Change>) {
        let Some(container) = self.docker.containers.get(id) else { return };
        let identity = container.identity(id);
        if let Some(transition) = transition {
            self.note(Entry::Happened(container.info.clone(), transition));
        }
        if let Some(change) = change {
            self.publish(&Event { identity, change });
        }
    }

    /// Sends an event to each subscriber. While events are garbled, it may be lost, late or repeated.
    fn publish(&mut self, event: &Event) {
        self.docker.subscribers.retain(|subscriber| !subscriber.is_closed());
        for subscriber in self.docker.subscribers.clone() {
            let faults = [None, Some(EventFault::Lost), Some(EventFault::Late), Some(EventFault::Repeated)];
            let fault = if self.docker.garbled > 0 { faults[self.rng.usize(..faults.len())] } else { None };
            if let Some(fault) = fault {
                self.note(Entry::Event(fault));
            }
            if matches!(fault, None | Some(EventFault::Repeated)) {
                let _ = subscriber.unbounded_send(event.clone());
            }
            if matches!(fault, Some(EventFault::Late | EventFault::Repeated)) {
                let delay = sleep(Duration::from_millis(self.rng.u64(1..20_000)));
                let event = event.clone();
                tokio::spawn(async move {
                    delay.await;
                    let _ = subscriber.unbounded_send(event);
                });
            }
        }
    }

    /// Ends the container's process, if it runs.
    pub fn exit(&mut self, id: &RuntimeId, code: i32) {
        let (wall, elapsed) = (self.now().wall, self.elapsed());
        let Some(container) = self.docker.containers.get_mut(id).filter(|container| container.is_running()) else {
            return;
        };
        container.status = Status::Exited { code, oom: false, at: Some(wall), ran_for: elapsed - container.started_at };
        container.is_serving = false;
        container.exit.notify_waiters();
        self.record(id, Some(Transition::Exited(code)), Some(Change::Died { code: Some(code) }));
        self.kill_mounts_of(id);
    }

    pub fn remove(&mut self, id: &RuntimeId) {
        self.record(id, Some(Transition::Removed), Some(Change::Other));
        if let Some(Container { info, .. }) = self.docker.containers.remove(id) {
            self.docker.names.remove(&(info.run().clone(), info.index));
        }
    }

    /// Moves the verdict of a running container on, from unknown to healthy to unhealthy. It never moves back.
    pub fn set_health(&mut self, id: &RuntimeId, health: Health) {
        let Some(container) = self.docker.containers.get_mut(id) else { return };
        if let Status::Running(running) = &mut container.status
            && running.health < Some(health)
        {
            running.health = Some(health);
            container.is_serving = health == Health::Healthy;
            let transition = if health == Health::Unhealthy { Some(Transition::Unhealthy) } else { None };
            self.record(id, transition, Some(Change::Other));
        }
    }

    /// Ends Docker with all its containers, and sends no event about it.
    pub fn stop_docker(&mut self, code: i32) {
        self.restart_docker_with_live_restore();
        let running: Vec<_> = self.docker.running().map(|(id, _)| id.clone()).collect();
        for id in &running {
            self.exit(id, code);
        }
    }

    /// Restarts Docker while its containers run on. The calls under way are lost, and with them their timers.
    pub fn restart_docker_with_live_restore(&mut self) {
        let DockerState { containers, names, generation, .. } = &mut self.docker;
        *generation += 1;
        names.retain(|_, id| containers.contains_key(id));
        self.docker.close_event_streams();
    }

    /// Marks a container as running. Returns it, with how many containers of its workload have been started so far.
    fn start_process(&mut self, id: &RuntimeId) -> Option<(Arc<ContainerInfo>, usize)> {
        let now = self.elapsed();
        let container = self.docker.containers.get_mut(id)?;
        container.started_at = now;
        let has_address = self.ingress.is_on && container.info.assignment.task.pause().is_none();
        let address = has_address.then(|| super::ingress::address_of(id));
        let health_check = container.info.definition().health_check.clone().map(Box::new);
        container.status = Status::Running(RunningInfo { address, health_check, ..RunningInfo::default() });
        container.starts += 1;
        let info = container.info.clone();
        let starts = self.docker.starts.entry(info.name().clone()).or_default();
        *starts += 1;
        let starts = *starts;
        self.record(id, Some(Transition::Started), Some(Change::Other));
        Some((info, starts))
    }

    fn begin_serving(&mut self, id: &RuntimeId) {
        if let Some(container) = self.docker.containers.get_mut(id) {
            container.is_serving = true;
        }
        self.record(id, Some(Transition::Serving), None);
    }

    /// Which of the container's processes runs, counted from 1.
    fn process_of(&self, id: &RuntimeId) -> Option<u32> {
        self.docker.containers.get(id).filter(|container| container.is_running()).map(|container| container.starts)
    }
}

impl World {
    /// Starts the container's process, and schedules what its program does.
    fn launch(&self, id: &RuntimeId) {
        let Some((info, starts)) = self.change(|state| state.start_process(id)) else { return };
        if info.assignment.is_system() {
            tokio::spawn(self.clone().run_system_daemon(id.clone(), info.clone()));
        }
        let program = Program::of(info.definition());
        let exit = if starts <= program.fails_first { Some((50, 1)) } else { program.exits };
        if let Some((after, code)) = exit {
            self.schedule(id, after, move |state, id| state.exit(id, code));
        }
        if starts > program.unresponsive_first {
            match program.serves_after {
                0 => self.change(|state| state.begin_serving(id)),
                after => self.schedule(id, after, State::begin_serving),
            }
        }
        if let Some(check) = &info.definition().health_check {
            let interval = u64::try_from(check.interval.as_millis()).unwrap_or(u64::MAX);
            let first_pass = (program.serves_after + 1).next_multiple_of(interval);
            self.schedule(id, first_pass, |state, id| state.set_health(id, Health::Healthy));
        }
    }

    /// Has the container's present process act after this many milliseconds, if it still runs then.
    fn schedule(&self, id: &RuntimeId, after: u64, act: impl FnOnce(&mut State, &RuntimeId) + Send + 'static) {
        let process = self.state().process_of(id);
        let (world, id) = (self.clone(), id.clone());
        tokio::spawn(async move {
            sleep(Duration::from_millis(after)).await;
            world.wait_until_thawed(&id).await;
            world.change(|state| {
                if state.process_of(&id) == process {
                    act(state, &id);
                }
            });
        });
    }

    async fn wait_for_exit(&self, id: &RuntimeId) {
        let exit = self.state().docker.containers.get(id).filter(|it| it.is_running()).map(|it| it.exit.clone());
        if let Some(exit) = exit {
            exit.notified().await;
        }
    }

    pub async fn wait_until_thawed(&self, id: &RuntimeId) {
        self.wait_until(|state| state.docker.containers.get(id).is_none_or(|container| !container.is_frozen)).await;
    }
}
