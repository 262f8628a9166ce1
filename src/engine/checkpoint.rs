//! Keeps the store in step with the engine's state.
//!
//! What to write is found by comparing the state with a copy of what is stored. So no change can be forgotten, and a
//! settled host writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::state::{
    Definition, HostRecord, Release, Releases, RunRecord, StackRecord, State, VolumeRecord, WorkloadRecord,
};
use crate::model::{RunId, TaskId};
use crate::ports::store::{Record, Store, StoreError, Write};
use crate::spec::Name;
use crate::task::lifecycle::Progress;
use crate::volume::VolumeProgress;

/// The engine's records at one instant.
#[derive(Clone, Default, PartialEq)]
pub struct Checkpoint {
    pub host: Option<HostRecord>,
    pub stacks: BTreeMap<Name, StackRecord>,
    pub workloads: BTreeMap<Name, Arc<WorkloadRecord>>,
    pub releases: Arc<Releases>,
    pub runs: BTreeMap<RunId, Arc<RunRecord>>,
    pub volumes: BTreeMap<Name, VolumeRecord>,
}

impl Checkpoint {
    /// The writes that turn this checkpoint into `next`.
    pub fn writes_to(&self, next: &Checkpoint) -> Vec<Write> {
        let mut writes = Vec::new();
        if let Some(host) = &next.host
            && next.host != self.host
        {
            writes.push(host.put(""));
        }
        writes.extend(changed(&self.stacks, &next.stacks).map(|(name, stack)| stack.put(name)));
        writes.extend(removed(&self.stacks, &next.stacks).map(StackRecord::delete));
        writes.extend(changed(&self.workloads, &next.workloads).map(|(name, workload)| workload.put(name)));
        writes.extend(removed(&self.workloads, &next.workloads).map(WorkloadRecord::delete));
        if self.releases != next.releases {
            let (old, new) = (&self.releases, &next.releases);
            writes.extend(changed(old.all(), new.all()).map(|(id, release)| release.put(id)));
            writes.extend(removed(old.all(), new.all()).map(Release::delete));
            writes.extend(changed(old.definitions(), new.definitions()).map(|(digest, each)| each.put(digest)));
            writes.extend(removed(old.definitions(), new.definitions()).map(Definition::delete));
        }
        writes.extend(changed(&self.runs, &next.runs).map(|(id, run)| run.put(id)));

        writes.extend(changed(&self.volumes, &next.volumes).map(|(name, volume)| volume.put(name)));

        // The actors write their own progress, but it is deleted in the same commit as its run or volume.
        writes.extend(removed(&self.runs, &next.runs).flat_map(|id| [RunRecord::delete(id), Progress::delete(id)]));
        writes.extend(
            removed(&self.volumes, &next.volumes)
                .flat_map(|name| [VolumeRecord::delete(name), VolumeProgress::delete(name)]),
        );
        writes
    }
}

fn changed<'a, K: Ord, R: PartialEq>(
    old: &'a BTreeMap<K, R>,
    new: &'a BTreeMap<K, R>,
) -> impl Iterator<Item = (&'a K, &'a R)> {
    new.iter().filter(|(key, record)| old.get(key) != Some(record))
}

fn removed<'a, K: Ord, R>(old: &'a BTreeMap<K, R>, new: &'a BTreeMap<K, R>) -> impl Iterator<Item = &'a K> {
    old.keys().filter(|key| !new.contains_key(key))
}

pub struct CheckpointWriter {
    stored: Checkpoint,
    /// The runs that may differ from what is stored. No other run is compared.
    changed_runs: BTreeSet<RunId>,
    /// A commit that failed may have reached the disk all the same. These writes take it back, as part of the next one.
    undo: BTreeMap<String, Write>,
}

impl CheckpointWriter {
    pub fn new(stored: Checkpoint) -> CheckpointWriter {
        CheckpointWriter { stored, changed_runs: BTreeSet::new(), undo: BTreeMap::new() }
    }

    pub fn stored(&self) -> &Checkpoint {
        &self.stored
    }

    pub fn mark_changed(&mut self, run: RunId) {
        self.changed_runs.insert(run);
    }

    /// The tasks whose runs have changed since the last commit that succeeded.
    pub fn changed_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.changed_runs.iter().map(|run| run.task.clone())
    }

    pub fn is_behind(&self, state: &State) -> bool {
        self.stored_part() != self.present_part(state)
    }

    pub async fn commit(&mut self, state: &State, store: &dyn Store) -> Result<(), StoreError> {
        let before = self.stored_part();
        let mut next = self.present_part(state);
        let writes: Vec<_> = self.undo.values().cloned().chain(before.writes_to(&next)).collect();
        if !writes.is_empty()
            && let Err(error) = store.commit(writes).await
        {
            self.undo.extend(next.writes_to(&before).into_iter().map(|write| (write.key.clone(), write)));
            return Err(error);
        }
        self.undo.clear();
        let mut runs = std::mem::take(&mut self.stored.runs);
        for id in std::mem::take(&mut self.changed_runs) {
            match next.runs.remove(&id) {
                Some(record) => runs.insert(id, record),
                None => runs.remove(&id),
            };
        }
        self.stored = Checkpoint { runs, ..next };
        debug_assert!(self.stored.runs.values().eq(state.runs().all().map(|run| &run.record)), "a change was missed");
        Ok(())
    }

    /// What is stored, with only the runs that have changed.
    fn stored_part(&self) -> Checkpoint {
        let runs = self.changed_runs.iter().filter_map(|id| Some((id.clone(), self.stored.runs.get(id)?.clone())));
        Checkpoint {
            host: self.stored.host.clone(),
            stacks: self.stored.stacks.clone(),
            workloads: self.stored.workloads.clone(),
            releases: self.stored.releases.clone(),
            runs: runs.collect(),
            volumes: self.stored.volumes.clone(),
        }
    }

    /// What should be stored, with only the runs that have changed.
    fn present_part(&self, state: &State) -> Checkpoint {
        let runs = self.changed_runs.iter().filter_map(|id| Some((id.clone(), state.runs().get(id)?.record.clone())));
        Checkpoint {
            host: Some(state.host_record().clone()),
            stacks: state.stacks().clone(),
            workloads: state.workloads().clone(),
            releases: state.releases().clone(),
            runs: runs.collect(),
            volumes: state.volumes().iter().map(|(name, volume)| (name.clone(), volume.record.clone())).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::golden::assert_round_trips;

    #[test]
    fn stored_records_keep_their_bytes() {
        assert_round_trips::<HostRecord>("records/host");
        assert_round_trips::<StackRecord>("records/stack");
        assert_round_trips::<WorkloadRecord>("records/workload");
        assert_round_trips::<RunRecord>("records/run");
        assert_round_trips::<Release>("records/release");
        assert_round_trips::<Definition>("records/definition");
        assert_round_trips::<Progress>("records/progress");
        assert_round_trips::<VolumeRecord>("records/volume");
        assert_round_trips::<VolumeProgress>("records/volume-progress");
    }
}
