//! The actor that follows Docker's events, and lists the host's containers to make up for any event that it misses.

use std::marker::PhantomData;
use std::time::Duration;

use futures::{StreamExt, stream};
use ractor::{Actor, ActorProcessingErr};
use tokio::task::AbortHandle;

use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender, Traced};
use crate::base::backoff::Backoff;
use crate::base::clock::{Moment, Roughly};
use crate::model::TaskId;
use crate::ports::Ports;
use crate::ports::runtime::{self, Event, ListedContainer, RuntimeError};

/// The longest that a lost event goes unnoticed.
const LIST_INTERVAL: Duration = Duration::from_secs(10);
/// Even a busy Docker lists its containers sooner than this.
const LIST_IS_SLOW: Duration = Duration::from_secs(3);
const RECONNECT_BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(3));

/// What the watcher tells the engine.
pub enum RuntimeUpdate {
    Event(Event),
    Listed(Vec<ListedContainer>),
    /// A list is overdue. Nothing is concluded from that, but the status shows it.
    Slow,
    Unreachable(RuntimeError),
}

#[derive(strum::IntoStaticStr)]
pub enum Message {
    Wake,
    Listed(runtime::Result<Vec<ListedContainer>>),
    Happened(Event),
    EventsEnded,
}

impl Traced for Message {
    fn kind(&self) -> &'static str {
        self.into()
    }

    fn detail(&self) -> String {
        match self {
            Message::Listed(Ok(containers)) => format!("{} listed", containers.len()),
            Message::Listed(Err(error)) => <&str>::from(error).to_owned(),
            Message::Happened(event) => event.to_string(),
            Message::Wake | Message::EventsEnded => String::new(),
        }
    }

    fn task(&self) -> Option<TaskId> {
        if let Message::Happened(event) = self { Some(event.identity.run.task.clone()) } else { None }
    }
}

/// `E` is the engine's message type.
pub struct RuntimeWatcher<E>(PhantomData<fn(E)>);

impl<E> Default for RuntimeWatcher<E> {
    fn default() -> RuntimeWatcher<E> {
        RuntimeWatcher(PhantomData)
    }
}

pub struct Args<E> {
    pub ports: Ports,
    pub sender: Sender,
    pub engine: Address<E>,
}

pub struct Watcher<E> {
    ports: Ports,
    ctx: ActorContext<Message>,
    engine: Address<E>,
    subscription: Option<Subscription>,
    /// When the list that is under way was asked for.
    listing_since: Option<Moment>,
    failed_lists: FailureStreak,
    broken_streams: FailureStreak,
    /// How often the watcher has reconnected since a subscription last held.
    reconnects: u32,
}

struct Subscription {
    task: AbortHandle,
    since: Moment,
}

/// A failure that repeats. It is logged when it begins, and once more, with its count, when it is over.
#[derive(Default)]
struct FailureStreak {
    since: Moment,
    count: u64,
}

impl FailureStreak {
    /// Counts a failure, and returns whether it is the first.
    fn count(&mut self, now: Moment) -> bool {
        if self.count == 0 {
            self.since = now;
        }
        self.count += 1;
        self.count == 1
    }

    /// Ends the streak, and returns its length and its count if there was one.
    fn end(&mut self, now: Moment) -> Option<(Roughly, u64)> {
        let FailureStreak { since, count } = std::mem::take(self);
        (count > 0).then_some((Roughly(now.since(since)), count))
    }
}

impl<E: From<RuntimeUpdate> + Send + 'static> Actor for RuntimeWatcher<E> {
    type Msg = Envelope<Message>;
    type State = Watcher<E>;
    type Arguments = Args<E>;

    async fn pre_start(&self, me: Address<Message>, args: Args<E>) -> Result<Watcher<E>, ActorProcessingErr> {
        let mut watcher = Watcher {
            ports: args.ports,
            ctx: ActorContext::new(args.sender, ActorName::named("watcher"), me),
            engine: args.engine,
            subscription: None,
            listing_since: None,
            failed_lists: FailureStreak::default(),
            broken_streams: FailureStreak::default(),
            reconnects: 0,
        };
        watcher.subscribe_and_list();
        Ok(watcher)
    }

    async fn handle(
        &self,
        _: Address<Message>,
        envelope: Envelope<Message>,
        watcher: &mut Watcher<E>,
    ) -> Result<(), ActorProcessingErr> {
        let (message, handling) = watcher.ctx.open(envelope);
        handling.span.in_scope(|| match message {
            Message::Wake => watcher.wake(),
            Message::Listed(result) => watcher.listed(result),
            Message::Happened(event) => watcher.send(RuntimeUpdate::Event(event)),
            Message::EventsEnded => watcher.events_ended(),
        });
        Ok(())
    }
}

impl<E: From<RuntimeUpdate> + Send + 'static> Watcher<E> {
    fn send(&self, update: RuntimeUpdate) {
        self.ctx.send(&self.engine, update.into());
    }

    fn wake(&mut self) {
        let Some(since) = self.listing_since else { return self.subscribe_and_list() };
        if self.ports.clock.now().at.since(since) >= LIST_IS_SLOW && self.failed_lists.count == 0 {
            self.send(RuntimeUpdate::Slow);
        }
    }

    fn subscribe_and_list(&mut self) {
        let runtime = self.ports.runtime.clone();
        let now = self.ports.clock.now();
        if self.subscription.is_none() {
            // The events are asked for from before the list, so none falls between the two however late the stream
            // connects.
            let events = runtime.events(now.wall).take_while(|event| std::future::ready(event.is_ok()));
            let messages = events.filter_map(async |event| event.ok().map(Message::Happened));
            let task = self.ctx.forward(messages.chain(stream::iter([Message::EventsEnded])));
            self.subscription = Some(Subscription { task, since: now.at });
        }
        self.listing_since = Some(now.at);
        self.ctx.spawn(async move { Message::Listed(runtime.list().await) });
        self.ctx.set_alarm(Some(now.at + LIST_IS_SLOW), Message::Wake);
    }

    fn events_ended(&mut self) {
        self.subscription = None;
        if self.broken_streams.count(self.ports.clock.now().at) {
            tracing::warn!("lost Docker's events, and will list the containers more often until they are back");
        }
        // A list that is under way reconnects when it ends.
        if self.listing_since.is_none() {
            self.reconnect_soon();
        }
    }

    fn listed(&mut self, result: runtime::Result<Vec<ListedContainer>>) {
        let now = self.ports.clock.now().at;
        self.listing_since = None;
        self.ports.metrics.docker_called("list", result.as_ref().err().map(<&str>::from));
        match result {
            Ok(containers) => {
                if let Some((span, failures)) = self.failed_lists.end(now) {
                    tracing::info!("Docker is back, after {failures} failed attempts in {span}");
                }
                self.send(RuntimeUpdate::Listed(containers));
            }
            Err(error) => {
                if self.failed_lists.count(now) {
                    tracing::warn!("cannot reach Docker, and will keep trying: {error}");
                }
                // A stream from a Docker that does not answer may be dead without ever ending.
                if let Some(subscription) = self.subscription.take() {
                    subscription.task.abort();
                }
                self.send(RuntimeUpdate::Unreachable(error));
            }
        }

        let Some(Subscription { since, .. }) = self.subscription else { return self.reconnect_soon() };
        if now.since(since) >= LIST_INTERVAL {
            self.reconnects = 0;
            if let Some((span, breaks)) = self.broken_streams.end(since) {
                tracing::info!("Docker's events are back, after {breaks} broken streams in {span}");
            }
        }
        self.ctx.set_alarm(Some(now + LIST_INTERVAL), Message::Wake);
    }

    fn reconnect_soon(&mut self) {
        self.ctx.set_alarm(Some(self.ports.clock.now().at + RECONNECT_BACKOFF.delay(self.reconnects)), Message::Wake);
        self.reconnects = self.reconnects.saturating_add(1);
    }
}
