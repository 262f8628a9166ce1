//! The native API: JSON over HTTP on the state directory's Unix socket. `docs/api.md` lists the routes.

mod client;
mod describe;
mod events;
mod exec;
mod extract;
mod follow;
mod logs;
mod monitor;
mod routes;
mod server;
mod wire;

use std::sync::Arc;

pub use self::client::{Client, ClientError};
pub use self::exec::{Channel, Frame};
pub use self::extract::bytes as read_body;
pub use self::monitor::routes as monitor_routes;
pub use self::routes::routes;
pub use self::server::{Limits, serve};
pub use self::wire::{ErrorCode, EventQuery, Exec, LogLine, LogQuery, Started, TaskUsage};
use crate::adapters::docker::Docker;
use crate::engine::EngineHandle;
use crate::telemetry::trace::Ring;

/// What the routes have to work with.
#[derive(Clone)]
pub struct Api {
    pub engine: EngineHandle,
    pub docker: Arc<Docker>,
    pub ring: Arc<Ring>,
}
