//! The actor behind each task and each managed daemon.
//!
//! A worker drives one [`Lifecycle`] for each run of its task: a task has just one, and a daemon has the present one,
//! perhaps the next, whose images are being pulled, and the last, kept for its logs. It decides nothing itself. It
//! stores each lifecycle's progress, makes its calls and passes its reports to the engine, in that order.
//!
//! A new worker, a rebuilt one and one in a restarted agent all begin alike: they load what progress there is, and
//! wait for orders.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use ractor::{Actor, ActorProcessingErr};
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::lifecycle::{Answer, Call, Input, Lifecycle, Progress};
use super::perform;
use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender, Traced};
use crate::model::{Assignment, Attached, RunId, RunReport, Stage, TaskId, Transfer, WaitCode};
use crate::ports::Ports;
use crate::ports::runtime::{Event, ListedContainer};
use crate::ports::store::{Record, STORE_RETRY, StoreError};
use crate::spec::Name;

#[derive(strum::IntoStaticStr)]
pub enum Message {
    Order(Assignment),
    /// The engine has deleted this run's records.
    Forget(RunId),
    Attached(Attached),
    Happened(Event),
    /// Those of the task's containers that are in the runtime's list.
    Listed(Vec<ListedContainer>),
    Blinded,
    Pulling(RunId, usize, Transfer),
    Answered(RunId, Call, Answer),
    Wake,
}

impl Traced for Message {
    fn kind(&self) -> &'static str {
        self.into()
    }

    fn detail(&self) -> String {
        match self {
            Message::Order(assignment) => format!("{} attempt {}", assignment.desired, assignment.run.attempt),
            Message::Forget(run) => format!("attempt {}", run.attempt),
            Message::Attached(attached) => attached.container.to_string(),
            Message::Happened(event) => format!("{} {}", event.identity.container, event.change),
            Message::Listed(listed_containers) => format!("{} listed", listed_containers.len()),
            Message::Answered(_, call, answer) => {
                format!("{} container {}, {}", call.verb, call.container, answer.gist())
            }
            Message::Pulling(_, container, Transfer { done, total }) => {
                format!("container {container}, {done} of {total} bytes")
            }
            Message::Blinded | Message::Wake => String::new(),
        }
    }
}

/// `E` is the message of whoever takes the reports.
pub struct TaskActor<E>(PhantomData<fn(E)>);

impl<E> Default for TaskActor<E> {
    fn default() -> TaskActor<E> {
        TaskActor(PhantomData)
    }
}

pub struct Args<E> {
    pub task: TaskId,
    pub name: Name,
    pub ports: Ports,
    pub sender: Sender,
    pub engine: Address<E>,
}

/// A map takes room for eleven values even if it has one, as these mostly do.
type ByRun<T> = BTreeMap<RunId, Box<T>>;

pub struct State<E> {
    task: TaskId,
    ports: Ports,
    ctx: ActorContext<Message>,
    engine: Address<E>,
    runs: ByRun<Lifecycle>,
    /// What is in the store.
    stored: ByRun<Progress>,
    /// What the engine has been told.
    reported: ByRun<RunReport>,
    /// The calls that are under way.
    calls: BTreeMap<(RunId, Call), AbortHandle>,
}

impl<E: From<RunReport> + Send + 'static> Actor for TaskActor<E> {
    type Msg = Envelope<Message>;
    type State = State<E>;
    type Arguments = Args<E>;

    /// This runs inside the engine's handler, so the slow part is left to `post_start`.
    async fn pre_start(&self, me: Address<Message>, args: Args<E>) -> Result<State<E>, ActorProcessingErr> {
        let Args { task, name, ports, sender, engine } = args;
        let ctx = ActorContext::new(sender, ActorName::worker(&name, &task), me);
        let (runs, stored, reported, calls) = Default::default();
        Ok(State { task, ports, ctx, engine, runs, stored, reported, calls })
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
        handling.span.in_scope(|| state.hear(message));
        state.act().instrument(handling.span.clone()).await;
        Ok(())
    }
}

impl<E: From<RunReport> + Send + 'static> State<E> {
    fn hear(&mut self, message: Message) {
        match message {
            Message::Order(assignment) => {
                let (run, ordered) =
                    (assignment.run.clone(), Input::Ordered(assignment.desired.clone(), assignment.allocated.clone()));
                let stored = self.stored.get(&run).map(Box::as_ref);
                let begin = || Box::new(Lifecycle::new(assignment, stored.cloned(), self.ports.host.boot_id()));
                self.runs.entry(run.clone()).or_insert_with(begin);
                self.tell(&run, ordered);
            }
            Message::Forget(run) => {
                self.runs.remove(&run);
                self.stored.remove(&run);
                self.reported.remove(&run);
            }
            Message::Attached(Attached { container, restarts, .. }) => {
                self.tell_each(|_| Input::Attached(container.clone(), restarts))
            }
            Message::Happened(event) => self.tell(&event.identity.run.clone(), Input::Happened(event)),
            Message::Pulling(run, container, transfer) => self.tell(&run, Input::Pulling(container, transfer)),
            Message::Answered(run, call, answer) => {
                self.calls.remove(&(run.clone(), call));
                self.tell(&run, Input::Answered(call, answer));
            }
            Message::Listed(listed_containers) => self.tell_each(|run| {
                Input::Listed(
                    listed_containers
                        .iter()
                        .filter(|listed_container| listed_container.identity.run == *run)
                        .cloned()
                        .collect(),
                )
            }),
            Message::Blinded => self.tell_each(|_| Input::Blinded),
            Message::Wake => {}
        }
    }

    fn tell(&mut self, run: &RunId, input: Input) {
        if let Some(lifecycle) = self.runs.get_mut(run) {
            lifecycle.hear(self.ports.clock.now(), input);
        }
    }

    fn tell_each(&mut self, input: impl Fn(&RunId) -> Input) {
        let now = self.ports.clock.now();
        self.runs.iter_mut().for_each(|(run, lifecycle)| lifecycle.hear(now, input(run)));
    }

    async fn act(&mut self) {
        // One reading serves for deciding and for setting the alarm, so that no deadline falls between the two.
        let now = self.ports.clock.now();
        self.runs.values_mut().for_each(|lifecycle| lifecycle.hear(now, Input::Woken));
        let store_error = self.store().await.err();
        for (run, lifecycle) in &mut self.runs {
            for call in lifecycle.take_obsolete() {
                self.calls.remove(&(run.clone(), call)).inspect(AbortHandle::abort);
            }
            for (call, effect) in lifecycle.calls(now.at, store_error.is_none()) {
                let made = self.ctx.forward(perform::make(&self.ports, run.clone(), call, effect));
                self.calls.insert((run.clone(), call), made);
            }
            let mut report = lifecycle.report(now);
            if let Some(error) = store_error.as_ref().filter(|_| report.stage == Stage::Starting) {
                report.waiting = Some(WaitCode::Store.because(format!("the agent cannot write its store: {error}")));
            }
            if self.reported.get(run).map(Box::as_ref) != Some(&report) {
                self.ctx.send(&self.engine, report.clone().into());
                self.reported.insert(run.clone(), Box::new(report));
            }
        }
        let wakes = self.runs.values().filter_map(|lifecycle| lifecycle.wake_at(now.at));
        self.ctx.set_alarm(wakes.chain(store_error.map(|_| now.at + STORE_RETRY)).min(), Message::Wake);
    }

    async fn store(&mut self) -> Result<(), StoreError> {
        // The engine deletes the record of a run that is removed, and a write after that would bring it back.
        let changed = |progress: &&Progress| {
            let removed = self.reported.get(&progress.run).is_some_and(|report| report.stage == Stage::Removed);
            !removed && !progress.is_blank() && self.stored.get(&progress.run).map(Box::as_ref) != Some(*progress)
        };
        let changed: Vec<_> = self.runs.values().map(|run| run.progress()).filter(changed).cloned().collect();
        if !changed.is_empty() {
            self.ports.store.commit(changed.iter().map(|progress| progress.put(&progress.run)).collect()).await?;
            self.stored.extend(changed.into_iter().map(|progress| (progress.run.clone(), Box::new(progress))));
        }
        Ok(())
    }
}
