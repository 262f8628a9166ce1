//! The drain: every task stops, a service after those that need it. Only when the last has exited do the daemons,
//! each before those it is `after`.
//!
//! ```text
//!  drain ─► stop tasks ─┬─ all exited ──────────────────────────────► stop daemons, in order ─► drained
//!                       └─ deadline ─► kill them ─┬─ all exited ────► ┘
//!                                                 └─ 10 s more ─► stop the daemons that the rest do not need ─► stuck
//! ```
//!
//! Only the request is stored. How far it has come follows from which runs are live.

use std::collections::BTreeMap;
use std::time::Duration;

use super::needs::needs;
use super::records::DrainRecord;
use super::slots::Slots;
use super::volumes::Volume;
use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::clock::{Moment, Now};
use crate::base::text::listed;
use crate::model::{
    DesiredState, Drain, DrainCause, DrainState, DrainStatus, Kind, RequestError, StopCode, StopReason, WaitCode,
};
use crate::spec::{Name, Problem, Problems, reachable};

/// How long an exit may take to be confirmed after the kill, before it is called stuck.
const CONFIRMATION: Duration = Duration::from_secs(10);
/// After a restart of the agent, its workers get this long to find out who exited meanwhile, before anyone is killed.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const DEADLINE_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// The host's own Docker network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Network {
    MayExist,
    Removing,
    Gone,
}

/// The daemons or services that a drain must leave up for now, each with what it stays for.
pub(super) type InUse = BTreeMap<Name, String>;

impl Core {
    /// Asking again can move the deadline and take the daemons in too, but takes nothing back.
    pub fn drain(&mut self, now: Now, request: &Drain) -> Result<(), RequestError> {
        if request.deadline > Some(DEADLINE_MAX) {
            return Err(Problems::from(Problem::new("deadline", "this is more than a year; give less")).into());
        }
        let deadline = now.at + request.deadline.unwrap_or_else(|| self.longest_drain());
        let (cause, keep_daemons) = (request.cause, request.keep_daemons);
        let drain = self.host.drain.get_or_insert(DrainRecord {
            cause,
            deadline,
            keep_daemons,
            killed: Vec::new(),
            keeps_daemons_after_boot: false,
        });
        drain.cause = drain.cause.max(cause);
        let was_keeping = drain.keep_daemons || drain.keeps_daemons_after_boot;
        drain.keeps_daemons_after_boot = was_keeping && (cause == DrainCause::Shutdown || keep_daemons);
        drain.keep_daemons &= keep_daemons;
        drain.keeps_daemons_after_boot &= !drain.keep_daemons;
        if cause == DrainCause::Shutdown {
            drain.deadline = drain.deadline.min(deadline);
        } else if request.deadline.is_some() {
            drain.deadline = deadline;
        }
        Ok(())
    }

    /// A drain that is to be over within `budget`, and takes no longer than any other. Asking again gives it no more time.
    pub fn shut_down(&mut self, now: Now, budget: Duration) -> Result<(), RequestError> {
        let deadline = Some(self.drain_plan().tasks_within(budget).min(self.longest_drain()).min(DEADLINE_MAX));
        self.drain(now, &Drain { cause: DrainCause::Shutdown, deadline, keep_daemons: false })
    }

    pub fn resume(&mut self, authority: DrainCause) -> bool {
        let resumed = self.host.drain.take_if(|drain| drain.cause <= authority).is_some();
        self.workloads.values_mut().for_each(|applied| applied.is_summoned &= !resumed);
        resumed
    }

    /// The longest that an orderly drain can take.
    pub(super) fn longest_drain(&self) -> Duration {
        self.drain_plan().longest() + CONFIRMATION
    }

    /// Whether a drain forbids stopping a daemon for any reason of ours but its own turn.
    pub(super) fn is_frozen(&self) -> bool {
        self.host.drain.as_ref().is_some_and(|drain| !drain.keep_daemons || self.live().any(|run| !run.is_daemon()))
    }

    pub(super) fn drain_tasks(&mut self, now: Now) {
        let Some(deadline) = self.host.drain.as_ref().map(|drain| drain.deadline) else { return };
        let tasks = self.select(|tracked| !tracked.is_daemon() && !tracked.has_ended());
        let is_late = !tasks.is_empty() && self.has_come(now, deadline.max(self.restored_at + FIRST_LOOK));
        let (mut killed, in_use) = (Vec::new(), self.services_in_use());
        for id in tasks {
            let task = self.tracked(&id);
            if let Some(users) = in_use.get(task.name()).filter(|_| task.kind() == Kind::Service)
                && task.is_staying()
                && !is_late
            {
                task.waiting = Some(WaitCode::Users.because(format!("stops after {users}")));
                continue;
            }
            task.stop(now, drained());
            if let DesiredState::Stop(reason) = task.run.assignment.desired.clone()
                && is_late
            {
                task.desired(now, DesiredState::Kill(reason));
                killed.extend((task.is_live() && !task.has_exited()).then(|| task.label()));
            }
        }
        self.host.drain.iter_mut().for_each(|drain| drain.killed.append(&mut killed));
    }

    fn unexited(&self) -> impl Iterator<Item = &TrackedRun> {
        self.live().filter(|run| !run.has_exited())
    }

    fn services_in_use(&self) -> InUse {
        let (assignment, mut in_use) = (self.need_graph(), BTreeMap::<&Name, Vec<&TrackedRun>>::new());
        for user in self.unexited().filter(|user| !user.is_daemon()) {
            self.leans_on(&assignment, user).into_iter().for_each(|name| in_use.entry(name).or_default().push(user));
        }
        in_use.into_iter().map(|(service, users)| (service.clone(), listed(tally(users)))).collect()
    }

    /// `None` unless the daemons are being drained.
    pub(super) fn daemons_in_use(&self, now: Now) -> Option<InUse> {
        self.host.drain.as_ref().filter(|drain| !drain.keep_daemons)?;
        let (assignment, mut users) = (self.need_graph(), BTreeMap::<&Name, Vec<&TrackedRun>>::new());
        for user in self.unexited() {
            // Every daemon outlives every task, until the task is stuck. Then it holds only those that it needs.
            let holds_all = !user.is_daemon() && !self.is_stuck(now, user);
            let needed = self.daemons().filter(|daemon| holds_all || needs(&user.run, daemon));
            for daemon in reachable(&assignment, needed.map(|daemon| &daemon.name)) {
                // A daemon's run can be older than the order, and so seem to need itself.
                if !(user.is_daemon() && user.name() == daemon) {
                    users.entry(daemon).or_default().push(user);
                }
            }
        }
        let mut in_use: BTreeMap<_, _> = users.into_iter().map(|(daemon, users)| (daemon, tally(users))).collect();
        for volume in self.volumes.values().filter(|volume| volume.is_live()) {
            // Likewise every mount. One that is stuck holds only its driver.
            let is_its_driver = |daemon: &WorkloadRecord| {
                daemon.spec.driver().is_some_and(|csi| csi.plugin == volume.record.spec.driver)
            };
            let needed = self.daemons().filter(|daemon| is_its_driver(daemon) || !self.are_volumes_stuck(now));
            reachable(&assignment, needed.map(|daemon| &daemon.name))
                .into_iter()
                .for_each(|it| in_use.entry(it).or_default().push(volume.label()));
        }
        Some(in_use.into_iter().map(|(daemon, users)| (daemon.clone(), listed(users))).collect())
    }

    /// Why a daemon is to stop, if a drain has reached it. Until then it is restarted if it dies.
    pub(super) fn drained(
        &mut self,
        applied: &WorkloadRecord,
        slots: &Slots,
        in_use: Option<&InUse>,
    ) -> Option<StopReason> {
        let users = in_use.filter(|_| applied.kind() == Kind::Daemon)?.get(&applied.name);
        users.inspect(|users| self.stops_after(slots, users)).is_none().then(drained)
    }

    /// When a run that was told to go will have had all its time.
    fn stuck_at(&self, tracked: &TrackedRun) -> Option<Moment> {
        let grace = match tracked.run.assignment.desired {
            _ if tracked.has_ended() => return None,
            DesiredState::Kill(_) => Duration::ZERO,
            DesiredState::Stop(_) if tracked.is_daemon() => tracked.run.assignment.task.longest_stop(),
            _ => return None,
        };
        Some(tracked.run.since.max(self.restored_at) + grace + CONFIRMATION)
    }

    fn volumes_stuck_at(&self) -> Option<Moment> {
        let drain = self.host.drain.as_ref().filter(|_| self.volumes.values().any(Volume::is_live))?;
        Some(drain.deadline.max(self.restored_at) + CONFIRMATION)
    }

    /// A drain waits for its network to go, but not on a Docker that hangs.
    fn network_given_up_at(&self) -> Option<Moment> {
        let drain = self.host.drain.as_ref().filter(|_| self.network == Network::Removing)?;
        Some(drain.deadline.max(self.restored_at) + CONFIRMATION)
    }

    fn are_volumes_stuck(&self, now: Now) -> bool {
        self.volumes_stuck_at().is_some_and(|at| at <= now.at)
    }

    fn is_stuck(&self, now: Now, tracked: &TrackedRun) -> bool {
        self.stuck_at(tracked).is_some_and(|at| at <= now.at)
    }

    pub(super) fn mind_drain_deadlines(&mut self, now: Now) {
        let deadlines = self.runs.values().filter(|_| self.host.drain.is_some()).filter_map(|run| self.stuck_at(run));
        if let Some(next) =
            deadlines.chain(self.volumes_stuck_at()).chain(self.network_given_up_at()).filter(|at| *at > now.at).min()
        {
            self.has_come(now, next);
        }
    }

    pub(super) fn drain_status(&self, now: Now) -> Option<DrainStatus> {
        let drain = self.host.drain.as_ref()?;
        let concerned = |tracked: &&TrackedRun| !(tracked.has_ended() || (drain.keep_daemons && tracked.is_daemon()));
        let remaining: Vec<_> = self.runs.values().filter(concerned).collect();
        let is_moving = remaining.iter().any(|tracked| tracked.is_leaving() && !self.is_stuck(now, tracked));
        let is_moving = is_moving || self.volumes_stuck_at().is_some_and(|at| at > now.at);
        let volumes = self.volumes.values().filter(|volume| volume.is_live()).map(Volume::label);
        let remaining: Vec<_> = remaining.into_iter().map(TrackedRun::label).chain(volumes).collect();
        let state = match remaining.is_empty() {
            _ if is_moving || self.network_given_up_at().is_some_and(|at| at > now.at) => DrainState::Draining,
            true => DrainState::Drained,
            false => DrainState::Stuck,
        };
        Some(DrainStatus {
            state,
            cause: drain.cause,
            deadline: now.wall_at(drain.deadline),
            keep_daemons: drain.keep_daemons,
            killed: drain.killed.clone(),
            remaining,
        })
    }

    /// Whether the network is to be removed now: the host is drained, or has nothing on record at all. Once this has
    /// said so, nothing is admitted until [`Core::network_removed`].
    pub fn take_network_removal(&mut self) -> bool {
        let is_empty = self.runs.values().all(|tracked| tracked.has_ended() && self.host.drain.is_some());
        let due = is_empty && self.network == Network::MayExist;
        if due {
            self.network = Network::Removing;
            self.wake_at = self.wake_at.into_iter().chain(self.network_given_up_at()).min();
        }
        due
    }

    pub fn network_removed(&mut self) {
        self.network = Network::Gone;
    }
}

/// The tasks of one name are told as one.
fn tally(runs: Vec<&TrackedRun>) -> Vec<String> {
    let mut groups = BTreeMap::new();
    runs.into_iter().for_each(|run| groups.entry((run.kind(), run.name())).or_insert((run, 0)).1 += 1);
    let told = |(run, count): (&TrackedRun, u32)| {
        if count == 1 { run.label() } else { format!("{} ({count} tasks)", run.name()) }
    };
    groups.into_values().map(told).collect()
}

fn drained() -> StopReason {
    StopCode::Drained.because("the host was drained")
}
