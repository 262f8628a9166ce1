//! How actors exchange messages, and how each message is traced.

mod context;
mod trace;

pub use self::context::{ActorContext, Address, Envelope, Sender, actor_span};
pub use self::trace::{ActorName, MessageId, TraceEntry, Traced, Tracer};
