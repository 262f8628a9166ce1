//! Creates a container: prepares what it depends on, gathers what `render` needs, and sends the request.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::CreateContainerOptions;

use super::error::with_timeout;
use super::name_servers::NameServers;
use super::render::{self, RenderContext, Routing};
use super::{Docker, builtin_image};
use crate::model::RuntimeId;
use crate::model::ingress::AddressIndex;
use crate::ports::runtime::{Container, Result, Runtime, RuntimeError, WRITE_TIMEOUT};
use crate::spec::{LogConfiguration, Name, VolumeSource};

/// How long the creation of a container waits for the task's log router to listen.
const ROUTER_TIMEOUT: Duration = Duration::from_secs(10);
const ROUTER_POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Docker {
    pub(super) async fn create_container(&self, container: &Container) -> Result<RuntimeId> {
        self.require_shared_volumes(container).await?;
        if render::joins_agent_network(container) {
            self.network.ensure().await?;
        }
        self.run_files.write(container).map_err(|error| RuntimeError::Refused(error.to_string()))?;
        self.log_awslogs_fallback(container);
        let mut body = self.create_request(container).await?;
        let mut platform = String::new();
        let mut _networks_in_use = None;
        if let Some(options) = &container.definition().docker {
            _networks_in_use = Some(self.project_networks.ensure(&options.networks).await?);
            body = self.complete_request(body, container, options).await?;
            platform = options.platform.clone().unwrap_or_default();
        }

        let options = CreateContainerOptions { name: Some(self.owner.container_name(container)), platform };
        let client = self.client.get()?;
        let create = || async {
            // A tag can move while the call waits for its turn, so the image is looked up again at the last moment.
            let image = self.images.reference_for(container).await.ok().or(body.image.clone());
            let body = ContainerCreateBody { image, ..body.clone() };
            with_timeout(WRITE_TIMEOUT, client.create_container(Some(options.clone()), body)).await
        };
        match self.create_limiter.run(&container.assignment, self.network.retry_if_missing(create)).await? {
            Ok(created) => {
                // Docker ignores a limit that the kernel does not support, and reports that only in these warnings.
                for warning in &created.warnings {
                    tracing::warn!(
                        "Docker says of container {} of {}: {}",
                        container.definition().name,
                        container.assignment.name,
                        container.resolved.redactor().redact(warning)
                    );
                }
                Ok(created.id.as_str().into())
            }
            Err(error) if error.status() == Some(409) => Err(RuntimeError::NameTaken),
            Err(error) if error.message_contains("no such image") => Err(RuntimeError::NoSuchImage),
            Err(error) => Err(RuntimeError::from(error).redacted(&container.resolved.redactor())),
        }
    }

    async fn create_request(&self, container: &Container) -> Result<ContainerCreateBody> {
        let image = self.images.reference_for(container).await?;
        let routing = self.wait_for_router(container).await;
        let mut metadata = BTreeMap::new();
        if render::needs_task_metadata(container) {
            metadata = self.metadata.variables(container).await?;
            if let Some(credentials) = self.credentials.as_ref().filter(|_| container.assignment.task.role.is_some()) {
                metadata.extend(credentials.variables(container).await?);
            }
        }
        let defaults = self.defaults.get(&image).await?;
        let region = if container.definition().docker.is_none() { self.region_for(&image).await? } else { None };
        let context = RenderContext {
            owner: &self.owner,
            layout: &self.layout,
            run_files: &self.run_files,
            image,
            passes_awslogs: self.passes_awslogs,
            routing,
            metadata,
            defaults: &defaults,
            region,
            name_servers: self.name_servers(container).await?,
            executable: if container.assignment.is_system() {
                builtin_image::link_executable(&self.state_dir).ok()
            } else {
                None
            },
        };
        Ok(render::container(container, &context))
    }

    async fn name_servers(&self, container: &Container) -> Result<NameServers> {
        let Some(resolver) = render::resolver(container) else { return Ok(NameServers::default()) };
        let subnet = self.network.ensure().await?.subnet;
        let subnet = subnet.ok_or_else(|| RuntimeError::Unavailable("the host's network has no subnet".to_owned()))?;
        // Without links, the host's name server gives the same answers, but for the unready tasks of the run's own
        // service.
        if resolver.address.in_subnet(subnet).is_none() && container.assignment.host_names.links.is_empty() {
            let name = &container.assignment.name;
            tracing::warn!("the tasks of {name} find only their ready peers, as the host's network {subnet} is small");
            return NameServers::read(AddressIndex::HOST_VIEW, subnet);
        }
        NameServers::read(resolver.address, subnet)
    }

    /// Fails if a shared volume without `autoprovision` does not exist. Docker would otherwise create it.
    async fn require_shared_volumes(&self, container: &Container) -> Result<()> {
        for (_, volume) in render::non_csi_mounts(container) {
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

    fn log_awslogs_fallback(&self, container: &Container) {
        if let Some(logs) = &container.definition().log_configuration
            && logs.log_driver == LogConfiguration::AWSLOGS
            && !self.passes_awslogs
        {
            self.awslogs_notice.call_once(|| {
                tracing::info!("awslogs falls back to rotated local logs; logs.awslogs = true passes it to Docker")
            });
        }
    }

    /// Waits for the socket of the log router that the container starts after, so that Docker need not queue the
    /// container's output. ECS always queues, and so loses the last lines of a short task.
    async fn wait_for_router(&self, container: &Container) -> Routing {
        if container.assignment.task.awaited_router(container.index).is_none() {
            return Routing::Queued;
        }
        let socket = self.run_files.router_socket(&container.assignment.run);
        let listening = async {
            while !socket.metadata().is_ok_and(|file| file.file_type().is_socket()) {
                tokio::time::sleep(ROUTER_POLL_INTERVAL).await;
            }
        };
        match tokio::time::timeout(ROUTER_TIMEOUT, listening).await {
            Ok(()) => Routing::Direct,
            Err(_) => Routing::Queued,
        }
    }

    /// Returns the configured AWS region, unless the image sets a region of its own.
    async fn region_for(&self, image: &str) -> Result<Option<&Name>> {
        let Some(region) = &self.region else { return Ok(None) };
        let variables = self.images.config(image).await?.env.unwrap_or_default();
        let mut names = variables.iter().filter_map(|variable| variable.split_once('='));
        let image_has_region = names.any(|(name, _)| render::REGION_VARIABLES.contains(&name));
        Ok(if image_has_region { None } else { Some(region) })
    }
}
