//! What the engine stores: what was applied, and what it has decided.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Moment, Now, Timestamp};
use crate::model::{Assignment, BootId, DrainCause, EcsTaskMetadata, Kind, Readiness, RunId, StopReason, WorkloadRef};
use crate::ports::store::Record;
use crate::spec::{CsiVolume, Daemon, Job, Name, Protocol, Ready, Service, TaskDefinition, Update, Workload};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The boot in which every stored [`Moment`] of the engine's was taken.
    pub boot: BootId,
    pub drain: Option<DrainRecord>,
}

impl Record for HostRecord {
    const KIND: &str = "host";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRecord {
    pub cause: DrainCause,
    pub deadline: Moment,
    pub keep_daemons: bool,
    pub killed: Vec<String>,
    /// Only a shutdown has taken the daemons in, so they come back at the next boot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_daemons_after_boot: bool,
}

/// A daemon, a service or a job as it was last applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkloadRecord {
    pub name: Name,
    pub stack: Name,
    pub spec: Workload,
    pub hold: Option<StopRequest>,
    /// A repair could not find all of its definition, so it gets no new run until it is applied again.
    pub is_incomplete: bool,
    /// Something has called for it, which matters if it starts on demand.
    #[serde(default)]
    pub is_summoned: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_directory: bool,
    /// Counts its changes, for the history.
    #[serde(default)]
    pub revision: u32,
    /// `restart` raises it, which makes every run an outdated one.
    #[serde(default)]
    pub generation: u32,
    /// All its runs have been ready, and stayed so. A job has succeeded.
    #[serde(default, rename = "is_proven")]
    pub is_stable: bool,
    /// The last definition that was proven, for as long as the present one is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<LastStable>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setback: Option<FailedRollout>,
    /// Counts the requests that have replaced its task definition.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub definition: u32,
    /// The host ports that Docker picks for it are on `ports.address`. Otherwise they are on every address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_port_address: bool,
    /// The daemons and services whose data it has taken over under a new name. It never runs beside them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub predecessors: Vec<Name>,
    /// Its count is 0, and was 1 before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_one_task: bool,
    /// What the ECS API knows of it. The engine only keeps this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation: Option<Arc<serde_json::Value>>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastStable {
    pub spec: Workload,
    pub generation: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_port_address: bool,
}

/// It was rolled back, and has not been applied since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedRollout {
    pub rejected: Workload,
    pub at: Timestamp,
    pub reason: String,
    /// The run that failed. It is kept for its logs.
    pub run: Option<RunId>,
}

impl Record for WorkloadRecord {
    const KIND: &str = "workload";
}

impl WorkloadRecord {
    pub fn new(name: Name, stack: Name, spec: Workload) -> WorkloadRecord {
        let (hold, is_incomplete, is_summoned, is_from_directory) = Default::default();
        let (revision, generation, is_stable, fallback, setback) = (1, 0, false, None, None);
        WorkloadRecord {
            name,
            stack,
            spec,
            hold,
            is_incomplete,
            is_summoned,
            is_from_directory,
            revision,
            generation,
            is_stable,
            fallback,
            setback,
            definition: 1,
            uses_port_address: true,
            predecessors: Vec::new(),
            had_one_task: false,
            annotation: None,
        }
    }

    /// The present definition, and the one that it may go back to.
    pub fn specs(&self) -> impl Iterator<Item = &Workload> {
        [&self.spec].into_iter().chain(self.fallback.iter().map(|fallback| &fallback.spec))
    }

    /// Whether this is what was last applied, be it rolled back since.
    pub fn was_given(&self, spec: &Workload) -> bool {
        *spec == *self.setback.as_ref().map_or(&self.spec, |setback| &setback.rejected)
    }

    pub fn label(&self) -> String {
        format!("{} {}", self.kind(), self.name)
    }

    pub fn summon(&mut self) {
        self.is_summoned |= self.spec.daemon().is_some_and(|daemon| daemon.on_demand);
    }

    pub fn workload_ref(&self, replica: u32) -> WorkloadRef {
        let (required, ready, on_demand) =
            self.spec.daemon().map(|it| (it.required, it.ready, it.on_demand)).unwrap_or_default();
        let update = self.spec.update().unwrap_or_default();
        let (stack, needs, restart) = (self.stack.clone(), self.spec.needs().to_vec(), self.spec.restart());
        WorkloadRef { stack, replica, needs, required, restart, ready, on_demand, update, generation: self.generation }
    }

    /// The least that must have been applied for this order to be given.
    pub fn behind(assignment: &Assignment) -> Option<WorkloadRecord> {
        let (WorkloadRef { stack, replica, needs, required, restart, ready, on_demand, update, generation }, task) =
            (assignment.workload_ref.clone()?, assignment.task.clone());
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
            Kind::Job => Workload::Job(Job { task, needs, volumes: assignment.bindings() }),
            Kind::Service | Kind::Task => {
                let update = Some(update).filter(|update| *update == Update::Overlap);
                Workload::Service(Service {
                    needs,
                    volumes: assignment.bindings(),
                    update,
                    ..Service::new(task, replica + 1)
                })
            }
        };
        let uses_port_address = assignment.port_address.is_some();
        Some(WorkloadRecord {
            is_summoned: on_demand,
            generation,
            uses_port_address,
            ..WorkloadRecord::new(assignment.name.clone(), stack, spec)
        })
    }

    pub fn kind(&self) -> Kind {
        match self.spec {
            Workload::Daemon(_) => Kind::Daemon,
            Workload::Service(_) => Kind::Service,
            Workload::Job(_) => Kind::Job,
        }
    }

    pub fn is_required(&self) -> bool {
        self.spec.daemon().is_some_and(|daemon| daemon.required) && !self.is_being_removed()
    }

    pub fn is_being_removed(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.remove)
    }

    /// Whether `run` is of this very definition. Its count, needs and policy can change without replacing anything.
    pub fn matches(&self, run: &RunRecord) -> bool {
        let (assignment, spec) = (&run.assignment, &self.spec);
        let volumes = assignment.volumes.iter().map(|(own, binding)| (own, &binding.volume));
        assignment.task == *spec.task()
            && assignment.readiness == WorkloadRecord::readiness(spec)
            && assignment.driver.as_ref() == spec.driver()
            && volumes.eq(spec.volumes())
            && assignment.workload_ref.as_ref().is_some_and(|workload_ref| workload_ref.generation == self.generation)
    }

    /// Whether a run of the one would match the other.
    pub fn are_alike(one: &Workload, other: &Workload) -> bool {
        (one.task(), one.driver(), one.volumes()) == (other.task(), other.driver(), other.volumes())
            && WorkloadRecord::readiness(one) == WorkloadRecord::readiness(other)
    }

    pub fn readiness(spec: &Workload) -> Readiness {
        let Some(daemon) = spec.daemon() else { return Readiness::Healthy };
        let TaskDefinition { containers, .. } = &*daemon.task;
        let checked = containers.iter().any(|container| container.essential && container.health_check.is_some());
        let listens = containers.iter().flat_map(|c| &c.port_mappings).any(|port| port.protocol == Protocol::Tcp);
        match daemon.ready {
            _ if daemon.csi.is_some() => Readiness::Probed,
            Ready::Auto if checked => Readiness::Healthy,
            Ready::Auto if listens => Readiness::Listening,
            Ready::Auto | Ready::Running => Readiness::Running,
        }
    }
}

/// It has been stopped, and stays so until it is applied again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopRequest {
    pub remove: bool,
    /// Its users that are going too. It is kept running until they have exited.
    pub after: Vec<RunId>,
    /// Likewise a driver, until its volumes are off the host.
    #[serde(default)]
    pub after_volumes: bool,
}

/// Where a stack was last applied from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackRecord {
    pub name: Name,
    /// Only this folder may apply the stack without stating its name.
    pub folder: Option<String>,
    /// Its file in the stacks directory, as that was when it was last applied.
    pub in_directory: Option<FileVersion>,
    /// The notes about its fields that have been shown.
    pub notes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub path: PathBuf,
    pub digest: String,
}

impl Record for StackRecord {
    const KIND: &str = "stack";
}

/// A CSI volume as it was last asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeRecord {
    pub name: Name,
    /// One that `volume attach` has defined has none.
    pub stack: Option<Name>,
    pub spec: Arc<CsiVolume>,
    pub is_pinned: bool,
    #[serde(with = "humantime_serde")]
    pub device_patience: Option<Duration>,
    pub snapshots: BTreeSet<Name>,
    pub is_being_removed: bool,
}

impl Record for VolumeRecord {
    const KIND: &str = "volume";
}

impl VolumeRecord {
    pub fn new(name: Name, stack: Option<Name>, spec: CsiVolume) -> VolumeRecord {
        let (is_pinned, device_patience, snapshots, is_being_removed) = Default::default();
        VolumeRecord { name, stack, spec: Arc::new(spec), is_pinned, device_patience, snapshots, is_being_removed }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRecord {
    #[serde(rename = "order")]
    pub assignment: Assignment,
    /// Its place among all runs. Order comes from this, never from a clock.
    pub seq: u64,
    pub replica: u32,
    /// The daemons that it names. A task that names none needs every required one.
    pub needs: Vec<Name>,
    /// The services and jobs that it names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Name>,
    pub token: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "provenance")]
    pub ecs_metadata: Option<Arc<EcsTaskMetadata>>,
    /// It has been given its room and told to run.
    pub admitted: bool,
    pub created_at: Timestamp,
    /// When its order last changed.
    pub since: Moment,
    /// The end of its back-off.
    pub not_before: Moment,
    pub past: RestartHistory,
    /// Its failure is not held against its slot, because an apply or a reboot came after.
    pub forgiven: bool,
    /// It is to be removed as soon as it has ended.
    pub discard: bool,
}

impl Record for RunRecord {
    const KIND: &str = "run";
}

impl RunRecord {
    pub fn new(now: Now, assignment: Assignment, seq: u64) -> RunRecord {
        RunRecord {
            assignment,
            seq,
            replica: 0,
            needs: Vec::new(),
            peers: Vec::new(),
            token: None,
            ecs_metadata: None,
            admitted: false,
            created_at: now.wall,
            since: now.at,
            not_before: now.at,
            past: RestartHistory::default(),
            forgiven: false,
            discard: false,
        }
    }
}

/// What happened in a run's slot before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartHistory {
    pub restarts: u32,
    /// How many runs in a row have ended by their own doing.
    pub failures: u32,
    pub last_failure: Option<StopReason>,
}
