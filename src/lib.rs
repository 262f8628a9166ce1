//! Longshore runs ECS task definitions, and the daemons they lean on, on a Docker host.

mod clock;
mod spec;
