//! The actor behind each task and each managed daemon.
//!
//! A task actor drives one [`Lifecycle`] for each run of its task. A one-off task has a single run. A daemon has its
//! current run, perhaps the next run, whose images are being pulled, and the previous run, which is kept for its logs.
//! The actor decides nothing itself. It stores each lifecycle's progress, makes its calls and sends its reports to the
//! engine, in that order.
//!
//! A new actor, an actor that was rebuilt after a panic and an actor in a restarted agent all begin in the same way:
//! they load any stored progress and wait for assignments.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use futures::StreamExt;
use ractor::{Actor, ActorProcessingErr};
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::lifecycle::{Answer, Call, Input, Lifecycle, Progress};
use super::perform::{Update, perform};
use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender, Traced};
use crate::base::clock::Moment;
use crate::model::{Assignment, Attached, RunId, RunReport, Stage, TaskId, Transfer, WaitCode};
use crate::ports::Ports;
use crate::ports::runtime::{Event, ListedContainer};
use crate::ports::store::{Record, STORE_RETRY_DELAY, StoreError};
use crate::spec::Name;

/// What a task actor receives. Traces show the names of the variants.
#[derive(strum::IntoStaticStr)]
pub enum Message {
    /// The engine's current assignment for one run.
    #[strum(serialize = "Order")]
    Assign(Box<Assignment>),
    /// The engine has asked at this time for the run's containers to be inspected, before it takes the run as settled.
    Inspect(RunId, Moment),
    /// The engine has deleted this run's records.
    Forget(RunId),
    /// A client has attached to a container's streams.
    Attached(Attached),
    /// The runtime has sent an event about one of the task's containers.
    Happened(Event),
    /// The task's containers that are in the runtime's latest list.
    Listed(Vec<ListedContainer>),
    /// The runtime is unreachable until the next list arrives.
    RuntimeUnreachable,
    /// The image pull for the container at this index has made progress.
    Pulling(RunId, usize, Transfer),
    /// A call that this actor made has finished.
    Answered(RunId, Call, Answer),
    /// The actor's alarm has gone off.
    Wake,
}

impl Traced for Message {
    fn kind(&self) -> &'static str {
        self.into()
    }

    fn detail(&self) -> String {
        match self {
            Message::Assign(assignment) => format!("{} attempt {}", assignment.desired, assignment.run.attempt),
            Message::Inspect(run, _) | Message::Forget(run) => format!("attempt {}", run.attempt),
            Message::Attached(attached) => attached.container.to_string(),
            Message::Happened(event) => format!("{} {}", event.identity.container, event.change),
            Message::Listed(containers) => format!("{} listed", containers.len()),
            Message::Answered(_, call, answer) => {
                format!("{} container {}, {}", call.operation, call.container, answer.summary())
            }
            Message::Pulling(_, container, Transfer { done, total }) => {
                format!("container {container}, {done} of {total} bytes")
            }
            Message::RuntimeUnreachable | Message::Wake => String::new(),
        }
    }
}

/// The actor of one task. `E` is the message type of the actor that receives its reports.
pub struct TaskActor<E>(PhantomData<fn(E)>);

impl<E> Default for TaskActor<E> {
    fn default() -> TaskActor<E> {
        TaskActor(PhantomData)
    }
}

/// What a [`TaskActor`] is started with.
pub struct Args<E> {
    pub task: TaskId,
    pub name: Name,
    pub ports: Ports,
    pub sender: Sender,
    pub engine: Address<E>,
}

/// The values are boxed because a `BTreeMap` allocates space for eleven values, and most of these maps hold one.
type ByRun<T> = BTreeMap<RunId, Box<T>>;

/// What a [`TaskActor`] keeps between messages.
pub struct State<E> {
    task: TaskId,
    ports: Ports,
    ctx: ActorContext<Message>,
    engine: Address<E>,
    runs: ByRun<Lifecycle>,
    /// The progress that is in the store.
    stored: ByRun<Progress>,
    /// The last report that was sent to the engine.
    reported: ByRun<RunReport>,
    calls_in_flight: BTreeMap<(RunId, Call), AbortHandle>,
}

impl<E: From<RunReport> + Send + 'static> Actor for TaskActor<E> {
    type Msg = Envelope<Message>;
    type State = State<E>;
    type Arguments = Args<E>;

    /// This runs inside the engine's message handler, so reading the store is left to `post_start`.
    async fn pre_start(&self, me: Address<Message>, args: Args<E>) -> Result<State<E>, ActorProcessingErr> {
        Ok(State {
            ctx: ActorContext::new(args.sender, ActorName::task(&args.name, &args.task), me),
            task: args.task,
            ports: args.ports,
            engine: args.engine,
            runs: BTreeMap::new(),
            stored: BTreeMap::new(),
            reported: BTreeMap::new(),
            calls_in_flight: BTreeMap::new(),
        })
    }

    async fn post_start(&self, _: Address<Message>, state: &mut State<E>) -> Result<(), ActorProcessingErr> {
        for (key, json) in state.ports.store.scan(Progress::key(format!("{}/", state.task))).await? {
            let progress = Progress::read(&key, &json)?;
            state.stored.insert(progress.run.clone(), Box::new(progress));
        }
        Ok(())
    }

    async fn handle(
        &self,
        _: Address<Message>,
        envelope: Envelope<Message>,
        state: &mut State<E>,
    ) -> Result<(), ActorProcessingErr> {
        let (message, handling) = state.ctx.open(envelope);
        handling.span.in_scope(|| state.dispatch(message));
        state.advance().instrument(handling.span.clone()).await;
        Ok(())
    }
}

impl<E: From<RunReport> + Send + 'static> State<E> {
    /// Passes a message to the lifecycles that it concerns.
    fn dispatch(&mut self, message: Message) {
        match message {
            Message::Assign(assignment) => self.assign(*assignment),
            Message::Inspect(run, at) => self.input_to(&run, Input::InspectionRequested(at)),
            Message::Forget(run) => {
                self.runs.remove(&run);
                self.stored.remove(&run);
                self.reported.remove(&run);
            }
            Message::Attached(Attached { container, restarts, .. }) => {
                self.input_to_all(|_| Input::ClientAttached { container: container.clone(), restarts });
            }
            Message::Happened(event) => self.input_to(&event.identity.run.clone(), Input::Event(event)),
            Message::Pulling(run, container, transfer) => {
                self.input_to(&run, Input::PullProgress { container, transfer });
            }
            Message::Answered(run, call, answer) => {
                self.calls_in_flight.remove(&(run.clone(), call));
                self.input_to(&run, Input::Answered(call, answer));
            }
            Message::Listed(containers) => self.input_to_all(|run| {
                Input::Listed(containers.iter().filter(|listed| listed.identity.run == *run).cloned().collect())
            }),
            Message::RuntimeUnreachable => self.input_to_all(|_| Input::RuntimeUnreachable),
            Message::Wake => {}
        }
    }

    /// Updates a run's assignment. The first assignment creates the lifecycle, from stored progress if there is any.
    fn assign(&mut self, assignment: Assignment) {
        let run = assignment.run.clone();
        let Assignment { desired, allocated, pins, .. } = assignment.clone();
        let input = Input::Assigned { desired, allocated, pins };
        self.runs.entry(run.clone()).or_insert_with(|| {
            let stored = self.stored.get(&run).map(|progress| Progress::clone(progress));
            Box::new(Lifecycle::new(assignment, stored, self.ports.host.boot_id()))
        });
        self.input_to(&run, input);
    }

    fn input_to(&mut self, run: &RunId, input: Input) {
        if let Some(lifecycle) = self.runs.get_mut(run) {
            lifecycle.handle(self.ports.clock.now(), input);
        }
    }

    fn input_to_all(&mut self, input: impl Fn(&RunId) -> Input) {
        let now = self.ports.clock.now();
        for (run, lifecycle) in &mut self.runs {
            lifecycle.handle(now, input(run));
        }
    }

    /// Stores what the lifecycles have decided, then makes their calls, sends their reports and sets the alarm.
    async fn advance(&mut self) {
        // The same clock reading is used to decide and to set the alarm, so no deadline can fall between the two.
        let now = self.ports.clock.now();
        for lifecycle in self.runs.values_mut() {
            lifecycle.handle(now, Input::Tick);
        }
        let store_error = self.store_progress().await.err();

        for (run, lifecycle) in &mut self.runs {
            for call in lifecycle.take_obsolete_calls() {
                if let Some(in_flight) = self.calls_in_flight.remove(&(run.clone(), call)) {
                    in_flight.abort();
                }
            }
            for (call, effect) in lifecycle.begin_calls(now.at, store_error.is_none()) {
                let key = (run.clone(), call);
                let run = run.clone();
                let messages = perform(&self.ports, effect).map(move |update| match update {
                    Update::PullProgress(transfer) => Message::Pulling(run.clone(), call.container, transfer),
                    Update::Answer(answer) => Message::Answered(run.clone(), call, answer),
                });
                self.calls_in_flight.insert(key, self.ctx.forward(messages));
            }

            let mut report = lifecycle.report(now);
            if let Some(error) = &store_error
                && report.stage == Stage::Starting
            {
                report.waiting = Some(WaitCode::Store.because(format!("the agent cannot write its store: {error}")));
            }
            if self.reported.get(run).map(Box::as_ref) != Some(&report) {
                self.ctx.send(&self.engine, report.clone().into());
                self.reported.insert(run.clone(), Box::new(report));
            }
        }
        self.set_alarm(now.at, store_error.is_some());
    }

    fn set_alarm(&mut self, now: Moment, store_failed: bool) {
        let store_retry = store_failed.then_some(now + STORE_RETRY_DELAY);
        let wake_times = self.runs.values().filter_map(|lifecycle| lifecycle.wake_at(now));
        self.ctx.set_alarm(wake_times.chain(store_retry).min(), Message::Wake);
    }

    /// Writes the progress of every run that has changed, in one commit.
    async fn store_progress(&mut self) -> Result<(), StoreError> {
        let all = self.runs.values().map(|lifecycle| lifecycle.progress());
        let changed: Vec<_> = all.filter(|progress| self.needs_storing(progress)).cloned().collect();
        if changed.is_empty() {
            return Ok(());
        }
        self.ports.store.commit(changed.iter().map(|progress| progress.put(&progress.run)).collect()).await?;
        for progress in changed {
            self.stored.insert(progress.run.clone(), Box::new(progress));
        }
        Ok(())
    }

    fn needs_storing(&self, progress: &Progress) -> bool {
        // The engine deletes the record of a removed run, and a later write would bring the record back.
        let is_removed = self.reported.get(&progress.run).is_some_and(|report| report.stage == Stage::Removed);
        !is_removed && !progress.is_initial() && self.stored.get(&progress.run).map(Box::as_ref) != Some(progress)
    }
}
