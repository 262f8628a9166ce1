//! The native API: JSON over HTTP, on the state directory's Unix socket and on the listener of `[api]`.
//!
//! Each group of routes is a [`Table`], which also gives its part of the OpenAPI document.

pub mod attach;
mod certificates;
mod commands;
mod describe;
mod events;
mod exec;
mod extract;
pub mod images;
mod lines;
mod logs;
mod monitor;
pub mod openapi;
mod queries;
mod routes;
mod table;
pub mod tokens;
mod upgrade;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use self::certificates::Certificates;
pub use self::extract::{JsonBody, JsonResult, QueryParams, docker_error, read_body};
pub use self::lines::Lines;
pub use self::monitor::routes as monitor_routes;
pub use self::routes::{routes, table};
pub use self::table::Table;
pub use self::upgrade::{Switched, Upgrade};
pub use self::watch::updates_of;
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
    pub shutdown_budget: Duration,
}
