//! The actor that listens to the runtime's events, and lists the host's containers to make up for those it misses.

use std::time::Duration;

use futures::{StreamExt, stream};
use ractor::{Actor, ActorProcessingErr};
use tokio::task::AbortHandle;

use super::message;
use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender, Traced};
use crate::base::clock::{Moment, Roughly};
use crate::model::TaskId;
use crate::ports::runtime::{Event, ListedContainer, RuntimeError};
use crate::ports::{Ports, runtime};
use crate::telemetry::metrics;

/// The longest that a lost event goes unnoticed.
const LIST_INTERVAL: Duration = Duration::from_secs(10);
/// Even a busy Docker lists its containers sooner.
const LIST_IS_SLOW: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

pub enum RuntimeUpdate {
    Happened(Event),
    Listed(Vec<ListedContainer>),
    /// A list is overdue. Nothing is concluded from that, but the status should show it.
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
            Message::Listed(Ok(listed_containers)) => format!("{} listed", listed_containers.len()),
            Message::Listed(Err(error)) => <&str>::from(error).to_owned(),
            Message::Happened(event) => event.to_string(),
            Message::Wake | Message::EventsEnded => String::new(),
        }
    }

    fn task(&self) -> Option<TaskId> {
        if let Message::Happened(event) = self { Some(event.identity.run.task.clone()) } else { None }
    }
}

pub struct Watcher;

pub struct Setup {
    pub ports: Ports,
    pub sender: Sender,
    pub engine: Address<message::Message>,
}

pub struct State {
    ports: Ports,
    ctx: ActorContext<Message>,
    engine: Address<message::Message>,
    /// The subscription to events, and when it was made.
    events: Option<(AbortHandle, Moment)>,
    listing_since: Option<Moment>,
    outage: Streak,
    broken_streams: Streak,
    retry: Duration,
}

/// A failure that repeats. It is logged when it begins, and once more, with its count, when it is over.
#[derive(Default)]
struct Streak(Option<(Moment, u64)>);

impl Streak {
    /// Says whether this is the first.
    fn count(&mut self, now: Moment) -> bool {
        let (_, count) = self.0.get_or_insert((now, 0));
        *count += 1;
        *count == 1
    }

    fn end(&mut self, now: Moment) -> Option<(Roughly, u64)> {
        self.0.take().map(|(since, count)| (Roughly(now.since(since)), count))
    }
}

impl Actor for Watcher {
    type Msg = Envelope<Message>;
    type State = State;
    type Arguments = Setup;

    async fn pre_start(&self, me: Address<Message>, setup: Setup) -> Result<State, ActorProcessingErr> {
        let Setup { ports, sender, engine } = setup;
        let ctx = ActorContext::new(sender, ActorName::named("watcher"), me);
        let (outage, broken_streams) = Default::default();
        let mut state =
            State { ports, ctx, engine, events: None, listing_since: None, outage, broken_streams, retry: FIRST_RETRY };
        state.look();
        Ok(state)
    }

    async fn handle(
        &self,
        _: Address<Message>,
        envelope: Envelope<Message>,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (message, handling) = state.ctx.open(envelope);
        handling.span.in_scope(|| match message {
            Message::Wake => state.wake(),
            Message::Listed(result) => state.listed(result),
            Message::Happened(event) => state.tell(RuntimeUpdate::Happened(event)),
            Message::EventsEnded => state.events_ended(),
        });
        Ok(())
    }
}

impl State {
    fn tell(&self, news: RuntimeUpdate) {
        self.ctx.send(&self.engine, message::Message::Observed(news));
    }

    fn wake(&mut self) {
        let now = self.ports.clock.now().at;
        match self.listing_since {
            None => self.look(),
            Some(since) if now.since(since) >= LIST_IS_SLOW && self.outage.0.is_none() => {
                self.tell(RuntimeUpdate::Slow)
            }
            Some(_) => {}
        }
    }

    fn look(&mut self) {
        let (runtime, now) = (self.ports.runtime.clone(), self.ports.clock.now());
        self.listing_since = Some(now.at);
        if self.events.is_none() {
            // From before the list, so that nothing falls between the two however late the stream connects.
            let events = runtime.events(now.wall).take_while(|event| std::future::ready(event.is_ok()));
            let events = events.filter_map(async |event| event.ok().map(Message::Happened));
            self.events = Some((self.ctx.forward(events.chain(stream::iter([Message::EventsEnded]))), now.at));
        }
        self.ctx.spawn(async move { Message::Listed(runtime.list().await) });
        self.ctx.set_alarm(Some(now.at + LIST_IS_SLOW), Message::Wake);
    }

    fn events_ended(&mut self) {
        self.events = None;
        if self.broken_streams.count(self.ports.clock.now().at) {
            tracing::warn!("lost Docker's events, and will list the containers more often until they are back");
        }
        self.look_again_soon();
    }

    fn listed(&mut self, result: runtime::Result<Vec<ListedContainer>>) {
        let now = self.ports.clock.now().at;
        self.listing_since = None;
        metrics::docker_called("list", result.as_ref().err().map(<&str>::from));
        if let Err(error) = &result {
            if self.outage.count(now) {
                tracing::warn!("cannot reach Docker, and will keep trying: {error}");
            }
        } else if let Some((span, failures)) = self.outage.end(now) {
            tracing::info!("Docker is back, after {failures} failed attempts in {span}");
        }
        // A stream to an engine that does not answer may be dead without ever ending.
        if let Some((events, _)) = self.events.take_if(|_| result.is_err()) {
            events.abort();
        }
        self.tell(result.map_or_else(RuntimeUpdate::Unreachable, RuntimeUpdate::Listed));
        match self.events {
            None => self.look_again_soon(),
            Some((_, since)) => {
                if now.since(since) >= LIST_INTERVAL {
                    self.retry = FIRST_RETRY;
                    if let Some((span, breaks)) = self.broken_streams.end(since) {
                        tracing::info!("Docker's events are back, after {breaks} broken streams in {span}");
                    }
                }
                self.ctx.set_alarm(Some(now + LIST_INTERVAL), Message::Wake);
            }
        }
    }

    /// A list that is under way will see to this when it ends.
    fn look_again_soon(&mut self) {
        if self.listing_since.is_none() {
            self.ctx.set_alarm(Some(self.ports.clock.now().at + self.retry), Message::Wake);
            self.retry = (self.retry * 2).min(LONGEST_RETRY);
        }
    }
}
