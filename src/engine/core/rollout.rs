//! Replaces outdated runs. A new run pulls its images and waits for what it needs while the old one serves.
//!
//! A daemon's old run then exits before the new one starts, unless the two may overlap. A service's new task starts
//! beside the old one if its bounds and the host allow, and the old one goes when the new one has settled:
//!
//! ```text
//!  issue ─► prepared ─┬─ may surge ─► starts ─► ready ─► settled ─► the old one is stopped
//!                     └─ may not ───► the old one is stopped, if enough stay healthy ─► it has exited ─► starts
//! ```
//!
//! A job that is running is left to finish.

use std::collections::{BTreeMap, BTreeSet};

use super::rooms::Shortage;
use super::slots::{Slot, Slots, replaced};
use super::volumes::Volume;
use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::clock::{Moment, Now};
use crate::base::text::listed;
use crate::model::{DesiredState, Kind, RunId, Stage, WaitCode};
use crate::spec::{Name, Problem, Resources, Update};

/// For each service in mid-rollout, how many more of its tasks may start beside an old one, and in which slots.
pub(super) struct Surge(BTreeMap<Name, (usize, BTreeSet<u32>)>);

impl Surge {
    pub fn allows(&self, new: &TrackedRun) -> bool {
        self.0.get(new.name()).is_some_and(|(left, slots)| *left > 0 && slots.contains(&new.run.replica))
    }

    pub fn take(&mut self, new: &TrackedRun) {
        if self.allows(new) {
            self.0.entry(new.name().clone()).and_modify(|(left, _)| *left -= 1);
        }
    }
}

impl WorkloadRecord {
    pub(super) fn has_outdated(&self, tracked: &TrackedRun) -> bool {
        tracked.is_staying() && !self.matches(&tracked.run)
    }

    /// Whether the run is, or is to be, what was asked for.
    pub(super) fn counts_on(&self, tracked: &TrackedRun) -> bool {
        (tracked.is_pending() || tracked.is_staying()) && self.matches(&tracked.run)
    }

    /// When a run of this definition that serves will have done so for long enough.
    pub(super) fn settles_at(&self, tracked: &TrackedRun) -> Option<Moment> {
        (tracked.is_serving() && self.matches(&tracked.run)).then(|| tracked.ready_at + self.spec.rollout().settle)
    }

    fn has_settled(&self, now: Now, tracked: &TrackedRun) -> bool {
        self.settles_at(tracked).is_some_and(|at| at <= now.at)
    }
}

impl Core {
    pub(super) fn replace(&mut self, now: Now, applied: &WorkloadRecord, slots: &mut Slots) {
        if !slots.values().any(|slot| self.newest(slot, |run| applied.has_outdated(run)).is_some()) {
            return;
        }
        match applied.kind() {
            Kind::Service => self.take_a_step(now, applied, slots),
            Kind::Daemon if self.holds_upgrade(applied, slots) => {}
            Kind::Daemon if applied.spec.overlaps() => self.hand_over(now, applied, slots.entry(0).or_default()),
            Kind::Daemon => self.take_over(now, applied, slots.entry(0).or_default()),
            Kind::Job | Kind::Task => {}
        }
    }

    fn take_over(&mut self, now: Now, applied: &WorkloadRecord, slot: &mut Slot) {
        let is_due = |new: &TrackedRun| {
            new.is_live() || (new.report.stage == Stage::Prepared && self.gates().shut_to(&new.run).is_none())
        };
        match self.newest(slot, |run| applied.counts_on(run)).map(is_due) {
            None => self.issue(now, applied, 0, slot),
            Some(true) => self.stop_outdated(now, applied, slot, None),
            Some(false) => {}
        }
    }

    /// Of a daemon's outdated runs, only the newest that serves stays, and only until the present one does.
    fn hand_over(&mut self, now: Now, applied: &WorkloadRecord, slot: &mut Slot) {
        let present = self.newest(slot, |run| run.is_serving() && applied.matches(&run.run));
        let old = self.newest(slot, |run| applied.has_outdated(run) && (run.report.ready || run.report.status_unknown));
        let keeper = present.or(old).map(|keeper| keeper.id().clone());
        if self.newest(slot, |run| !run.has_ended() && applied.matches(&run.run)).is_none() {
            self.issue(now, applied, 0, slot);
        }
        self.stop_outdated(now, applied, slot, keeper.as_ref());
    }

    fn stop_outdated(&mut self, now: Now, applied: &WorkloadRecord, slot: &Slot, keeper: Option<&RunId>) {
        for id in slot.iter().filter(|id| Some(*id) != keeper) {
            if applied.has_outdated(&self.runs[id]) {
                self.tracked(id).stop(now, replaced());
            }
        }
    }

    /// Whether an outdated driver has asked to stay while it has volumes, whose mounts would die with it.
    fn holds_upgrade(&mut self, applied: &WorkloadRecord, slots: &Slots) -> bool {
        let holds = applied.spec.driver().is_some_and(|csi| csi.hold_upgrade);
        let volumes = listed(self.volumes_on(applied).map(Volume::label));
        let old =
            slots.values().find_map(|slot| self.newest(slot, |run| run.is_serving() && !applied.matches(&run.run)));
        let Some(old) = old.filter(|_| holds && !volumes.is_empty()).map(|old| old.id().clone()) else { return false };
        self.tracked(&old).waiting =
            Some(WaitCode::Users.because(format!("is replaced when it is done with {volumes}")));
        true
    }

    /// One task goes first. After that, as many are on trial at a time as have passed it: 1, 1, 2, 4 and so on.
    fn take_a_step(&mut self, now: Now, applied: &WorkloadRecord, slots: &mut Slots) {
        // A new task that has failed is judged once it has exited, and no other follows it before that.
        if slots.values().any(|slot| self.newest(slot, |run| is_failing(run) && applied.matches(&run.run)).is_some()) {
            return;
        }
        let new = slots.values().filter_map(|slot| self.newest(slot, |run| applied.counts_on(run)));
        let (settled, on_trial): (Vec<_>, Vec<_>) = new.partition(|new| applied.has_settled(now, new));
        let mut places = settled.len().max(1).saturating_sub(on_trial.len());
        for (replica, slot) in slots {
            let has_successor = self.newest(slot, |run| applied.counts_on(run)).is_some();
            let Some(old) = self.newest(slot, |run| applied.has_outdated(run)).filter(|_| !has_successor) else {
                continue;
            };
            if places > 0 || is_down(old) {
                places = places.saturating_sub(1);
                self.issue(now, applied, *replica, slot);
            }
        }
    }

    /// Notes the runs that have been ready for long enough. One that an earlier agent had proven does not start over.
    pub(super) fn note_settled(&mut self, now: Now) {
        for id in self.select(|tracked| tracked.is_settling) {
            let tracked = &self.runs[&id];
            let applied =
                self.workloads.get(tracked.name()).filter(|_| matches!(tracked.kind(), Kind::Daemon | Kind::Service));
            let was_proven = |it: &WorkloadRecord| {
                it.is_stable && tracked.run.since < self.restored_at && tracked.run.past.failures == 0
            };
            let settles_at = applied.filter(|it| !was_proven(it)).and_then(|it| it.settles_at(tracked));
            self.tracked(&id).is_settling = settles_at.is_some_and(|at| !self.has_come(now, at));
        }
    }

    /// The services that have an outdated task, each with its slots.
    fn services_in_rollout(&self) -> Vec<(&WorkloadRecord, Slots)> {
        let is_outdated = |run: &&TrackedRun| self.workloads.get(run.name()).is_some_and(|it| !it.matches(&run.run));
        let outdated = self.live().filter(|run| run.kind() == Kind::Service).filter(is_outdated);
        let names: BTreeSet<_> = outdated.map(TrackedRun::name).collect();
        let all = if names.is_empty() { BTreeMap::new() } else { self.slots() };
        all.into_iter()
            .filter(|(name, _)| names.contains(name))
            .map(|(it, slots)| (&self.workloads[&it], slots))
            .collect()
    }

    pub(super) fn surge(&self) -> Surge {
        let of = |(applied, slots): (&WorkloadRecord, Slots)| {
            let count = applied.spec.count();
            let (mut left, mut open) = (applied.spec.bounds().surge(count), BTreeSet::new());
            for (replica, slot) in slots {
                let live: Vec<_> = slot.iter().map(|id| &self.runs[id]).filter(|run| run.is_live()).collect();
                left = left.saturating_sub(live.len().saturating_sub(usize::from(replica < count)));
                let may_stay = |old: &&TrackedRun| !applied.counts_on(old) && self.exclusive(applied, old).is_none();
                open.extend((!live.is_empty() && live.iter().all(may_stay)).then_some(replica));
            }
            (applied.name.clone(), (left, open))
        };
        Surge(self.services_in_rollout().into_iter().map(of).collect())
    }

    /// Stops the old tasks of services that can be done without. It follows admission, and so knows who is kept out.
    pub(super) fn retire(&mut self, now: Now) {
        let (mut spent, mut wakes) = (Vec::new(), Vec::new());
        for (applied, slots) in self.services_in_rollout().into_iter().filter(|_| self.host.drain.is_none()) {
            let runs = || slots.values().flatten().map(|id| &self.runs[id]);
            wakes.extend(runs().filter_map(|run| applied.settles_at(run)));
            let is_healthy =
                |run: &&TrackedRun| applied.has_settled(now, run) || (run.is_serving() && !applied.matches(&run.run));
            let mut healthy = runs().filter(is_healthy).count();
            for slot in slots.values() {
                let Some(new) = self.newest(slot, |run| applied.counts_on(run)) else { continue };
                let is_kept_out = new.is_pending() && new.waiting.as_ref().is_some_and(|why| is_for_a_place(why.code));
                let mut makes_room = self.newest(slot, |run| run.is_live() && run.is_leaving()).is_some();
                for old in slot.iter().rev().map(|id| &self.runs[id]).filter(|run| applied.has_outdated(run)) {
                    let left = healthy - usize::from(old.is_serving());
                    let is_spent = if is_down(old) {
                        new.is_live() || is_kept_out
                    } else {
                        (applied.has_settled(now, new) || (is_kept_out && !makes_room))
                            && left >= self.least_healthy(applied, old)
                    };
                    if is_spent {
                        (healthy, makes_room) = (left, true);
                        spent.push(old.id().clone());
                    }
                }
            }
        }
        spent.iter().for_each(|id| self.tracked(id).stop(now, replaced()));
        wakes.into_iter().for_each(|at| self.wake_by(now, at));
    }

    fn least_healthy(&self, applied: &WorkloadRecord, old: &TrackedRun) -> usize {
        let (count, bounds) = (applied.spec.count(), applied.spec.bounds());
        let may_dip = self.stops_first(applied, old).is_some();
        bounds.least(count).min(if may_dip { (count as usize).saturating_sub(1) } else { usize::MAX })
    }

    /// Why the old task has to go before the new one starts, although the default minimum would keep it.
    pub(super) fn stops_first(&self, applied: &WorkloadRecord, old: &TrackedRun) -> Option<String> {
        let is_ours_to_choose = applied.spec.bounds().minimum_healthy_percent.is_none();
        self.exclusive(applied, old).or_else(|| is_ours_to_choose.then(|| self.cannot_surge(applied, old)).flatten())
    }

    /// Why the old task and the new one cannot run at once, if they cannot.
    fn exclusive(&self, applied: &WorkloadRecord, old: &TrackedRun) -> Option<String> {
        let (task, held) = (applied.spec.task(), old.room.exclusives().map(|it| (it, ())).collect());
        if let Some(data) = self.guarded_data(applied, old) {
            return Some(format!("only one can write to {data}"));
        } else if applied.spec.update() == Some(Update::Replace) {
            return Some("it has `update: replace`".to_owned());
        }
        let volume = || {
            self.bind(task, applied.spec.volumes())?.into_values().find_map(|new| {
                let both = [new.read_only, old.binding(&new.volume)?.read_only];
                (!self.volumes[&new.volume].record.spec.access.allows_both(both))
                    .then(|| format!("volume {}", new.volume))
            })
        };
        let clash = Resources::of(task).exclusives().find(|wanted| wanted.holder_in(&held).is_some());
        clash.map(|it| it.to_string()).or_else(volume).map(|it| format!("only one can have {it}"))
    }

    /// Why there can be no task beyond the count, even once the one-offs have gone.
    fn cannot_surge(&self, applied: &WorkloadRecord, old: &TrackedRun) -> Option<String> {
        if applied.spec.bounds().surge(applied.spec.count()) == 0 {
            return Some("maximumPercent allows no task beyond the count".to_owned());
        }
        let mut taken = self.lasting_holdings(None);
        for service in self.workloads.values().filter(|it| it.kind() == Kind::Service && it.hold.is_none()) {
            let mut room = Resources::of(service.spec.task());
            if service.name == applied.name {
                room.cover(&old.room);
            }
            taken.add(service.label(), &room.times(service.spec.count()));
        }
        let (new, old) = (Resources::of(applied.spec.task()), &old.room);
        let (cpu, memory, gpus) = (new.cpu.min(old.cpu), new.memory.min(old.memory), new.gpus.min(old.gpus));
        let shortage = Shortage::find(
            self.setting.capacity,
            &taken.room,
            &Resources { cpu, memory, gpus, ..Resources::default() },
        )?;
        Some(format!("one more task {}", taken.explain(shortage)))
    }

    pub(super) fn outdated<'a>(&'a self, applied: &'a WorkloadRecord) -> impl Iterator<Item = &'a TrackedRun> {
        self.live().filter(|run| run.kind() != Kind::Task && *run.name() == applied.name && applied.has_outdated(run))
    }

    /// Why the service's rollout could never take a step, if it could not.
    pub(super) fn deadlock(&self, applied: &WorkloadRecord) -> Option<Problem> {
        let old = self.outdated(applied).find(|old| old.kind() == Kind::Service && old.is_serving())?;
        let why = self.cannot_surge(applied, old)?;
        (self.least_healthy(applied, old) >= applied.spec.count() as usize).then(|| {
            let message =
                format!("it keeps every task up, and {why}, so none can be replaced; lower it or leave it out");
            Problem::new("minimumHealthyPercent", message)
        })
    }
}

fn is_failing(tracked: &TrackedRun) -> bool {
    tracked.is_live() && matches!(&tracked.run.assignment.desired, DesiredState::Stop(why) if why.code.is_own_doing())
}

fn is_down(tracked: &TrackedRun) -> bool {
    !tracked.is_serving() && !tracked.report.status_unknown
}

fn is_for_a_place(code: WaitCode) -> bool {
    matches!(code, WaitCode::Predecessor | WaitCode::Room | WaitCode::Port | WaitCode::Interface | WaitCode::Volume)
}
