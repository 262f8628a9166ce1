//! An actor's context, through which it receives and sends messages, spawns slow work and sets its alarm.
//!
//! Since nothing bypasses the context, it is the one place that sees and traces every message.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::task::{AbortHandle, JoinSet};
use tracing::Span;

use super::envelope::{Address, Envelope, Sender};
use super::trace::{ActorName, TraceEntry, Traced};
use crate::base::clock::Moment;

/// The span for an actor's log lines. It is a root span, because if each message's span were nested in that of its
/// cause, a chain of messages would be a chain of spans without end.
pub fn actor_span(name: &ActorName) -> Span {
    tracing::error_span!(parent: None, "actor", id = %name)
}

/// Stands for the handling of one message. Dropping it, even by a panic, records the message in the trace.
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

/// Dropping the context ends the work and the alarm that were started through it.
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

    /// A sender to hand to a new child, whose first messages then name the message that caused it.
    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// The span for what the actor logs outside any message.
    pub fn span(&self) -> Span {
        actor_span(&self.sender.actor_name)
    }

    /// Takes the message out of its envelope. Keep the [`Handling`] until the handler is done.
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

    /// Runs slow work in a task of its own, and sends the actor the result.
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
            // After a panic in its work, the actor would wait for ever for the answer. It is killed and restarted
            // instead.
            if AssertUnwindSafe(deliver).catch_unwind().await.is_err() {
                me.kill();
            }
        })
    }

    /// Sends the actor `message` at `moment`, in place of any earlier alarm. An alarm that has already gone off
    /// cannot be recalled, so the message must be harmless when it comes early. It must be the same message every time.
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
