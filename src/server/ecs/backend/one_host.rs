//! The cluster of a host that is no manager of a fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::{Backend, Destination, Machine, Result, Topic};
use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::model::{
    Annotation, Apply, ApplySource, DefinitionView, Drain, DrainCause, Event, HostId, RunId, RunTask, RunView, Scale,
    Stop, TaskId, VolumeStatus, WorkloadStatus, WorkloadView,
};
use crate::ports::store::Store;
use crate::spec::{Name, Stack};

#[derive(Clone)]
pub struct OneHost {
    pub engine: EngineHandle,
    pub store: Arc<dyn Store>,
}

/// The target that stands for this workload and for nothing else.
fn target(status: &WorkloadStatus) -> String {
    format!("{}/{}/{}", status.kind, status.stack, status.name)
}

#[async_trait]
impl Backend for OneHost {
    fn is_fleet(&self) -> bool {
        false
    }

    fn now(&self) -> Timestamp {
        self.engine.now()
    }

    fn store(&self) -> &dyn Store {
        &*self.store
    }

    async fn machines(&self) -> Result<Vec<Machine>> {
        let host = &self.engine.snapshot().host;
        Ok(vec![Machine {
            id: host.host_id.clone(),
            name: None,
            labels: BTreeMap::new(),
            is_draining: host.drain.is_some(),
            is_connected: true,
            capacity: host.capacity,
            reserved: host.reserved.clone(),
        }])
    }

    async fn set_draining(&self, _: &HostId, is_draining: bool) -> Result<()> {
        if is_draining {
            self.engine.drain(Drain { cause: DrainCause::Operator, deadline: None, keep_daemons: false }).await
        } else {
            self.engine.resume(DrainCause::Operator).await.map(drop)
        }
    }

    async fn workloads(&self) -> Result<Vec<WorkloadStatus>> {
        Ok(self.engine.snapshot().host.workloads.clone())
    }

    async fn workload(&self, name: Name) -> Result<Option<WorkloadView>> {
        self.engine.workload(name).await
    }

    async fn runs(&self, ids: Option<Vec<RunId>>) -> Result<Vec<RunView>> {
        self.engine.runs(ids).await
    }

    async fn events(&self, topic: Topic) -> Result<Vec<Event>> {
        let history = self.engine.history().await;
        let history = history.borrow();
        let newest_first = history.events.iter().rev().filter(|event| topic.has(event));
        Ok(newest_first.take(Topic::EVENTS_MAX).map(|event| Event::clone(event)).collect())
    }

    async fn definitions(&self, family: &str) -> Result<Vec<DefinitionView>> {
        self.engine.definitions(family).await
    }

    async fn revisions_in_use(&self) -> Result<BTreeSet<(Name, u32)>> {
        self.engine.revisions_in_use().await
    }

    async fn csi_plugins(&self) -> Result<BTreeSet<Name>> {
        self.engine.csi_plugins().await
    }

    fn volumes(&self) -> Vec<VolumeStatus> {
        self.engine.snapshot().host.volumes.clone()
    }

    async fn apply(&self, stack: Stack, annotation: Arc<Value>, restarts: bool) -> Result<()> {
        let source = ApplySource::Ecs { annotation: Some(annotation), restarts };
        self.engine.apply(Apply { stacks: vec![stack], source, ..Apply::default() }).await.map(drop)
    }

    async fn scale(&self, service: &WorkloadStatus, count: u32) -> Result<()> {
        let scale = Scale { counts: vec![(target(service), count)], by: Some(Stack::OF_ECS.to_owned()) };
        self.engine.scale(scale).await.map(drop)
    }

    async fn remove(&self, workload: &WorkloadStatus, force: bool) -> Result<()> {
        self.engine.stop(Stop { force, remove: true, ..Stop::of(target(workload)) }).await.map(drop)
    }

    async fn abort_rollout(&self, name: Name) -> Result<()> {
        self.engine.abort_rollout(name).await
    }

    async fn annotate(&self, annotation: Annotation) -> Result<()> {
        self.engine.annotate(annotation).await
    }

    async fn run(&self, task: RunTask, _: Destination) -> Result<TaskId> {
        self.engine.run(task).await
    }

    async fn stop_run(&self, run: RunId, reason: String) -> Result<()> {
        self.engine.stop_run(run, reason).await
    }

    async fn protect(&self, runs: Vec<RunId>, period: Option<Duration>) -> Result<()> {
        self.engine.protect(runs, period).await
    }
}
