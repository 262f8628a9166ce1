//! Longshore runs ECS task definitions, and the daemons they lean on, on a Docker host.
//!
//! Programs use it through its commands and its HTTP API, so this library exports only the executable's entry point
//! and the [simulator](sim).
//! `docs/architecture.md` is the way into the code. Each module below imports only from those that follow it:
//!
//! | Module | Job |
//! |---|---|
//! | `cli` | the commands |
//! | `sim` | the simulator |
//! | `builtin` | the programs inside the built-in image |
//! | `agent` | joins the real ports, the engine and the API |
//! | `preflight` | the checks of the host |
//! | `recovery` | opens the store, and repairs it |
//! | `collector` | removes the images that nobody needs |
//! | `ecs` | the ECS API, task metadata and introspection |
//! | `api` | the HTTP routes, and their client |
//! | `engine` | the root actor: what runs, and when |
//! | `worker` | the actor of each task and daemon |
//! | `volume` | the actor and the state machine of each CSI volume |
//! | `lifecycle` | the state machine of a group of containers |
//! | `ports`, `runtime`, `csi`, `secrets`, `store`, `host` | the outside world, as traits with one real side each |
//! | `trace` | the ring of recent messages, and its renderers |
//! | `metrics` | counters and timings |
//! | `protocol` | messages and published status |
//! | `spec`, `clock` | what users write, and time |

mod agent;
mod api;
mod builtin;
mod cli;
mod clock;
mod collector;
mod csi;
mod ecs;
mod engine;
#[cfg(test)]
mod golden;
mod host;
mod lifecycle;
mod metrics;
mod ports;
mod preflight;
mod protocol;
mod recovery;
mod runtime;
mod secrets;
#[cfg(feature = "sim")]
pub mod sim;
mod spec;
mod store;
mod trace;
mod volume;
mod worker;

pub use cli::main;
