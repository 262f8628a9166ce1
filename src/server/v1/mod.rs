//! The native API: JSON over HTTP on the state directory's Unix socket. `docs/api.md` lists the routes.

mod certificates;
mod describe;
mod events;
mod exec;
mod extract;
mod logs;
mod monitor;
mod routes;

use std::sync::Arc;

pub use self::certificates::Certificates;
pub use self::extract::{JsonBody, QueryParams, User, read_body};
pub use self::monitor::routes as monitor_routes;
pub use self::routes::{json_lines, routes};
use crate::archive::ArchivingRuntime;
use crate::engine::EngineHandle;
use crate::ports::runtime::{ContainerInfo, Exec};
use crate::telemetry::trace::TraceBuffer;

/// The state that the routes share.
#[derive(Clone)]
pub struct Api {
    pub engine: EngineHandle,
    pub runtime: Arc<ArchivingRuntime>,
    pub exec: Arc<dyn Exec>,
    pub containers: Arc<dyn ContainerInfo>,
    /// The address at which clients attach to containers, in the form of `DOCKER_HOST`.
    pub docker_address: Arc<str>,
    /// The recent messages between actors, which `GET /trace` reads.
    pub ring: Arc<TraceBuffer>,
    pub certificates: Certificates,
}
