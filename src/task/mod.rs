//! The actor of each task and daemon, and the state machine that it drives.

mod actor;
pub mod lifecycle;
mod perform;

pub use self::actor::{Args, Message, TaskActor};
