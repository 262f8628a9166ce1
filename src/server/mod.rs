//! The HTTP servers: the native API and the ECS API.

pub mod ecs;
pub mod v1;
