//! The envelope in which every message travels. It says who sent the message, when, and because of which other message.

use std::sync::Arc;

use ractor::ActorRef;

use super::trace::{ActorName, MessageId, Tracer};
use crate::base::clock::{Clock, Now};

/// Where to send messages of type `M`.
pub type Address<M> = ActorRef<Envelope<M>>;

pub struct Envelope<M> {
    pub(super) id: MessageId,
    /// The message that the sender was handling.
    pub(super) cause: Option<MessageId>,
    pub(super) from: ActorName,
    pub(super) sent: Now,
    pub(super) message: M,
}

/// Puts messages into envelopes and sends them, in the name of one actor or of a client.
#[derive(Clone)]
pub struct Sender {
    pub(super) clock: Arc<dyn Clock>,
    pub(super) tracer: Arc<dyn Tracer>,
    pub(super) actor_name: ActorName,
    pub(super) cause: Option<MessageId>,
}

impl Sender {
    /// The sender of whoever holds a handle to the engine.
    pub fn new(clock: Arc<dyn Clock>, tracer: Arc<dyn Tracer>) -> Sender {
        Sender { clock, tracer, actor_name: ActorName::named("client"), cause: None }
    }

    /// A message to an actor that has died is dropped. Its successor starts from the store, and needs no old message.
    pub fn send<M: Send + 'static>(&self, to: &Address<M>, message: M) {
        let id = self.tracer.next_id();
        let envelope =
            Envelope { id, cause: self.cause, from: self.actor_name.clone(), sent: self.clock.now(), message };
        let _ = to.send_message(envelope);
    }
}
