//! Reads the store, and builds the state with which an agent goes on after a crash, an upgrade or a reboot.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::policy::drain_plan;
use super::state::{
    Definition, HostInfo, HostRecord, OrphanCheck, Release, Releases, RunRecord, StackRecord, State, TrackedVolume,
    VolumeRecord, WorkloadRecord,
};
use crate::base::clock::Now;
use crate::model::{DrainCause, HostNames, Kind, RunId};
use crate::ports::store::{Record, Records, StoreError};
use crate::spec::Name;
use crate::task::lifecycle::Progress;
use crate::volume::VolumeProgress;

/// The kinds of record that decisions rest on. The store has others, such as events.
pub const RECORD_KINDS: [&str; 9] = [
    HostRecord::KIND,
    StackRecord::KIND,
    WorkloadRecord::KIND,
    Release::KIND,
    Definition::KIND,
    RunRecord::KIND,
    Progress::KIND,
    VolumeRecord::KIND,
    VolumeProgress::KIND,
];

/// Whether the store has any run or volume, and so anything on the host to look after.
pub fn has_runs(records: &Records) -> bool {
    records.keys().any(|key| key.starts_with(&RunRecord::key("")) || key.starts_with(&VolumeRecord::key("")))
}

/// All that can be read of a store's records.
#[derive(Default)]
pub struct LoadedState {
    pub checkpoint: Checkpoint,
    pub progress: BTreeMap<RunId, Progress>,
    pub volume_progress: BTreeMap<Name, VolumeProgress>,
    /// Each record that cannot be read, by its key. Such a record is an error, and is never taken for absent.
    pub unreadable: BTreeMap<String, StoreError>,
}

impl LoadedState {
    pub fn read(records: &Records) -> LoadedState {
        let mut loaded = LoadedState::default();
        loaded.checkpoint.host = loaded.read_all(records).into_iter().next();
        for stack in loaded.read_all::<StackRecord>(records) {
            loaded.checkpoint.stacks.insert(stack.name.clone(), stack);
        }
        for workload in loaded.read_all::<WorkloadRecord>(records) {
            loaded.checkpoint.workloads.insert(workload.name.clone(), Arc::new(workload));
        }
        loaded.checkpoint.releases = Arc::new(loaded.read_releases(records));
        loaded.checkpoint.runs = loaded.read_runs(records);
        loaded.progress = loaded.read_progress(records);
        for volume in loaded.read_all::<VolumeRecord>(records) {
            let key = VolumeProgress::key(&volume.name);
            if let Some(progress) = records.get(&key).and_then(|json| loaded.read_one(&key, json)) {
                loaded.volume_progress.insert(volume.name.clone(), progress);
            }
            loaded.checkpoint.volumes.insert(volume.name.clone(), volume);
        }
        loaded
    }

    fn read_releases(&mut self, records: &Records) -> Releases {
        let (releases, incomplete) = Releases::load(self.read_all(records), self.read_all(records));
        for key in incomplete.into_iter().map(Release::key) {
            let error = StoreError::Damaged(format!("record {key} lacks one of its definitions"));
            self.unreadable.insert(key, error);
        }
        releases
    }

    fn read_runs(&mut self, records: &Records) -> BTreeMap<RunId, Arc<RunRecord>> {
        let mut runs = Vec::new();
        let mut host_names: BTreeMap<Name, Arc<HostNames>> = BTreeMap::new();
        for (key, json) in of_kind::<RunRecord>(records) {
            let Some(mut run) = self.read_one::<RunRecord>(key, json) else { continue };
            // Replicas share what they have in common, so that each costs no copy and is compared by address.
            let assignment = &mut run.assignment;
            if let Some(workload) = self.checkpoint.workloads.get(&assignment.name) {
                share(&mut assignment.task, workload.spec().task());
                share(&mut assignment.pins, &workload.status.pins);
            }
            let first = host_names.entry(assignment.name.clone()).or_insert_with(|| assignment.host_names.clone());
            share(&mut assignment.host_names, first);
            runs.push((assignment.run.clone(), Arc::new(run)));
        }
        runs.into_iter().collect()
    }

    fn read_progress(&mut self, records: &Records) -> BTreeMap<RunId, Progress> {
        let mut by_run = Vec::new();
        for progress in self.read_all::<Progress>(records) {
            match self.checkpoint.runs.get(&progress.run) {
                Some(run) if progress.is_of(&run.assignment) => by_run.push((progress.run.clone(), progress)),
                Some(_) => {
                    let key = Progress::key(&progress.run);
                    let error = StoreError::Damaged(format!("record {key} does not fit its run"));
                    self.unreadable.insert(key, error);
                }
                None => tracing::warn!("the store has progress but no order for {}; it is set aside", progress.run),
            }
        }
        by_run.into_iter().collect()
    }

    fn read_all<R: Record>(&mut self, records: &Records) -> Vec<R> {
        of_kind::<R>(records).filter_map(|(key, json)| self.read_one(key, json)).collect()
    }

    fn read_one<R: Record>(&mut self, key: &str, json: &[u8]) -> Option<R> {
        match R::read(key, json) {
            Ok(record) => Some(record),
            Err(error) => {
                self.unreadable.insert(key.to_owned(), error);
                None
            }
        }
    }
}

fn share<T: PartialEq>(own: &mut Arc<T>, other: &Arc<T>) {
    if own == other {
        *own = other.clone();
    }
}

/// The keys and the JSON of the records of one kind.
pub fn of_kind<R: Record>(records: &Records) -> impl Iterator<Item = (&String, &Vec<u8>)> {
    let prefix = R::key("");
    records.range(prefix.clone()..).take_while(move |(key, _)| key.starts_with(&prefix))
}

/// Builds the state from the store. A run that may have been started counts as live, with an unknown status, until its
/// task actor has looked. So nothing is started in its place, and nothing that needs it is started either.
pub fn restore(now: Now, host_info: HostInfo, loaded: LoadedState) -> State {
    let LoadedState { checkpoint, mut progress, volume_progress, .. } = loaded;
    let orphan_check = OrphanCheck::Pending { restored_runs: Arc::new(checkpoint.runs.keys().cloned().collect()) };
    let mut state = State::new(now, host_info, checkpoint.host, orphan_check);
    for stack in checkpoint.stacks.into_values() {
        state.put_stack(stack);
    }
    state.restore_releases(checkpoint.releases);
    for workload in checkpoint.workloads.into_values() {
        state.put_workload(Arc::unwrap_or_clone(workload));
    }
    for (name, record) in checkpoint.volumes {
        let mut volume = TrackedVolume::new(record);
        volume.report.is_on_host = volume_progress.get(&name).is_some_and(VolumeProgress::is_on_host);
        state.put_volume(volume);
    }
    for (id, run) in checkpoint.runs {
        if state.workload(&run.assignment.name).is_none()
            && let Some(workload) = WorkloadRecord::from_assignment(&run.assignment)
        {
            tracing::warn!("the store has a run of {} but no definition; it is taken from the run", workload.name);
            state.put_workload(workload);
        }
        state.addresses_mut().recover(&run.assignment);
        state.add_run(now, run, progress.remove(&id));
    }
    if state.host_record().boot != state.host_info().boot {
        tracing::info!("the host has rebooted since the agent last ran");
        adjust_after_reboot(&mut state, now);
    }
    state
}

/// Each task actor ends a run that was started in an earlier boot. The engine resets the monotonic times that it has
/// stored, which mean nothing after a reboot, and has a run that had not started wait for its daemons again.
fn adjust_after_reboot(state: &mut State, now: Now) {
    state.enter_present_boot();
    for run in state.runs().all().cloned().collect::<Vec<_>>() {
        if !run.has_ended() {
            state.requeue_after_reboot(now, &run);
        } else if run.kind() != Kind::Job {
            // A reboot is a fresh start for a restart policy that had given up.
            state.ignore_outcome(run.id());
        }
    }
    let Some(mut drain) = state.drain().cloned() else { return };
    if drain.cause == DrainCause::Shutdown {
        return state.set_drain(None);
    }
    drain.keep_daemons |= std::mem::take(&mut drain.keeps_daemons_after_boot);
    drain.deadline = now.at + drain_plan::longest_drain(state);
    state.set_drain(Some(drain));
}
