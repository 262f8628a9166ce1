//! Runs one task or daemon.
//!
//! [`lifecycle`] is the state machine that makes every decision about a run. `actor` feeds it messages and stores its
//! progress, and `perform` makes the calls that it asks for.

mod actor;
pub mod lifecycle;
mod perform;

pub use self::actor::{Args, Message, TaskActor};
