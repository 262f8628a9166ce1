//! What the ECS API's cluster is made of: one host, or a whole fleet.

mod one_host;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::one_host::OneHost;
use crate::base::clock::Timestamp;
use crate::model::{
    Annotation, Capacity, DefinitionView, Event, HostId, RequestError, RunId, RunTask, RunView, Subject, TaskId,
    VolumeStatus, WorkloadStatus, WorkloadView,
};
use crate::ports::store::Store;
use crate::spec::{Name, Resources, Stack};

pub type Result<T> = std::result::Result<T, RequestError>;

/// A host, as a container instance.
#[derive(Clone)]
pub struct Machine {
    pub id: HostId,
    /// Its name and its labels in a fleet.
    pub name: Option<Name>,
    pub labels: BTreeMap<String, String>,
    pub is_draining: bool,
    pub is_connected: bool,
    pub capacity: Capacity,
    pub reserved: Resources,
}

/// Which hosts a one-off may run on.
#[derive(Clone, Default)]
pub struct Destination {
    pub host: Option<HostId>,
    pub labels: BTreeMap<String, String>,
}

/// Whose events are wanted.
#[derive(Clone, Serialize, Deserialize)]
pub enum Topic {
    Workload(Subject, Name),
    Run(RunId),
}

impl Topic {
    pub const EVENTS_MAX: usize = 100;

    pub fn has(&self, event: &Event) -> bool {
        match self {
            Topic::Workload(kind, name) => event.kind == *kind && event.name.as_ref() == Some(name),
            Topic::Run(run) => event.task.as_ref() == Some(&run.task) && event.attempt == Some(run.attempt),
        }
    }
}

/// A value of this trait serves one operation.
#[async_trait]
pub trait Backend: Send + Sync {
    fn is_fleet(&self) -> bool;

    fn now(&self) -> Timestamp;

    /// Holds what no engine knows: the registered definitions, the cluster, and the deleted services.
    fn store(&self) -> &dyn Store;

    async fn machines(&self) -> Result<Vec<Machine>>;

    async fn set_draining(&self, host: &HostId, is_draining: bool) -> Result<()>;

    async fn workloads(&self) -> Result<Vec<WorkloadStatus>>;

    async fn workload(&self, name: Name) -> Result<Option<WorkloadView>>;

    /// The runs with these ids, or else all.
    async fn runs(&self, ids: Option<Vec<RunId>>) -> Result<Vec<RunView>>;

    /// The latest [`Topic::EVENTS_MAX`] events or more, newest first.
    async fn events(&self, topic: Topic) -> Result<Vec<Event>>;

    /// The definitions of a family that are in a kept release, or that a run has.
    async fn definitions(&self, family: &str) -> Result<Vec<DefinitionView>>;

    async fn revisions_in_use(&self) -> Result<BTreeSet<(Name, u32)>>;

    async fn csi_plugins(&self) -> Result<BTreeSet<Name>>;

    /// The volumes that stacks have defined, or that the API has.
    fn volumes(&self) -> Vec<VolumeStatus>;

    /// Applies a stack of one workload. Its definition, its annotation and a forced restart are stored in one commit,
    /// so a kill of the agent cannot keep one and lose another.
    async fn apply(&self, stack: Stack, annotation: Arc<Value>, restarts: bool) -> Result<()>;

    async fn scale(&self, service: &WorkloadStatus, count: u32) -> Result<()>;

    async fn remove(&self, workload: &WorkloadStatus, force: bool) -> Result<()>;

    async fn abort_rollout(&self, name: Name) -> Result<()>;

    async fn annotate(&self, annotation: Annotation) -> Result<()>;

    async fn run(&self, task: RunTask, destination: Destination) -> Result<TaskId>;

    async fn stop_run(&self, run: RunId, reason: String) -> Result<()>;

    async fn protect(&self, runs: Vec<RunId>, period: Option<std::time::Duration>) -> Result<()>;
}
