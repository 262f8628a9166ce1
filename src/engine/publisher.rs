//! Publishes the status on a `watch` channel, so that reading it never waits for the engine.
//!
//! The rows of `ps` are kept between passes, and only those of changed runs are built again. Snapshots share them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::watch;

use super::queries::status;
use super::state::{State, TrackedRun};
use crate::model::{HostStatus, Kind, RunId, Snapshot, TaskStatus};
use crate::spec::Name;

/// What a group of rows is about. Groups sort in the order in which `ps` shows them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Slot { kind: Kind, workload: Name, replica: u32 },
    OneOff { seq: u64, id: RunId },
}

impl Group {
    fn of(run: &TrackedRun) -> Group {
        if run.is_one_off() {
            Group::OneOff { seq: run.record.seq, id: run.id().clone() }
        } else {
            Group::Slot { kind: run.kind(), workload: run.name().clone(), replica: run.record.replica }
        }
    }

    fn rows(&self, state: &State) -> Vec<Arc<TaskStatus>> {
        let rows = match self {
            Group::Slot { workload, replica, .. } => status::slot_rows(state, state.runs().slot(workload, *replica)),
            Group::OneOff { id, .. } => Vec::from_iter(state.runs().get(id).map(|run| status::task_status(state, run))),
        };
        let mut shared = Vec::with_capacity(rows.len());
        shared.extend(rows.into_iter().map(Arc::new));
        shared
    }
}

pub struct Publisher {
    rows: BTreeMap<Group, Vec<Arc<TaskStatus>>>,
    stale: BTreeSet<Group>,
    channel: watch::Sender<Arc<Snapshot>>,
}

impl Publisher {
    pub fn new(state: &State, host: HostStatus) -> Publisher {
        let channel = watch::Sender::new(Arc::new(Snapshot { host: host.clone(), tasks: Vec::new() }));
        let stale = state.runs().all().filter(|run| !run.is_system()).map(Group::of).collect();
        let mut publisher = Publisher { rows: BTreeMap::new(), stale, channel };
        publisher.publish(state, host);
        publisher
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.channel.subscribe()
    }

    pub fn mark_changed(&mut self, run: &TrackedRun) {
        if !run.is_system() {
            self.stale.insert(Group::of(run));
        }
    }

    /// Publishes a new snapshot, if anything in it has changed.
    pub fn publish(&mut self, state: &State, host: HostStatus) {
        let published = self.channel.borrow().clone();
        // Every row shows whether Docker can be reached.
        if host.docker_error != published.host.docker_error {
            self.stale.extend(self.rows.keys().cloned());
        }
        let mut has_changed = host != published.host;
        for group in std::mem::take(&mut self.stale) {
            let rows = group.rows(state);
            if rows.is_empty() {
                has_changed |= self.rows.remove(&group).is_some();
            } else if self.rows.get(&group) != Some(&rows) {
                self.rows.insert(group, rows);
                has_changed = true;
            }
        }
        if has_changed {
            let mut tasks = Vec::with_capacity(self.rows.len());
            tasks.extend(self.rows.values().flatten().cloned());
            self.channel.send_replace(Arc::new(Snapshot { host, tasks }));
        }
    }
}
