//! Keeps each daemon, service and job as it was applied: fills its slots, and stops what is not wanted.

use std::collections::BTreeMap;

use super::records::RestartHistory;
use super::volumes::Volume;
use super::{Core, RunRecord, TrackedRun, WorkloadRecord, restart};
use crate::base::clock::Now;
use crate::base::text::listed;
use crate::model::{Assignment, DesiredState, Kind, RunId, StopCode, StopReason, WaitCode};
use crate::spec::Name;

/// The runs of one slot, oldest first.
pub(super) type Slot = Vec<RunId>;
/// A workload's slots, by replica.
pub(super) type Slots = BTreeMap<u32, Slot>;

impl Core {
    /// Every slot that has a run or should have one.
    pub(super) fn slots(&self) -> BTreeMap<Name, Slots> {
        let empty =
            |applied: &WorkloadRecord| (0..applied.spec.count()).map(|replica| (replica, Slot::new())).collect();
        let mut all: BTreeMap<_, Slots> =
            self.workloads.values().map(|each| (each.name.clone(), empty(each))).collect();
        for tracked in self.oldest_first(|tracked| tracked.kind() != Kind::Task) {
            let slots = all.entry(tracked.name().clone()).or_default();
            slots.entry(tracked.run.replica).or_default().push(tracked.id().clone());
        }
        all
    }

    /// The newest run in the slot of which `is` holds.
    pub(super) fn newest(&self, slot: &Slot, is: impl Fn(&TrackedRun) -> bool) -> Option<&TrackedRun> {
        slot.iter().rev().map(|id| &self.runs[id]).find(|tracked| is(tracked))
    }

    pub(super) fn tend_workloads(&mut self, now: Now) {
        let mut all = self.slots();
        let (in_use, is_frozen) = (self.daemons_in_use(now), self.is_frozen());
        let mut workloads: Vec<_> = self.workloads.values().cloned().collect();
        // Daemons first, so that their runs are ahead of every task that is issued with them.
        workloads.sort_by_key(WorkloadRecord::kind);
        for applied in &workloads {
            let slots = all.entry(applied.name.clone()).or_default();
            let dismissal = self.held(applied, slots).or_else(|| self.drained(applied, slots, in_use.as_ref()));
            // A drain stops the tasks itself, in its own order.
            if dismissal.is_none() && self.host.drain.is_some() && applied.kind() != Kind::Daemon {
                continue;
            }
            for (replica, slot) in slots.iter_mut() {
                let surplus = *replica >= applied.spec.count();
                let surplus = surplus.then(|| StopCode::ScaledDown.because("the service was scaled down"));
                match dismissal.clone().or(surplus) {
                    Some(reason) => slot.iter().for_each(|id| self.tracked(id).stop(now, reason.clone())),
                    None => self.fill(now, applied, *replica, slot, is_frozen),
                }
            }
        }
        if !is_frozen {
            workloads
                .iter()
                .for_each(|applied| self.replace(now, applied, all.entry(applied.name.clone()).or_default()));
        }
    }

    /// Why the workload is to stop, if the user has stopped it and those that were to go first have gone.
    fn held(&mut self, applied: &WorkloadRecord, slots: &Slots) -> Option<StopReason> {
        let hold = applied.hold.as_ref()?;
        let users: Vec<_> =
            hold.after.iter().filter_map(|id| self.runs.get(id)).filter(|user| user.is_live()).collect();
        let volumes = self.volumes_on(applied).filter(|_| hold.after_volumes).map(Volume::label);
        let users = listed(users.into_iter().map(TrackedRun::label).chain(volumes));
        // Its users may be waiting for its successor, which waits for it.
        if users.is_empty() || self.has_successor(applied) {
            return Some(StopCode::Requested.because(if hold.remove {
                "removed by request"
            } else {
                "stopped by request"
            }));
        }
        self.stops_after(slots, &users);
        None
    }

    /// Shows on a workload that it is to stop, and what it waits for.
    pub(super) fn stops_after(&mut self, slots: &Slots, users: &str) {
        for id in slots.values().flatten() {
            let tracked = self.tracked(id);
            tracked.waiting = tracked.is_live().then(|| WaitCode::Users.because(format!("stops after {users}")));
        }
    }

    /// Sees that a slot has a run, present or to come, that is worth having.
    fn fill(&mut self, now: Now, applied: &WorkloadRecord, replica: u32, slot: &mut Slot, is_frozen: bool) {
        let needs = self.sort_needs(applied.spec.needs());
        for id in slot.iter() {
            let tracked = self.tracked(id);
            if applied.matches(&tracked.run) && !tracked.has_ended() {
                (tracked.run.needs, tracked.run.peers) = needs.clone();
            } else if tracked.is_pending() {
                tracked.stop(now, replaced());
            }
            if let Some(complaint) = tracked.report.health_error.clone().filter(|_| !is_frozen) {
                tracked.stop(now, StopCode::Unhealthy.because(format!("container {complaint}")));
            }
        }
        if self.newest(slot, |tracked| tracked.is_live() || tracked.is_pending()).is_none() {
            self.issue(now, applied, replica, slot);
        }
    }

    /// The past that the slot's next run inherits, or `None` if its restart policy wants no next run.
    pub(super) fn verdict(&self, applied: &WorkloadRecord, slot: &Slot) -> Option<RestartHistory> {
        let Some(last) = self.newest(slot, |tracked| applied.matches(&tracked.run)) else {
            return Some(RestartHistory::default());
        };
        if last.has_failed() {
            restart::after_failure(applied.spec.restart(), &last.run.past, &last.report)
        } else {
            Some(RestartHistory { restarts: last.run.past.restarts, ..RestartHistory::default() })
        }
    }

    pub(super) fn issue(&mut self, now: Now, applied: &WorkloadRecord, replica: u32, slot: &mut Slot) {
        let is_done = applied.kind() == Kind::Job && applied.is_stable;
        let Some(past) = self.verdict(applied, slot).filter(|_| !applied.is_incomplete && !is_done) else { return };
        let is_replacement = self.newest(slot, TrackedRun::is_live).is_some();
        let volumes = self.bind(applied.spec.task(), applied.spec.volumes());
        let Some(volumes) = volumes.filter(|_| is_replacement || !self.is_dormant(applied)) else { return };
        // A daemon keeps its id for life. A service's next task is a new task, as in ECS.
        let id = match slot.last().filter(|_| applied.kind() == Kind::Daemon) {
            Some(last) => RunId { task: last.task.clone(), attempt: last.attempt + 1 },
            None => self.new_task(),
        };
        let assignment = Assignment {
            run: id.clone(),
            kind: applied.kind(),
            name: applied.name.clone(),
            task: applied.spec.task().clone(),
            readiness: WorkloadRecord::readiness(&applied.spec),
            workload_ref: Some(applied.workload_ref(replica)),
            driver: applied.spec.driver().cloned(),
            volumes,
            allocated: Default::default(),
            attach: Vec::new(),
            port_address: applied.uses_port_address.then_some(self.setting.port_address),
            desired: DesiredState::Wait,
        };
        let not_before = now.at + restart::backoff(applied.spec.restart(), past.failures, &mut self.rng);
        let ((needs, peers), run) =
            (self.sort_needs(applied.spec.needs()), RunRecord::new(now, assignment, self.next_seq));
        self.track(now, RunRecord { replica, needs, peers, not_before, past, ..run }, None);
        slot.push(id);
    }
}

pub(super) fn replaced() -> StopReason {
    StopCode::Replaced.because("replaced by a new definition")
}
