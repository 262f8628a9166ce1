//! The table of runs, with its indexes and its list of changes.
//!
//! Each pass reconciles the whole host, but most runs are simply running. The indexes let a controller visit only the
//! runs that concern it. The list of changes lets the store, the task actors, the status and the events follow at a
//! cost that depends on what has changed. All writes go through [`RunTable::replace`], so neither can fall out of step.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::{TrackedRun, WorkloadRecord};
use crate::model::{RunId, TaskId};
use crate::spec::{Name, Resources};

/// Runs that were added, changed or removed. A removed run is there as it last was.
pub type ChangedRuns = BTreeMap<RunId, Arc<TrackedRun>>;

type ById = BTreeMap<RunId, Arc<TrackedRun>>;

/// A subset of the runs that can be read without visiting the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    Pending,
    /// The runs that are not pending, and that the engine holds back for something.
    Held,
    Settling,
    Ended,
    /// The runs whose endpoints have changed since the last table was derived.
    Unlisted,
    Withdrawing,
    /// The runs that have a resolver, and Docker's aliases too.
    KeepingAliases,
    /// The runs that need Docker's aliases.
    WithoutResolver,
    /// Every run of a daemon.
    Daemons,
    /// The live runs that reserve any resource.
    Reserving,
    /// The live runs that mount any CSI volume.
    VolumeUsers,
    /// The live runs that mount the CSI volume of this name.
    UsersOf(Name),
}

fn indexes_of(run: &TrackedRun) -> impl Iterator<Item = Index> {
    let volumes = &run.assignment().volumes;
    let memberships = [
        (Index::Pending, run.is_pending()),
        (Index::Held, !run.is_pending() && run.wait.is_some()),
        (Index::Settling, run.is_settling),
        (Index::Ended, run.has_ended()),
        (Index::Unlisted, run.endpoint().is_some() && run.listed_in.is_none()),
        (Index::Withdrawing, run.is_withdrawing()),
        (Index::KeepingAliases, run.resolver().is_some() && run.has_aliases()),
        (Index::WithoutResolver, run.needs_aliases()),
        (Index::Daemons, run.is_daemon()),
        (Index::Reserving, run.is_live() && run.resources != Resources::default()),
        (Index::VolumeUsers, run.is_live() && !volumes.is_empty()),
    ];
    let by_volume = volumes.values().map(|binding| (Index::UsersOf(binding.volume.clone()), run.is_live()));
    memberships.into_iter().chain(by_volume).filter(|(_, is_member)| *is_member).map(|(index, _)| index)
}

/// The runs that follow one another in one place, oldest first. A daemon or a job has one slot, and a service has one
/// for each replica.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot(Vec<Arc<TrackedRun>>);

static EMPTY_SLOT: Slot = Slot(Vec::new());

impl Slot {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &TrackedRun> + Clone {
        self.0.iter().map(Arc::as_ref)
    }

    /// The newest run for which `predicate` holds.
    pub fn newest(&self, predicate: impl Fn(&TrackedRun) -> bool) -> Option<&TrackedRun> {
        self.iter().rfind(|run| predicate(run))
    }

    pub fn any(&self, predicate: impl Fn(&TrackedRun) -> bool) -> bool {
        self.iter().any(predicate)
    }
}

#[derive(Clone, Default)]
pub struct RunTable {
    by_id: ById,
    /// The slots that have a run, by workload and replica.
    slots: BTreeMap<Name, BTreeMap<u32, Slot>>,
    indexes: BTreeMap<Index, ById>,
    changed: ChangedRuns,
    /// While there is a savepoint: each run that was written, with what it was before.
    undo_log: Option<Vec<(RunId, Option<Arc<TrackedRun>>)>>,
}

impl RunTable {
    pub fn get(&self, id: &RunId) -> Option<&TrackedRun> {
        self.by_id.get(id).map(Arc::as_ref)
    }

    /// Every run, in the order of their ids.
    pub fn all(&self) -> impl Iterator<Item = &TrackedRun> + Clone {
        self.by_id.values().map(Arc::as_ref)
    }

    pub fn live(&self) -> impl Iterator<Item = &TrackedRun> + Clone {
        self.all().filter(|run| run.is_live())
    }

    /// The runs for which `predicate` holds, oldest first.
    pub fn oldest_first(&self, predicate: impl Fn(&TrackedRun) -> bool) -> Vec<&TrackedRun> {
        self.all().filter(|run| predicate(run)).sorted_by_cached_key(|run| run.record.seq).collect()
    }

    /// The runs in an index, in the order of their ids.
    pub fn indexed(&self, index: &Index) -> impl DoubleEndedIterator<Item = &TrackedRun> + Clone + use<'_> {
        self.indexes.get(index).into_iter().flat_map(ById::values).map(Arc::as_ref)
    }

    /// The runs in an index as they are now, oldest first, for a caller that changes the state as it goes through them.
    pub fn copy_of(&self, index: &Index) -> Vec<Arc<TrackedRun>> {
        let runs = self.indexes.get(index).into_iter().flat_map(ById::values);
        runs.cloned().sorted_by_cached_key(|run| run.record.seq).collect()
    }

    /// The runs of one task, by attempt. Only a daemon has more than one.
    pub fn of_task(&self, task: &TaskId) -> impl DoubleEndedIterator<Item = &TrackedRun> + use<'_> {
        self.by_id.range(RunId::all_of(task)).map(|(_, run)| run.as_ref())
    }

    /// The runs of a daemon, a service or a job, by replica and then oldest first.
    pub fn of_workload(&self, name: &Name) -> impl DoubleEndedIterator<Item = &TrackedRun> + Clone + use<'_> {
        self.slots.get(name).into_iter().flat_map(BTreeMap::values).flat_map(Slot::iter)
    }

    pub fn slot(&self, workload: &Name, replica: u32) -> &Slot {
        self.slots.get(workload).and_then(|slots| slots.get(&replica)).unwrap_or(&EMPTY_SLOT)
    }

    /// Each slot of the workload that has a run or should have one, with its replica number.
    pub fn slots(&self, workload: &WorkloadRecord) -> impl Iterator<Item = (u32, &Slot)> + Clone + use<'_> {
        let occupied = self.slots.get(&workload.name).into_iter().flatten().map(|(replica, slot)| (*replica, slot));
        let wanted = (0..workload.count()).map(|replica| (replica, &EMPTY_SLOT));
        occupied.merge_join_by(wanted, |one, other| one.0.cmp(&other.0)).map(|slot| slot.into_left())
    }

    /// The slots that the workload's count asks for.
    pub fn wanted_slots(&self, workload: &WorkloadRecord) -> impl Iterator<Item = &Slot> + Clone + use<'_> {
        self.slots(workload).take(workload.count() as usize).map(|(_, slot)| slot)
    }

    /// How many runs there are, leaving out the one-offs that have ended.
    pub fn active_count(&self) -> usize {
        self.by_id.len() - self.indexed(&Index::Ended).filter(|run| run.is_one_off()).count()
    }

    /// Changes one run. A change that leaves it as it was is not recorded.
    pub(super) fn update(&mut self, id: &RunId, change: impl FnOnce(&mut TrackedRun)) {
        let Some(old) = self.get(id) else { return };
        let mut new = old.clone();
        change(&mut new);
        if new != *old {
            self.replace(id, Some(Arc::new(new)));
        }
    }

    /// Adds, replaces or removes one run.
    pub(super) fn replace(&mut self, id: &RunId, new: Option<Arc<TrackedRun>>) {
        let old = match &new {
            Some(new) => self.by_id.insert(id.clone(), new.clone()),
            None => self.by_id.remove(id),
        };
        if let Some(old) = &old {
            self.remove_from_indexes(old);
        }
        match (&new, &old) {
            (Some(new), _) => self.add_to_indexes(new),
            (None, Some(old)) => self.remove_from_slot(old),
            (None, None) => {}
        }
        if let Some(latest) = new.or_else(|| old.clone()) {
            self.changed.insert(id.clone(), latest);
        }
        if let Some(undo_log) = &mut self.undo_log {
            undo_log.push((id.clone(), old));
        }
    }

    /// Adds a run to its indexes, and to its slot in place of its earlier version. A run never changes its slot.
    fn add_to_indexes(&mut self, run: &Arc<TrackedRun>) {
        for index in indexes_of(run) {
            self.indexes.entry(index).or_default().insert(run.id().clone(), run.clone());
        }
        if !run.is_one_off() {
            let Slot(runs) = self.slots.entry(run.name().clone()).or_default().entry(run.record.replica).or_default();
            match runs.binary_search_by_key(&(run.record.seq, run.id()), |other| (other.record.seq, other.id())) {
                Ok(place) => runs[place] = run.clone(),
                Err(place) => runs.insert(place, run.clone()),
            }
        }
    }

    fn remove_from_indexes(&mut self, run: &TrackedRun) {
        for index in indexes_of(run) {
            let Some(members) = self.indexes.get_mut(&index) else { continue };
            members.remove(run.id());
            if members.is_empty() {
                self.indexes.remove(&index);
            }
        }
    }

    fn remove_from_slot(&mut self, run: &TrackedRun) {
        if !run.is_one_off()
            && let Some(slots) = self.slots.get_mut(run.name())
            && let Some(Slot(runs)) = slots.get_mut(&run.record.replica)
        {
            runs.retain(|other| other.id() != run.id());
            if runs.is_empty() {
                slots.remove(&run.record.replica);
            }
            if slots.is_empty() {
                self.slots.remove(run.name());
            }
        }
    }

    pub(super) fn take_changed(&mut self) -> ChangedRuns {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn begin_undo_log(&mut self) {
        self.undo_log = Some(Vec::new());
    }

    pub(super) fn end_undo_log(&mut self) {
        self.undo_log = None;
    }

    /// Takes back every write since the undo log began, and ends the log.
    pub(super) fn undo(&mut self) {
        for (id, before) in self.undo_log.take().into_iter().flatten().rev() {
            self.replace(&id, before);
        }
    }

    /// Whether the indexes are what building them afresh would give.
    pub(super) fn has_consistent_indexes(&self) -> bool {
        let mut rebuilt = RunTable::default();
        for run in self.by_id.values() {
            rebuilt.add_to_indexes(run);
        }
        rebuilt.slots == self.slots && rebuilt.indexes == self.indexes
    }
}
