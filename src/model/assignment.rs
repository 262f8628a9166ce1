//! What the engine wants of a run.
//!
//! An assignment is stored, and is also in each container's `longshore.order` label. Add a field only with a default.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ingress::{AddressIndex, SYSTEM_STACK};
use super::{AllocatedResources, Binding, ReleaseNumber, RunId, StopReason};
use crate::base::clock::Timestamp;
use crate::spec::{
    Bindings, Driver, Name, Overlap, Pins, Ready, Restart, Route, Schedule, ServicePort, TaskDefinition, Update,
    Workload,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub run: RunId,
    pub kind: Kind,
    /// The daemon's or service's name, or a one-off task's family.
    pub name: Name,
    pub task: Arc<TaskDefinition>,
    pub readiness: Readiness,
    /// The workload that the run belongs to. A one-off has none.
    #[serde(rename = "origin")]
    pub workload_ref: Option<WorkloadRef>,
    /// The run is a CSI driver with these settings.
    #[serde(default)]
    pub driver: Option<Driver>,
    /// The run's CSI volumes, by the names that the task definition gives them.
    #[serde(default)]
    pub volumes: BTreeMap<Name, Binding>,
    #[serde(default, skip_serializing_if = "AllocatedResources::is_empty")]
    #[serde(rename = "grant")]
    pub allocated: AllocatedResources,
    /// The containers that are started only once a client has attached to them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attach: Vec<Name>,
    /// Where the host ports that Docker picks are published. Without an address, they are on every address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_address: Option<IpAddr>,
    /// The images and the stored files that the run's release has fixed. A one-off has none, unless it runs a
    /// job's definition.
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Arc<Pins>,
    #[serde(default, skip_serializing_if = "HostNames::is_empty")]
    pub host_names: Arc<HostNames>,
    #[serde(rename = "want")]
    pub desired: DesiredState,
}

impl Assignment {
    /// The index of the container that serves a CSI driver's socket, which is the first essential one.
    pub fn driver_container(&self) -> Option<usize> {
        self.driver.as_ref().and(self.task.containers.iter().position(|container| container.essential))
    }

    /// Whether CNI plugins or claimed interfaces must be added to the network namespace of the run's pause container.
    pub fn needs_attaching(&self) -> bool {
        self.allocated.cni || !self.task.interfaces.is_empty()
    }

    /// Whether the run is of one of Longshore's own daemons.
    pub fn is_system(&self) -> bool {
        self.workload_ref.as_ref().is_some_and(|workload| workload.stack.as_str() == SYSTEM_STACK)
    }

    /// The revision of the run's definition. One that came from a file has the number of the release that brought it.
    pub fn revision(&self) -> u32 {
        self.task.revision_in(self.workload_ref.as_ref().map_or(ReleaseNumber::FIRST, |workload| workload.release))
    }

    /// What tells the run's definition from others of its family and revision, if it came from a file.
    pub fn definition_owner(&self) -> String {
        if self.kind == Kind::Task { format!("task {}", self.run.task) } else { self.name.to_string() }
    }

    /// Whether the run is of a job that has a schedule.
    pub fn is_scheduled(&self) -> bool {
        self.overlap().is_some()
    }

    /// The `overlap` of the run's job, if that has a schedule.
    pub fn overlap(&self) -> Option<Overlap> {
        Some(self.workload_ref.as_ref()?.schedule.as_ref()?.overlap)
    }

    /// The due time that the run is for.
    pub fn due(&self) -> Option<Timestamp> {
        self.workload_ref.as_ref()?.due
    }

    pub fn bindings(&self) -> Bindings {
        self.volumes.iter().map(|(own, binding)| (own.clone(), binding.volume.clone())).collect()
    }

    pub fn without_private_values(&self) -> Assignment {
        let mut assignment = self.clone();
        Arc::make_mut(&mut assignment.task).take_private_values();
        assignment
    }
}

/// How a run is found on the host's network, and how it finds the rest of its stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostNames {
    /// The names that lead to the run, besides its workload's own name if that is not qualified.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<String>,
    /// When the run looks up one of these names, it gets the addresses of the other.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, String>,
    /// How the run asks the network daemon. A run without this has only Docker's names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolver: Option<Resolver>,
}

/// How a run's look-ups reach the network daemon. Docker answers from its own aliases first, and forwards only the
/// names that it does not know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resolver {
    /// The name server that knows what names mean to the run's stack and service.
    pub address: AddressIndex,
    /// The run's service name stays an alias of Docker's, because some run has no resolver and must still find it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_aliases: bool,
    /// The service names that may be aliases of Docker's, and that Docker must forward for this run all the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forwarded: Vec<String>,
}

impl HostNames {
    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.links.is_empty() && self.resolver.is_none()
    }
}

/// The daemon, service or job of a run, as it was when the run was created. A lost store is rebuilt from this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkloadRef {
    pub stack: Name,
    pub replica: u32,
    pub needs: Vec<Name>,
    pub required: bool,
    pub restart: Restart,
    pub ready: Ready,
    #[serde(default)]
    pub on_demand: bool,
    #[serde(default)]
    pub update: Update,
    #[serde(default)]
    pub generation: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Arc<Schedule>>,
    /// The due time that the run of a scheduled job is for. A run by `run --job` has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Timestamp>,
    /// The release that brought the run's definition.
    #[serde(default, skip_serializing_if = "ReleaseNumber::is_first")]
    pub release: ReleaseNumber,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ports: BTreeMap<Name, ServicePort>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// The address of a service that has ports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<AddressIndex>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Daemon,
    Service,
    Job,
    /// A one-off.
    Task,
}

impl Kind {
    pub fn of(workload: &Workload) -> Kind {
        match workload {
            Workload::Daemon(_) => Kind::Daemon,
            Workload::Service(_) => Kind::Service,
            Workload::Job(_) => Kind::Job,
        }
    }
}

/// What makes a run ready, once all its containers have started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Readiness {
    Running,
    /// The health checks of its essential containers pass.
    Healthy,
    /// Its mapped TCP ports accept a connection.
    Listening,
    /// Its CSI `Probe` says so.
    Probed,
}

/// How far a run may go. A run only moves down this list, except that a reboot sends one that has not started back to
/// the top.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DesiredState {
    /// Do nothing yet.
    Wait,
    /// Pull the images and read the secrets.
    Prepare,
    Run,
    /// Stop the containers in reverse order, each with its grace.
    Stop(StopReason),
    /// Stop them in the same order, without grace.
    Kill(StopReason),
    /// Remove the containers and volumes of a run that has ended.
    Remove,
}

impl DesiredState {
    /// Whether the run is to end, or has ended.
    pub fn is_leaving(&self) -> bool {
        matches!(self, DesiredState::Stop(_) | DesiredState::Kill(_) | DesiredState::Remove)
    }
}
