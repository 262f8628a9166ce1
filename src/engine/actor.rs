//! The engine's actor: feeds the core, commits what it decided, and only then acts on it.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use ractor::{Actor, ActorId, ActorProcessingErr, SupervisionEvent};
use tokio::sync::watch;
use tracing::Instrument;

use super::checkpoint::{Checkpoint, CheckpointWriter};
use super::core::Core;
use super::crew::Crew;
use super::event_log::EventLog;
use super::message::{Message, Reply};
use super::runtime_watcher::{RuntimeUpdate, Watcher};
use super::sandbox_gc::SandboxGc;
use super::stewards::Stewards;
use super::throttle::ReconcileThrottle;
use super::{event_log, runtime_watcher};
use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender};
use crate::base::clock::Now;
use crate::model::{DesiredState, RequestError, Snapshot};
use crate::ports::Ports;
use crate::ports::runtime::{ListedContainer, ListedState};
use crate::ports::store::{STORE_RETRY, StoreError};

/// What becomes of a request if it cannot be committed.
#[derive(PartialEq)]
enum Unstored {
    Refuse,
    /// Stopping things is often how room is made on the disk.
    GoAhead,
}

pub struct Engine;

pub struct Setup {
    pub ports: Ports,
    pub sender: Sender,
    pub core: Core,
    pub ledger: Checkpoint,
    pub chronicle: EventLog,
    pub publisher: watch::Sender<Arc<Snapshot>>,
}

pub struct State {
    ports: Ports,
    ctx: ActorContext<Message>,
    /// Queries share it, so it is copied only if it changes while one of them runs.
    core: Arc<Core>,
    books: CheckpointWriter,
    chronicle: EventLog,
    is_chronicling: bool,
    crew: Crew,
    stewards: Stewards,
    leftovers: SandboxGc,
    watcher: Option<ActorId>,
    publisher: watch::Sender<Arc<Snapshot>>,
    may_have_mount_root: bool,
    reconcile_is_queued: bool,
    pace: ReconcileThrottle,
}

impl Actor for Engine {
    type Msg = Envelope<Message>;
    type State = State;
    type Arguments = Setup;

    async fn pre_start(&self, me: Address<Message>, setup: Setup) -> Result<State, ActorProcessingErr> {
        let Setup { ports, sender, core, ledger, chronicle, publisher } = setup;
        let (ctx, crew) = (ActorContext::new(sender, ActorName::named("engine"), me), Crew::new(ports.clone()));
        let books = CheckpointWriter::new(ledger);
        Ok(State {
            ports,
            ctx,
            core: Arc::new(core),
            books,
            chronicle,
            is_chronicling: false,
            crew,
            stewards: Stewards::default(),
            leftovers: SandboxGc::new(),
            watcher: None,
            publisher,
            may_have_mount_root: true,
            reconcile_is_queued: false,
            pace: ReconcileThrottle::default(),
        })
    }

    async fn post_start(&self, _: Address<Message>, state: &mut State) -> Result<(), ActorProcessingErr> {
        state.queue_reconcile();
        state.start_watcher().await
    }

    async fn handle(
        &self,
        _: Address<Message>,
        envelope: Envelope<Message>,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (message, handling) = state.ctx.open(envelope);
        state.handle(message).instrument(handling.span.clone()).await
    }

    /// A child that ends unasked has met a bug. Its containers are left alone, and a new child takes them up.
    async fn handle_supervisor_evt(
        &self,
        _: Address<Message>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (child, why) = match event {
            SupervisionEvent::ActorFailed(child, error) => (child.get_id(), error.to_string()),
            SupervisionEvent::ActorTerminated(child, ..) => (child.get_id(), "one of its calls panicked".to_owned()),
            _ => return Ok(()),
        };
        let _in_span = state.ctx.span().entered();
        if state.watcher == Some(child) {
            tracing::error!("the watcher failed and is rebuilt: {why}");
            state.watcher = None;
        } else if let Some(task) = state.crew.lose(child, state.ports.clock.now().at) {
            tracing::error!("the worker of {task} failed and is rebuilt from its record: {why}");
            state.core_mut().lost_sight_of(&task);
        } else if let Some(volume) = state.stewards.lose(child) {
            tracing::error!("the actor of volume {volume} failed and is rebuilt from its record: {why}");
        } else {
            return Ok(());
        }
        state.queue_reconcile();
        Ok(())
    }
}

impl State {
    fn core_mut(&mut self) -> &mut Core {
        Arc::make_mut(&mut self.core)
    }

    async fn handle(&mut self, message: Message) -> Result<(), ActorProcessingErr> {
        use Unstored::{GoAhead, Refuse};
        match message {
            Message::Apply(request, facts, reply) => {
                self.serve(reply, Refuse, |core, now| core.apply(now, request, &facts)).await?
            }
            Message::Run(request, facts, reply) => {
                self.serve(reply, Refuse, |core, now| core.run(now, request, &facts)).await?
            }
            Message::Attached(attached) => self.crew.attached(&self.ctx, attached),
            Message::Stop(request, reply) => self.serve(reply, GoAhead, |core, now| core.stop(now, &request)).await?,
            Message::StopRun(run, reason, reply) => {
                self.serve(reply, GoAhead, |core, now| core.stop_run(now, &run, reason)).await?
            }
            Message::Drain(request, reply) => self.serve(reply, GoAhead, |core, now| core.drain(now, &request)).await?,
            Message::ShutDown(budget, reply) => {
                self.serve(reply, GoAhead, |core, now| core.shut_down(now, budget)).await?
            }
            Message::Restart(request, reply) => {
                self.serve(reply, Refuse, |core, now| core.restart(now, &request)).await?
            }
            Message::Look(_, reply) => drop(reply.send(Ok(self.core.clone()))),
            Message::Swept(failure) => self.leftovers.swept(self.ports.clock.now().at, failure),
            Message::Resume(authority, reply) => {
                self.serve(reply, Refuse, |core, _| Ok(core.resume(authority))).await?
            }
            Message::IsDriverPresent(name, reply) => drop(reply.send(Ok(self.core.presence(&name)))),
            Message::EnsureDriver(name, reply) => {
                self.serve(reply, Refuse, |core, _| core.ensure_driver(&name)).await?
            }
            Message::Volume(name, action, reply) => {
                self.serve(reply, Refuse, |core, _| core.act_on_volume(&name, action)).await?
            }
            Message::MeasureVolumes(reply) => self.serve(reply, GoAhead, |core, _| core.measure_volumes()).await?,
            Message::VolumeReported(name, report) => {
                self.core_mut().volume_reported(&name, *report);
                self.queue_reconcile();
            }
            Message::Reported(report) => {
                if report.has_unreleased_sandbox {
                    self.leftovers.owed();
                }
                self.crew.heard_from(&report.run.task);
                let now = self.ports.clock.now();
                self.core_mut().reported(now, *report);
                self.queue_reconcile();
            }
            Message::Observed(news) => self.observed(news).await,
            Message::NetworkRemoved(result) => {
                result.unwrap_or_else(|error| tracing::warn!("cannot remove the host's network: {error}"));
                self.core_mut().network_removed();
                self.queue_reconcile();
            }
            Message::StrayRemoved(result) => result.unwrap_or_else(|error| tracing::debug!("a stray stays: {error}")),
            Message::Chronicle => {
                let (store, writes) = (self.ports.store.clone(), self.chronicle.writes());
                self.ctx.spawn(async move { Message::Chronicled(store.commit(writes).await.is_ok()) });
            }
            Message::Chronicled(has_worked) => {
                self.chronicle.saved(has_worked);
                self.is_chronicling = false;
                self.chronicle_after(if has_worked { event_log::GATHER } else { STORE_RETRY });
            }
            Message::Reconcile => {
                self.reconcile_is_queued = false;
                let now = self.ports.clock.now();
                self.pace.passed(now.at, self.core.size());
                self.core_mut().reconcile(now);
                let stored = self.books.commit(&self.core, &*self.ports.store).await;
                self.act(now, stored).await?;
            }
        }
        Ok(())
    }

    /// It goes to the back of the mailbox, so one pass and one commit serve all the reports that are waiting.
    fn queue_reconcile(&mut self) {
        if std::mem::replace(&mut self.reconcile_is_queued, true) {
            return;
        }
        match self.pace.next.since(self.ports.clock.now().at) {
            Duration::ZERO => self.ctx.send(self.ctx.me(), Message::Reconcile),
            delay => drop(self.ctx.spawn(tokio::time::sleep(delay).map(|()| Message::Reconcile))),
        }
    }

    /// A request that is refused, by the core or for want of a commit, leaves no trace.
    async fn serve<T>(
        &mut self,
        reply: Reply<T>,
        unstored: Unstored,
        request: impl FnOnce(&mut Core, Now) -> Result<T, RequestError>,
    ) -> Result<(), ActorProcessingErr> {
        let (now, before) = (self.ports.clock.now(), self.core.clone());
        let mut answer = request(self.core_mut(), now);
        let store = self.ports.store.clone();
        // The store's reserve is for the work that is running already.
        if answer.is_ok() && unstored == Unstored::Refuse && self.books.is_behind(&self.core) {
            answer = store.has_room().await.map_err(|error| RequestError::Store(error.to_string())).and(answer);
        }
        if answer.is_ok() {
            self.core_mut().reconcile(now);
            match self.books.commit(&self.core, &*store).await {
                Err(error) if unstored == Unstored::Refuse => answer = Err(RequestError::Store(error.to_string())),
                stored => self.act(now, stored).await?,
            }
        }
        if let Err(refusal) = &answer {
            self.core = before;
            if let RequestError::Store(error) = refusal {
                self.note_store(Err(StoreError::Io(error.clone())));
                self.publish(now);
                self.queue_reconcile();
            }
        }
        drop(reply.send(answer));
        Ok(())
    }

    /// Says whether that is news.
    fn note_store(&mut self, state: Result<(), StoreError>) -> bool {
        let error = state.err().map(|error| format!("it takes no new work: {error}"));
        match (&self.core.store_error, &error) {
            (None, Some(error)) => tracing::warn!("the store is in trouble, and {error}"),
            (Some(_), None) => tracing::info!("the store takes work again"),
            _ => {}
        }
        std::mem::replace(&mut self.core_mut().store_error, error) != self.core.store_error
    }

    async fn act(&mut self, now: Now, stored: Result<(), StoreError>) -> Result<(), ActorProcessingErr> {
        // Workers get what is on disk. The one exception is a stop, which is harmless if it is later forgotten.
        let assignments = self.books.stored.runs.iter().map(|(id, run)| match self.core.assignment(id) {
            Some(assignment) if matches!(assignment.desired, DesiredState::Stop(_) | DesiredState::Kill(_)) => {
                assignment
            }
            _ => &run.assignment,
        });
        self.crew.dispatch(&self.ctx, now.at, assignments.collect()).await?;
        self.stewards.dispatch(&self.ports, &self.ctx, now.at, self.core.volume_orders().collect()).await?;
        if self.watcher.is_none() {
            self.start_watcher().await?;
        }
        let needs_mount_root = self.core.needs_mount_root();
        if std::mem::replace(&mut self.may_have_mount_root, needs_mount_root) && !needs_mount_root {
            self.ports
                .host
                .release_mount_root()
                .unwrap_or_else(|error| tracing::warn!("the mount root stays: {error}"));
        }
        if self.core_mut().take_network_removal() {
            let runtime = self.ports.runtime.clone();
            self.ctx.spawn(async move { Message::NetworkRemoved(runtime.remove_network().await) });
        }

        self.core_mut().is_durable = stored.is_ok();
        let was_in_trouble = self.core.store_error.is_some();
        self.note_store(if was_in_trouble && stored.is_ok() { self.ports.store.has_room().await } else { stored });
        let retry = self.core.store_error.is_some().then_some(now.at + STORE_RETRY);
        let wakes = [self.core.wake_at(), self.crew.wake_at(), self.stewards.wake_at(now.at), retry];
        self.ctx.set_alarm(wakes.into_iter().flatten().min().map(|at| at.max(self.pace.next)), Message::Reconcile);
        self.publish(now);
        Ok(())
    }

    /// The history is never what fills the store's reserve.
    fn chronicle_after(&mut self, pause: Duration) {
        if !self.is_chronicling && !self.chronicle.is_saved() && self.core.store_error.is_none() {
            self.is_chronicling = true;
            self.ctx.spawn(tokio::time::sleep(pause).map(|()| Message::Chronicle));
        }
    }

    fn publish(&mut self, now: Now) {
        let snapshot = self.core.snapshot(now);
        if self.core.store_error.is_none() {
            self.core.tell(now, &snapshot, &mut self.chronicle);
            self.chronicle_after(event_log::GATHER);
        }
        self.publisher.send_if_modified(|published| {
            let modified = **published != snapshot;
            *published = Arc::new(snapshot);
            modified
        });
    }

    async fn start_watcher(&mut self) -> Result<(), ActorProcessingErr> {
        let engine = self.ctx.me().clone();
        let setup =
            runtime_watcher::Setup { ports: self.ports.clone(), sender: self.ctx.sender(), engine: engine.clone() };
        self.watcher = Some(Actor::spawn_linked(None, Watcher, setup, engine.get_cell()).await?.0.get_id());
        Ok(())
    }

    async fn observed(&mut self, news: RuntimeUpdate) {
        let error = match news {
            RuntimeUpdate::Happened(event) => return self.crew.pass_on(&self.ctx, event),
            RuntimeUpdate::Listed(listed_containers) => {
                if self.core_mut().survey(&listed_containers) {
                    self.queue_reconcile();
                }
                self.remove_strays(&listed_containers);
                self.leftovers.sweep(&self.ports, &self.core, &mut self.ctx);
                self.crew.show(&self.ctx, listed_containers);
                // The list is the engine's only clock on a settled host, so the disk is looked at by it too.
                if self.core.store_error.is_none() && self.note_store(self.ports.store.has_room().await) {
                    self.queue_reconcile();
                }
                None
            }
            RuntimeUpdate::Slow => Some("it is slow to answer, or hung".to_owned()),
            RuntimeUpdate::Unreachable(error) => {
                self.crew.blind(&self.ctx);
                Some(error.to_string())
            }
        };
        if self.core.docker_error != error {
            self.core_mut().docker_error = error;
            self.queue_reconcile();
        }
    }

    /// A create that a dead agent sent can arrive after its run is forgotten. A stray that has ever run is not that,
    /// and is left alone.
    fn remove_strays(&mut self, listed_containers: &[ListedContainer]) {
        let is_stray = |found: &&ListedContainer| {
            found.seen == ListedState::Created && self.core.assignment(&found.identity.run).is_none()
        };
        for stray in listed_containers.iter().filter(is_stray) {
            let (runtime, id) = (self.ports.runtime.clone(), stray.identity.id.clone());
            self.ctx.spawn(async move { Message::StrayRemoved(runtime.remove_stray(&id).await) });
        }
    }
}
