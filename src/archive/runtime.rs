//! Wraps a runtime, so that it copies each container's output into the archive before it removes the container.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use super::copy::copy;
use super::format::{Cut, CutCause, KeptLog};
use super::storage::{Archive, WriteError};
use crate::base::clock::Timestamp;
use crate::model::{Assignment, DesiredState, RunId, RuntimeId, Transfer};
use crate::ports::runtime::{
    Container, Event, FetchedImage, Inspection, ListedContainer, LogOptions, Output, RecoveredContainer, Result,
    Runtime, RuntimeError, Status,
};
use crate::ports::sandbox::CgroupDriver;
use crate::ports::secrets::Login;
use crate::spec::{ContainerDefinition, DockerVolume, Image, Name, PinnedImage, TaskDefinition};

/// Docker decodes a log with one core, so more copies at once would only starve its other calls.
const CONCURRENT_COPIES_MAX: usize = 4;
/// The longest that copying delays a removal, with the wait for other copies.
const COPY_TIMEOUT: Duration = Duration::from_secs(60);
/// The same for a container whose run has not ended, which a drain or the next run may be waiting for.
const URGENT_COPY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the runtime may take to say whether it has rotated a log.
const ROTATION_TIMEOUT: Duration = Duration::from_secs(3);
/// A copy is repeated once if the runtime went away during it.
const TRIES: u32 = 2;

pub struct ArchivingRuntime {
    inner: Arc<dyn Runtime>,
    archive: Arc<Archive>,
    copies: Semaphore,
}

impl ArchivingRuntime {
    pub fn wrap(inner: Arc<dyn Runtime>, archive: Arc<Archive>) -> Arc<ArchivingRuntime> {
        Arc::new(ArchivingRuntime { inner, archive, copies: Semaphore::new(CONCURRENT_COPIES_MAX) })
    }

    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// Copies what can be copied. It fails only where the removal would fail too, and the caller then tries again.
    async fn keep_output(&self, container: &Container) -> Result<()> {
        let has_ended = container.assignment.desired == DesiredState::Remove;
        let deadline = Instant::now() + if has_ended { COPY_TIMEOUT } else { URGENT_COPY_TIMEOUT };
        for _ in 0..TRIES {
            let Some(log) = self.uncopied_log(container).await? else { break };
            let why = match timeout_at(deadline, self.copy_in_turn(log, deadline)).await {
                Ok(Ok(Some(RuntimeError::Unavailable(_)))) => continue,
                Ok(Ok(_)) => break,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it could not be copied in time".to_owned(),
            };
            tracing::warn!("the output of container {} is not kept: {why}", container.definition().name);
            break;
        }
        Ok(())
    }

    async fn copy_in_turn(&self, mut log: KeptLog, deadline: Instant) -> Result<Option<RuntimeError>, WriteError> {
        let _permit = self.copies.acquire().await;
        let id = log.runtime_id.clone();
        let rotated_before = timeout(ROTATION_TIMEOUT, self.inner.log_rotated_before(&id)).await.unwrap_or_default();
        log.cut = rotated_before.map(|before| Cut { before, cause: CutCause::Rotated });
        let read = |tail| self.inner.logs(&id, LogOptions { tail, ..LogOptions::default() });
        copy(&self.archive, &read, log, deadline).await
    }

    /// Describes the container's log, unless it has none or the archive has all of it.
    async fn uncopied_log(&self, container: &Container) -> Result<Option<KeptLog>> {
        let (runtime_id, exited_at) = match (self.inner.inspect(container).await, &container.id) {
            (Ok(Some(Inspection { id, status: Status::Exited { at, .. }, .. })), _) => (id, at),
            // It could exit before the removal arrives, and would then be removed with its output.
            (Ok(Some(Inspection { status: Status::Running(_), .. })), _) => {
                return Err(RuntimeError::Refused("the container is running".to_owned()));
            }
            (Err(error @ RuntimeError::Unavailable(_)), _) => return Err(error),
            (Err(_), Some(id)) => (id.clone(), None),
            (Ok(_) | Err(_), _) => return Ok(None),
        };
        let Assignment { run, kind, name, workload_ref, .. } = &container.assignment;
        let earlier = self.archive.catalog().await.get(run, container.index).map(|file| file.log.clone());
        if earlier.is_some_and(|log| log.error.is_none() && log.exited_at == exited_at) {
            return Ok(None);
        }
        Ok(Some(KeptLog {
            run: run.clone(),
            index: container.index,
            kind: *kind,
            name: name.clone(),
            stack: workload_ref.as_ref().map(|workload| workload.stack.clone()),
            replica: container.replica(),
            container: container.definition().name.clone(),
            runtime_id,
            exited_at,
            kept_at: self.archive.now(),
            entries: 0,
            cut: None,
            error: None,
            previous: None,
        }))
    }
}

// A method that has a default must be passed on too.
#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl Runtime for ArchivingRuntime {
    async fn remove(&self, container: &Container) -> Result<()> {
        if !self.archive.is_off() && container.assignment.task.pause() != Some(container.index) {
            self.keep_output(container).await?;
        }
        self.inner.remove(container).await
    }

    async fn ensure_image(&self, container: &Container) -> Result<FetchedImage> {
        self.inner.ensure_image(container).await
    }

    async fn find_image(&self, image: &Image, platform: Option<&str>) -> Result<Option<PinnedImage>> {
        self.inner.find_image(image, platform).await
    }

    async fn has_image(&self, id: &str) -> Result<bool> {
        self.inner.has_image(id).await
    }

    async fn pull_image(&self, definition: &ContainerDefinition, login: Option<Login>) -> Result<()> {
        self.inner.pull_image(definition, login).await
    }

    fn pull_progress(&self, image: &Image) -> BoxStream<'static, Transfer> {
        self.inner.pull_progress(image)
    }

    async fn cgroup_driver(&self) -> Result<CgroupDriver> {
        self.inner.cgroup_driver().await
    }

    async fn create(&self, container: &Container) -> Result<RuntimeId> {
        self.inner.create(container).await
    }

    async fn start(&self, id: &RuntimeId, assignment: &Assignment) -> Result<()> {
        self.inner.start(id, assignment).await
    }

    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>> {
        self.inner.inspect(container).await
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()> {
        self.inner.stop(id, grace).await
    }

    async fn kill(&self, id: &RuntimeId) -> Result<()> {
        self.inner.kill(id).await
    }

    async fn remove_orphan(&self, id: &RuntimeId) -> Result<()> {
        self.inner.remove_orphan(id).await
    }

    async fn run_health_check(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool> {
        self.inner.run_health_check(id, argv, timeout).await
    }

    fn release(&self, run: &RunId) {
        self.inner.release(run);
    }

    async fn redact(&self, id: &RuntimeId, text: String) -> String {
        self.inner.redact(id, text).await
    }

    async fn remove_volumes(&self, assignment: &Assignment) -> Result<()> {
        self.inner.remove_volumes(assignment).await
    }

    async fn remove_network(&self) -> Result<()> {
        self.inner.remove_network().await
    }

    async fn shared_volume(&self, name: &Name) -> Result<Option<DockerVolume>> {
        self.inner.shared_volume(name).await
    }

    async fn find_conflicts(&self, tasks: &[Arc<TaskDefinition>]) -> Result<Vec<String>> {
        self.inner.find_conflicts(tasks).await
    }

    async fn list(&self) -> Result<Vec<ListedContainer>> {
        self.inner.list().await
    }

    async fn recovered_containers(&self) -> Result<Vec<RecoveredContainer>> {
        self.inner.recovered_containers().await
    }

    fn events(&self, since: Timestamp) -> BoxStream<'static, Result<Event>> {
        self.inner.events(since)
    }

    fn logs(&self, id: &RuntimeId, options: LogOptions) -> BoxStream<'static, Result<Output>> {
        self.inner.logs(id, options)
    }

    async fn log_rotated_before(&self, id: &RuntimeId) -> Option<Timestamp> {
        self.inner.log_rotated_before(id).await
    }
}
