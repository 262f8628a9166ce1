//! Manages one CSI volume.
//!
//! `machine` is the state machine that decides which CSI call comes next. `actor` feeds it messages and stores its
//! progress, and `perform` makes the calls that it asks for.

mod actor;
mod machine;
mod perform;

pub use self::actor::{Args, Message, VolumeActor};
pub use self::machine::VolumeProgress;
