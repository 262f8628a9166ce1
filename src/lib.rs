//! Longshore runs ECS task definitions, and the daemons they lean on, on a Docker host.

mod clock;
mod engine;
mod host;
mod lifecycle;
mod ports;
mod protocol;
mod runtime;
mod spec;
mod store;
mod worker;
