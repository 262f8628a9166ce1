//! Longshore runs ECS task definitions, and the daemons they lean on, on a Docker host.
//!
//! Programs use it through its commands and its HTTP API, so this library exports only the executable's entry point.
//! `docs/architecture.md` is the way into the code. Each module below imports only from those that follow it:
//!
//! | Module | Job |
//! |---|---|
//! | `cli` | the commands |
//! | `builtin` | the programs inside the built-in image |
//! | `agent` | joins the real ports, the engine and the API |
//! | `api` | the HTTP routes, and their client |
//! | `engine` | the root actor: what runs, and when |
//! | `worker` | the actor of each task and daemon |
//! | `lifecycle` | the state machine of a group of containers |
//! | `ports`, `runtime`, `store`, `host` | the outside world, as traits with one real side each |
//! | `protocol` | messages and published status |
//! | `spec`, `clock` | what users write, and time |

mod agent;
mod api;
mod builtin;
mod cli;
mod clock;
mod engine;
mod host;
mod lifecycle;
mod ports;
mod protocol;
mod runtime;
mod spec;
mod store;
mod trace;
mod worker;

pub use cli::main;
