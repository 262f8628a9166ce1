//! The ECS API, which translates ECS's operations into calls on a `backend`. `docs/ecs.md` says where it differs from
//! ECS.
//!
//! `server` authenticates a request, and `operations` picks its operation. The operations are in `definitions`,
//! `tasks`, `services`, `daemons`, `cluster` and `tags`, and `shapes` has the types that they share.

mod auth;
pub mod backend;
mod batch;
mod cluster;
mod daemons;
mod definitions;
mod deployments;
mod error;
mod operations;
mod other_services;
mod page;
mod placement;
mod request;
mod server;
mod services;
mod shapes;
mod tags;
mod task_status;
mod tasks;
mod volumes;

use std::sync::Arc;

use serde_json::Value;

use self::backend::Backend;
pub(super) use self::cluster::instance_arn;
pub use self::server::routes;
pub(super) use self::task_status::{container_status, desired_status, health_status, last_status};
pub(super) use self::tasks::tags_of_run;

use crate::spec::{Cluster, IngressConfig, Name};

/// The state that the operations share. Each operation is a method of this type.
struct Ecs {
    backend: Arc<dyn Backend>,
    cluster: Cluster,
    ingress: IngressConfig,
    volume_driver: Option<Name>,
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
