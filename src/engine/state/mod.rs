//! Everything that the engine knows, as tables with named transitions. No code here reads a clock or does I/O.
//!
//! Commands and reports change facts in the [`State`]. The controllers then work out from those facts alone what each
//! run should do, so the result is the same however the facts came about, including by a restart of the agent.

mod addresses;
mod endpoint;
mod ingress;
mod invariants;
mod label;
mod notice;
mod orphan_check;
mod records;
mod release;
mod release_transitions;
mod run;
mod run_table;
mod run_transitions;
mod schedule;
mod volume;
mod wait;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use self::addresses::Addresses;
pub use self::endpoint::{Endpoint, EndpointPort};
pub use self::ingress::{Answers, IngressInfo};
pub use self::label::Label;
pub use self::notice::Notice;
pub use self::orphan_check::OrphanCheck;
pub use self::records::{
    DrainRecord, FileVersion, HostRecord, LastStable, RestartHistory, RunRecord, StackRecord, StopRequest, VolumeRecord,
};
pub use self::release::{Definition, Member, RELEASES_KEPT, Release, Releases};
pub use self::run::TrackedRun;
pub use self::run_table::{ChangedRuns, Index, RunTable, Slot};
pub use self::schedule::{ActiveSchedule, Omission, ScheduleRecord};
pub use self::volume::TrackedVolume;
pub use self::wait::{Blocked, IngressWait, Shortage, Unsupported, VolumeWait, Wait};
pub use self::workload::{Rollback, WorkloadRecord, can_keep_runs, readiness, series_of};
use crate::base::clock::{Moment, Now};
use crate::model::fleet::Duties;
use crate::model::{BootId, Capacity, HostCapabilities, HostId, Kind, VolumeReport, VolumeState};
use crate::ports::runtime::ListedContainer;
use crate::ports::secrets::ChangedSecrets;
use crate::spec::{DockerVolume, Image, Name, Pins, PullPolicy, RolesConfig};

/// The facts about the host that do not change while the agent runs.
pub struct HostInfo {
    pub host_id: HostId,
    pub boot: BootId,
    pub capacity: Capacity,
    pub capabilities: Arc<HostCapabilities>,
    pub stacks_dir: Option<String>,
    pub port_address: IpAddr,
    /// The pull policy of a container that states none.
    pub pull_policy: PullPolicy,
    pub ingress: IngressInfo,
    pub roles: RolesConfig,
    /// The seed for task ids and for jitter.
    pub seed: u64,
}

/// The health of Docker and of the store, as the engine's actor last saw it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions {
    pub docker_error: Option<String>,
    pub store_error: Option<String>,
    /// The last commit failed, so a stop or a drain may be known only to the running agent.
    pub has_unsaved_changes: bool,
}

/// What the outside world says about the tasks of a request. The caller finds this out before it sends the command.
#[derive(Default)]
pub struct RequestFacts {
    /// For each path of the host, whether it is a socket or a device rather than a place for data.
    pub is_special: BTreeMap<String, bool>,
    /// Each shared volume as it is, or `None` if it does not exist. One that Docker has not answered for is left out.
    pub volumes: BTreeMap<Name, Option<DockerVolume>>,
    /// The images that are on the host now, and the files that have been copied, for all the tasks together.
    pub pins: Pins,
    /// The same for each workload that has its own, as those of a fleet do.
    pub pins_of_workloads: BTreeMap<Name, Pins>,
    /// The images about which Docker has not answered.
    pub unknown_images: BTreeSet<Image>,
    pub secrets: ChangedSecrets,
}

/// Whether the host's own Docker network exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    MayExist,
    Removing,
    Gone,
}

#[derive(Clone)]
pub struct State {
    host_info: Arc<HostInfo>,
    host: HostRecord,
    stacks: BTreeMap<Name, StackRecord>,
    workloads: BTreeMap<Name, Arc<WorkloadRecord>>,
    releases: Arc<Releases>,
    runs: RunTable,
    volumes: BTreeMap<Name, TrackedVolume>,
    /// The mounted paths that are sockets or devices.
    special_paths: BTreeSet<String>,
    conditions: Conditions,
    orphan_check: OrphanCheck,
    network: Network,
    rng: fastrand::Rng,
    ingress: ingress::IngressState,
    next_seq: u64,
    restored_at: Moment,
    /// Since when neither a drain nor an outage of Docker has held up the rollouts.
    undisturbed_since: Option<Moment>,
    wake_at: Option<Moment>,
    notices: Vec<Notice>,
}

/// A point to which [`State::roll_back`] can return. It holds every table but that of the runs, which keeps an undo log
/// instead, so taking one costs the same however many runs there are.
pub struct Savepoint(State);

impl State {
    /// An empty state. `host` is the stored record, if there is one.
    pub fn new(now: Now, host_info: HostInfo, host: Option<HostRecord>, orphan_check: OrphanCheck) -> State {
        State {
            host: host.unwrap_or_else(|| HostRecord {
                fleet: None,
                boot: host_info.boot.clone(),
                drain: None,
                addresses: Addresses::default(),
            }),
            rng: fastrand::Rng::with_seed(host_info.seed),
            host_info: Arc::new(host_info),
            stacks: BTreeMap::new(),
            workloads: BTreeMap::new(),
            releases: Arc::default(),
            runs: RunTable::default(),
            volumes: BTreeMap::new(),
            special_paths: BTreeSet::new(),
            conditions: Conditions::default(),
            orphan_check,
            network: Network::MayExist,
            ingress: Default::default(),
            next_seq: 0,
            restored_at: now.at,
            undisturbed_since: None,
            wake_at: None,
            notices: Vec::new(),
        }
    }

    // Savepoints.

    pub fn savepoint(&mut self) -> Savepoint {
        let runs = std::mem::take(&mut self.runs);
        let rest = self.clone();
        self.runs = runs;
        self.runs.begin_undo_log();
        Savepoint(rest)
    }

    /// Keeps all changes since the savepoint.
    pub fn release(&mut self, _: Savepoint) {
        self.runs.end_undo_log();
    }

    /// Discards all changes since the savepoint.
    pub fn roll_back(&mut self, Savepoint(rest): Savepoint) {
        let mut runs = std::mem::take(&mut self.runs);
        runs.undo();
        *self = State { runs, ..rest };
    }

    // The host.

    pub fn host_info(&self) -> &HostInfo {
        &self.host_info
    }

    pub fn fleet(&self) -> Option<&Duties> {
        self.host.fleet.as_deref()
    }

    pub fn set_fleet(&mut self, duties: Option<Duties>) {
        self.host.fleet = duties.map(Arc::new);
    }

    pub fn is_fleet_stack(&self, stack: &Name) -> bool {
        self.fleet().is_some_and(|fleet| fleet.stacks.contains(stack))
    }

    pub fn host_record(&self) -> &HostRecord {
        &self.host
    }

    pub fn addresses_mut(&mut self) -> &mut Addresses {
        &mut self.host.addresses
    }

    /// When this agent restored the state from the store.
    pub fn restored_at(&self) -> Moment {
        self.restored_at
    }

    /// Records that the stored moments are now those of the present boot.
    pub fn enter_present_boot(&mut self) {
        self.host.boot = self.host_info.boot.clone();
    }

    pub fn drain(&self) -> Option<&DrainRecord> {
        self.host.drain.as_ref()
    }

    pub fn is_draining(&self) -> bool {
        self.host.drain.is_some()
    }

    pub fn set_drain(&mut self, drain: Option<DrainRecord>) {
        self.host.drain = drain;
    }

    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    pub fn set_conditions(&mut self, conditions: Conditions) {
        self.conditions = conditions;
    }

    /// Starts or stops the clock against which rollouts time out, and returns when it last started.
    pub fn update_rollout_clock(&mut self, now: Now) -> Option<Moment> {
        if self.is_draining() || self.conditions.docker_error.is_some() {
            self.undisturbed_since = None;
        } else {
            self.undisturbed_since.get_or_insert(now.at);
        }
        self.undisturbed_since
    }

    pub fn network(&self) -> Network {
        self.network
    }

    pub fn set_network(&mut self, network: Network) {
        self.network = network;
    }

    pub fn orphan_check(&self) -> &OrphanCheck {
        &self.orphan_check
    }

    /// Compares Docker's list with the records, and returns whether the outcome has changed.
    pub fn check_for_orphans(&mut self, listed: &[ListedContainer]) -> bool {
        let next = self.orphan_check.after(listed);
        let has_changed = next != self.orphan_check;
        self.orphan_check = next;
        has_changed
    }

    pub fn special_paths(&self) -> &BTreeSet<String> {
        &self.special_paths
    }

    pub fn record_mount_facts(&mut self, facts: &RequestFacts) {
        for (path, is_special) in &facts.is_special {
            if *is_special {
                self.special_paths.insert(path.clone());
            } else {
                self.special_paths.remove(path);
            }
        }
    }

    // Stacks and workloads.

    pub fn stacks(&self) -> &BTreeMap<Name, StackRecord> {
        &self.stacks
    }

    pub fn put_stack(&mut self, stack: StackRecord) {
        self.stacks.insert(stack.name.clone(), stack);
    }

    /// Forgets each stack that has no workload and no volume, with its releases. The record of one whose file is still
    /// in the stacks directory is kept, so that the agent's next start does not bring its workloads back.
    pub fn forget_empty_stacks(&mut self) {
        let in_use = self.series_in_use();
        self.stacks.retain(|name, stack| stack.in_directory.is_some() || in_use.contains(name));
        if self.releases.all().values().any(|release| !in_use.contains(&release.stack)) {
            Arc::make_mut(&mut self.releases).retain_stacks(|stack| in_use.contains(stack));
        }
    }

    pub fn workloads(&self) -> &BTreeMap<Name, Arc<WorkloadRecord>> {
        &self.workloads
    }

    pub fn workload(&self, name: &Name) -> Option<&WorkloadRecord> {
        self.workloads.get(name).map(Arc::as_ref)
    }

    /// The daemon, service or job that a run belongs to. A one-off has none, even if a workload has its family's name.
    pub fn workload_of(&self, run: &TrackedRun) -> Option<&WorkloadRecord> {
        if run.is_one_off() { None } else { self.workload(run.name()) }
    }

    pub fn workloads_of_kind(&self, kind: Kind) -> impl Iterator<Item = &WorkloadRecord> {
        self.workloads.values().map(Arc::as_ref).filter(move |workload| workload.kind() == kind)
    }

    pub fn workloads_of_stack<'a>(&'a self, stack: &'a Name) -> impl Iterator<Item = &'a WorkloadRecord> + Clone {
        self.workloads.values().map(Arc::as_ref).filter(move |workload| workload.stack == *stack)
    }

    pub fn workloads_of_series<'a>(&'a self, series: &'a Name) -> impl Iterator<Item = &'a WorkloadRecord> + Clone {
        let is_member = move |workload: &&WorkloadRecord| match series.qualifier() {
            Some(stack) => workload.stack.as_str() == stack && workload.series() == *series,
            None => workload.stack == *series,
        };
        self.workloads.values().map(Arc::as_ref).filter(is_member)
    }

    /// The series of releases that have a workload or a volume.
    pub fn series_in_use(&self) -> BTreeSet<Name> {
        let of_volumes = self.volumes.values().filter_map(|volume| volume.record.stack.clone());
        self.workloads.values().map(|workload| workload.series()).chain(of_volumes).collect()
    }

    pub fn put_workload(&mut self, workload: WorkloadRecord) {
        self.workloads.insert(workload.name.clone(), Arc::new(workload));
    }

    pub fn update_workload(&mut self, name: &Name, change: impl FnOnce(&mut WorkloadRecord)) {
        if let Some(workload) = self.workloads.get_mut(name) {
            change(Arc::make_mut(workload));
        }
    }

    /// Forgets a workload, which is then nobody's predecessor either.
    pub fn forget_workload(&mut self, name: &Name) {
        self.workloads.remove(name);
        for other in self.workloads.values_mut() {
            if other.desired.predecessors.contains(name) {
                Arc::make_mut(other).desired.predecessors.retain(|predecessor| predecessor != name);
            }
        }
    }

    // Runs. Their transitions are in `run_transitions`.

    pub fn runs(&self) -> &RunTable {
        &self.runs
    }

    /// Returns the runs that were added, changed or removed since the last call.
    pub fn take_changed_runs(&mut self) -> ChangedRuns {
        self.runs.take_changed()
    }

    pub fn rng(&mut self) -> &mut fastrand::Rng {
        &mut self.rng
    }

    // CSI volumes.

    pub fn volumes(&self) -> &BTreeMap<Name, TrackedVolume> {
        &self.volumes
    }

    pub fn put_volume(&mut self, volume: TrackedVolume) {
        self.volumes.insert(volume.record.name.clone(), volume);
    }

    pub fn volume_mut(&mut self, name: &Name) -> Option<&mut TrackedVolume> {
        self.volumes.get_mut(name)
    }

    pub fn record_volume_report(&mut self, name: &Name, report: VolumeReport) {
        if let Some(volume) = self.volumes.get_mut(name) {
            volume.report = report;
        }
    }

    pub fn forget_removed_volumes(&mut self) {
        self.volumes.retain(|_, volume| volume.report.state != VolumeState::Removed);
    }

    // The timer, and the log.

    /// When the passing of time alone next calls for a pass.
    pub fn next_wake(&self) -> Option<Moment> {
        self.wake_at
    }

    /// Asks for a pass at `moment`, unless that has come already.
    pub fn wake_at(&mut self, now: Now, moment: Moment) {
        if moment > now.at {
            self.wake_no_later_than(moment);
        }
    }

    pub fn wake_no_later_than(&mut self, moment: Moment) {
        self.wake_at = Some(self.wake_at.map_or(moment, |earlier| earlier.min(moment)));
    }

    /// Returns whether `moment` has come. If it has not, there will be a pass when it does.
    pub fn due_or_wake_at(&mut self, now: Now, moment: Moment) -> bool {
        self.wake_at(now, moment);
        moment <= now.at
    }

    /// Queues a line for the agent's log.
    pub fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }
}
