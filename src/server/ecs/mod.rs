//! The ECS API, which translates ECS's operations into calls on the engine. `docs/ecs.md` says where it differs from
//! ECS.
//!
//! `server` authenticates a request and picks its operation. The operations are in `definitions`, `tasks`, `services`
//! and `host`.

mod auth;
mod batch;
mod definitions;
mod error;
mod host;
mod page;
mod request;
mod server;
mod service_record;
mod service_response;
mod service_spec;
mod services;
mod task_overrides;
mod task_response;
mod tasks;

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde_json::Value;

pub(super) use self::host::instance_arn;
pub use self::server::routes;
pub(super) use self::task_response::{LAUNCH_TYPE, container_status, desired_status, health_status, last_status};
use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::ports::store::Store;
use crate::spec::Cluster;

/// The state that the operations share. Each operation is a method of this type.
struct Ecs {
    engine: EngineHandle,
    cluster: Cluster,
    /// Holds the registered task definitions and the records of deleted services, which the engine does not know.
    store: Arc<dyn Store>,
}

/// Converts a time to the API's format, which is seconds since 1970.
fn epoch_seconds(at: Timestamp) -> f64 {
    at.since(Timestamp(UNIX_EPOCH)).as_micros() as f64 / 1e6
}

/// Removes every field that is null, at any depth, because ECS leaves out a field that is not set.
pub(super) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, field)| !field.is_null());
            set.map(|(key, field)| (key, without_nulls(field))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// Gives the name or id at the end of an ARN. A plain name or id is given back as it is, as a client may send either.
pub(super) fn resource_id(name_or_arn: &str) -> &str {
    name_or_arn.rsplit('/').next().unwrap_or_default()
}
