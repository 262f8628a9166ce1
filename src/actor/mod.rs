//! How actors exchange messages, and how each message is traced.

mod context;
mod envelope;
mod trace;

pub use self::context::{ActorContext, actor_span};
pub use self::envelope::{Address, Envelope, Sender};
pub use self::trace::{ActorName, MessageId, TraceEntry, Traced, Tracer};
