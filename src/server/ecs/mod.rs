//! The ECS API, which translates ECS's operations into the engine's calls. `docs/ecs.md` says where it differs from ECS.

mod auth;
mod call;
mod definitions;
mod error;
mod host;
mod page;
mod server;
mod service_view;
mod services;
mod task_view;
mod tasks;

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde_json::Value;

pub(super) use self::host::instance_arn;
pub use self::server::routes;
pub(super) use self::task_view::{LAUNCH_TYPE, container_status, desired_status, health_status, last_status};
use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::ports::store::Store;
use crate::spec::Cluster;

/// The API.
struct Ecs {
    engine: EngineHandle,
    cluster: Cluster,
    store: Arc<dyn Store>,
}

/// The API's times are seconds since 1970.
fn epoch(at: Timestamp) -> f64 {
    at.since(Timestamp(UNIX_EPOCH)).as_micros() as f64 / 1e6
}

/// ECS leaves out what is not set.
pub(super) fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(|field| *field = without_nulls(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    value
}

/// A name, an id and an ARN are interchangeable.
pub(super) fn last_part(name_or_arn: &str) -> &str {
    name_or_arn.rsplit('/').next().unwrap_or_default()
}
