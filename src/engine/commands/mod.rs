//! The commands, which check a user's request and record it in the state. The controllers then act on it.
//!
//! A command may return an error after it has changed the state. Its caller takes a savepoint first and rolls back to
//! that, so a request that is refused leaves no trace.

pub mod apply;
mod changes;
mod copies;
pub mod drain;
pub mod ecs;
mod feasibility;
pub mod fleet;
pub mod releases;
pub mod restart;
mod revise;
mod roles;
pub mod rollback;
pub mod run;
pub mod scale;
pub mod secrets;
mod shared_volumes;
mod stacks;
pub mod stop;
#[cfg(test)]
mod tests;
pub mod volume;
