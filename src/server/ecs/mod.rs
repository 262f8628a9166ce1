//! What ECS's clients and readers speak: its API, task metadata and introspection. All three are translations of the
//! engine's own calls and status. `docs/ecs.md` says where they differ from ECS.

mod auth;
mod call;
mod definitions;
mod error;
mod host;
mod introspection;
mod metadata;
mod page;
mod server;
mod service_view;
mod services;
mod stats;
mod task_view;
mod tasks;

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde_json::Value;

pub use self::introspection::routes as introspection_routes;
pub use self::metadata::serve as serve_metadata;
pub use self::server::routes;
use crate::adapters::docker::Docker;
use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::ports::store::Store;
use crate::spec::Cluster;

/// What it takes to tell of the host.
#[derive(Clone)]
pub struct View {
    pub engine: EngineHandle,
    pub docker: Arc<Docker>,
    pub cluster: Cluster,
}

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
fn without_nulls(mut value: Value) -> Value {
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
fn last_part(name_or_arn: &str) -> &str {
    name_or_arn.rsplit('/').next().unwrap_or_default()
}
