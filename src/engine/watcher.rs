//! The actor that listens to the runtime's events, and lists the host's containers to make up for those it misses.

use std::time::Duration;

use futures::{StreamExt, stream};
use ractor::{Actor, ActorProcessingErr};
use tokio::task::AbortHandle;

use super::actor;
use crate::clock::Moment;
use crate::ports::Ports;
use crate::protocol::{Address, Courier, Envelope, Party, Post};
use crate::runtime::{self, Event, RuntimeError, Sighting};

/// The longest that a lost event goes unnoticed.
const LIST_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

pub enum News {
    Happened(Event),
    Listed(Vec<Sighting>),
    Unreachable(RuntimeError),
}

#[derive(strum::IntoStaticStr)]
pub enum Message {
    Look,
    Listed(runtime::Result<Vec<Sighting>>),
    Happened(Event),
    EventsEnded,
}

pub struct Watcher;

pub struct Setup {
    pub ports: Ports,
    pub courier: Courier,
    pub engine: Address<actor::Message>,
}

pub struct State {
    ports: Ports,
    post: Post<Message>,
    engine: Address<actor::Message>,
    /// The subscription to events, and when it was made.
    events: Option<(AbortHandle, Moment)>,
    is_listing: bool,
    is_reachable: bool,
    retry: Duration,
}

impl Actor for Watcher {
    type Msg = Envelope<Message>;
    type State = State;
    type Arguments = Setup;

    async fn pre_start(&self, me: Address<Message>, setup: Setup) -> Result<State, ActorProcessingErr> {
        let Setup { ports, courier, engine } = setup;
        let post = Post::new(courier, Party::Watcher, me);
        let mut state =
            State { ports, post, engine, events: None, is_listing: false, is_reachable: true, retry: FIRST_RETRY };
        state.look();
        Ok(state)
    }

    async fn handle(
        &self,
        _: Address<Message>,
        envelope: Envelope<Message>,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (message, span) = state.post.open(envelope);
        span.in_scope(|| match message {
            Message::Look => state.look(),
            Message::Listed(result) => state.listed(result),
            Message::Happened(event) => state.tell(News::Happened(event)),
            Message::EventsEnded => {
                state.events = None;
                state.look_again_soon();
            }
        });
        Ok(())
    }
}

impl State {
    fn tell(&self, news: News) {
        self.post.send(&self.engine, actor::Message::Observed(news));
    }

    fn look(&mut self) {
        if std::mem::replace(&mut self.is_listing, true) {
            return;
        }
        let (runtime, now) = (self.ports.runtime.clone(), self.ports.clock.now());
        if self.events.is_none() {
            // From before the list, so that nothing falls between the two however late the stream connects.
            let events = runtime.events(now.wall).take_while(|event| std::future::ready(event.is_ok()));
            let events = events.filter_map(async |event| event.ok().map(Message::Happened));
            self.events = Some((self.post.forward(events.chain(stream::iter([Message::EventsEnded]))), now.at));
        }
        self.post.spawn(async move { Message::Listed(runtime.list().await) });
    }

    fn listed(&mut self, result: runtime::Result<Vec<Sighting>>) {
        let now = self.ports.clock.now().at;
        self.is_listing = false;
        match (&result, std::mem::replace(&mut self.is_reachable, result.is_ok())) {
            (Ok(_), false) => tracing::info!("Docker is back"),
            (Err(error), true) => tracing::warn!("cannot reach Docker, and will keep trying: {error}"),
            _ => {}
        }
        // A stream to an engine that does not answer may be dead without ever ending.
        if let Some((events, _)) = self.events.take_if(|_| result.is_err()) {
            events.abort();
        }
        self.tell(result.map_or_else(News::Unreachable, News::Listed));
        match self.events {
            None => self.look_again_soon(),
            Some((_, since)) => {
                if now.since(since) >= LIST_INTERVAL {
                    self.retry = FIRST_RETRY;
                }
                self.post.set_alarm(Some(now + LIST_INTERVAL), Message::Look);
            }
        }
    }

    /// A list that is under way will see to this when it ends.
    fn look_again_soon(&mut self) {
        if !self.is_listing {
            self.post.set_alarm(Some(self.ports.clock.now().at + self.retry), Message::Look);
            self.retry = (self.retry * 2).min(LONGEST_RETRY);
        }
    }
}
