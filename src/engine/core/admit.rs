//! Lets pending runs go: first to fetch their images, then to run. Daemons go first, then tasks, oldest first.
//!
//! A task that does not fit lets later ones pass, so it blocks nobody. If it comes to be kept out by nothing but
//! tasks that passed it, it claims its room, so it does not starve. And as those tasks may never end, the claim is
//! lifted for whoever is waiting after 10 s, 20 s, 40 s and so on, so it blocks nobody for ever.

use std::collections::BTreeSet;
use std::time::Duration;

use super::drain::Network;
use super::needs::Gates;
use super::rooms::{Reservations, Shortage};
use super::{Core, TrackedRun};
use crate::base::clock::{Moment, Now};
use crate::model::{DesiredState, Kind, RunId, Stage, WaitCode, Waiting};
use crate::spec::{Name, Resources};

/// How long tasks hold back for a daemon that they do not need, so that it is still the first to start.
const HEAD_START: Duration = Duration::from_secs(2);
/// Tasks are waiting to hand over their last lines, so during a drain a daemon backs off no longer than this.
const DRAIN_BACKOFF: Duration = Duration::from_secs(1);
const FIRST_LIFT: Duration = Duration::from_secs(10);

/// The room that a task which was passed keeps free for itself.
struct Claim {
    holder: String,
    room: Resources,
    /// Tasks that were in line by then are not bound by it.
    lifted_at: Option<Moment>,
}

impl Core {
    pub(super) fn admit(&mut self, now: Now) {
        for id in self.select(|tracked| tracked.is_pending() && tracked.run.assignment.desired == DesiredState::Wait) {
            self.end_backoff(now, &id);
        }
        if let Some(complaint) = self.survey.complaint() {
            let prepared = self.runs.values_mut().filter(|tracked| is_prepared(tracked));
            prepared.for_each(|tracked| tracked.waiting = Some(WaitCode::Store.because(&complaint)));
        }
        // A container that joined the network while it is being removed might find it gone when it starts.
        if self.survey.is_clear() && self.network != Network::Removing {
            let gates = self.gates();
            self.admit_daemons(now, &gates);
            self.admit_tasks(now, &gates);
        }
    }

    fn end_backoff(&mut self, now: Now, id: &RunId) {
        let run = &self.runs[id].run;
        let until =
            if self.host.drain.is_some() { run.not_before.min(run.since + DRAIN_BACKOFF) } else { run.not_before };
        let message = run.past.last_failure.as_ref().map(|failure| format!("backing off: {}", failure.message));
        if self.has_come(now, until) {
            self.tracked(id).desired(now, DesiredState::Prepare);
        } else {
            let waiting = WaitCode::Backoff.because(message.unwrap_or_default()).until(now.wall_at(until));
            self.tracked(id).waiting = Some(waiting);
        }
    }

    fn occupied_slots(&self) -> BTreeSet<(Name, u32)> {
        let in_slots = self.live().filter(|tracked| tracked.kind() != Kind::Task);
        in_slots.map(|tracked| (tracked.name().clone(), tracked.run.replica)).collect()
    }

    fn admit_daemons(&mut self, now: Now, gates: &Gates) {
        let occupied = self.occupied_slots();
        for id in self.select(|tracked| tracked.is_daemon() && is_prepared(tracked)) {
            // Its room is reserved, so this matters only if the capacity has shrunk or its last holder is leaving.
            let (in_use, daemon) = (Reservations::default().with(self.live()), &self.runs[&id]);
            let turn = out_of_turn(daemon, gates, &occupied, self.may_overlap(daemon));
            let waiting = turn.or_else(|| self.lacks_room(&in_use, daemon));
            self.decide(now, &id, waiting);
        }
    }

    /// A declared handover from one outdated run.
    fn may_overlap(&self, daemon: &TrackedRun) -> bool {
        let live: Vec<_> = self.live().filter(|other| other.is_daemon() && other.name() == daemon.name()).collect();
        let applied = self.workloads.get(daemon.name()).filter(|applied| applied.spec.overlaps());
        matches!((applied, &live[..]), (Some(applied), [old]) if !applied.matches(&old.run)) && !self.is_frozen()
    }

    fn admit_tasks(&mut self, now: Now, gates: &Gates) {
        if !self.runs.values().any(|tracked| !tracked.is_daemon() && is_prepared(tracked)) {
            return;
        }
        let (occupied, head_start, mut surge) = (self.occupied_slots(), self.head_start(now), self.surge());
        let (mut taken, mut taken_by_elders) = (self.holdings(), self.daemon_holdings().room);
        let mut claim: Option<Claim> = None;
        for id in self.select(|tracked| !tracked.is_daemon() && (tracked.is_live() || is_prepared(tracked))) {
            let task = &self.runs[&id];
            if !task.is_live() {
                let turn = out_of_turn(task, gates, &occupied, surge.allows(task))
                    .or_else(|| self.lacks_volume(task))
                    .or_else(|| head_start.clone());
                let room = self.lacks_room(&taken, task);
                let claimed = claim.as_ref().and_then(|claim| self.yields_to(claim, &taken.room, task));
                let was_passed = Shortage::find(self.setting.capacity, &taken_by_elders, &task.room).is_none();
                if claim.is_none() && turn.is_none() && room.is_some() && was_passed {
                    claim = Some(self.claim(now, &id));
                }
                if !self.decide(now, &id, turn.or(room).or(claimed)) {
                    continue;
                }
                surge.take(&self.runs[&id]);
                taken.add(self.runs[&id].label(), &self.runs[&id].room);
            }
            taken_by_elders.add(&self.runs[&id].room);
        }
    }

    /// Admits the run unless it has something to wait for. Says whether it did.
    fn decide(&mut self, now: Now, id: &RunId, waiting: Option<Waiting>) -> bool {
        let waiting = waiting.or_else(|| self.other_writer(&self.runs[id]));
        let granted = waiting.map_or_else(|| self.allocated(&self.runs[id]), Err);
        let (admitted, tracked) = (granted.is_ok(), self.tracked(id));
        tracked.waiting = granted.as_ref().err().cloned();
        if let Ok(allocated) = granted {
            (tracked.run.admitted, tracked.run.assignment.allocated) = (true, allocated);
            // With volumes, that comes when they are published.
            if tracked.run.assignment.volumes.is_empty() {
                tracked.desired(now, DesiredState::Run);
            }
            self.network = Network::MayExist;
        }
        admitted
    }

    fn lacks_room(&self, taken: &Reservations, tracked: &TrackedRun) -> Option<Waiting> {
        let shortage = Shortage::find(self.setting.capacity, &taken.room, &tracked.room)?;
        let incapable = self.incapable(&tracked.run.assignment.task, None).map(|why| WaitCode::Capability.because(why));
        incapable.or_else(|| Some(shortage.code().because(taken.explain(shortage))))
    }

    fn claim(&mut self, now: Now, id: &RunId) -> Claim {
        let task = &self.runs[id];
        let mut claim = Claim { holder: task.label(), room: task.room.clone(), lifted_at: None };
        let (since, mut span) = (task.run.since, FIRST_LIFT);
        while self.has_come(now, since + span) {
            (claim.lifted_at, span) = (Some(since + span), span * 2);
        }
        claim
    }

    fn yields_to(&self, claim: &Claim, taken: &Resources, task: &TrackedRun) -> Option<Waiting> {
        let mut taken = taken.clone();
        taken.add(&claim.room);
        let shortage = Shortage::find(self.setting.capacity, &taken, &task.room)?;
        let message = format!("room is being kept for {}, which has waited longer", claim.holder);
        (claim.lifted_at < Some(task.run.since)).then(|| shortage.code().because(message))
    }

    /// A daemon that is about to start for the first time, and is worth a moment's wait.
    fn head_start(&mut self, now: Now) -> Option<Waiting> {
        let occupied = self.occupied_slots();
        let is_about_to_start = |daemon: &&TrackedRun| {
            let is_next = daemon.is_live() || (daemon.is_pending() && !occupied.contains(&(daemon.name().clone(), 0)));
            daemon.is_daemon() && is_next && daemon.run.past.failures == 0 && daemon.report.stage < Stage::Running
        };
        let daemon = self.runs.values().filter(is_about_to_start).max_by_key(|daemon| daemon.run.since)?;
        let (message, until) = (format!("letting {} start first", daemon.label()), daemon.run.since + HEAD_START);
        (!self.has_come(now, until)).then(|| WaitCode::Daemon.because(message).until(now.wall_at(until)))
    }
}

fn is_prepared(tracked: &TrackedRun) -> bool {
    tracked.is_pending()
        && tracked.run.assignment.desired == DesiredState::Prepare
        && tracked.report.stage == Stage::Prepared
}

fn out_of_turn(
    tracked: &TrackedRun,
    gates: &Gates,
    occupied: &BTreeSet<(Name, u32)>,
    may_join: bool,
) -> Option<Waiting> {
    let is_occupied = tracked.kind() != Kind::Task && occupied.contains(&(tracked.name().clone(), tracked.run.replica));
    let predecessor = || WaitCode::Predecessor.because("waiting for what it replaces to exit");
    gates.shut_to(&tracked.run).or_else(|| (is_occupied && !may_join).then(predecessor))
}
