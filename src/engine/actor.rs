//! The engine's actor. It feeds each message to the state, commits what the controllers decide, and only then acts on
//! it.
//!
//! ```text
//!  command ─► savepoint ─► record it ─► reconcile ─► commit ─► dispatch, publish ─► reply
//!                              └── on an error, roll back ──┴─────────────────────────┘
//!  report, timer ─► record it ─► (throttle) ─► reconcile ─► commit ─► dispatch, publish
//! ```

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use ractor::{Actor, ActorId, ActorProcessingErr, SupervisionEvent};
use tracing::Instrument;

use super::checkpoint::CheckpointWriter;
use super::events::EventRecorder;
use super::message::{Message, Reply};
use super::orphans::{self, SandboxGc};
use super::pinning::FileCopies;
use super::policy::drivers;
use super::publisher::Publisher;
use super::queries::status;
use super::runtime_watcher::{self, RuntimeUpdate, RuntimeWatcher};
use super::state::{Conditions, Network, Notice, State};
use super::task_actors::TaskActors;
use super::throttle::ReconcileThrottle;
use super::volume_actors::VolumeActors;
use super::{commands, controllers, event_log};
use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender};
use crate::base::clock::Now;
use crate::model::{ReasonText, RequestError};
use crate::ports::Ports;
use crate::ports::ingress::IngressUpdate;
use crate::ports::runtime::ListedContainer;
use crate::ports::store::{STORE_RETRY_DELAY, StoreError};

type Outcome = Result<(), ActorProcessingErr>;

/// Checking the invariants builds every index again, so it is done only about every ten minutes.
const LISTS_PER_INVARIANT_CHECK: u64 = 60;

/// What becomes of a command if the store cannot be written.
#[derive(Clone, Copy, PartialEq)]
enum IfStoreFails {
    Refuse,
    /// The command stops things, which is often how room is made on the disk.
    GoAhead,
}

pub struct EngineActor;

pub struct Args {
    pub ports: Ports,
    pub sender: Sender,
    pub state: State,
    pub checkpoint: CheckpointWriter,
    pub events: EventRecorder,
    pub publisher: Publisher,
    pub files: FileCopies,
}

pub struct Engine {
    ports: Ports,
    ctx: ActorContext<Message>,
    /// Queries share the state, so it is copied only if it changes while one of them runs.
    state: Arc<State>,
    checkpoint: CheckpointWriter,
    events: EventRecorder,
    publisher: Publisher,
    files: FileCopies,
    tasks: TaskActors,
    volumes: VolumeActors,
    watcher: Option<ActorId>,
    sandbox_gc: SandboxGc,
    throttle: ReconcileThrottle,
    is_reconcile_queued: bool,
    is_saving_events: bool,
    /// How many lists of the containers have come.
    lists: u64,
    may_have_mount_root: bool,
    /// The number of the last table that the system daemons were sent.
    published_table: Option<u64>,
}

impl Actor for EngineActor {
    type Msg = Envelope<Message>;
    type State = Engine;
    type Arguments = Args;

    async fn pre_start(&self, me: Address<Message>, args: Args) -> Result<Engine, ActorProcessingErr> {
        Ok(Engine {
            ports: args.ports,
            ctx: ActorContext::new(args.sender, ActorName::named("engine"), me),
            state: Arc::new(args.state),
            checkpoint: args.checkpoint,
            events: args.events,
            publisher: args.publisher,
            files: args.files,
            tasks: TaskActors::default(),
            volumes: VolumeActors::default(),
            watcher: None,
            sandbox_gc: SandboxGc::new(),
            throttle: ReconcileThrottle::default(),
            is_reconcile_queued: false,
            is_saving_events: false,
            lists: 0,
            may_have_mount_root: true,
            published_table: None,
        })
    }

    async fn post_start(&self, _: Address<Message>, engine: &mut Engine) -> Outcome {
        engine.queue_reconcile();
        engine.ctx.forward(engine.ports.ingress.updates().map(Message::Ingress));
        engine.start_watcher().await
    }

    async fn handle(&self, _: Address<Message>, envelope: Envelope<Message>, engine: &mut Engine) -> Outcome {
        let (message, handling) = engine.ctx.open(envelope);
        engine.handle(message).instrument(handling.span.clone()).await
    }

    async fn handle_supervisor_evt(
        &self,
        _: Address<Message>,
        event: SupervisionEvent,
        engine: &mut Engine,
    ) -> Outcome {
        let _in_span = engine.ctx.span().entered();
        match event {
            SupervisionEvent::ActorFailed(child, error) => engine.child_ended(child.get_id(), &error.to_string()),
            SupervisionEvent::ActorTerminated(child, ..) => {
                engine.child_ended(child.get_id(), "one of its calls panicked")
            }
            _ => {}
        }
        Ok(())
    }
}

impl Engine {
    fn state_mut(&mut self) -> &mut State {
        Arc::make_mut(&mut self.state)
    }

    async fn handle(&mut self, message: Message) -> Outcome {
        use IfStoreFails::{GoAhead, Refuse};
        use commands::{apply, drain, ecs, fleet, restart, run, scale, stop, volume};
        match message {
            Message::Scale(request, reply) => {
                self.execute(reply, Refuse, |state, now| scale::scale(state, now, &request)).await?
            }
            Message::Apply(request, facts, _files_in_use, reply) => {
                self.execute(reply, Refuse, |state, now| apply::apply(state, now, request, &facts)).await?
            }
            Message::Run(request, facts, _files_in_use, reply) => {
                self.execute(reply, Refuse, |state, now| run::run(state, now, request, &facts)).await?
            }
            Message::Stop(request, reply) => {
                self.execute(reply, GoAhead, |state, now| stop::stop(state, now, &request)).await?
            }
            Message::StopRun(id, reason, reply) => {
                self.execute(reply, GoAhead, |state, now| stop::stop_run(state, now, &id, reason)).await?
            }
            Message::Restart(request, facts, reply) => {
                self.execute(reply, Refuse, |state, now| restart::restart(state, now, &request, &facts)).await?
            }
            Message::Annotate(annotation, reply) => {
                self.execute(reply, Refuse, |state, _| ecs::annotate(state, annotation)).await?
            }
            Message::Protect(runs, period, reply) => {
                self.execute(reply, Refuse, |state, now| ecs::protect(state, now, &runs, period)).await?
            }
            Message::SetDuties(duties, reply) => {
                self.execute(reply, Refuse, |state, _| fleet::set_duties(state, duties.map(|it| *it))).await?
            }
            Message::SetEtcd(daemon, reply) => {
                self.execute(reply, Refuse, |state, _| fleet::set_etcd(state, daemon.map(|it| *it))).await?
            }
            Message::AbortRollout(name, reply) => {
                self.execute(reply, Refuse, |state, now| ecs::abort_rollout(state, now, &name)).await?
            }
            Message::Drain(request, reply) => {
                self.execute(reply, GoAhead, |state, now| drain::drain(state, now, &request)).await?
            }
            Message::ShutDown(budget, reply) => {
                self.execute(reply, GoAhead, |state, now| drain::shut_down(state, now, budget)).await?
            }
            Message::Resume(up_to_cause, reply) => {
                self.execute(reply, Refuse, |state, _| Ok(drain::resume(state, up_to_cause))).await?
            }
            Message::EnsureDriver(name, reply) => {
                self.execute(reply, Refuse, |state, _| volume::ensure_driver(state, &name)).await?
            }
            Message::Volume(name, action, reply) => {
                self.execute(reply, Refuse, |state, _| volume::act_on_volume(state, &name, action)).await?
            }
            Message::MeasureVolumes(reply) => {
                self.execute(reply, GoAhead, |state, _| volume::measure_volumes(state)).await?
            }
            Message::Record(reply) => self.execute(reply, GoAhead, |_, _| Ok(())).await?,

            Message::Query(_, reply) => send_reply(reply, Ok(self.state.clone())),
            Message::IsDriverPresent(name, reply) => send_reply(reply, Ok(drivers::presence(&self.state, &name))),
            Message::Attached(attached) => self.tasks.forward_attached(&self.ctx, attached),

            Message::Reported(report) => {
                if report.has_unreleased_sandbox {
                    self.sandbox_gc.schedule();
                }
                self.tasks.has_reported(&report.run.task);
                let now = self.ports.clock.now();
                self.state_mut().record_report(now, *report);
                self.write_notices();
                self.queue_reconcile();
            }
            Message::VolumeReported(name, report) => {
                self.state_mut().record_volume_report(&name, *report);
                self.queue_reconcile();
            }
            Message::Observed(update) => self.observe(update).await,
            Message::Ingress(update) => self.hear_from_ingress(update),

            Message::Reconcile => self.reconcile().await?,
            Message::SaveEvents => {
                let store = self.ports.store.clone();
                let writes = self.events.log.begin_commit();
                self.ctx.spawn(async move { Message::EventsSaved(store.commit(writes).await.is_ok()) });
            }
            Message::EventsSaved(has_succeeded) => {
                self.events.log.end_commit(has_succeeded);
                self.is_saving_events = false;
                self.save_events_after(if has_succeeded { event_log::BATCH_DELAY } else { STORE_RETRY_DELAY });
            }
            Message::NetworkRemoved(result) => {
                if let Err(error) = result {
                    tracing::warn!("cannot remove the host's network: {error}");
                }
                self.state_mut().set_network(Network::Gone);
                self.queue_reconcile();
            }
            Message::StrayRemoved(Ok(())) => {}
            Message::StrayRemoved(Err(error)) => tracing::debug!("cannot remove a stray container: {error}"),
            Message::SandboxesCollected(error) => self.sandbox_gc.finished(self.ports.clock.now().at, error),
        }
        Ok(())
    }

    /// Runs a command, and replies once its result is on disk. A command that is refused leaves no trace.
    async fn execute<T>(
        &mut self,
        reply: Reply<T>,
        if_store_fails: IfStoreFails,
        command: impl FnOnce(&mut State, Now) -> Result<T, RequestError>,
    ) -> Outcome {
        let now = self.ports.clock.now();
        let savepoint = self.state_mut().savepoint();
        let answer = match command(self.state_mut(), now) {
            Ok(answer) => answer,
            Err(error) => {
                self.state_mut().roll_back(savepoint);
                send_reply(reply, Err(error));
                return Ok(());
            }
        };

        let mut committed = Ok(());
        self.collect_changes();
        // The store keeps spare disk space for the work that is running already. New work must not use that.
        if if_store_fails == IfStoreFails::Refuse && self.checkpoint.is_behind(&self.state) {
            committed = self.ports.store.check_free_space().await;
        }
        if committed.is_ok() {
            controllers::reconcile(self.state_mut(), now);
            committed = self.commit().await;
        }
        match committed {
            Err(error) if if_store_fails == IfStoreFails::Refuse => {
                self.state_mut().roll_back(savepoint);
                self.set_store_error(Some(&error));
                self.publish(now);
                self.queue_reconcile();
                send_reply(reply, Err(RequestError::Store(error.to_string())));
            }
            committed => {
                self.state_mut().release(savepoint);
                if let Some(request) = &reply.request {
                    self.events.record_request(now, request);
                }
                self.act(now, committed).await?;
                send_reply(reply, Ok(answer));
            }
        }
        Ok(())
    }

    /// Queues a pass at the back of the mailbox, so that one pass and one commit serve all the reports that are
    /// waiting.
    fn queue_reconcile(&mut self) {
        if self.is_reconcile_queued {
            return;
        }
        self.is_reconcile_queued = true;
        let delay = self.throttle.next_pass_at().since(self.ports.clock.now().at);
        if delay.is_zero() {
            self.ctx.send(self.ctx.me(), Message::Reconcile);
        } else {
            self.ctx.spawn(tokio::time::sleep(delay).map(|()| Message::Reconcile));
        }
    }

    async fn reconcile(&mut self) -> Outcome {
        self.is_reconcile_queued = false;
        let now = self.ports.clock.now();
        self.throttle.count_pass(now.at, self.state.runs().active_count());
        controllers::reconcile(self.state_mut(), now);
        let committed = self.commit().await;
        self.act(now, committed).await
    }

    /// Tells each part that follows the runs which of them have changed.
    fn collect_changes(&mut self) {
        for (id, run) in self.state_mut().take_changed_runs() {
            self.publisher.mark_changed(&run);
            self.events.mark_changed(id.clone());
            self.checkpoint.mark_changed(id);
        }
    }

    async fn commit(&mut self) -> Result<(), StoreError> {
        self.collect_changes();
        self.tasks.mark_changed(self.checkpoint.changed_tasks());
        self.checkpoint.commit(&self.state, &*self.ports.store).await
    }

    /// Carries out what a pass has decided, once the outcome of its commit is known.
    async fn act(&mut self, now: Now, committed: Result<(), StoreError>) -> Outcome {
        self.write_notices();
        // The table goes first, because Docker may give a dead task's address to the next container that starts.
        if self.published_table.replace(self.state.table().number) != Some(self.state.table().number) {
            self.ports.ingress.publish(self.state.table().clone());
        }
        self.tasks.dispatch(&self.ports, &self.ctx, now.at, self.checkpoint.stored(), &self.state).await?;
        self.volumes.dispatch(&self.ports, &self.ctx, now.at, &self.state).await?;
        if self.watcher.is_none() {
            self.start_watcher().await?;
        }
        self.release_what_is_unused();

        self.update_conditions(|conditions| conditions.has_unsaved_changes = committed.is_err());
        let store_health = match committed {
            // A commit can succeed on the reserve alone, so the store has recovered only if it has room again.
            Ok(()) if self.state.conditions().store_error.is_some() => self.ports.store.check_free_space().await,
            committed => committed,
        };
        self.set_store_error(store_health.as_ref().err());

        let store_retry = store_health.is_err().then_some(now.at + STORE_RETRY_DELAY);
        let wakes = [self.state.next_wake(), self.tasks.next_restart(), self.volumes.next_restart(), store_retry];
        let wake = wakes.into_iter().flatten().min().map(|moment| moment.max(self.throttle.next_pass_at()));
        self.ctx.set_alarm(wake, Message::Reconcile);
        self.publish(now);
        Ok(())
    }

    /// Removes the shared mount root and the host's network when nothing needs them.
    fn release_what_is_unused(&mut self) {
        let needs_mount_root = drivers::needs_mount_root(&self.state);
        if self.may_have_mount_root
            && !needs_mount_root
            && let Err(error) = self.ports.host.release_mount_root()
        {
            tracing::warn!("the mount root stays: {error}");
        }
        self.may_have_mount_root = needs_mount_root;

        if controllers::begin_network_removal(self.state_mut()) {
            let runtime = self.ports.runtime.clone();
            self.ctx.spawn(async move { Message::NetworkRemoved(runtime.remove_network().await) });
        }
    }

    fn publish(&mut self, now: Now) {
        self.collect_changes();
        let host = status::host_status(&self.state, now);
        // Events wait while the store is in trouble, so that they are never what fills its reserve.
        if self.state.conditions().store_error.is_none() {
            self.events.record(&self.state, now, &host);
            self.save_events_after(event_log::BATCH_DELAY);
        }
        self.publisher.publish(&self.state, host);
    }

    fn save_events_after(&mut self, delay: Duration) {
        if !self.is_saving_events && !self.events.log.is_saved() && self.state.conditions().store_error.is_none() {
            self.is_saving_events = true;
            self.ctx.spawn(tokio::time::sleep(delay).map(|()| Message::SaveEvents));
        }
    }

    fn write_notices(&mut self) {
        // A message goes into the log without the container's own output, which can hold its secrets.
        let for_log = |message: &ReasonText| message.without_quote().replace(char::is_control, " ");
        for notice in self.state_mut().take_notices() {
            match notice {
                Notice::RunIsReady(run) => tracing::info!("{run} is ready"),
                Notice::RunHasStopped(run, reason) => tracing::info!("{run} stopped: {}", for_log(&reason.message)),
                Notice::RolledBack(workload, reason) => {
                    tracing::warn!("{workload} is rolled back: {}", for_log(&reason))
                }
                Notice::StackDiffersFromFile(stack) => tracing::warn!(
                    "stack {stack} differs from its file in the stacks directory; `longshore reload` applies the file"
                ),
            }
        }
    }

    /// Changes the conditions, and returns whether they differ from before.
    fn update_conditions(&mut self, change: impl FnOnce(&mut Conditions)) -> bool {
        let mut conditions = self.state.conditions().clone();
        change(&mut conditions);
        let has_changed = conditions != *self.state.conditions();
        if has_changed {
            self.state_mut().set_conditions(conditions);
        }
        has_changed
    }

    /// Records what is wrong with the store, and returns whether that has changed.
    fn set_store_error(&mut self, error: Option<&StoreError>) -> bool {
        let error = error.map(|error| format!("it takes no new work: {error}"));
        match (&self.state.conditions().store_error, &error) {
            (None, Some(error)) => tracing::warn!("the store is in trouble, and {error}"),
            (Some(_), None) => tracing::info!("the store takes work again"),
            _ => {}
        }
        self.update_conditions(|conditions| conditions.store_error = error)
    }

    async fn start_watcher(&mut self) -> Outcome {
        let engine = self.ctx.me().clone();
        let args =
            runtime_watcher::Args { ports: self.ports.clone(), sender: self.ctx.sender(), engine: engine.clone() };
        let (watcher, _) = Actor::spawn_linked(None, RuntimeWatcher::default(), args, engine.get_cell()).await?;
        self.watcher = Some(watcher.get_id());
        Ok(())
    }

    /// Has the next pass restart a child that has ended without being told to.
    fn child_ended(&mut self, child: ActorId, why: &str) {
        let now = self.ports.clock.now().at;
        if self.watcher == Some(child) {
            tracing::error!("the watcher failed and is rebuilt: {why}");
            self.watcher = None;
        } else if let Some(task) = self.tasks.child_ended(child, now) {
            tracing::error!("the actor of task {task} failed and is rebuilt from its record: {why}");
            self.state_mut().mark_status_unknown(&task);
        } else if let Some(volume) = self.volumes.child_ended(child, now) {
            tracing::error!("the actor of volume {volume} failed and is rebuilt from its record: {why}");
        } else {
            return;
        }
        self.queue_reconcile();
    }

    fn hear_from_ingress(&mut self, update: IngressUpdate) {
        match update {
            IngressUpdate::Reported(report) => self.state_mut().record_daemon_report(report),
            IngressUpdate::Disconnected(run) => self.state_mut().forget_daemon_report(&run),
            IngressUpdate::Traffic(traffic) => {
                self.ports.metrics.record_traffic(&traffic);
                if !self.state_mut().record_traffic(&traffic) {
                    return;
                }
            }
        }
        self.queue_reconcile();
    }

    async fn observe(&mut self, update: RuntimeUpdate) {
        let docker_error = match update {
            RuntimeUpdate::Event(event) => return self.tasks.forward_event(&self.ctx, event),
            RuntimeUpdate::Listed(containers) => {
                self.observe_list(containers).await;
                None
            }
            RuntimeUpdate::Slow => Some("it is slow to answer, or hung".to_owned()),
            RuntimeUpdate::Unreachable(error) => {
                self.tasks.runtime_unreachable(&self.ctx);
                Some(error.to_string())
            }
        };
        if self.update_conditions(|conditions| conditions.docker_error = docker_error) {
            self.queue_reconcile();
        }
    }

    /// Takes in Docker's list. On a settled host it is the engine's only timer, so the periodic checks run here.
    async fn observe_list(&mut self, containers: Vec<ListedContainer>) {
        if self.state_mut().check_for_orphans(&containers) {
            self.queue_reconcile();
        }
        orphans::remove_stray_containers(&self.ports, &self.state, &mut self.ctx, &containers);
        self.sandbox_gc.collect_if_due(&self.ports, &self.state, &mut self.ctx);
        self.tasks.forward_list(&self.ctx, containers);
        if !self.checkpoint.is_behind(&self.state) {
            self.files.collect_garbage(&self.state);
        }
        if self.state.conditions().store_error.is_none() {
            let free_space = self.ports.store.check_free_space().await;
            if self.set_store_error(free_space.as_ref().err()) {
                self.queue_reconcile();
            }
        }
        self.lists += 1;
        if self.lists.is_multiple_of(LISTS_PER_INVARIANT_CHECK)
            && let Err(violation) = self.state.check_invariants()
        {
            tracing::error!("the engine's state is inconsistent, which is a bug in Longshore: {violation}");
        }
    }
}

fn send_reply<T>(reply: Reply<T>, answer: Result<T, RequestError>) {
    // The caller may have given up waiting.
    let _ = reply.answer.send(answer);
}
