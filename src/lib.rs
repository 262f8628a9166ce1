//! Longshore runs ECS task definitions, and the daemons that they depend on, on a Docker host.
//!
//! Programs use Longshore through its commands and its HTTP API, so this library exports only the executable's entry
//! point and the simulator. `docs/architecture.md` has a map of the modules, and `tests/structure.rs` checks the order
//! in which they may import each other.

mod actor;
mod adapters;
mod agent;
mod archive;
mod base;
mod builtin;
mod cli;
mod client;
mod engine;
mod fleet;
mod input;
mod model;
mod ports;
mod server;
#[cfg(feature = "sim")]
pub mod sim;
mod spec;
mod task;
mod telemetry;
mod volume;

pub use cli::main;
