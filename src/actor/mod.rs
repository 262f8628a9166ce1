//! How actors exchange messages, and how each message is traced.

mod context;
mod trace;

pub use self::context::{Address, Courier, Envelope, Post, actor_span};
pub use self::trace::{MessageId, Party, TraceEntry, Traced, Tracer};
