//! Judges a definition that is new. It is proven once all its runs have settled, or as a job has succeeded. If it
//! fails before that, the last proven one is put back, and is rolled out like any other.

use super::records::{FailedRollout, LastStable};
use super::slots::{Slots, replaced};
use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::clock::{Now, Roughly};
use crate::model::{Kind, RunId, Stage, StopCode, StopReason, WaitCode};
use crate::spec::{Name, reachable};

/// One failure can be bad luck.
const FAILURES_MAX: u32 = 2;

pub(super) enum Verdict {
    Proven,
    /// With why, and the run that shows it.
    Failed(String, Option<RunId>),
}

impl WorkloadRecord {
    /// The present definition becomes the one to go back to, unless an earlier one is better known.
    pub(super) fn put_on_trial(&mut self, seems_to_work: bool) {
        if self.is_stable || seems_to_work {
            self.fallback = Some(LastStable {
                spec: self.spec.clone(),
                generation: self.generation,
                uses_port_address: self.uses_port_address,
            });
        }
        (self.is_stable, self.setback) = (false, None);
    }
}

impl Core {
    /// A first definition that has started and never failed is better to go back to than none.
    pub(super) fn seems_to_work(&self, applied: &WorkloadRecord) -> bool {
        let mut own = self
            .runs
            .values()
            .filter(|run| run.kind() != Kind::Task && *run.name() == applied.name && applied.matches(&run.run));
        let has_started = own.clone().any(|run| run.is_live() && run.report.started_at.is_some());
        let is_first = applied.fallback.is_none() && applied.kind() != Kind::Job;
        is_first && has_started && !own.any(|run| run.has_failed() || run.run.past.failures > 0)
    }

    /// Says whether any was proven or rolled back.
    pub(super) fn judge(
        &mut self,
        now: Now,
        verdict: fn(&mut Core, Now, &WorkloadRecord, &Slots) -> Option<Verdict>,
    ) -> bool {
        let is_calm = self.host.drain.is_none() && self.docker_error.is_none();
        self.calm_since = is_calm.then(|| self.calm_since.unwrap_or(now.at));
        let on_trial: Vec<_> = self.workloads.values().filter(|applied| !applied.is_stable).cloned().collect();
        let (all, mut has_news) = (if on_trial.is_empty() { Default::default() } else { self.slots() }, false);
        for applied in on_trial {
            match verdict(self, now, &applied, &all[&applied.name]) {
                Some(Verdict::Proven) => {
                    self.workloads
                        .insert(applied.name.clone(), WorkloadRecord { is_stable: true, fallback: None, ..applied });
                    has_news = true;
                }
                Some(Verdict::Failed(reason, run)) => has_news |= self.roll_back(now, applied, reason, run),
                None => {}
            }
        }
        has_news
    }

    /// The verdict of the runs that have ended.
    pub(super) fn failure(&mut self, _: Now, applied: &WorkloadRecord, slots: &Slots) -> Option<Verdict> {
        let ended = slots.range(..applied.spec.count()).filter_map(|(_, slot)| {
            let last = self.newest(slot, |run| run.has_ended() && applied.matches(&run.run))?;
            Some((last, self.verdict(applied, slot).is_none())).filter(|_| !last.run.forgiven)
        });
        for (last, is_given_up) in ended {
            if last.has_succeeded() && (is_given_up || applied.kind() == Kind::Job) {
                return Some(Verdict::Proven);
            }
            let Some(why) = last.report.stop_reason.as_ref().filter(|_| last.has_failed()) else { continue };
            let had_its_time = matches!(why.code, StopCode::Unhealthy | StopCode::StartTimeout)
                && last.report.ending.is_some_and(|ending| ending.ready_for.is_zero());
            if is_given_up || had_its_time || last.run.past.failures + 1 >= FAILURES_MAX {
                return Some(Verdict::Failed(why.message.clone(), Some(last.id().clone())));
            }
        }
        let failed = if applied.spec.needs().is_empty() { Default::default() } else { self.failed_jobs() };
        let job = applied.spec.needs().iter().find(|need| failed.contains(need))?;
        Some(Verdict::Failed(format!("job {job}, which it needs, has failed"), None))
    }

    /// The verdict of time on the others.
    pub(super) fn delay(&mut self, now: Now, applied: &WorkloadRecord, slots: &Slots) -> Option<Verdict> {
        let calm_since = self.calm_since.filter(|_| applied.kind() != Kind::Job && applied.spec.count() > 0)?;
        let timeout = applied.spec.rollout().timeout_for(applied.spec.task());
        let (mut settled_at, mut first_due) = (Some(now.at), None);
        for slot in slots.range(..applied.spec.count()).map(|(_, slot)| slot) {
            let new = self.newest(slot, |run| applied.counts_on(run));
            settled_at = settled_at.zip(new.and_then(|new| applied.settles_at(new))).map(|(all, one)| all.max(one));
            let makes_room = self.newest(slot, |run| run.is_live() && run.is_leaving()).is_some();
            let Some((new, why)) = new.filter(|_| !makes_room).and_then(|new| Some((new, own_delay(new)?))) else {
                continue;
            };
            let due = new.run.since.max(calm_since) + timeout;
            if due <= now.at {
                let reason = format!("it was not ready within its rollout.timeout of {}: {why}", Roughly(timeout));
                return Some(Verdict::Failed(reason, Some(new.id().clone())));
            }
            first_due = Some(first_due.map_or(due, |first| due.min(first)));
        }
        first_due.into_iter().for_each(|due| self.wake_by(now, due));
        self.has_come(now, settled_at?).then_some(Verdict::Proven)
    }

    /// Says whether it did.
    fn roll_back(&mut self, now: Now, applied: WorkloadRecord, reason: String, run: Option<RunId>) -> bool {
        let may = applied.spec.rollout().rollback && !applied.is_being_removed();
        let Some(LastStable { mut spec, generation, uses_port_address }) = applied.fallback.clone().filter(|_| may)
        else {
            return false;
        };
        // The others have moved on: one may be gone, or have come to need this one.
        let graph = self.need_graph();
        spec.retain_needs(|need| {
            self.workloads.get(need).is_some_and(|other| !other.is_being_removed())
                && !reachable(&graph, [need]).contains(&applied.name)
        });
        let said = StopReason::without_quote(&reason).replace(char::is_control, " ");
        tracing::warn!("{} is rolled back: {said}", applied.label());
        self.forgive(&applied.name);
        // No task of the rejected definition starts from here on.
        let is_rejected =
            |run: &TrackedRun| run.kind() != Kind::Task && *run.name() == applied.name && applied.matches(&run.run);
        for id in self.select(|run| is_rejected(run) && run.report.stage < Stage::Running && !run.report.status_unknown)
        {
            self.tracked(&id).stop(now, replaced());
        }
        let setback = Some(FailedRollout { rejected: applied.spec.clone(), at: now.wall, reason, run });
        let back =
            WorkloadRecord { spec, generation, uses_port_address, is_stable: true, fallback: None, setback, ..applied };
        self.workloads.insert(back.name.clone(), back);
        true
    }

    /// Nothing that has ended counts for or against what comes next.
    pub(super) fn forgive(&mut self, name: &Name) {
        let own = self.runs.values_mut().filter(|run| run.kind() != Kind::Task && run.name() == name);
        own.for_each(|tracked| tracked.run.forgiven |= tracked.has_ended());
    }
}

/// What keeps the run from being ready, unless that is no fault of its definition, or has a deadline of its own.
fn own_delay(tracked: &TrackedRun) -> Option<&str> {
    use WaitCode::{Capability, Dependency, Health, Interface, Listening, Port, Probe, Room};
    let waiting = tracked.waiting().filter(|_| !tracked.is_serving() && !tracked.report.status_unknown)?;
    let is_own = matches!(waiting.code, Capability | Dependency | Health | Interface | Listening | Port | Probe | Room);
    is_own.then_some(&waiting.message)
}
