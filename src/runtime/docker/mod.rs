//! The runtime port on Docker. This is the only code that knows bollard.

mod builtin_image;
mod error;
mod images;
mod labels;
mod network;
mod observe;
mod render;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::{
    CreateContainerOptions, EventsOptions, KillContainerOptions, ListContainersOptions, LogsOptions,
    RemoveContainerOptions, RemoveVolumeOptions, StopContainerOptions,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

pub use self::error::NoDocker;
use self::error::{Failure, QUICK, SLOW, Tolerate, within};
use self::images::Images;
use self::labels::Owner;
use self::network::Network;
use super::{Container, Event, Inspection, Output, Result, Runtime, RuntimeError, Sighting, Stream};
use crate::clock::Timestamp;
use crate::protocol::{HostId, Order, RuntimeId};
use crate::spec::{Image, NetworkMode, VolumeSource};

/// Starts are bound by CPU, so more at once finish no sooner and only risk their deadlines. Stops have no limit.
const STARTS_AT_ONCE: usize = 64;

/// A Docker engine that has answered.
pub struct Connection(bollard::Docker);

impl Connection {
    /// Connects to `DOCKER_HOST`, or else to the usual socket.
    pub async fn open() -> std::result::Result<Connection, NoDocker> {
        let address = std::env::var("DOCKER_HOST").ok().filter(|address| !address.is_empty());
        let address = address.unwrap_or_else(|| "unix:///var/run/docker.sock".to_owned());
        let connect = async {
            // Each call brings its own deadline, so the client's single one must never be the first to pass.
            let client = bollard::Docker::connect_with_host(&address)?.with_timeout(Duration::from_secs(1 << 26));
            client.version().await.map(|_| client)
        };
        within(QUICK, connect).await.map(Connection).map_err(|failure| NoDocker::new(address, &failure))
    }
}

pub struct Docker {
    client: bollard::Docker,
    owner: Owner,
    images: Images,
    network: Network,
    starts: Semaphore,
}

impl Docker {
    pub fn new(Connection(client): Connection, host: HostId, state_dir: &Path) -> Docker {
        let owner = Owner::new(host, state_dir);
        Docker {
            images: Images::new(client.clone(), owner.clone()),
            network: Network::new(client.clone(), owner.clone()),
            starts: Semaphore::new(STARTS_AT_ONCE),
            client,
            owner,
        }
    }

    fn handle(&self, container: &Container) -> String {
        container.id.as_ref().map_or_else(|| self.owner.container_name(container), RuntimeId::to_string)
    }

    async fn remove_by(&self, handle: &str) -> Result<()> {
        let with_anonymous_volumes = RemoveContainerOptions { v: true, ..Default::default() };
        Ok(within(SLOW, self.client.remove_container(handle, Some(with_anonymous_volumes))).await.tolerate(404)?)
    }

    /// Docker would make a missing volume, so one that must exist already is looked for first.
    async fn require_shared_volumes(&self, container: &Container) -> Result<()> {
        for (_, volume) in render::mounted(container) {
            if let VolumeSource::Shared { autoprovision: false, .. } = volume.source {
                let name = &volume.name;
                match within(QUICK, self.client.inspect_volume(name.as_str())).await {
                    Err(failure) if failure.status() == Some(404) => {
                        let message = format!("there is no Docker volume {name}; create it, or set autoprovision");
                        return Err(RuntimeError::Refused(message));
                    }
                    other => other?,
                };
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Runtime for Docker {
    async fn ensure_image(&self, image: &Image) -> Result<()> {
        self.images.ensure(image).await
    }

    async fn create(&self, container: &Container) -> Result<RuntimeId> {
        self.require_shared_volumes(container).await?;
        if container.order.task.network_mode == NetworkMode::Bridge {
            self.network.ensure().await?;
        }
        let options = CreateContainerOptions { name: Some(self.owner.container_name(container)), ..Default::default() };
        let body = render::container(container, &self.owner, self.images.reference(&container.definition().image)?);
        let _turn = self.starts.acquire().await;
        match within(SLOW, self.client.create_container(Some(options), body)).await {
            Ok(created) => Ok(created.id.as_str().into()),
            Err(failure) if failure.status() == Some(409) => Err(RuntimeError::NameTaken),
            Err(failure) if failure.says("no such image") => Err(RuntimeError::NoSuchImage),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn start(&self, id: &RuntimeId) -> Result<()> {
        let _turn = self.starts.acquire().await;
        Ok(within(SLOW, self.client.start_container(id.as_str(), None)).await?)
    }

    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>> {
        match within(QUICK, self.client.inspect_container(&self.handle(container), None)).await {
            Ok(answer) => observe::inspection(answer, &self.owner).map(Some),
            Err(failure) if failure.status() == Some(404) && failure.says("no such container") => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()> {
        let options = StopContainerOptions { t: Some(render::whole_seconds(grace)), signal: None };
        Ok(within(grace + SLOW, self.client.stop_container(id.as_str(), Some(options))).await.tolerate(404)?)
    }

    async fn kill(&self, id: &RuntimeId) -> Result<()> {
        let kill = self.client.kill_container(id.as_str(), None::<KillContainerOptions>);
        Ok(within(SLOW, kill).await.tolerate(404).tolerate(409)?)
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.remove_by(&self.handle(container)).await
    }

    async fn remove_stray(&self, id: &RuntimeId) -> Result<()> {
        self.remove_by(id.as_str()).await
    }

    async fn succeeds(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool> {
        let config =
            ExecConfig { cmd: Some(argv), attach_stdout: Some(true), attach_stderr: Some(true), ..Default::default() };
        let run = async {
            let exec = self.client.create_exec(id.as_str(), config).await?.id;
            if let StartExecResults::Attached { mut output, .. } = self.client.start_exec(&exec, None).await? {
                while output.try_next().await?.is_some() {}
            }
            Ok(self.client.inspect_exec(&exec).await?.exit_code == Some(0))
        };
        Ok(within(timeout, run).await?)
    }

    async fn remove_volumes(&self, order: &Order) -> Result<()> {
        for volume in order.task.volumes.iter().filter(|volume| matches!(volume.source, VolumeSource::Task { .. })) {
            let name = self.owner.volume_name(order, &volume.name);
            within(SLOW, self.client.remove_volume(&name, None::<RemoveVolumeOptions>)).await.tolerate(404)?;
        }
        Ok(())
    }

    async fn remove_network(&self) -> Result<()> {
        self.network.remove().await
    }

    async fn list(&self) -> Result<Vec<Sighting>> {
        let options = ListContainersOptions { all: true, filters: Some(self.owner.filter()), ..Default::default() };
        let listed = within(QUICK, self.client.list_containers(Some(options))).await?;
        Ok(listed.into_iter().filter_map(observe::sighting).collect())
    }

    fn events(&self, since: Timestamp) -> BoxStream<'static, Result<Event>> {
        let mut filters: HashMap<_, _> = self.owner.filter();
        filters.insert("type".into(), vec!["container".into()]);
        filters.insert("event".into(), ["start", "kill", "die", "destroy", "health_status"].map(String::from).into());
        let since = since.since(Timestamp(UNIX_EPOCH));
        let since = format!("{}.{:09}", since.as_secs(), since.subsec_nanos());
        let events =
            self.client.events(Some(EventsOptions { since: Some(since), until: None, filters: Some(filters) }));
        events.try_filter_map(async |event| Ok(observe::event(event))).map_err(Failure::Client).err_into().boxed()
    }

    fn logs(&self, id: &RuntimeId, tail: Option<u32>, follow: bool) -> BoxStream<'static, Result<Output>> {
        let tail = tail.map_or_else(|| "all".to_owned(), |lines| lines.to_string());
        let options = LogsOptions { follow, stdout: true, stderr: true, tail, ..Default::default() };
        let output = |piece: LogOutput| Output {
            stream: if matches!(piece, LogOutput::StdErr { .. }) { Stream::Stderr } else { Stream::Stdout },
            text: piece.to_string(),
        };
        self.client.logs(id.as_str(), Some(options)).map_ok(output).map_err(Failure::Client).err_into().boxed()
    }
}
