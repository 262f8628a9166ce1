//! Every decision that the engine makes. It reads no clock and does no I/O.
//!
//! Requests and reports only change facts. [`Core::reconcile`] then works out from the facts alone what each run's
//! order should be, so the answer is the same however those facts came about, be it by a restart of the agent.
//!
//! A daemon or a job has one *slot*, and a service one for each replica. The runs of a slot follow one another, and a
//! run is admitted only while no other in its slot is live, but for one that it replaces. So nothing is ever doubled.

mod admit;
mod apply;
mod changes;
mod drain;
mod drain_plan;
mod drivers;
mod grants;
mod history;
mod look;
mod needs;
mod news;
mod one_off;

mod records;
mod restart;
mod restore;
mod rollback;
mod rollout;
mod rooms;
mod shared_volumes;
mod slots;
mod stacks;
mod survey;
mod target;
mod view;
mod volume_requests;
mod volumes;
mod why;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use itertools::Itertools;

use self::drain::Network;
pub use self::records::{HostRecord, RunRecord, StackRecord, StopRequest, VolumeRecord, WorkloadRecord};
use self::survey::OrphanCheck;
use self::volumes::Volume;
use crate::base::clock::{Moment, Now};
use crate::model::{
    Assignment, BootId, Capacity, DesiredState, HostCapabilities, HostId, Kind, RunId, RunReport, Stage, StopReason,
    TaskId, Waiting,
};
use crate::spec::{DockerVolume, Name, Resources};
use crate::task::lifecycle::{Lifecycle, Progress};

/// What does not change while the agent runs.
#[derive(Clone)]
pub struct HostInfo {
    pub host_id: HostId,
    pub boot: BootId,
    pub capacity: Capacity,
    pub capabilities: Arc<HostCapabilities>,
    pub stacks_dir: Option<String>,
    pub port_address: IpAddr,
    pub seed: u64,
}

/// What the host and Docker say about the mounts of some tasks. It is found out before the core is asked.
#[derive(Default)]
pub struct MountFacts {
    /// For each path of the host, whether it is a socket or a device.
    pub is_special: BTreeMap<String, bool>,
    /// Each shared volume as it is, or `None` if there is none. One that Docker has not answered for is left out.
    pub volumes: BTreeMap<Name, Option<DockerVolume>>,
}

#[derive(Clone)]
pub struct Core {
    setting: HostInfo,
    rng: fastrand::Rng,
    host: HostRecord,
    stacks: BTreeMap<Name, StackRecord>,
    workloads: BTreeMap<Name, WorkloadRecord>,
    runs: BTreeMap<RunId, TrackedRun>,
    volumes: BTreeMap<Name, Volume>,
    /// The mounted paths that are sockets or devices.
    special_paths: BTreeSet<String>,
    next_seq: u64,
    restored_at: Moment,
    /// Since when neither a drain nor Docker has held the rollouts up.
    calm_since: Option<Moment>,
    survey: OrphanCheck,
    network: Network,
    wake_at: Option<Moment>,
    pub docker_error: Option<String>,
    pub store_error: Option<String>,
    /// Whether everything here is in the store.
    pub is_durable: bool,
}

/// A run's record, with what is known of it besides.
#[derive(Clone)]
struct TrackedRun {
    run: RunRecord,
    room: Resources,
    report: RunReport,
    /// What the engine holds it back for. Worked out anew in each pass.
    waiting: Option<Waiting>,
    /// When this agent learned of its end.
    ended_at: Moment,
    /// When it last saw it become ready.
    ready_at: Moment,
    /// It is ready, and has not been so for its `rollout.settle` yet.
    is_settling: bool,
}

impl Core {
    pub fn reconcile(&mut self, now: Now) {
        self.judge(now, Core::failure);
        self.pass(now);
        // What a run waits for is known only after a pass.
        if self.judge(now, Core::delay) {
            self.reconcile(now);
        }
    }

    fn pass(&mut self, now: Now) {
        self.wake_at = None;
        self.runs.values_mut().for_each(|tracked| tracked.waiting = None);
        self.drain_tasks(now);
        // Before the daemons are tended, because a volume that is wanted keeps its driver up.
        self.order_volumes();
        self.summon();
        self.tend_workloads(now);
        self.admit(now);
        self.retire(now);
        self.tend_users(now);
        self.order_volumes();
        self.note_settled(now);
        self.trim_history(now);
        self.mind_drain_deadlines(now);
    }

    pub fn reported(&mut self, now: Now, report: RunReport) {
        let Some(tracked) = self.runs.get_mut(&report.run) else { return };
        if !tracked.has_ended() {
            tracked.ended_at = now.at;
            match &report.stop_reason {
                Some(reason) if report.stage >= Stage::Stopped => {
                    tracing::info!(
                        "{} stopped: {}",
                        tracked.label(),
                        StopReason::without_quote(&reason.message).replace(char::is_control, " ")
                    );
                }
                _ if report.ready && !tracked.report.ready => tracing::info!("{} is ready", tracked.label()),
                _ => {}
            }
        }
        if !tracked.report.ready {
            (tracked.ready_at, tracked.is_settling) = (now.at, report.ready);
        }
        tracked.report = report;
    }

    /// The task's worker has failed, so what it last said is no longer kept up to date.
    pub fn lost_sight_of(&mut self, task: &TaskId) {
        for tracked in self.runs.values_mut().filter(|tracked| tracked.id().task == *task && tracked.is_live()) {
            (tracked.report.status_unknown, tracked.report.ready) = (true, false);
        }
    }

    /// How many runs there are, but for the one-offs that have ended: the next should not be slowed for their sake.
    pub fn size(&self) -> usize {
        self.runs.values().filter(|tracked| tracked.kind() != Kind::Task || !tracked.has_ended()).count()
    }

    /// When time alone next calls for a pass.
    pub fn wake_at(&self) -> Option<Moment> {
        self.wake_at
    }

    pub fn assignment(&self, run: &RunId) -> Option<&Assignment> {
        self.runs.get(run).map(|tracked| &tracked.run.assignment)
    }

    pub fn host_record(&self) -> &HostRecord {
        &self.host
    }

    pub fn stacks(&self) -> &BTreeMap<Name, StackRecord> {
        &self.stacks
    }

    pub fn workloads(&self) -> &BTreeMap<Name, WorkloadRecord> {
        &self.workloads
    }

    pub fn runs(&self) -> impl Iterator<Item = &RunRecord> {
        self.runs.values().map(|tracked| &tracked.run)
    }

    /// Whether `moment` has come. If it has not, there will be a pass when it does.
    fn has_come(&mut self, now: Now, moment: Moment) -> bool {
        self.wake_by(now, moment);
        moment <= now.at
    }

    fn wake_by(&mut self, now: Now, moment: Moment) {
        if moment > now.at {
            self.wake_at = Some(self.wake_at.map_or(moment, |earlier| earlier.min(moment)));
        }
    }

    fn live(&self) -> impl Iterator<Item = &TrackedRun> + Clone {
        self.runs.values().filter(|tracked| tracked.is_live())
    }

    fn oldest_first(&self, matter: impl Fn(&TrackedRun) -> bool) -> impl Iterator<Item = &TrackedRun> {
        self.runs.values().filter(|tracked| matter(tracked)).sorted_by_cached_key(|tracked| tracked.run.seq)
    }

    /// The ids of the runs that `matter`, oldest first.
    fn select(&self, matter: impl Fn(&TrackedRun) -> bool) -> Vec<RunId> {
        self.oldest_first(matter).map(|tracked| tracked.id().clone()).collect()
    }

    fn tracked(&mut self, run: &RunId) -> &mut TrackedRun {
        self.runs.get_mut(run).expect("runs are forgotten only at the end of a pass")
    }

    fn track(&mut self, now: Now, run: RunRecord, progress: Option<Progress>) {
        let report = Lifecycle::new(run.assignment.clone(), progress, self.setting.boot.clone()).report(now);
        self.next_seq = self.next_seq.max(run.seq + 1);
        let tracked = TrackedRun {
            room: Resources::of(&run.assignment.task),
            run,
            report,
            waiting: None,
            ended_at: now.at,
            ready_at: now.at,
            is_settling: false,
        };
        self.runs.insert(tracked.id().clone(), tracked);
    }

    /// The first run of a task that has never been.
    fn new_task(&mut self) -> RunId {
        loop {
            let first = RunId { task: TaskId::random(&mut self.rng), attempt: 1 };
            if self.runs.range(&first..).next().is_none_or(|(next, _)| next.task != first.task) {
                return first;
            }
        }
    }
}

impl TrackedRun {
    fn id(&self) -> &RunId {
        &self.run.assignment.run
    }

    fn name(&self) -> &Name {
        &self.run.assignment.name
    }

    fn kind(&self) -> Kind {
        self.run.assignment.kind
    }

    fn is_daemon(&self) -> bool {
        self.kind() == Kind::Daemon
    }

    /// What messages call it.
    fn label(&self) -> String {
        match self.kind() {
            Kind::Daemon => format!("daemon {}", self.name()),
            Kind::Job => format!("job {}", self.name()),
            Kind::Service | Kind::Task => format!("{} ({})", self.name(), self.id().task),
        }
    }

    fn has_ended(&self) -> bool {
        self.report.stage >= Stage::Stopped
    }

    /// None of its processes is left. It may have yet to end.
    fn has_exited(&self) -> bool {
        self.has_ended() || self.report.stopped_at.is_some()
    }

    /// It holds its room and leans on its daemons. Stopping is not stopped, and neither is unseen.
    fn is_live(&self) -> bool {
        self.run.admitted && !self.has_ended()
    }

    fn is_leaving(&self) -> bool {
        self.run.assignment.desired.is_leaving()
    }

    /// It is in line to be admitted.
    fn is_pending(&self) -> bool {
        !self.run.admitted && !self.is_leaving() && !self.has_ended()
    }

    fn is_staying(&self) -> bool {
        self.is_live() && !self.is_leaving()
    }

    fn has_succeeded(&self) -> bool {
        self.has_ended() && self.report.exit_code == Some(0)
    }

    /// It has ended by its own doing, and that is held against its slot. For a service, even an exit with 0 is.
    fn has_failed(&self) -> bool {
        let by_itself = self.has_ended() && self.report.stop_reason.as_ref().is_some_and(|why| why.code.is_own_doing());
        by_itself && !self.run.forgiven && !(self.kind() == Kind::Job && self.has_succeeded())
    }

    fn waiting(&self) -> Option<&Waiting> {
        self.waiting.as_ref().or(self.report.waiting.as_ref())
    }

    fn is_serving(&self) -> bool {
        self.run.assignment.desired == DesiredState::Run && self.report.ready
    }

    fn desired(&mut self, now: Now, desired: DesiredState) {
        if self.run.assignment.desired != desired {
            (self.run.assignment.desired, self.run.since) = (desired, now.at);
        }
    }

    /// Asking twice changes neither the reason nor the grace.
    fn stop(&mut self, now: Now, reason: StopReason) {
        if !self.is_leaving() && !self.has_ended() {
            self.desired(now, DesiredState::Stop(reason));
        }
    }
}
