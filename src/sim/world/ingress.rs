//! The simulated system daemons, and the ingress port through which an agent reaches them.
//!
//! A daemon takes a while to put each table in force. A task that leaves the table may have requests, some of which
//! outlast any timeout, and its address may be in a client's cache.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::BoxStream;
use tokio::time::timeout;

use super::{State, World};
use crate::model::ingress::{PROXY_DAEMON, Report, Table, TargetCheck};
use crate::model::{RunId, RuntimeId};
use crate::ports::ingress::{Ingress, IngressUpdate};
use crate::sim::journal::{ContainerInfo, Entry};

#[derive(Default)]
pub struct IngressState {
    /// Whether the host has the capability.
    pub is_on: bool,
    /// How often the agent has been upgraded.
    pub upgrades: u32,
    /// The last table that any agent has published, with the number of that agent.
    published: Option<(u32, Arc<Table>)>,
    updates: Option<UnboundedSender<IngressUpdate>>,
}

/// The address that Docker gives the container with this id.
pub fn address_of(id: &RuntimeId) -> IpAddr {
    let number: u32 = id.as_str().trim_start_matches('c').parse().unwrap_or_default();
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 1, 0, 0).to_bits() + number).into()
}

pub struct SimIngress {
    pub world: World,
    pub agent_number: u32,
}

impl Ingress for SimIngress {
    fn folder(&self) -> String {
        "/simulated/ingress".to_owned()
    }

    fn folder_id(&self) -> String {
        "1".to_owned()
    }

    fn build(&self) -> String {
        self.world.state().ingress.upgrades.to_string()
    }

    fn publish(&self, table: Arc<Table>) {
        let is_heard = |state: &State| state.ingress.is_on && state.agent_number == self.agent_number;
        if is_heard(&self.world.state()) {
            self.world.change(|state| state.ingress.published = Some((self.agent_number, table)));
        }
    }

    fn updates(&self) -> BoxStream<'static, IngressUpdate> {
        let (sender, updates) = unbounded();
        let mut state = self.world.state();
        if state.agent_number == self.agent_number {
            state.ingress.updates = Some(sender);
        }
        updates.boxed()
    }
}

/// One process of a system daemon.
struct Daemon {
    info: Arc<ContainerInfo>,
    table: Arc<Table>,
    /// The agent that has sent the table.
    agent_number: Option<u32>,
    last_report: Option<Report>,
    /// When the requests to each task that has left will have finished.
    open: BTreeMap<RunId, Duration>,
    /// When each address that has left a name will no longer be cached.
    cached: BTreeMap<IpAddr, Duration>,
}

impl World {
    /// Runs a system daemon for as long as its container's process lives.
    pub(super) async fn run_system_daemon(self, id: RuntimeId, info: Arc<ContainerInfo>) {
        let (table, open, cached) = Default::default();
        let mut daemon = Daemon { info, table, agent_number: None, last_report: None, open, cached };
        let is_running = |state: &State| state.docker.containers.get(&id).is_some_and(|it| it.is_running());
        loop {
            let ends = daemon.open.values().chain(daemon.cached.values()).min();
            let time_left = ends.map(|end| end.saturating_sub(self.state().elapsed()));
            let has_news = self.wait_until(|state| !is_running(state) || daemon.has_news(state));
            match time_left {
                Some(time_left) => drop(timeout(time_left, has_news).await),
                None => has_news.await,
            }
            self.random_delay(1..=60).await;
            self.wait_until_thawed(&id).await;
            let state = &mut *self.state();
            if !is_running(state) {
                return daemon.send(state, IngressUpdate::Disconnected(daemon.info.run().clone()));
            }
            daemon.step(state);
        }
    }
}

impl Daemon {
    fn is_proxy(&self) -> bool {
        self.info.name().as_str() == PROXY_DAEMON
    }

    fn is_connected(&self, state: &State) -> bool {
        self.agent_number == Some(state.agent_number)
    }

    /// The table that this daemon has yet to put in force. One from an agent that has died may still arrive.
    fn next_table(&self, state: &State) -> Option<(u32, Arc<Table>)> {
        let (agent_number, table) = state.ingress.published.as_ref()?;
        let is_new = self.agent_number != Some(*agent_number) || table.number != self.table.number;
        is_new.then(|| (*agent_number, table.clone()))
    }

    fn has_news(&self, state: &State) -> bool {
        self.next_table(state).is_some() || (self.is_connected(state) && self.last_report != Some(self.report(state)))
    }

    fn send(&self, state: &State, update: IngressUpdate) {
        if let Some(updates) = state.ingress.updates.as_ref().filter(|_| self.is_connected(state)) {
            let _ = updates.unbounded_send(update);
        }
    }

    fn step(&mut self, state: &mut State) {
        let now = state.elapsed();
        self.cached.retain(|_, end| *end > now);
        for (task, _) in self.open.extract_if(.., |_, end| *end <= now) {
            state.note(Entry::Requests { proxy: self.info.run().clone(), task, are_open: false });
        }
        if let Some((agent_number, table)) = self.next_table(state) {
            if self.agent_number.replace(agent_number) != Some(agent_number) {
                self.last_report = None;
            }
            let old = std::mem::replace(&mut self.table, table);
            state.note(Entry::TableInForce(self.info.clone(), self.table.clone()));
            self.note_what_has_left(state, &old);
        }
        let report = self.report(state);
        if self.last_report.replace(report.clone()).as_ref() != Some(&report) {
            self.send(state, IngressUpdate::Reported(report));
        }
    }

    fn note_what_has_left(&mut self, state: &mut State, old: &Table) {
        let now = state.elapsed();
        if !self.is_proxy() {
            for (name, entry) in &old.names {
                let has_left =
                    |address: &&IpAddr| self.table.names.get(name).is_none_or(|it| !it.ready.contains(address));
                for address in entry.ready.iter().filter(has_left) {
                    self.cached.insert(*address, now + Duration::from_millis(state.rng.u64(..3_000)));
                }
            }
            return;
        }
        for target in old.backends.iter().flat_map(|backend| &backend.targets) {
            let stays = self.table.backends.iter().flat_map(|it| &it.targets).any(|it| it.run == target.run);
            if !stays && state.rng.u8(..4) > 0 {
                let milliseconds = if state.rng.u8(..8) == 0 { 60_000 } else { state.rng.u64(10..3_000) };
                self.open.insert(target.run.clone(), now + Duration::from_millis(milliseconds));
                state.note(Entry::Requests {
                    proxy: self.info.run().clone(),
                    task: target.run.clone(),
                    are_open: true,
                });
            }
        }
    }

    fn report(&self, state: &State) -> Report {
        let mut report = Report::new(self.info.run().clone(), self.table.number);
        report.cached = self.cached.keys().copied().collect();
        report.open = self.open.keys().map(|task| (task.clone(), 1)).collect();
        for backend in self.table.backends.iter().filter(|_| self.is_proxy()) {
            for target in &backend.targets {
                let serves = state.docker.running().any(|(_, it)| *it.info.run() == target.run && it.is_serving);
                let failure = (!serves).then(|| "connection refused".to_owned());
                report.checks.push(TargetCheck {
                    run: target.run.clone(),
                    port_name: backend.port_name.clone(),
                    failure,
                });
            }
        }
        report
    }
}
