//! The engine's records as they are in the store.
//!
//! What to write is found by comparing the core with this, so no change can be forgotten, and a settled host
//! writes nothing.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::{EitherOrBoth, Itertools};

use super::core::{Core, HostRecord, RunRecord, StackRecord, VolumeRecord, WorkloadRecord};
use crate::model::RunId;
use crate::ports::store::{Record, Records, Store, StoreError, Write};
use crate::spec::Name;
use crate::task::lifecycle::Progress;
use crate::volume::VolumeProgress;

/// The records that decisions rest on. The store has others, such as the history's.
pub const KINDS: [&str; 7] = [
    HostRecord::KIND,
    StackRecord::KIND,
    WorkloadRecord::KIND,
    RunRecord::KIND,
    Progress::KIND,
    VolumeRecord::KIND,
    VolumeProgress::KIND,
];

#[derive(Clone, Default, PartialEq)]
pub struct Checkpoint {
    pub host: Option<HostRecord>,
    pub stacks: BTreeMap<Name, StackRecord>,
    pub workloads: BTreeMap<Name, WorkloadRecord>,
    pub runs: BTreeMap<RunId, RunRecord>,
    pub volumes: BTreeMap<Name, VolumeRecord>,
}

/// All that can be made of a store's records.
#[derive(Default)]
pub struct LoadedState {
    pub ledger: Checkpoint,
    pub progress: BTreeMap<RunId, Progress>,
    pub volume_progress: BTreeMap<Name, VolumeProgress>,
    /// Each record that cannot be read, by its key. One of these is an error, never an absence.
    pub unreadable: BTreeMap<String, StoreError>,
}

pub fn has_runs(records: &Records) -> bool {
    records.keys().any(|key| key.starts_with(&RunRecord::key("")) || key.starts_with(&VolumeRecord::key("")))
}

impl LoadedState {
    pub fn of(records: &Records) -> LoadedState {
        let mut contents = LoadedState::default();
        let (host, workloads, runs) = (contents.read(records), contents.read(records), contents.read(records));
        let volumes: Vec<VolumeRecord> = contents.read(records);
        for VolumeRecord { name, .. } in &volumes {
            let key = VolumeProgress::key(name);
            match records.get(&key).map(|json| VolumeProgress::read(&key, json)) {
                Some(Ok(progress)) => drop(contents.volume_progress.insert(name.clone(), progress)),
                Some(Err(error)) => drop(contents.unreadable.insert(key, error)),
                None => {}
            }
        }
        let stacks: Vec<StackRecord> = contents.read(records);
        contents.ledger = Checkpoint {
            stacks: stacks.into_iter().map(|record| (record.name.clone(), record)).collect(),
            volumes: volumes.into_iter().map(|record| (record.name.clone(), record)).collect(),
            host: host.into_iter().next(),
            workloads: workloads.into_iter().map(|applied: WorkloadRecord| (applied.name.clone(), applied)).collect(),
            runs: runs.into_iter().map(|run: RunRecord| (run.assignment.run.clone(), run)).collect(),
        };
        contents.ledger.share_definitions();
        for progress in contents.read::<Progress>(records) {
            match contents.ledger.runs.get(&progress.run) {
                Some(run) if progress.is_of(&run.assignment) => {
                    drop(contents.progress.insert(progress.run.clone(), progress))
                }
                Some(_) => {
                    let key = Progress::key(&progress.run);
                    let error = StoreError::Damaged(format!("record {key} does not fit its run"));
                    contents.unreadable.insert(key, error);
                }
                None => tracing::warn!("the store has progress but no order for {}; it is set aside", progress.run),
            }
        }
        contents
    }

    fn read<R: Record>(&mut self, records: &Records) -> Vec<R> {
        let of_kind = records.iter().filter(|(key, _)| key.starts_with(&R::key("")));
        of_kind
            .filter_map(|(key, json)| R::read(key, json).map_err(|e| self.unreadable.insert(key.clone(), e)).ok())
            .collect()
    }
}

impl Checkpoint {
    fn of(core: &Core) -> Checkpoint {
        Checkpoint {
            host: Some(core.host_record().clone()),
            stacks: core.stacks().clone(),
            workloads: core.workloads().clone(),
            volumes: core.volume_records().map(|record| (record.name.clone(), record.clone())).collect(),
            runs: core.runs().map(|run| (run.assignment.run.clone(), run.clone())).collect(),
        }
    }

    /// Replicas then cost no copy each, and are compared by address.
    fn share_definitions(&mut self) {
        for assignment in self.runs.values_mut().map(|run| &mut run.assignment) {
            let applied = self.workloads.get(&assignment.name).map(|applied| applied.spec.task());
            if let Some(task) = applied.filter(|task| **task == assignment.task) {
                assignment.task = task.clone();
            }
        }
    }

    /// The writes that turn this ledger into `next`.
    pub fn writes_to(&self, next: &Checkpoint) -> Vec<Write> {
        let host = next.host.iter().filter(|_| next.host != self.host).map(|host| host.put(""));
        // A run's progress is its worker's to write, but it goes in the same commit as the run.
        let progress = gone(&self.runs, &next.runs).map(Progress::delete);
        let progress = progress.chain(gone(&self.volumes, &next.volumes).map(VolumeProgress::delete));
        let (stacks, volumes) = (changes(&self.stacks, &next.stacks), changes(&self.volumes, &next.volumes));
        let changes = changes(&self.workloads, &next.workloads).into_iter().chain(changes(&self.runs, &next.runs));
        host.chain(stacks).chain(changes).chain(volumes).chain(progress).collect()
    }
}

fn changes<K: Ord + Display, R: Record + PartialEq>(old: &BTreeMap<K, R>, new: &BTreeMap<K, R>) -> Vec<Write> {
    let changed = new.iter().merge_join_by(old, |new, old| new.0.cmp(old.0)).filter_map(|pair| {
        let (new, old) = pair.left_and_right();
        new.filter(|_| new != old)
    });
    changed.map(|(id, record)| record.put(id)).chain(gone(old, new).map(R::delete)).collect()
}

fn gone<'a, K: Ord, R>(old: &'a BTreeMap<K, R>, new: &'a BTreeMap<K, R>) -> impl Iterator<Item = &'a K> {
    let pairs = old.keys().merge_join_by(new.keys(), Ord::cmp);
    pairs.filter(|pair| pair.is_left()).filter_map(EitherOrBoth::left)
}

/// Keeps the store in step with the core.
pub struct CheckpointWriter {
    pub stored: Checkpoint,
    /// A commit that failed may have reached the disk all the same. These take it back, with the next one.
    undo: BTreeMap<String, Write>,
}

impl CheckpointWriter {
    pub fn new(stored: Checkpoint) -> CheckpointWriter {
        CheckpointWriter { stored, undo: BTreeMap::new() }
    }

    pub fn is_behind(&self, core: &Core) -> bool {
        self.stored != Checkpoint::of(core)
    }

    pub async fn commit(&mut self, core: &Core, store: &dyn Store) -> Result<(), StoreError> {
        let next = Checkpoint::of(core);
        let writes: Vec<_> = self.undo.values().cloned().chain(self.stored.writes_to(&next)).collect();
        if writes.is_empty() {
            return Ok(());
        }
        if let Err(error) = store.commit(writes).await {
            self.undo.extend(next.writes_to(&self.stored).into_iter().map(|write| (write.key.clone(), write)));
            return Err(error);
        }
        *self = CheckpointWriter::new(next);
        Ok(())
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    crate::base::golden::assert_round_trips::<HostRecord>("records/host");
    crate::base::golden::assert_round_trips::<StackRecord>("records/stack");
    crate::base::golden::assert_round_trips::<WorkloadRecord>("records/workload");
    crate::base::golden::assert_round_trips::<RunRecord>("records/run");
    crate::base::golden::assert_round_trips::<Progress>("records/progress");
    crate::base::golden::assert_round_trips::<VolumeRecord>("records/volume");
    crate::base::golden::assert_round_trips::<VolumeProgress>("records/volume-progress");
}
