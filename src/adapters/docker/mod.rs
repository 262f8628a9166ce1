//! Implements the runtime ports on Docker. No other module uses bollard, the Docker client library.
//!
//! | To find | Read |
//! |---|---|
//! | The Docker call behind each method of `Runtime` | `runtime` |
//! | The steps of creating a container | `create` |
//! | How a definition becomes Docker's create request | `render` |
//! | How Docker's answers become the port's types | `observe`, `error` |
//! | The names and labels that mark what is ours | `labels` |
//! | How an image reaches the host | `images`, `transfer` |
//! | Secret files, and the log router's configuration | `run_files`, `firelens` |
//! | The networks, files, anonymous volumes and names of a Compose project | `project` |
//! | A container's output | `logs`, `attach` |

mod attach;
mod build;
mod builtin_image;
mod connection;
mod create;
mod daemon_info;
mod defaults;
mod discovery;
mod error;
mod exec;
mod firelens;
mod frames;
mod health_checks;
mod image_dir;
mod images;
mod info;
mod inspector;
mod labels;
mod lenient;
mod limiter;
mod log_resume;
mod log_rotation;
mod logs;
mod metadata;
mod name_servers;
mod network;
mod observe;
mod oom;
mod peer;
mod project;
mod purge;
mod raw_http;
mod render;
mod run_files;
mod runtime;
#[cfg(test)]
mod testing;
mod transfer;
mod version;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

pub use self::build::BuildPolicy;
pub use self::connection::Connection;
pub use self::daemon_info::DaemonInfo;
use self::defaults::DefaultsCache;
pub use self::error::ConnectError;
use self::health_checks::HealthChecks;
use self::images::Images;
use self::inspector::Inspector;
use self::labels::Owner;
use self::limiter::ConcurrencyLimiter;
use self::logs::Logs;
use self::metadata::{MetadataAccess, Purpose};
use self::network::AgentNetwork;
use self::project::ProjectNetworks;
use self::run_files::RunFiles;
pub use self::version::Version;
use super::linux::StateDir;
use crate::model::HostId;
use crate::ports::csi::Layout;
use crate::ports::runtime::{ImageStore, MetadataEndpoint};
use crate::spec::{Config, Name};
use crate::telemetry::metrics::Metrics;

/// The Docker daemon, as one host id sees it.
pub struct Docker {
    client: Connection,
    owner: Owner,
    layout: Layout,
    state_dir: PathBuf,
    images: Arc<Images>,
    network: AgentNetwork,
    project_networks: ProjectNetworks,
    metadata: Arc<MetadataAccess>,
    /// This is absent if the agent has no source of credentials.
    credentials: Option<Arc<MetadataAccess>>,
    inspector: Inspector,
    logs: Logs,
    run_files: RunFiles,
    defaults: DefaultsCache,
    health_checks: HealthChecks,
    /// The AWS region that the configuration states.
    region: Option<Name>,
    create_limiter: ConcurrencyLimiter,
    start_limiter: ConcurrencyLimiter,
    /// Whether the `awslogs` driver is passed to Docker. If not, a local log replaces it.
    passes_awslogs: bool,
    /// Makes sure that the replacement of `awslogs` is logged only once.
    awslogs_notice: Once,
}

impl Docker {
    /// Makes no call to Docker, which need not be running yet.
    pub fn new(client: Connection, host: HostId, state_dir: &Path, config: &Config, metrics: Arc<Metrics>) -> Docker {
        let run_files = RunFiles::new(&host, &config.ecs.cluster);
        let owner = Owner::new(host, state_dir, &config.ecs.cluster);
        let inspector = Inspector { client: client.clone(), run_files: run_files.clone() };
        let endpoint =
            |purpose| Arc::new(MetadataAccess::new(client.clone(), StateDir::new(Some(state_dir.into())), purpose));
        Docker {
            images: Arc::new(Images::new(client.clone(), owner.clone(), &config.images, state_dir, metrics)),
            network: AgentNetwork::new(client.clone(), owner.clone()),
            project_networks: ProjectNetworks::new(client.clone(), owner.clone()),
            metadata: endpoint(Purpose::Metadata(config.metadata.clone())),
            credentials: config.roles.source.map(|_| endpoint(Purpose::Credentials)),
            layout: Layout::new(state_dir),
            state_dir: state_dir.to_owned(),
            logs: Logs::new(inspector.clone()),
            defaults: DefaultsCache::new(inspector.clone(), owner.clone()),
            health_checks: HealthChecks::new(client.clone()),
            region: config.ecs.stated_region().cloned(),
            create_limiter: ConcurrencyLimiter::for_this_host(),
            start_limiter: ConcurrencyLimiter::for_this_host(),
            passes_awslogs: config.passes_awslogs,
            awslogs_notice: Once::new(),
            inspector,
            run_files,
            client,
            owner,
        }
    }

    /// Returns the port for the image garbage collector.
    pub fn images(&self) -> Arc<dyn ImageStore> {
        self.images.clone()
    }

    /// Returns the port for the server of task metadata.
    pub fn metadata_endpoint(&self) -> Arc<dyn MetadataEndpoint> {
        self.metadata.clone()
    }

    /// Returns the port for the server of the roles' credentials, if the agent has a source of them.
    pub fn credentials_endpoint(&self) -> Option<Arc<dyn MetadataEndpoint>> {
        Some(self.credentials.clone()?)
    }
}
