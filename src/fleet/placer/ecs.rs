//! What only the ECS API asks of the leader: its records, the workloads in full, and the host for a one-off.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::records::{EcsRecord, OneOffRecord, WorkloadRecord};
use super::{Placer, hash_of_token};
use crate::model::fleet::{Digest, EcsWrite, HostState, Liveness, OneOff};
use crate::model::{HostId, ReleaseState, RequestError, ResourceKind, RolloutOutcome, RolloutView, WorkloadView};
use crate::spec::{Name, Resources};

/// For this long, a one-off's token leads to the same host, and that host has the task's secrets.
const ONE_OFF_LIFE: Duration = Duration::from_secs(3_600);

/// A host may not have reported a one-off that is newer than this.
const REPORT_LAG: Duration = Duration::from_secs(5);

impl Placer {
    pub(super) fn read_ecs(&self, prefix: String) -> BTreeMap<&String, &Value> {
        let records = self.stored.ecs.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        records.map(|(key, record)| (key, &record.0)).collect()
    }

    pub(super) fn write_ecs(&mut self, writes: Vec<EcsWrite>) -> Result<(), RequestError> {
        if writes.iter().any(|write| self.stored.ecs.get(&write.key).map(|it| &it.0) != write.old.as_ref()) {
            return Err(RequestError::InUse("another manager has changed it meanwhile".to_owned()));
        }
        for EcsWrite { key, new, .. } in writes {
            match new {
                Some(value) => drop(self.stored.ecs.put(key, EcsRecord(value))),
                None => self.stored.ecs.remove(&key),
            }
        }
        Ok(())
    }

    pub(super) fn annotate(&mut self, name: &Name, annotation: Arc<Value>) {
        if let Some(old) = self.stored.workloads.get(name) {
            self.put_workload(WorkloadRecord { annotation: Some(annotation), ..old.clone() });
        }
    }

    pub(super) fn abort_rollout(&mut self, name: &Name) -> Result<(), RequestError> {
        let found = self.stored.workloads.get(name).filter(|it| !it.is_stable());
        let Some((mut workload, earlier)) = found.and_then(|it| Some((it.clone(), it.stable.clone()?))) else {
            return Err(RequestError::InUse(format!("{name} has no rollout under way that could be rolled back")));
        };
        self.undo_rollout(&mut workload, earlier, "it was stopped on request".to_owned());
        self.put_workload(workload);
        Ok(())
    }

    pub(super) fn workload_view(&self, workload: &WorkloadRecord) -> WorkloadView {
        let spec_of = |digest: &Digest, count| {
            let mut spec = self.revision(digest).spec.clone();
            spec.set_count(count);
            spec
        };
        let mut rollouts = BTreeMap::<_, RolloutView>::new();
        for release in self.releases_of(&workload.stack).unwrap_or_default() {
            let Some((digest, count)) = release.members.get(&workload.name) else { continue };
            // If the release that brought these tasks is no longer kept, they have outlasted all the others.
            let outlasted = RolloutOutcome { state: ReleaseState::Succeeded, at: release.at, reason: None };
            let outcome = release.rollouts.get(&workload.name).cloned().unwrap_or(Some(outlasted));
            let (since, spec) = (self.revision(digest).release, spec_of(digest, *count));
            let first = RolloutView { release: since, at: release.at, spec: spec.clone(), outcome };
            rollouts.entry(since).or_insert(first).spec = spec;
        }
        WorkloadView {
            status: self.workload_status(workload),
            spec: spec_of(&workload.target, workload.count),
            rollouts: rollouts.into_values().collect(),
            is_stopped: false,
            annotation: workload.annotation.clone(),
            runs: Vec::new(),
        }
    }

    /// Chooses a host that has room if there is one. The host's engine judges the task itself.
    pub(super) fn place_one_off(&mut self, task: OneOff) -> Result<HostId, RequestError> {
        let key = hash_of_token(&task.token);
        if let Some(earlier) = self.stored.one_offs.get(&key) {
            return Ok(earlier.host.clone());
        }
        let mut recent = BTreeMap::<_, u32>::new();
        for other in self.stored.one_offs.values().filter(|other| self.now.wall.since(other.at) < REPORT_LAG) {
            *recent.entry(&other.host).or_default() += 1;
        }
        let candidates = self.stored.hosts.iter().filter_map(|(id, host)| {
            let facts = &self.report_of(id).filter(|_| self.liveness(id) == Liveness::Up)?.facts;
            let is_meant = task.host.as_ref().is_none_or(|chosen| chosen == id)
                && task.labels.iter().all(|(key, value)| host.profile.labels.get(key) == Some(value));
            let mut used = self.by_host.get(id).map(|(_, reserved)| reserved.clone()).unwrap_or_default();
            used.add(&facts.reserved_locally);
            let is_port_free = !task.resources.ports.iter().any(|port| port.clashes_with_any(&used.ports));
            used.add(&task.resources);
            let all = facts.capacity;
            let fits = |it: &Resources| it.cpu <= all.cpu && it.memory <= all.memory && it.gpus.min(1) <= all.gpus;
            let free_memory = all.memory.0.saturating_sub(used.memory.0);
            let rank = (fits(&task.resources), fits(&used) && is_port_free, Reverse(recent.get(id)), free_memory);
            (is_meant && host.state == HostState::Active && !facts.is_drained).then_some((rank, id))
        });
        let Some(host) = candidates.max().map(|(_, host)| host.clone()) else {
            let why = "no host that takes work has the task's attributes".to_owned();
            return Err(if task.labels.is_empty() {
                RequestError::Drained
            } else {
                RequestError::Unfit(ResourceKind::Capability, why)
            });
        };
        self.stored.one_offs.put(key, OneOffRecord { host: host.clone(), at: self.now.wall, secrets: task.secrets });
        self.stale_orders.insert(host.clone());
        Ok(host)
    }

    pub(super) fn expire_one_offs(&mut self) {
        let (now, stale_orders) = (self.now.wall, &mut self.stale_orders);
        self.stored.one_offs.retain(|_, task| {
            let is_over = now.since(task.at) >= ONE_OFF_LIFE;
            stale_orders.extend(is_over.then(|| task.host.clone()));
            !is_over
        });
    }
}
