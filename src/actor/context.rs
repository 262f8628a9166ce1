//! How messages travel: each in an [`Envelope`] that says who sent it, when, and because of which other message.
//!
//! An actor does all its sending and receiving through its [`ActorContext`], which is also how slow work and timers come back
//! to it. So there is one place that sees every message.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use ractor::ActorRef;
use tokio::task::{AbortHandle, JoinSet};
use tracing::Span;

use super::{ActorName, MessageId, TraceEntry, Traced, Tracer};
use crate::base::clock::{Clock, Moment, Now};

pub type Address<M> = ActorRef<Envelope<M>>;

/// What a party's log lines are written in. It is a root span: nested in its cause's, a chain of messages would be a
/// chain of spans without end.
pub fn actor_span(actor_name: &ActorName) -> Span {
    tracing::error_span!(parent: None, "actor", id = %actor_name)
}

pub struct Envelope<M> {
    id: MessageId,
    /// The message that the sender was handling.
    cause: Option<MessageId>,
    from: ActorName,
    sent: Now,
    message: M,
}

/// Stamps and sends envelopes in one party's name.
#[derive(Clone)]
pub struct Sender {
    clock: Arc<dyn Clock>,
    tracer: Arc<dyn Tracer>,
    actor_name: ActorName,
    cause: Option<MessageId>,
}

impl Sender {
    /// The courier of whoever holds a handle to the engine.
    pub fn new(clock: Arc<dyn Clock>, tracer: Arc<dyn Tracer>) -> Sender {
        Sender { clock, tracer, actor_name: ActorName::named("client"), cause: None }
    }

    /// A message to an actor that has died is dropped: its successor starts from the store, not from the mail.
    pub fn send<M: Send + 'static>(&self, to: &Address<M>, message: M) {
        let (id, sent) = (self.tracer.next_id(), self.clock.now());
        let _ = to.send_message(Envelope { id, cause: self.cause, from: self.actor_name.clone(), sent, message });
    }
}

/// The handling of one message, which is traced when this is dropped, be it by a panic.
pub struct Handling {
    pub span: Span,
    sender: Sender,
    began: Moment,
    entry: Option<TraceEntry>,
}

impl Drop for Handling {
    fn drop(&mut self) {
        let Some(entry) = self.entry.take() else { return };
        let handled_micros = micros(self.sender.clock.now().at.since(self.began));
        self.sender.tracer.record(TraceEntry { handled_micros, panicked: std::thread::panicking(), ..entry });
    }
}

fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

/// One actor's mail. Dropping it ends the work and the alarm that it has started.
pub struct ActorContext<M> {
    sender: Sender,
    me: Address<M>,
    work: JoinSet<()>,
    alarm: Option<(Moment, AbortHandle)>,
}

impl<M: Traced> ActorContext<M> {
    pub fn new(sender: Sender, actor_name: ActorName, me: Address<M>) -> ActorContext<M> {
        ActorContext { sender: Sender { actor_name, ..sender }, me, work: JoinSet::new(), alarm: None }
    }

    pub fn me(&self) -> &Address<M> {
        &self.me
    }

    /// For a child, whose first messages then name their cause.
    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// For what the actor does outside any message.
    pub fn span(&self) -> Span {
        actor_span(&self.sender.actor_name)
    }

    /// Takes the message out. Keep the [`Handling`] until the handler is done.
    pub fn open(&mut self, envelope: Envelope<M>) -> (M, Handling) {
        let Envelope { id, cause, from, sent, message } = envelope;
        self.sender.cause = Some(id);
        let (span, began) = (self.span(), self.sender.clock.now().at);
        let entry = TraceEntry {
            id,
            cause,
            sender: from,
            receiver: self.sender.actor_name.clone(),
            kind: message.kind().into(),
            detail: message.detail(),
            task: message.task(),
            sent_at: sent.wall,
            queued_micros: micros(began.since(sent.at)),
            handled_micros: 0,
            panicked: false,
        };
        span.in_scope(|| tracing::trace!(id = id.0, sender = %entry.sender, "{} {}", entry.kind, entry.detail));
        (message, Handling { span, sender: self.sender.clone(), began, entry: Some(entry) })
    }

    pub fn send<N: Send + 'static>(&self, to: &Address<N>, message: N) {
        self.sender.send(to, message);
    }

    /// Does slow work beside the actor, and sends it the result.
    pub fn spawn(&mut self, work: impl Future<Output = M> + Send + 'static) -> AbortHandle {
        self.forward(work.into_stream())
    }

    /// Sends the actor each item of a stream.
    pub fn forward(&mut self, messages: impl Stream<Item = M> + Send + 'static) -> AbortHandle {
        while self.work.try_join_next().is_some() {}
        let (sender, me) = (self.sender.clone(), self.me.clone());
        self.work.spawn(async move {
            let deliver = messages.for_each(|message| {
                sender.send(&me, message);
                std::future::ready(())
            });
            // The actor would wait for ever for an answer. It dies with its work instead, and is rebuilt.
            if AssertUnwindSafe(deliver).catch_unwind().await.is_err() {
                me.kill();
            }
        })
    }

    /// Sends the actor `message` at `moment`, in place of any earlier alarm. One that has already gone off cannot be
    /// recalled, so the message must be harmless when it comes early. It must also be the same message every time.
    pub fn set_alarm(&mut self, moment: Option<Moment>, message: M) {
        let now = self.sender.clock.now().at;
        if self.alarm.as_ref().is_some_and(|(set, _)| Some(*set) == moment && *set > now) {
            return;
        }
        if let Some((_, alarm)) = self.alarm.take() {
            alarm.abort();
        }
        self.alarm = moment.map(|moment| {
            let sleep = tokio::time::sleep(moment.since(now));
            (moment, self.spawn(sleep.map(|()| message)))
        });
    }
}
