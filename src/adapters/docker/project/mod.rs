//! Creates and starts the containers that have [`DockerOptions`], which are those of a Compose project.
//!
//! Such a container depends on others: it takes over the files, the volumes and the name of its predecessor, which
//! Compose itself may have created, and it can share the namespaces of another service.

mod conflicts;
mod layer;
mod layer_filter;
mod members;
mod networks;
mod volumes;

use bollard::models::{ContainerCreateBody, ContainerInspectResponse, NetworkConnectRequest};
use bollard::query_parameters::RenameContainerOptions;
use serde::Deserialize;
use serde_json::json;

use self::members::{Member, is_member};
pub use self::networks::ProjectNetworks;
use super::error::with_timeout;
use super::version::Version;
use super::{Docker, render};
use crate::base::json::merge;
use crate::model::{Assignment, RuntimeId};
use crate::ports::runtime::{Container, Result, RuntimeError, WRITE_TIMEOUT};
use crate::spec::{DockerOptions, Shared};

/// An older Docker would mount the whole volume, and say nothing.
const FIRST_API_WITH_SUBPATHS: Version = Version([1, 45, 0]);
const ALREADY_CONNECTED: [&str; 2] = ["already exists in network", "already attached to network"];

impl Docker {
    /// Adds to a create request what the options pass on, and what depends on the project's other containers.
    pub(super) async fn complete_request(
        &self,
        body: ContainerCreateBody,
        container: &Container,
        options: &DockerOptions,
    ) -> Result<ContainerCreateBody> {
        let members = self.members(&options.project).await?;
        if let Some(twin) = members.iter().find(|it| it.service == options.service && !it.is_ours && it.is_running) {
            return Err(RuntimeError::Refused(conflicts::still_active(&options.project, &[&twin.name])));
        }
        let image = body.image.clone().unwrap_or_default();
        if options.mount_options.values().any(|mount| mount.subpath.is_some())
            && self.defaults.get(&image).await?.api < Some(FIRST_API_WITH_SUBPATHS)
        {
            let message = "this Docker cannot mount a subpath of a volume; use Docker 26 or later";
            return Err(RuntimeError::Refused(message.to_owned()));
        }

        let mut json = json!(body);
        merge(&mut json, options.request.clone().into());
        let mut body = ContainerCreateBody::deserialize(json)
            .map_err(|error| RuntimeError::Refused(format!("its Docker settings are not valid: {error}")))?;
        body.exposed_ports.get_or_insert_default().extend(options.exposed_ports.iter().cloned());
        let borrowed_paths = join_peers(&mut body, options, &members)?;
        let of_image = self.images.config(&image).await?.volumes.unwrap_or_default();
        self.add_anonymous_volumes(&mut body, container, &members, &of_image, borrowed_paths)?;
        Ok(body)
    }

    /// Gives the container its predecessor's files, its further networks and its name.
    ///
    /// It was created under the name that makes a second create find the first. That name is no longer needed, because
    /// its id has been stored by now.
    pub(super) async fn prepare_start(
        &self,
        id: &RuntimeId,
        assignment: &Assignment,
        options: &DockerOptions,
    ) -> Result<()> {
        let container = Container {
            assignment: assignment.clone(),
            index: 0,
            id: None,
            resolved: Default::default(),
            cgroup: None,
        };
        self.take_over_files(id, assignment, options).await?;
        if render::joins_agent_network(&container) {
            self.network.ensure().await?;
        }
        for (network, endpoint) in render::endpoints(&container, &self.owner).into_iter().skip(1) {
            let client = self.client.get()?;
            let request = NetworkConnectRequest { container: id.to_string(), endpoint_config: Some(endpoint) };
            let connect = || with_timeout(WRITE_TIMEOUT, client.connect_network(&network, request.clone()));
            match self.network.retry_if_missing(connect).await? {
                // An earlier attempt has connected it. "Address already in use" is another matter.
                Err(error) if ALREADY_CONNECTED.iter().any(|words| error.message_contains(words)) => {}
                Err(error) => return Err(error.into()),
                Ok(()) => {}
            }
        }
        let Some(name) = &options.container_name else { return Ok(()) };
        if let Some(holder) = self.holder_of(name).await? {
            let holder_id = holder.id.clone().unwrap_or_default();
            if holder_id == id.as_str() {
                return Ok(());
            }
            if !self.can_take_name(&holder, options) || holder.state.is_some_and(|state| state.running == Some(true)) {
                return Err(RuntimeError::Refused(conflicts::name_is_taken(name)));
            }
            // Compose moves a container out of the way under such a name too.
            self.rename(&holder_id, format!("{holder_id:.12}_{name}")).await?;
        }
        self.rename(id.as_str(), name.clone()).await
    }

    /// Docker also finds a container by the start of its id, which does not count here.
    async fn holder_of(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        Ok(self.inspector.inspect(name).await?.filter(|found| found.name == Some(format!("/{name}"))))
    }

    fn can_take_name(&self, holder: &ContainerInspectResponse, options: &DockerOptions) -> bool {
        let labels = holder.config.as_ref().and_then(|config| config.labels.as_ref());
        labels.is_some_and(|labels| is_member(&self.owner, labels, &options.project))
    }

    async fn rename(&self, id: &str, name: String) -> Result<()> {
        let rename = self.client.get()?.rename_container(id, RenameContainerOptions { name });
        Ok(with_timeout(WRITE_TIMEOUT, rename).await?)
    }
}

/// Points the request at the containers with which it shares something. Returns the paths of the volumes that it gets.
fn join_peers(body: &mut ContainerCreateBody, options: &DockerOptions, members: &[Member]) -> Result<Vec<String>> {
    let host = body.host_config.get_or_insert_default();
    let mut paths = Vec::new();
    for peer in &options.peers {
        let candidates = members.iter().rev().filter(|member| member.is_ours && member.service == peer.service);
        let Some(Member { id, mounts, .. }) = candidates.max_by_key(|member| member.is_running) else {
            return Err(RuntimeError::Refused(format!("service {} has no container to share with", peer.service)));
        };
        let namespace = Some(format!("container:{id}"));
        match peer.shares {
            Shared::Network => host.network_mode = namespace,
            Shared::Pid => host.pid_mode = namespace,
            Shared::Ipc => host.ipc_mode = namespace,
            Shared::Volumes | Shared::ReadOnlyVolumes => {
                let flag = if peer.shares == Shared::Volumes { "" } else { ":ro" };
                host.volumes_from.get_or_insert_default().push(format!("{id}{flag}"));
                paths.extend(mounts.iter().filter_map(|mount| mount.destination.clone()));
            }
        }
    }
    Ok(paths)
}
