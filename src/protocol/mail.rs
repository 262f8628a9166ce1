//! How messages travel: each in an [`Envelope`] that says who sent it, when, and because of which other message.
//!
//! An actor does all its sending and receiving through its [`Post`], which is also how slow work and timers come back
//! to it. So there is one place that sees every message.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{FutureExt, Stream, StreamExt};
use ractor::ActorRef;
use tokio::task::{AbortHandle, JoinSet};
use tracing::Span;

use super::TaskId;
use crate::clock::{Clock, Moment};
use crate::spec::Name;

pub type Address<M> = ActorRef<Envelope<M>>;

/// A sender or a receiver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Party {
    /// Whoever holds a handle to the engine.
    Client,
    Engine,
    Watcher,
    Worker(Name, TaskId),
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Party::Client => f.write_str("client"),
            Party::Engine => f.write_str("engine"),
            Party::Watcher => f.write_str("watcher"),
            Party::Worker(name, task) => write!(f, "{name}/{task}"),
        }
    }
}

/// Unique within one life of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct MessageId(u64);

pub struct Envelope<M> {
    id: MessageId,
    /// The message that the sender was handling.
    cause: Option<MessageId>,
    from: Party,
    sent_at: Moment,
    message: M,
}

/// Stamps and sends envelopes in one party's name.
#[derive(Clone)]
pub struct Courier {
    clock: Arc<dyn Clock>,
    sent: Arc<AtomicU64>,
    party: Party,
    cause: Option<MessageId>,
}

impl Courier {
    pub fn new(clock: Arc<dyn Clock>) -> Courier {
        Courier { clock, sent: Arc::default(), party: Party::Client, cause: None }
    }

    /// A message to an actor that has died is dropped: its successor starts from the store, not from the mail.
    pub fn send<M: Send + 'static>(&self, to: &Address<M>, message: M) {
        let id = MessageId(self.sent.fetch_add(1, Ordering::Relaxed));
        let sent_at = self.clock.now().at;
        let _ = to.send_message(Envelope { id, cause: self.cause, from: self.party.clone(), sent_at, message });
    }
}

/// One actor's mail. Dropping it ends the work and the alarm that it has started.
pub struct Post<M> {
    courier: Courier,
    me: Address<M>,
    work: JoinSet<()>,
    alarm: Option<(Moment, AbortHandle)>,
}

impl<M: Send + 'static> Post<M>
where
    for<'m> &'m M: Into<&'static str>,
{
    pub fn new(courier: Courier, party: Party, me: Address<M>) -> Post<M> {
        Post { courier: Courier { party, ..courier }, me, work: JoinSet::new(), alarm: None }
    }

    pub fn me(&self) -> &Address<M> {
        &self.me
    }

    /// For a child, whose first messages then name their cause.
    pub fn courier(&self) -> Courier {
        self.courier.clone()
    }

    /// Takes the message out, and gives the span to handle it in. Only its kind is logged, never its content.
    pub fn open(&mut self, envelope: Envelope<M>) -> (M, Span) {
        let Envelope { id, cause, from, sent_at, message } = envelope;
        self.courier.cause = Some(id);
        // A root span: nested in its cause's, a chain of messages would be a chain of spans without end.
        let span = tracing::info_span!(parent: None, "actor", name = %self.courier.party);
        let (kind, queued): (&str, _) = ((&message).into(), self.courier.clock.now().at.since(sent_at));
        tracing::trace!(parent: &span, id = id.0, cause = cause.map(|cause| cause.0), %from, ?queued, "{kind}");
        (message, span)
    }

    pub fn send<N: Send + 'static>(&self, to: &Address<N>, message: N) {
        self.courier.send(to, message);
    }

    /// Does slow work beside the actor, and sends it the result.
    pub fn spawn(&mut self, work: impl Future<Output = M> + Send + 'static) -> AbortHandle {
        self.forward(work.into_stream())
    }

    /// Sends the actor each item of a stream.
    pub fn forward(&mut self, messages: impl Stream<Item = M> + Send + 'static) -> AbortHandle {
        while self.work.try_join_next().is_some() {}
        let (courier, me) = (self.courier.clone(), self.me.clone());
        self.work.spawn(async move {
            let deliver = messages.for_each(|message| {
                courier.send(&me, message);
                std::future::ready(())
            });
            // The actor would wait for ever for an answer. It dies with its work instead, and is rebuilt.
            if AssertUnwindSafe(deliver).catch_unwind().await.is_err() {
                me.kill();
            }
        })
    }

    /// Sends the actor `message` at `moment`, in place of any earlier alarm. One that has already gone off cannot be
    /// recalled, so the message must be harmless when it comes early.
    pub fn set_alarm(&mut self, moment: Option<Moment>, message: M) {
        let now = self.courier.clock.now().at;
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
