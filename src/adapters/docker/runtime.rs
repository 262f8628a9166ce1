//! Implements [`Runtime`]: the Docker call behind each of its methods.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bollard::query_parameters::{
    EventsOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions, RemoveVolumeOptions,
    StopContainerOptions,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::error::{CallError, IgnoreStatus, with_timeout};
use super::{Docker, observe, oom, render};
use crate::base::clock::Timestamp;
use crate::model::{Assignment, RunId, RuntimeId, Transfer};
use crate::ports::runtime::{
    Container, Event, FetchedImage, ImageStore, Inspection, ListedContainer, LogOptions, Output, READ_TIMEOUT,
    RecoveredContainer, Result, Runtime, RuntimeError, WRITE_TIMEOUT,
};
use crate::ports::sandbox::CgroupDriver;
use crate::ports::secrets::Login;
use crate::spec::{ContainerDefinition, DockerVolume, Image, Name, PinnedImage, TaskDefinition, VolumeSource};

/// The container events that the agent subscribes to.
const EVENTS: [&str; 7] = ["start", "kill", "die", "destroy", "health_status", "pause", "unpause"];

#[async_trait]
impl Runtime for Docker {
    async fn ensure_image(&self, container: &Container) -> Result<FetchedImage> {
        self.images.ensure(container).await
    }

    async fn find_image(&self, image: &Image, platform: Option<&str>) -> Result<Option<PinnedImage>> {
        self.images.describe(image, &image.tagged(), platform).await
    }

    async fn has_image(&self, id: &str) -> Result<bool> {
        Ok(self.images.id_of(id).await?.is_some())
    }

    async fn pull_image(&self, definition: &ContainerDefinition, login: Option<Login>) -> Result<()> {
        self.images.refresh(definition, login).await
    }

    fn pull_progress(&self, image: &Image) -> BoxStream<'static, Transfer> {
        self.images.progress(image)
    }

    async fn cgroup_driver(&self) -> Result<CgroupDriver> {
        self.defaults.cgroup_driver().await
    }

    async fn create(&self, container: &Container) -> Result<RuntimeId> {
        self.create_container(container).await
    }

    async fn start(&self, id: &RuntimeId, assignment: &Assignment) -> Result<()> {
        let client = self.client.get()?;
        let mut _networks_in_use = None;
        if let Some(options) = assignment.task.docker_options() {
            _networks_in_use = Some(self.project_networks.ensure(&options.networks).await?);
            self.prepare_start(id, assignment, options).await?;
        }
        let start = || with_timeout(WRITE_TIMEOUT, client.start_container(id.as_str(), None));
        match self.start_limiter.run(assignment, self.network.retry_if_missing(start)).await? {
            Ok(()) => Ok(()),
            Err(error) => Err(self.inspector.redact_error(id, error.into()).await),
        }
    }

    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>> {
        let Some(response) = self.inspector.inspect(&self.id_or_name(container)).await? else { return Ok(None) };
        let mut inspection = observe::inspection(response, &self.owner)?;
        oom::detect_missed_kill(&mut inspection, container.definition()).await;
        let name = &container.definition().image;
        inspection.image.take_if(|_| name.is_builtin());
        if let Some(image) = &mut inspection.image
            && container.assignment.workload_ref.is_some()
            && container.pinned_image().is_none()
        {
            image.digest = self.images.describe(name, &image.id, None).await?.and_then(|found| found.digest);
        }
        Ok(Some(inspection))
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()> {
        let options = StopContainerOptions { t: Some(render::whole_seconds(grace)), signal: None };
        let stop = self.client.get()?.stop_container(id.as_str(), Some(options));
        Ok(with_timeout(grace + WRITE_TIMEOUT, stop).await.ignore_status(404)?)
    }

    async fn kill(&self, id: &RuntimeId) -> Result<()> {
        let kill = self.client.get()?.kill_container(id.as_str(), None::<KillContainerOptions>);
        // Docker answers 409 for a container that is not running.
        Ok(with_timeout(WRITE_TIMEOUT, kill).await.ignore_status(404).ignore_status(409)?)
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.remove_container(&self.id_or_name(container)).await
    }

    async fn remove_orphan(&self, id: &RuntimeId) -> Result<()> {
        self.remove_container(id.as_str()).await
    }

    async fn run_health_check(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool> {
        self.health_checks.run(id, argv, timeout).await
    }

    fn release(&self, run: &RunId) {
        self.run_files.remove(run);
    }

    async fn redact(&self, id: &RuntimeId, text: String) -> String {
        match self.inspector.redactor(id).await {
            Ok(redactor) => redactor.redact(&text),
            Err(_) => "(hidden until Docker answers)".to_owned(),
        }
    }

    async fn remove_volumes(&self, assignment: &Assignment) -> Result<()> {
        for volume in &assignment.task.volumes {
            if matches!(volume.source, VolumeSource::Task { .. }) {
                let name = self.owner.resource_name(assignment, &volume.name);
                let remove = self.client.get()?.remove_volume(&name, None::<RemoveVolumeOptions>);
                with_timeout(WRITE_TIMEOUT, remove).await.ignore_status(404)?;
            }
        }
        if let Some(options) = assignment.task.docker_options() {
            self.project_networks.remove_unused(|name| options.networks.iter().any(|own| own.name == name)).await?;
        }
        Ok(())
    }

    async fn remove_network(&self) -> Result<()> {
        self.network.remove().await
    }

    async fn shared_volume(&self, name: &Name) -> Result<Option<DockerVolume>> {
        match with_timeout(READ_TIMEOUT, self.client.get()?.inspect_volume(name.as_str())).await {
            Ok(volume) => Ok(Some(DockerVolume {
                driver: Some(volume.driver),
                driver_opts: volume.options.into_iter().collect(),
                labels: volume.labels.into_iter().collect(),
            })),
            Err(error) if error.status() == Some(404) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn find_conflicts(&self, tasks: &[Arc<TaskDefinition>]) -> Result<Vec<String>> {
        self.conflicts_of(tasks).await
    }

    async fn list(&self) -> Result<Vec<ListedContainer>> {
        let options = ListContainersOptions { all: true, filters: Some(self.owner.filter()), ..Default::default() };
        let listed = self.client.containers(options).await?;
        Ok(listed.into_iter().filter_map(observe::listed_container).collect())
    }

    async fn recovered_containers(&self) -> Result<Vec<RecoveredContainer>> {
        let mut containers = Vec::new();
        for ListedContainer { identity, .. } in self.list().await? {
            let Some(response) = self.inspector.inspect(identity.id.as_str()).await? else { continue };
            let Some(container) = observe::recovered_container(response) else {
                let message = format!("the labels of container {:.12} cannot be read; remove it", identity.id);
                return Err(RuntimeError::Refused(message));
            };
            containers.push(container);
        }
        Ok(containers)
    }

    fn events(&self, since: Timestamp) -> BoxStream<'static, Result<Event>> {
        // A restart of Docker ends the event stream, so the agent subscribes again after every restart. That makes this
        // the place to drop what was cached about the earlier daemon.
        self.defaults.invalidate();

        let mut filters = self.owner.filter();
        filters.insert("type".into(), vec!["container".into()]);
        filters.insert("event".into(), EVENTS.map(String::from).into());
        let since = since.since(Timestamp(UNIX_EPOCH));
        let since = format!("{}.{:09}", since.as_secs(), since.subsec_nanos());
        let options = EventsOptions { since: Some(since), until: None, filters: Some(filters) };
        let messages = match self.client.get() {
            Ok(client) => client.events(Some(options)).map_err(CallError::Client),
            Err(error) => return stream::iter([Err(error.into())]).boxed(),
        };
        messages.err_into().try_filter_map(async |message| Ok(observe::event(message))).boxed()
    }

    fn logs(&self, id: &RuntimeId, options: LogOptions) -> BoxStream<'static, Result<Output>> {
        self.logs.read(id, options)
    }

    async fn log_rotated_before(&self, id: &RuntimeId) -> Option<Timestamp> {
        self.logs.rotated_before(id).await
    }
}

impl Docker {
    fn id_or_name(&self, container: &Container) -> String {
        match &container.id {
            Some(id) => id.to_string(),
            None => self.owner.container_name(container),
        }
    }

    async fn remove_container(&self, id_or_name: &str) -> Result<()> {
        self.health_checks.forget(id_or_name);
        let with_anonymous_volumes = RemoveContainerOptions { v: true, ..Default::default() };
        let remove = self.client.get()?.remove_container(id_or_name, Some(with_anonymous_volumes));
        Ok(with_timeout(WRITE_TIMEOUT, remove).await.ignore_status(404)?)
    }
}
