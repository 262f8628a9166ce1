//! Bounds what is kept of runs that have ended: their records, containers and volumes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::clock::Now;
use crate::model::{DesiredState, Kind, RunId, Stage};
use crate::spec::Image;

const ONE_OFFS_KEPT: usize = 50;
/// However many others end meanwhile, whoever ran a one-off has this long to collect its output and its code.
const ONE_OFF_GRACE: Duration = Duration::from_secs(60);

impl Core {
    pub(super) fn trim_history(&mut self, now: Now) {
        if self.runs.values().any(TrackedRun::has_ended) {
            let mut spent = self.select(|tracked| tracked.has_ended() && tracked.run.discard);
            spent.extend(self.spent_in_slots());
            spent.extend(self.spent_one_offs(now));
            spent.iter().for_each(|id| self.tracked(id).desired(now, DesiredState::Remove));
            self.forget_removed();
        }
        let has_runs = |name| self.runs.values().any(|tracked| tracked.kind() != Kind::Task && tracked.name() == name);
        let gone: Vec<_> = self
            .workloads
            .values()
            .filter(|each| each.is_being_removed() && !has_runs(&each.name))
            .map(|each| each.name.clone())
            .collect();
        if !gone.is_empty() {
            self.workloads.retain(|name, _| !gone.contains(name));
            self.workloads.values_mut().for_each(|applied| applied.predecessors.retain(|name| !gone.contains(name)));
            self.forget_empty_stacks();
        }
    }

    /// The images of all that is applied, be it stopped, and of the runs that have yet to end.
    pub fn needed_images(&self) -> BTreeSet<Image> {
        let runs =
            self.runs.values().filter(|tracked| !tracked.has_ended()).map(|tracked| &tracked.run.assignment.task);
        let tasks = self.workloads.values().flat_map(WorkloadRecord::specs).map(|spec| spec.task()).chain(runs);
        tasks.flat_map(|task| &task.containers).map(|container| container.image.clone()).collect()
    }

    /// A daemon's next attempt is counted from its last, so the last is forgotten only with the rest. Otherwise a
    /// number could be given twice, and a late call about the old container would meet the new.
    fn forget_removed(&mut self) {
        let is_removed = |tracked: &TrackedRun| tracked.report.stage == Stage::Removed;
        let remaining = self.runs.values().filter(|tracked| !is_removed(tracked));
        let highest: BTreeMap<_, _> =
            remaining.map(|tracked| (tracked.id().task.clone(), tracked.id().attempt)).collect();
        self.runs.retain(|id, tracked| {
            !is_removed(tracked) || highest.get(&id.task).is_some_and(|other| *other < id.attempt)
        });
    }

    /// A slot keeps the last run that ended, which the restart policy judges, and the last that has logs.
    fn spent_in_slots(&self) -> Vec<RunId> {
        let has_logs = |tracked: &TrackedRun| tracked.report.containers.iter().any(|each| each.runtime_id.is_some());
        let mut spent = Vec::new();
        for (name, slots) in self.slots() {
            let has_unended = slots.values().flatten().any(|id| !self.runs[id].has_ended());
            let keeps = has_unended || self.workloads.get(&name).is_some_and(|applied| !applied.is_being_removed());
            let witness = self.workloads.get(&name).and_then(|applied| applied.setback.as_ref()?.run.as_ref());
            for slot in slots.into_values() {
                let last = self.newest(&slot, TrackedRun::has_ended);
                let last_with_logs = self.newest(&slot, |tracked| tracked.has_ended() && has_logs(tracked));
                let is_kept = |id: &RunId| {
                    keeps
                        && last
                            .iter()
                            .chain(&last_with_logs)
                            .map(|kept| kept.id())
                            .chain(witness)
                            .any(|kept| kept == id)
                };
                spent.extend(slot.iter().filter(|id| self.runs[id].has_ended() && !is_kept(id)).cloned());
            }
        }
        spent
    }

    fn spent_one_offs(&mut self, now: Now) -> Vec<RunId> {
        let is_kept = |tracked: &&TrackedRun| {
            tracked.kind() == Kind::Task
                && tracked.has_ended()
                && tracked.run.assignment.desired != DesiredState::Remove
        };
        let mut kept: Vec<_> = self.runs.values().filter(is_kept).collect();
        kept.sort_by_key(|tracked| Reverse((tracked.ended_at, tracked.run.seq)));
        let surplus = kept.iter().skip(ONE_OFFS_KEPT).map(|tracked| (tracked.id().clone(), tracked.ended_at));
        let surplus: Vec<_> = surplus.collect();
        surplus
            .into_iter()
            .filter(|(_, ended_at)| self.has_come(now, *ended_at + ONE_OFF_GRACE))
            .map(|(id, _)| id)
            .collect()
    }
}
