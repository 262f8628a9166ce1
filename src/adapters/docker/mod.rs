//! The runtime port on Docker. This is the only code that knows bollard.

mod attach;
mod builtin_image;
mod connection;
mod defaults;
mod error;
mod exec;
mod firelens;
mod health_checks;
mod image_dir;
mod images;
mod info;
mod inspector;
mod labels;
mod lenient;
mod limiter;
mod log_resume;
mod logs;
mod metadata;
mod neighbours;
mod network;
mod observe;
mod oom;
mod peer;
mod render;
mod run_files;
#[cfg(test)]
mod testing;
mod version;

use std::collections::HashMap;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bollard::query_parameters::{
    CreateContainerOptions, EventsOptions, KillContainerOptions, ListContainersOptions, ListVolumesOptions,
    RemoveContainerOptions, RemoveVolumeOptions, StopContainerOptions,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

pub use self::connection::{Connection, Facts};
use self::defaults::Sampler;
pub use self::error::NoDocker;
use self::error::{Failure, QUICK, SLOW, Tolerate, within};
use self::health_checks::HealthChecks;
use self::images::Images;
use self::inspector::Inspector;
use self::labels::Owner;
use self::limiter::ConcurrencyLimiter;
use self::logs::Logs;
use self::metadata::MetadataAccess;
use self::network::Network;
use self::render::{Routing, Setting};
use self::run_files::RunFiles;
pub use self::version::Version;
use super::linux::StateDir;
use crate::base::clock::Timestamp;
use crate::model::{Assignment, HostId, RunId, RuntimeId, Transfer};
use crate::ports::csi::Layout;
use crate::ports::runtime::{
    Container, Event, ImageStore, Inspection, ListedContainer, LogOptions, MetadataEndpoint, Output,
    RecoveredContainer, Result, Runtime, RuntimeError,
};
use crate::ports::sandbox::CgroupDriver;
use crate::spec::{Config, DockerVolume, Image, LogConfiguration, Name, VolumeSource};

/// How long a container waits for its log router to listen.
const ROUTER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Docker {
    client: Connection,
    owner: Owner,
    layout: Layout,
    images: Arc<Images>,
    network: Network,
    metadata: Arc<MetadataAccess>,
    inspector: Inspector,
    logs: Logs,
    scratch: RunFiles,
    sampler: Sampler,
    health_checks: HealthChecks,
    region: Option<Name>,
    creates: ConcurrencyLimiter,
    starts: ConcurrencyLimiter,
    passes_awslogs: bool,
    awslogs_notice: Once,
}

impl Docker {
    pub fn new(client: Connection, host: HostId, state_dir: &Path, config: &Config) -> Docker {
        let (scratch, owner) =
            (RunFiles::new(&host, &config.ecs.cluster), Owner::new(host, state_dir, &config.ecs.cluster));
        let inspector = Inspector { client: client.clone(), scratch: scratch.clone() };
        Docker {
            images: Arc::new(Images::new(client.clone(), owner.clone(), &config.images, state_dir)),
            network: Network::new(client.clone(), owner.clone()),
            metadata: Arc::new(MetadataAccess::new(
                client.clone(),
                StateDir::new(Some(state_dir.into())),
                &config.metadata,
            )),
            layout: Layout::new(state_dir),
            logs: Logs::new(inspector.clone()),
            sampler: Sampler::new(inspector.clone(), owner.clone()),
            health_checks: HealthChecks::new(client.clone()),
            region: config.ecs.stated_region().cloned(),
            creates: ConcurrencyLimiter::for_this_host(),
            starts: ConcurrencyLimiter::for_this_host(),
            passes_awslogs: config.passes_awslogs,
            awslogs_notice: Once::new(),
            inspector,
            scratch,
            client,
            owner,
        }
    }

    pub fn images(&self) -> Arc<dyn ImageStore> {
        self.images.clone()
    }

    pub fn metadata_endpoint(&self) -> Arc<dyn MetadataEndpoint> {
        self.metadata.clone()
    }

    /// Removes all that was made for this host, running or not, but for shared volumes and pulled images.
    pub async fn purge(&self) -> Result<()> {
        let client = self.client.get()?;
        for ListedContainer { identity, .. } in self.list().await? {
            let options = RemoveContainerOptions { v: true, force: true, ..Default::default() };
            within(SLOW, client.remove_container(identity.id.as_str(), Some(options))).await.tolerate(404)?;
        }
        self.sampler.remove_sample().await?;
        let volumes =
            within(QUICK, client.list_volumes(Some(ListVolumesOptions { filters: Some(self.owner.filter()) }))).await?;
        for volume in volumes.volumes.into_iter().flatten().filter(|it| it.name.starts_with(&self.owner.network_name()))
        {
            within(SLOW, client.remove_volume(&volume.name, None::<RemoveVolumeOptions>)).await.tolerate(404)?;
        }
        self.scratch.release_all();
        self.network.remove().await?;
        self.images.remove_builtins(None).await
    }

    /// ECS always queues, and so loses the last lines of a short task.
    async fn routing(&self, container: &Container) -> Routing {
        if container.assignment.task.awaited_router(container.index).is_none() {
            return Routing::Queued;
        }
        let socket = self.scratch.socket(&container.assignment.run);
        let listening = async {
            while !socket.metadata().is_ok_and(|file| file.file_type().is_socket()) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(ROUTER_PATIENCE, listening).await.map_or(Routing::Queued, |()| Routing::Direct)
    }

    /// The region to tell a container from this image, unless the image has its own.
    async fn region_for(&self, image: &str) -> Result<Option<&Name>> {
        let Some(region) = &self.region else { return Ok(None) };
        let variables = self.images.variables(image).await?;
        Ok(variables.iter().all(|name| !render::REGION_VARIABLES.contains(&name.as_str())).then_some(region))
    }

    fn handle(&self, container: &Container) -> String {
        container.id.as_ref().map_or_else(|| self.owner.container_name(container), RuntimeId::to_string)
    }

    async fn remove_by(&self, handle: &str) -> Result<()> {
        self.health_checks.forget(handle);
        let with_anonymous_volumes = RemoveContainerOptions { v: true, ..Default::default() };
        Ok(within(SLOW, self.client.get()?.remove_container(handle, Some(with_anonymous_volumes)))
            .await
            .tolerate(404)?)
    }

    /// Docker would make a missing volume, so one that must exist already is looked for first.
    async fn require_shared_volumes(&self, container: &Container) -> Result<()> {
        for (_, volume) in render::mounted(container) {
            let name = &volume.name;
            if matches!(volume.source, VolumeSource::Shared { autoprovision: false, .. })
                && self.shared_volume(name).await?.is_none()
            {
                let message = format!("there is no Docker volume {name}; create it, or set autoprovision");
                return Err(RuntimeError::Refused(message));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Runtime for Docker {
    async fn ensure_image(&self, container: &Container) -> Result<()> {
        let definition = container.definition();
        self.images.ensure(&definition.image, definition.pull_policy, container.resolved.login.clone()).await
    }

    fn pull_progress(&self, image: &Image) -> BoxStream<'static, Transfer> {
        self.images.progress(image)
    }

    async fn cgroup_driver(&self) -> Result<CgroupDriver> {
        self.sampler.cgroup_driver().await
    }

    async fn create(&self, container: &Container) -> Result<RuntimeId> {
        self.require_shared_volumes(container).await?;
        if render::joins_host_network(container) {
            self.network.ensure().await?;
        }
        self.scratch.prepare(container).map_err(|error| RuntimeError::Refused(error.to_string()))?;
        let (definition, Docker { owner, layout, scratch, passes_awslogs, .. }) = (container.definition(), self);
        if !passes_awslogs
            && definition.log_configuration.iter().any(|logs| logs.log_driver == LogConfiguration::AWSLOGS)
        {
            self.awslogs_notice.call_once(|| {
                tracing::info!("awslogs falls back to rotated local logs; [logs] awslogs = true passes it to Docker")
            });
        }
        let (image, routing) = (self.images.reference(&definition.image)?, self.routing(container).await);
        let metadata = if render::has_a_network(container) {
            self.metadata.variables(container).await?
        } else {
            Default::default()
        };
        let (defaults, region) = (&*self.sampler.defaults(&image).await?, self.region_for(&image).await?);
        let body = render::container(
            container,
            &Setting {
                owner,
                layout,
                scratch,
                image,
                passes_awslogs: *passes_awslogs,
                routing,
                metadata,
                defaults,
                region,
            },
        );
        let options = CreateContainerOptions { name: Some(owner.container_name(container)), ..Default::default() };
        let client = self.client.get()?;
        let create = || within(SLOW, client.create_container(Some(options.clone()), body.clone()));
        match self.creates.take(&container.assignment, self.network.around(create)).await? {
            Ok(created) => {
                // Docker drops a limit that the kernel lacks, and says so only here.
                for warning in &created.warnings {
                    let (name, warning) = (&container.assignment.name, container.resolved.redactor().redact(warning));
                    tracing::warn!("Docker says of container {} of {name}: {warning}", definition.name);
                }
                Ok(created.id.as_str().into())
            }
            Err(failure) if failure.status() == Some(409) => Err(RuntimeError::NameTaken),
            Err(failure) if failure.says("no such image") => Err(RuntimeError::NoSuchImage),
            Err(failure) => Err(RuntimeError::from(failure).redacted(&container.resolved.redactor())),
        }
    }

    async fn start(&self, id: &RuntimeId, assignment: &Assignment) -> Result<()> {
        let client = self.client.get()?;
        let start = || within(SLOW, client.start_container(id.as_str(), None));
        let Err(failure) = self.starts.take(assignment, self.network.around(start)).await? else { return Ok(()) };
        Err(self.inspector.veiled(id, failure.into()).await)
    }

    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>> {
        let Some(answer) = self.inspector.by_handle(&self.handle(container)).await? else { return Ok(None) };
        let mut inspection = observe::inspection(answer, &self.owner)?;
        oom::confirm(&mut inspection, container.definition()).await;
        Ok(Some(inspection))
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()> {
        let options = StopContainerOptions { t: Some(render::whole_seconds(grace)), signal: None };
        Ok(within(grace + SLOW, self.client.get()?.stop_container(id.as_str(), Some(options))).await.tolerate(404)?)
    }

    async fn kill(&self, id: &RuntimeId) -> Result<()> {
        let kill = self.client.get()?.kill_container(id.as_str(), None::<KillContainerOptions>);
        Ok(within(SLOW, kill).await.tolerate(404).tolerate(409)?)
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.remove_by(&self.handle(container)).await
    }

    async fn remove_stray(&self, id: &RuntimeId) -> Result<()> {
        self.remove_by(id.as_str()).await
    }

    async fn succeeds(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool> {
        self.health_checks.passes(id, argv, timeout).await
    }

    fn release(&self, run: &RunId) {
        self.scratch.release(run);
    }

    async fn redact(&self, id: &RuntimeId, text: String) -> String {
        self.inspector
            .redact(id)
            .await
            .map_or_else(|_| "(hidden until Docker answers)".to_owned(), |redactor| redactor.redact(&text))
    }

    async fn remove_volumes(&self, assignment: &Assignment) -> Result<()> {
        for volume in assignment.task.volumes.iter().filter(|volume| matches!(volume.source, VolumeSource::Task { .. }))
        {
            let name = self.owner.part_name(assignment, &volume.name);
            within(SLOW, self.client.get()?.remove_volume(&name, None::<RemoveVolumeOptions>)).await.tolerate(404)?;
        }
        Ok(())
    }

    async fn remove_network(&self) -> Result<()> {
        self.network.remove().await
    }

    async fn shared_volume(&self, name: &Name) -> Result<Option<DockerVolume>> {
        let volume = match within(QUICK, self.client.get()?.inspect_volume(name.as_str())).await {
            Err(failure) if failure.status() == Some(404) => return Ok(None),
            other => other?,
        };
        let (driver_opts, labels) = (volume.options.into_iter().collect(), volume.labels.into_iter().collect());
        Ok(Some(DockerVolume { driver: Some(volume.driver), driver_opts, labels }))
    }

    async fn list(&self) -> Result<Vec<ListedContainer>> {
        let options = ListContainersOptions { all: true, filters: Some(self.owner.filter()), ..Default::default() };
        let listed = lenient::list(within(QUICK, self.client.get()?.list_containers(Some(options))).await)?;
        Ok(listed.into_iter().filter_map(observe::listed_container).collect())
    }

    async fn recovered_containers(&self) -> Result<Vec<RecoveredContainer>> {
        let mut recovered_containers = Vec::new();
        for ListedContainer { identity, .. } in self.list().await? {
            let Some(answer) = self.inspector.by_handle(identity.id.as_str()).await? else { continue };
            let unreadable = || format!("the labels of container {:.12} cannot be read; remove it", identity.id);
            recovered_containers.push(observe::recovered(answer).ok_or_else(|| RuntimeError::Refused(unreadable()))?);
        }
        Ok(recovered_containers)
    }

    fn events(&self, since: Timestamp) -> BoxStream<'static, Result<Event>> {
        // A restart of Docker ends the events, so a new subscription follows each.
        self.sampler.forget();
        let mut filters: HashMap<_, _> = self.owner.filter();
        filters.insert("type".into(), vec!["container".into()]);
        filters.insert(
            "event".into(),
            ["start", "kill", "die", "destroy", "health_status", "pause", "unpause"].map(String::from).into(),
        );
        let since = since.since(Timestamp(UNIX_EPOCH));
        let since = format!("{}.{:09}", since.as_secs(), since.subsec_nanos());
        let options = EventsOptions { since: Some(since), until: None, filters: Some(filters) };
        let opened = self.client.get().map(|client| client.events(Some(options)).map_err(Failure::Client));
        let events = futures::stream::iter([opened]).try_flatten().err_into();
        events.try_filter_map(async |event| Ok(observe::event(event))).boxed()
    }

    fn logs(&self, id: &RuntimeId, reading: LogOptions) -> BoxStream<'static, Result<Output>> {
        self.logs.read(id, reading)
    }
}
