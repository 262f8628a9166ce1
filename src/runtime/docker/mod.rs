//! The runtime port on Docker. This is the only code that knows bollard.

mod builtin_image;
mod connection;
mod csi;
mod error;
mod images;
mod labels;
mod lenient;
mod network;
mod observe;
mod render;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerInspectResponse, ExecConfig};
use bollard::query_parameters::{
    CreateContainerOptions, EventsOptions, KillContainerOptions, ListContainersOptions, LogsOptions,
    RemoveContainerOptions, RemoveVolumeOptions, StopContainerOptions,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

pub use self::connection::Connection;
pub use self::error::NoDocker;
use self::error::{Failure, QUICK, SLOW, Tolerate, within};
use self::images::Images;
use self::labels::Owner;
use self::network::Network;
use super::{Container, Event, Inspection, Output, Remnant, Result, Runtime, RuntimeError, Sighting, Stream};
use crate::clock::Timestamp;
use crate::csi::Layout;
use crate::protocol::{HostId, Order, RuntimeId};
use crate::spec::{Image, NetworkMode, VolumeSource};

/// Starts are bound by CPU, so more at once finish no sooner and only risk their deadlines. Stops have no limit.
const STARTS_AT_ONCE: usize = 64;

pub struct Docker {
    client: Connection,
    owner: Owner,
    layout: Layout,
    images: Images,
    network: Network,
    starts: Semaphore,
}

impl Docker {
    pub fn new(client: Connection, host: HostId, state_dir: &Path) -> Docker {
        let owner = Owner::new(host, state_dir);
        Docker {
            images: Images::new(client.clone(), owner.clone()),
            network: Network::new(client.clone(), owner.clone()),
            layout: Layout::new(state_dir),
            starts: Semaphore::new(STARTS_AT_ONCE),
            client,
            owner,
        }
    }

    fn stream<T: Send + 'static>(
        &self,
        open: impl FnOnce(&bollard::Docker) -> BoxStream<'static, std::result::Result<T, bollard::errors::Error>>,
    ) -> BoxStream<'static, Result<T>> {
        let opened = self.client.get().map(|client| open(client).map_err(Failure::Client));
        futures::stream::iter([opened]).try_flatten().err_into().boxed()
    }

    fn handle(&self, container: &Container) -> String {
        container.id.as_ref().map_or_else(|| self.owner.container_name(container), RuntimeId::to_string)
    }

    async fn inspect_by(&self, handle: &str) -> Result<Option<ContainerInspectResponse>> {
        match lenient::inspection(within(QUICK, self.client.get()?.inspect_container(handle, None)).await) {
            Err(failure) if failure.status() == Some(404) && failure.says("no such container") => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    async fn remove_by(&self, handle: &str) -> Result<()> {
        let with_anonymous_volumes = RemoveContainerOptions { v: true, ..Default::default() };
        Ok(within(SLOW, self.client.get()?.remove_container(handle, Some(with_anonymous_volumes)))
            .await
            .tolerate(404)?)
    }

    /// Docker would make a missing volume, so one that must exist already is looked for first.
    async fn require_shared_volumes(&self, container: &Container) -> Result<()> {
        for (_, volume) in render::mounted(container) {
            if let VolumeSource::Shared { autoprovision: false, .. } = volume.source {
                let name = &volume.name;
                match within(QUICK, self.client.get()?.inspect_volume(name.as_str())).await {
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
        let mut body = render::container(container, &self.owner, self.images.reference(&container.definition().image)?);
        csi::equip(&mut body, container, &self.layout, &self.owner.host);
        let _turn = self.starts.acquire().await;
        match within(SLOW, self.client.get()?.create_container(Some(options), body)).await {
            Ok(created) => Ok(created.id.as_str().into()),
            Err(failure) if failure.status() == Some(409) => Err(RuntimeError::NameTaken),
            Err(failure) if failure.says("no such image") => Err(RuntimeError::NoSuchImage),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn start(&self, id: &RuntimeId) -> Result<()> {
        let _turn = self.starts.acquire().await;
        let start = async || within(SLOW, self.client.get()?.start_container(id.as_str(), None)).await;
        match start().await {
            // A network without a running container can be pruned, or removed by a call of an agent that has died.
            Err(failure) if failure.says(&format!("network {} not found", self.owner.network_name())) => {
                self.network.ensure().await?;
                Ok(start().await?)
            }
            started => Ok(started?),
        }
    }

    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>> {
        self.inspect_by(&self.handle(container))
            .await?
            .map(|answer| observe::inspection(answer, &self.owner))
            .transpose()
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
        let config =
            ExecConfig { cmd: Some(argv), attach_stdout: Some(true), attach_stderr: Some(true), ..Default::default() };
        let client = self.client.get()?;
        let run = async {
            let exec = client.create_exec(id.as_str(), config).await?.id;
            if let StartExecResults::Attached { mut output, .. } = client.start_exec(&exec, None).await? {
                while output.try_next().await?.is_some() {}
            }
            Ok(client.inspect_exec(&exec).await?.exit_code == Some(0))
        };
        Ok(within(timeout, run).await?)
    }

    async fn remove_volumes(&self, order: &Order) -> Result<()> {
        for volume in order.task.volumes.iter().filter(|volume| matches!(volume.source, VolumeSource::Task { .. })) {
            let name = self.owner.volume_name(order, &volume.name);
            within(SLOW, self.client.get()?.remove_volume(&name, None::<RemoveVolumeOptions>)).await.tolerate(404)?;
        }
        Ok(())
    }

    async fn remove_network(&self) -> Result<()> {
        self.network.remove().await
    }

    async fn list(&self) -> Result<Vec<Sighting>> {
        let options = ListContainersOptions { all: true, filters: Some(self.owner.filter()), ..Default::default() };
        let listed = lenient::list(within(QUICK, self.client.get()?.list_containers(Some(options))).await)?;
        Ok(listed.into_iter().filter_map(observe::sighting).collect())
    }

    async fn remnants(&self) -> Result<Vec<Remnant>> {
        let mut remnants = Vec::new();
        for Sighting { identity, .. } in self.list().await? {
            let Some(answer) = self.inspect_by(identity.id.as_str()).await? else { continue };
            let unreadable = || format!("the labels of container {:.12} cannot be read; remove it", identity.id);
            remnants.push(observe::remnant(answer).ok_or_else(|| RuntimeError::Refused(unreadable()))?);
        }
        Ok(remnants)
    }

    fn events(&self, since: Timestamp) -> BoxStream<'static, Result<Event>> {
        let mut filters: HashMap<_, _> = self.owner.filter();
        filters.insert("type".into(), vec!["container".into()]);
        filters.insert(
            "event".into(),
            ["start", "kill", "die", "destroy", "health_status", "pause", "unpause"].map(String::from).into(),
        );
        let since = since.since(Timestamp(UNIX_EPOCH));
        let since = format!("{}.{:09}", since.as_secs(), since.subsec_nanos());
        let options = EventsOptions { since: Some(since), until: None, filters: Some(filters) };
        let events = self.stream(|client| client.events(Some(options)).boxed());
        events.try_filter_map(async |event| Ok(observe::event(event))).boxed()
    }

    fn logs(&self, id: &RuntimeId, tail: Option<u32>, follow: bool) -> BoxStream<'static, Result<Output>> {
        let tail = tail.map_or_else(|| "all".to_owned(), |lines| lines.to_string());
        let options = LogsOptions { follow, stdout: true, stderr: true, tail, ..Default::default() };
        let output = |piece: LogOutput| Output {
            stream: if matches!(piece, LogOutput::StdErr { .. }) { Stream::Stderr } else { Stream::Stdout },
            text: piece.to_string(),
        };
        self.stream(|client| client.logs(id.as_str(), Some(options)).boxed()).map_ok(output).boxed()
    }
}
