//! A daemon, a service or a job: what the user asked for, and how that has fared.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::records::{FailedRollout, JobSuccess, LastStable, StopRequest, StoredWorkload};
use super::{Label, ScheduleRecord, TrackedRun};
use crate::base::clock::Timestamp;
use crate::model::ingress::SYSTEM_STACK;
use crate::model::{Assignment, Kind, Readiness, ReasonText, ReleaseNumber, RunId, WorkloadRef};
use crate::ports::store::Record;
use crate::spec::{
    Daemon, Image, Job, Name, Pins, Protocol, Ready, Restart, RestartPolicy, Service, Stack, Update, Workload,
    digest_of,
};

/// How many of its earlier definitions a job remembers having succeeded with.
const SUCCESSES_KEPT: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredWorkload", into = "StoredWorkload")]
pub struct WorkloadRecord {
    pub name: Name,
    pub stack: Name,
    pub desired: Desired,
    pub status: Status,
}

/// What the user has asked for. Commands write this, and a controller only defines the system daemons in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Desired {
    /// The definition that was last applied, even if it has been rolled back since.
    pub spec: Workload,
    pub stop: Option<StopRequest>,
    pub is_from_directory: bool,
    /// Counts every change and restart from 1, even a change of the count alone. Events show it.
    pub revision: u32,
    /// Counts only the requests that have replaced the task definition. A client that waits for its apply compares
    /// this, to learn whether a later apply has superseded it.
    pub definition_count: u32,
    /// The daemons and services whose data this one has taken over under a new name. It never runs beside them.
    pub predecessors: Vec<Name>,
    /// The count is 0 and was 1 before, so the one-writer rule still applies when the count is raised.
    pub had_one_task: bool,
    /// What the ECS API knows about the workload. The engine only stores this.
    pub annotation: Option<Arc<serde_json::Value>>,
    /// Those of a service's aliases that no other stack had first, and that so lead to it from every stack.
    pub host_wide_aliases: Vec<String>,
    /// The other stacks that list this very daemon. One of them takes it over if its own stack lets go of it.
    pub shared_with: BTreeSet<Name>,
}

/// What has come of the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Every run has been ready and has stayed so. For a job, its run has succeeded, or it has a schedule.
    pub is_stable: bool,
    /// The last stable definition, which is kept for as long as the present one is not stable.
    pub last_stable: Option<LastStable>,
    pub rollback: Option<Rollback>,
    /// The release that brought the definition in force. A run of any other release is outdated.
    pub release: ReleaseNumber,
    /// The images and the stored files of the definition in force.
    pub pins: Arc<Pins>,
    /// The definitions with which a job succeeded before the one in force, oldest first.
    pub earlier_successes: Vec<JobSuccess>,
    /// The generation of the definition in force. `restart` raises it, which makes every run outdated.
    pub generation: u32,
    /// The host ports that Docker picks are published on `ports.address`. It is false only for a definition that was
    /// stored without that setting, whose ports stay on every address until it is replaced.
    pub uses_port_address: bool,
    /// The workload is a daemon that starts on demand, and something has needed it.
    pub is_demanded: bool,
    /// A repair could not recover the whole definition, so no run is created until it is applied again.
    pub is_incomplete: bool,
    /// The workload is a job that has a schedule, or has had one.
    pub schedule: Option<ScheduleRecord>,
}

/// The desired definition has failed, and an earlier one is in force until the next apply or restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollback {
    /// The earlier definition.
    pub spec: Workload,
    pub at: Timestamp,
    pub reason: ReasonText,
    /// The run that failed, which is kept for its logs.
    pub run: Option<RunId>,
}

impl Record for WorkloadRecord {
    const KIND: &str = "workload";
}

impl WorkloadRecord {
    pub fn new(name: Name, stack: Name, spec: Workload) -> WorkloadRecord {
        let desired = Desired {
            spec,
            stop: None,
            is_from_directory: false,
            revision: 1,
            definition_count: 1,
            predecessors: Vec::new(),
            had_one_task: false,
            annotation: None,
            host_wide_aliases: Vec::new(),
            shared_with: BTreeSet::new(),
        };
        let status = Status {
            is_stable: false,
            last_stable: None,
            rollback: None,
            release: ReleaseNumber::FIRST,
            pins: Arc::default(),
            earlier_successes: Vec::new(),
            generation: 0,
            uses_port_address: true,
            is_demanded: false,
            is_incomplete: false,
            schedule: None,
        };
        WorkloadRecord { name, stack, desired, status }
    }

    /// Rebuilds a minimal workload from a run's assignment, for when the workload's record is lost.
    pub fn from_assignment(assignment: &Assignment) -> Option<WorkloadRecord> {
        let WorkloadRef {
            stack,
            replica,
            needs,
            required,
            restart,
            ready,
            on_demand,
            update,
            generation,
            release,
            schedule,
            ports,
            routes,
            ..
        } = assignment.workload_ref.clone()?;
        let task = assignment.task.clone();
        let spec = match assignment.kind {
            Kind::Daemon => Workload::Daemon(Daemon {
                after: needs,
                required,
                restart,
                ready,
                on_demand,
                update,
                csi: assignment.driver.clone(),
                ..Daemon::new(task)
            }),
            Kind::Job => Workload::Job(Job {
                needs,
                restart: (restart.policy != RestartPolicy::Never).then_some(restart),
                volumes: assignment.bindings(),
                schedule,
                ..Job::new(task)
            }),
            Kind::Service | Kind::Task => Workload::Service(Service {
                needs,
                volumes: assignment.bindings(),
                restart: (restart != Restart::default()).then_some(restart),
                update: (update == Update::Overlap).then_some(update),
                ports,
                routes,
                ..Service::new(task, replica + 1)
            }),
        };
        let mut workload = WorkloadRecord::new(assignment.name.clone(), stack, spec);
        workload.status.is_demanded = on_demand;
        workload.status.generation = generation;
        workload.status.release = release;
        workload.status.pins = assignment.pins.clone();
        let is_host_wide = |alias: &&String| assignment.host_names.own.contains(alias);
        workload.desired.host_wide_aliases = assignment.task.aliases.iter().filter(is_host_wide).cloned().collect();
        workload.status.uses_port_address = assignment.port_address.is_some();
        Some(workload)
    }

    /// What a run's assignment records of this workload, so that [`Self::from_assignment`] can rebuild it.
    pub fn reference(&self, replica: u32) -> WorkloadRef {
        let spec = self.spec();
        WorkloadRef {
            stack: self.stack.clone(),
            replica,
            needs: spec.needs().to_vec(),
            required: spec.daemon().is_some_and(|daemon| daemon.required),
            restart: spec.restart(),
            ready: spec.daemon().map(|daemon| daemon.ready).unwrap_or_default(),
            on_demand: self.starts_on_demand(),
            update: spec.update().unwrap_or_default(),
            release: self.status.release,
            generation: self.status.generation,
            schedule: spec.schedule().cloned(),
            due: None,
            ports: spec.ports().clone(),
            routes: spec.routes().to_vec(),
            address: None,
        }
    }

    /// The definition that is in force: the desired one, unless that has been rolled back.
    pub fn spec(&self) -> &Workload {
        match &self.status.rollback {
            Some(rollback) => &rollback.spec,
            None => &self.desired.spec,
        }
    }

    /// The definition that is in force, and the one that a rollout under way may go back to.
    pub fn specs(&self) -> impl Iterator<Item = &Workload> {
        let last_stable = self.status.last_stable.as_ref().map(|last| &last.spec);
        [self.spec()].into_iter().chain(last_stable)
    }

    pub fn kind(&self) -> Kind {
        Kind::of(self.spec())
    }

    pub fn count(&self) -> u32 {
        self.spec().count()
    }

    pub fn label(&self) -> Label {
        Label::Workload(self.kind(), self.name.clone())
    }

    /// The name under which the workload's releases are numbered.
    pub fn series(&self) -> Name {
        series_of(&self.stack, &self.name)
    }

    /// Whether the definition was stored by a Longshore that dropped `taskRoleArn`, and has not been replaced since.
    pub fn may_lack_its_role(&self) -> bool {
        !self.status.uses_port_address && self.spec().task().role.is_none()
    }

    /// Whether the workload is one of Longshore's own daemons.
    pub fn is_system(&self) -> bool {
        self.stack.as_str() == SYSTEM_STACK
    }

    pub fn starts_on_demand(&self) -> bool {
        self.spec().daemon().is_some_and(|daemon| daemon.on_demand)
    }

    pub fn is_scheduled(&self) -> bool {
        self.spec().schedule().is_some()
    }

    /// Whether the workload is a job without a schedule, whose definition in force has succeeded.
    pub fn is_finished_job(&self) -> bool {
        self.kind() == Kind::Job && self.status.is_stable && !self.is_scheduled()
    }

    /// Whether tasks that name no daemon wait for this one.
    pub fn is_required(&self) -> bool {
        self.spec().daemon().is_some_and(|daemon| daemon.required) && !self.is_being_removed()
    }

    /// Whether the user has stopped or removed the workload. Its runs may not have ended yet.
    pub fn is_stopped(&self) -> bool {
        self.desired.stop.is_some()
    }

    pub fn is_being_removed(&self) -> bool {
        self.desired.stop.as_ref().is_some_and(|stop| stop.remove)
    }

    pub fn is_rolled_back(&self) -> bool {
        self.status.rollback.is_some()
    }

    /// Whether a changed definition has yet to become stable, and there is one to go back to.
    pub fn is_rolling_out(&self) -> bool {
        self.status.last_stable.is_some()
    }

    /// Whether the run is of the definition in force. The count, needs and policies can change without replacing a run.
    pub fn is_current(&self, run: &TrackedRun) -> bool {
        let assignment = run.assignment();
        let spec = self.spec();
        let volumes = assignment.volumes.iter().map(|(own, binding)| (own, &binding.volume));
        assignment.task == *spec.task()
            && assignment.readiness == readiness(spec)
            && assignment.driver.as_ref() == spec.driver()
            && volumes.eq(spec.volumes())
            && assignment
                .workload_ref
                .as_ref()
                .is_some_and(|of| (of.release, of.generation) == (self.status.release, self.status.generation))
    }

    /// Whether the run is of an earlier definition, and has not been told to stop yet.
    pub fn needs_replacing(&self, run: &TrackedRun) -> bool {
        run.is_staying() && !self.is_current(run)
    }

    /// Whether the run is of the definition in force, and is live or waits to be admitted.
    pub fn is_current_and_active(&self, run: &TrackedRun) -> bool {
        (run.is_pending() || run.is_staying()) && self.is_current(run)
    }

    /// Whether the run is of the definition in force, and has settled.
    pub fn has_settled(&self, run: &TrackedRun) -> bool {
        run.has_settled() && self.is_current(run)
    }

    /// Notes that something needs the workload, which matters only if it starts on demand.
    pub fn demand(&mut self) {
        self.status.is_demanded |= self.starts_on_demand();
    }

    /// Makes the definition in force the desired one, so that a rollback is over.
    pub fn clear_rollback(&mut self) {
        if let Some(rollback) = self.status.rollback.take() {
            self.desired.spec = rollback.spec;
        }
    }

    /// Marks the workload as not stable, ahead of a change. The definition in force becomes the one to go back to if it
    /// is stable or `seems_to_work`. Otherwise an earlier one stays in that place.
    pub fn begin_rollout(&mut self, seems_to_work: bool) {
        self.clear_rollback();
        if self.is_finished_job() {
            self.remember_success();
        }
        if self.status.is_stable || seems_to_work {
            self.status.last_stable = Some(LastStable {
                spec: self.spec().clone(),
                generation: self.status.generation,
                uses_port_address: self.status.uses_port_address,
                release: self.status.release,
                pins: self.status.pins.clone(),
            });
        }
        self.status.is_stable = false;
    }

    fn remember_success(&mut self) {
        let images = self.status.pins.images.iter().map(|(image, pinned)| (image.clone(), pinned.id.clone()));
        let success = JobSuccess { digest: job_digest(self.spec()), images: images.collect() };
        let successes = &mut self.status.earlier_successes;
        successes.retain(|earlier| *earlier != success);
        successes.push(success);
        successes.drain(..successes.len().saturating_sub(SUCCESSES_KEPT));
    }

    /// Whether this job has succeeded before with that definition and those images.
    pub fn has_succeeded_with(&self, spec: &Workload, pins: &Pins) -> bool {
        let digest = job_digest(spec);
        let is_same_image = |(image, id): (&Image, &Arc<str>)| pins.images.get(image).is_none_or(|new| new.id == *id);
        let mut successes = self.status.earlier_successes.iter();
        successes.any(|success| success.digest == digest && success.images.iter().all(is_same_image))
    }

    pub fn mark_stable(&mut self) {
        self.status.is_stable = true;
        self.status.last_stable = None;
    }

    /// Makes the runs of the last stable definition current again. The caller puts that definition in force.
    pub fn return_to(&mut self, last_stable: &LastStable) {
        self.status.generation = last_stable.generation;
        self.status.release = last_stable.release;
        self.status.pins = last_stable.pins.clone();
        self.status.uses_port_address = last_stable.uses_port_address;
        self.mark_stable();
    }
}

/// The workloads of a stack share one series of releases. The ECS API deploys each service by itself, so each of those
/// has a series of its own, named `ecs-api/NAME`.
pub fn series_of(stack: &Name, workload: &Name) -> Name {
    if stack.as_str() == Stack::OF_ECS { workload.in_stack(stack) } else { stack.clone() }
}

fn job_digest(spec: &Workload) -> String {
    digest_of(&(spec.task(), spec.volumes()))
}

/// Whether a run of the one definition is also a run of the other, so that a change between them replaces nothing.
pub fn can_keep_runs(one: &Workload, other: &Workload) -> bool {
    one.task() == other.task()
        && one.driver() == other.driver()
        && one.volumes() == other.volumes()
        && readiness(one) == readiness(other)
        && one.schedule().is_some() == other.schedule().is_some()
}

/// What makes a run of this definition ready.
pub fn readiness(spec: &Workload) -> Readiness {
    let Some(daemon) = spec.daemon() else { return Readiness::Healthy };
    if daemon.csi.is_some() {
        return Readiness::Probed;
    }
    let containers = &daemon.task.containers;
    let is_checked = containers.iter().any(|container| container.essential && container.health_check.is_some());
    let mut ports = containers.iter().flat_map(|container| &container.port_mappings);
    match daemon.ready {
        Ready::Auto if is_checked => Readiness::Healthy,
        Ready::Auto if ports.any(|port| port.protocol == Protocol::Tcp) => Readiness::Listening,
        Ready::Auto | Ready::Running => Readiness::Running,
    }
}

impl From<StoredWorkload> for WorkloadRecord {
    fn from(stored: StoredWorkload) -> WorkloadRecord {
        let (spec, rollback) = match stored.failed_rollout {
            Some(FailedRollout { rejected, at, reason, run }) => {
                (rejected, Some(Rollback { spec: stored.spec, at, reason, run }))
            }
            None => (stored.spec, None),
        };
        let desired = Desired {
            spec,
            stop: stored.stop,
            is_from_directory: stored.is_from_directory,
            // A record may have been stored without a revision.
            revision: stored.revision.max(1),
            definition_count: stored.definition,
            predecessors: stored.predecessors,
            had_one_task: stored.had_one_task,
            annotation: stored.annotation,
            host_wide_aliases: stored.host_wide_aliases,
            shared_with: stored.shared_with,
        };
        let status = Status {
            is_stable: stored.is_stable,
            last_stable: stored.last_stable,
            rollback,
            release: stored.release,
            pins: stored.pins,
            earlier_successes: stored.earlier_successes,
            generation: stored.generation,
            uses_port_address: stored.uses_port_address,
            is_demanded: stored.is_demanded,
            is_incomplete: stored.is_incomplete,
            schedule: stored.schedule,
        };
        WorkloadRecord { name: stored.name, stack: stored.stack, desired, status }
    }
}

impl From<WorkloadRecord> for StoredWorkload {
    fn from(WorkloadRecord { name, stack, desired, status }: WorkloadRecord) -> StoredWorkload {
        let (spec, failed_rollout) = match status.rollback {
            Some(Rollback { spec, at, reason, run }) => {
                (spec, Some(FailedRollout { rejected: desired.spec, at, reason, run }))
            }
            None => (desired.spec, None),
        };
        StoredWorkload {
            name,
            stack,
            spec,
            stop: desired.stop,
            is_incomplete: status.is_incomplete,
            is_demanded: status.is_demanded,
            is_from_directory: desired.is_from_directory,
            revision: desired.revision,
            generation: status.generation,
            is_stable: status.is_stable,
            last_stable: status.last_stable,
            failed_rollout,
            definition: desired.definition_count,
            uses_port_address: status.uses_port_address,
            predecessors: desired.predecessors,
            had_one_task: desired.had_one_task,
            annotation: desired.annotation,
            schedule: status.schedule,
            release: status.release,
            pins: status.pins,
            earlier_successes: status.earlier_successes,
            host_wide_aliases: desired.host_wide_aliases,
            shared_with: desired.shared_with,
        }
    }
}
