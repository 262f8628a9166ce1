//! The actor behind each volume.
//!
//! Like a task actor, it decides nothing itself. It stores its machine's progress, makes the next call and sends a
//! report to the engine, in that order.

use std::marker::PhantomData;

use ractor::{Actor, ActorProcessingErr};
use tracing::Instrument;

use super::machine::{Answer, VolumeMachine, VolumeProgress};
use super::perform::perform;
use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender, Traced};
use crate::base::clock::Moment;
use crate::model::{VolumeAssignment, VolumeReport, VolumeState};
use crate::ports::Ports;
use crate::ports::csi::CsiError;
use crate::ports::store::{Record, STORE_RETRY_DELAY, StoreError};
use crate::spec::Name;

/// What a volume actor receives. Traces show the names of the variants.
#[derive(strum::IntoStaticStr)]
pub enum Message {
    /// The engine's current assignment for the volume.
    #[strum(serialize = "Order")]
    Assign(Box<VolumeAssignment>),
    /// The call in flight has finished. The string names its operation, for the trace.
    Answered(String, Result<Answer, CsiError>),
    /// The actor's alarm has gone off.
    Wake,
}

impl Traced for Message {
    fn kind(&self) -> &'static str {
        self.into()
    }

    fn detail(&self) -> String {
        match self {
            Message::Assign(assignment) => format!("{} users", assignment.users.len()),
            Message::Answered(operation, Ok(Answer::NotYet)) => format!("{operation}, not yet"),
            Message::Answered(operation, Ok(_)) => format!("{operation}, done"),
            Message::Answered(operation, Err(error)) => format!("{operation}, {:?}", error.code),
            Message::Wake => String::new(),
        }
    }
}

/// The actor of one volume. `E` is the message type of the actor that receives its reports.
pub struct VolumeActor<E>(PhantomData<fn(E)>);

impl<E> Default for VolumeActor<E> {
    fn default() -> VolumeActor<E> {
        VolumeActor(PhantomData)
    }
}

/// What a [`VolumeActor`] is started with.
pub struct Args<E> {
    pub name: Name,
    pub ports: Ports,
    pub sender: Sender,
    pub engine: Address<E>,
}

/// What a [`VolumeActor`] keeps between messages.
pub struct State<E> {
    name: Name,
    ports: Ports,
    ctx: ActorContext<Message>,
    engine: Address<E>,
    /// The first assignment creates the machine.
    machine: Option<VolumeMachine>,
    /// The progress that is in the store.
    stored: VolumeProgress,
    /// The last report that was sent to the engine.
    reported: VolumeReport,
}

impl<E: From<(Name, VolumeReport)> + Send + 'static> Actor for VolumeActor<E> {
    type Msg = Envelope<Message>;
    type State = State<E>;
    type Arguments = Args<E>;

    /// This runs inside the engine's message handler, so reading the store is left to `post_start`.
    async fn pre_start(&self, me: Address<Message>, args: Args<E>) -> Result<State<E>, ActorProcessingErr> {
        Ok(State {
            ctx: ActorContext::new(args.sender, ActorName::volume(&args.name), me),
            name: args.name,
            ports: args.ports,
            engine: args.engine,
            machine: None,
            stored: VolumeProgress::default(),
            reported: VolumeReport::default(),
        })
    }

    async fn post_start(&self, _: Address<Message>, state: &mut State<E>) -> Result<(), ActorProcessingErr> {
        let key = VolumeProgress::key(&state.name);
        if let Some(json) = state.ports.store.scan(key.clone()).await?.get(&key) {
            state.stored = VolumeProgress::read(&key, json)?;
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
        let now = state.ports.clock.now().at;
        handling.span.in_scope(|| state.dispatch(now, message));
        state.advance(now).instrument(handling.span.clone()).await;
        Ok(())
    }
}

impl<E: From<(Name, VolumeReport)> + Send + 'static> State<E> {
    /// Passes a message to the machine.
    fn dispatch(&mut self, now: Moment, message: Message) {
        match (message, &mut self.machine) {
            (Message::Assign(assignment), None) => {
                self.machine = Some(VolumeMachine::new(*assignment, self.stored.clone(), self.ports.host.boot_id()));
            }
            (Message::Assign(assignment), Some(machine)) => machine.on_assignment(*assignment),
            (Message::Answered(_, answer), Some(machine)) => machine.on_answer(now, answer),
            (Message::Answered(..), None) | (Message::Wake, _) => {}
        }
    }

    /// Stores the intent to make the next call, then makes the call, sends the report and sets the alarm.
    async fn advance(&mut self, now: Moment) {
        // The engine deletes the record of a removed volume, and a later write would bring the record back.
        if self.reported.state == VolumeState::Removed {
            return;
        }
        let Some(machine) = &mut self.machine else { return };

        let operation = machine.prepare_call(now);
        let mut store_error = None;
        if *machine.progress() != self.stored {
            match self.ports.store.commit(vec![machine.progress().put(&self.name)]).await {
                Ok(()) => self.stored = machine.progress().clone(),
                Err(error) => store_error = Some(error),
            }
        }
        if store_error.is_none()
            && let Some(operation) = operation
            && let Some(effect) = machine.begin_call(&operation, self.ports.host.layout())
        {
            let answer = perform(self.ports.clone(), effect);
            self.ctx.spawn(async move { Message::Answered(operation.to_string(), answer.await) });
        }

        let store_retry = store_error.is_some().then_some(now + STORE_RETRY_DELAY);
        let wake_at = machine.wake_at(now).into_iter().chain(store_retry).min();
        let report = machine.report();
        self.send_report(report, store_error);
        self.ctx.set_alarm(wake_at, Message::Wake);
    }

    /// Sends the report if it has changed.
    fn send_report(&mut self, mut report: VolumeReport, store_error: Option<StoreError>) {
        if let Some(error) = store_error {
            // A new agent would know only what is stored, so the engine must not act on any later progress.
            report.is_on_host |= self.stored.is_on_host();
            report.published.retain(|user| self.reported.published.contains(user));
            report.error = Some(format!("the agent cannot write its store: {error}"));
        }
        if report != self.reported {
            self.ctx.send(&self.engine, (self.name.clone(), report.clone()).into());
            self.reported = report;
        }
    }
}
