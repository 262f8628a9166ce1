//! The agent's HTTP servers. They reach the engine through its handle and Docker through ports, so a test can run them
//! in-process.
//!
//! - [`v1`] is the native API, with the metrics and health routes.
//! - [`access`] decides who may call it over the network, and [`dashboard`] has the pages that do so from a browser.
//! - [`ecs`] is the ECS API.
//! - [`task_endpoint`] gives containers their task metadata.
//! - [`credentials`] gives containers the credentials of their roles.
//! - [`introspection`] has the ECS agent's introspection routes.
//! - [`listener`] accepts the connections of them all, and [`tls`] has the certificate of one.

pub mod access;
pub mod credentials;
pub mod dashboard;
pub mod ecs;
pub mod introspection;
pub mod listener;
pub mod task_endpoint;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
pub mod tls;
pub mod v1;
