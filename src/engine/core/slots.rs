//! Keeps each daemon and service as it was applied: fills its slots, replaces what is outdated, stops what is not
//! wanted.

use std::collections::BTreeMap;

use super::records::Past;
use super::volumes::Volume;
use super::{Applied, Core, Run, Tracked, restart};
use crate::clock::Now;
use crate::protocol::{Kind, Order, RunId, Stage, StopCode, StopReason, WaitCode, Want};
use crate::spec::{Name, listed};

/// The runs of one slot, oldest first.
pub(super) type Slot = Vec<RunId>;
/// A workload's slots, by replica.
pub(super) type Slots = BTreeMap<u32, Slot>;

impl Core {
    /// Every slot that has a run or should have one.
    pub(super) fn slots(&self) -> BTreeMap<Name, Slots> {
        let empty = |applied: &Applied| (0..applied.spec.count()).map(|replica| (replica, Slot::new())).collect();
        let mut all: BTreeMap<_, Slots> =
            self.workloads.values().map(|each| (each.name.clone(), empty(each))).collect();
        for id in self.select(|tracked| tracked.kind() != Kind::Task) {
            let tracked = &self.runs[&id];
            all.entry(tracked.name().clone()).or_default().entry(tracked.run.replica).or_default().push(id);
        }
        all
    }

    /// The newest run in the slot of which `is` holds.
    pub(super) fn newest(&self, slot: &Slot, is: impl Fn(&Tracked) -> bool) -> Option<&Tracked> {
        slot.iter().rev().map(|id| &self.runs[id]).find(|tracked| is(tracked))
    }

    pub(super) fn tend_workloads(&mut self, now: Now) {
        let mut all = self.slots();
        let in_use = self.daemons_in_use(now);
        let mut workloads: Vec<_> = self.workloads.values().cloned().collect();
        // Daemons first, so that their runs are ahead of every task that is issued with them.
        workloads.sort_by_key(Applied::kind);
        for applied in &workloads {
            let slots = all.entry(applied.name.clone()).or_default();
            let dismissal = self.held(applied, slots).or_else(|| self.drained(applied, slots, in_use.as_ref()));
            for (replica, slot) in slots.iter_mut() {
                let surplus = *replica >= applied.spec.count();
                let surplus = surplus.then(|| StopCode::ScaledDown.because("the service was scaled down"));
                match dismissal.clone().or(surplus) {
                    Some(reason) => slot.iter().for_each(|id| self.tracked(id).stop(now, reason.clone())),
                    None => self.fill(now, applied, *replica, slot),
                }
            }
        }
        if !self.is_frozen() {
            workloads
                .iter()
                .for_each(|applied| self.replace(now, applied, all.entry(applied.name.clone()).or_default()));
        }
    }

    /// Why the workload is to stop, if the user has stopped it and those that were to go first have gone.
    fn held(&mut self, applied: &Applied, slots: &Slots) -> Option<StopReason> {
        let hold = applied.hold.as_ref()?;
        let users: Vec<_> =
            hold.after.iter().filter_map(|id| self.runs.get(id)).filter(|user| user.is_live()).collect();
        let volumes = self.volumes_on(applied).filter(|_| hold.after_volumes).map(Volume::label);
        let users = listed(users.into_iter().map(Tracked::label).chain(volumes));
        if users.is_empty() {
            return Some(StopCode::Requested.because(if hold.remove {
                "removed by request"
            } else {
                "stopped by request"
            }));
        }
        self.stops_after(slots, &users);
        None
    }

    /// Shows on a daemon that it is to stop, and what it waits for.
    pub(super) fn stops_after(&mut self, slots: &Slots, users: &str) {
        for id in slots.values().flatten() {
            let tracked = self.tracked(id);
            tracked.waiting = tracked.is_live().then(|| WaitCode::Users.because(format!("stops after {users}")));
        }
    }

    /// Sees that a slot has a run, present or to come, that is worth having.
    fn fill(&mut self, now: Now, applied: &Applied, replica: u32, slot: &mut Slot) {
        let frozen = self.is_frozen();
        for id in slot.iter() {
            let tracked = self.tracked(id);
            if applied.matches(&tracked.run) && !tracked.has_ended() {
                applied.spec.needs().clone_into(&mut tracked.run.needs);
            } else if tracked.is_pending() {
                tracked.stop(now, replaced());
            }
            if let Some(complaint) = tracked.report.complaint.clone().filter(|_| !frozen) {
                tracked.stop(now, StopCode::Unhealthy.because(format!("container {complaint}")));
            }
        }
        if self.newest(slot, |tracked| tracked.is_live() || tracked.is_pending()).is_none() {
            self.issue(now, applied, replica, slot);
        }
    }

    /// Replaces outdated runs, one slot at a time. The new run pulls its images and waits for its daemons while the
    /// old one serves. Only then is the old one stopped, and the new one is admitted once it has exited.
    fn replace(&mut self, now: Now, applied: &Applied, slots: &mut Slots) {
        let is_outdated =
            |tracked: &Tracked| tracked.is_live() && !tracked.is_leaving() && !applied.matches(&tracked.run);
        let is_changing = |tracked: &Tracked| !tracked.has_ended() && !tracked.is_serving() && !is_outdated(tracked);
        let mut one_is_changing = slots.values().any(|slot| self.newest(slot, is_changing).is_some());
        if applied.spec.driver().is_some_and(|csi| csi.hold_upgrade) && self.holds_upgrade(applied, slots) {
            return;
        }
        for (replica, slot) in slots {
            if applied.spec.overlaps() {
                self.hand_over(now, applied, slot);
                continue;
            }
            let Some(old) = self.newest(slot, is_outdated) else { continue };
            match self.newest(slot, Tracked::is_pending) {
                // One that is seen not to serve need not wait its turn.
                None if !one_is_changing || !(old.report.ready || old.report.unseen) => {
                    self.issue(now, applied, *replica, slot);
                    one_is_changing = true;
                }
                Some(new) if new.report.stage == Stage::Prepared && self.gates().shut_to(&new.run).is_none() => {
                    let old = old.id().clone();
                    self.tracked(&old).stop(now, replaced());
                }
                _ => {}
            }
        }
    }

    /// Whether an outdated driver has volumes whose mounts would die with it.
    fn holds_upgrade(&mut self, applied: &Applied, slots: &Slots) -> bool {
        let volumes = listed(self.volumes_on(applied).map(Volume::label));
        let old =
            slots.values().find_map(|slot| self.newest(slot, |run| run.is_serving() && !applied.matches(&run.run)));
        let Some(old) = old.filter(|_| !volumes.is_empty()).map(|old| old.id().clone()) else { return false };
        self.tracked(&old).waiting =
            Some(WaitCode::Users.because(format!("is replaced when it is done with {volumes}")));
        true
    }

    /// Replaces a daemon that may overlap. Of its outdated runs, only the newest that serves stays, and only until a
    /// newer one does.
    fn hand_over(&mut self, now: Now, applied: &Applied, slot: &mut Slot) {
        let is_staying = |tracked: &Tracked| tracked.is_live() && !tracked.is_leaving();
        let keeper = self.newest(slot, |tracked| {
            is_staying(tracked) && (tracked.report.ready || (tracked.report.unseen && !applied.matches(&tracked.run)))
        });
        let keeper = keeper.map(|keeper| keeper.id().clone());
        let is_outdated = |tracked: &Tracked| is_staying(tracked) && !applied.matches(&tracked.run);
        if self.newest(slot, is_outdated).is_none() {
            return;
        }
        if self.newest(slot, |tracked| !tracked.has_ended() && applied.matches(&tracked.run)).is_none() {
            self.issue(now, applied, 0, slot);
        }
        for id in slot.iter().filter(|id| Some(*id) != keeper.as_ref()) {
            if is_outdated(&self.runs[id]) {
                self.tracked(id).stop(now, replaced());
            }
        }
    }

    /// The past that the slot's next run inherits, or `None` if its restart policy wants no next run.
    pub(super) fn verdict(&self, applied: &Applied, slot: &Slot) -> Option<Past> {
        let Some(last) = self.newest(slot, |tracked| applied.matches(&tracked.run)) else {
            return Some(Past::default());
        };
        let failed = last.has_ended() && last.report.stop_reason.as_ref().is_some_and(|why| why.code.is_own_doing());
        if failed && !last.run.forgiven {
            restart::after_failure(applied.spec.restart(), &last.run.past, &last.report)
        } else {
            Some(Past { restarts: last.run.past.restarts, ..Past::default() })
        }
    }

    fn issue(&mut self, now: Now, applied: &Applied, replica: u32, slot: &mut Slot) {
        let Some(past) = self.verdict(applied, slot).filter(|_| !applied.is_incomplete) else { return };
        let is_replacement = self.newest(slot, Tracked::is_live).is_some();
        let volumes = self.bind(applied.spec.task(), applied.spec.volumes());
        let Some(volumes) = volumes.filter(|_| is_replacement || !self.is_dormant(applied)) else { return };
        // A daemon keeps its id for life. A service's next task is a new task, as in ECS.
        let id = match slot.last().filter(|_| applied.kind() == Kind::Daemon) {
            Some(last) => RunId { task: last.task.clone(), attempt: last.attempt + 1 },
            None => self.new_task(),
        };
        let order = Order {
            run: id.clone(),
            kind: applied.kind(),
            name: applied.name.clone(),
            task: applied.spec.task().clone(),
            readiness: applied.readiness(),
            origin: Some(applied.origin(replica)),
            driver: applied.spec.driver().cloned(),
            volumes,
            grant: Default::default(),
            want: Want::Wait,
        };
        let not_before = now.at + restart::backoff(applied.spec.restart(), past.failures, &mut self.rng);
        let run = Run::new(now, order, self.next_seq, applied.spec.needs().to_vec());
        self.track(now, Run { replica, not_before, past, ..run }, None);
        slot.push(id);
    }
}

fn replaced() -> StopReason {
    StopCode::Replaced.because("replaced by a new definition")
}
