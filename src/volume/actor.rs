//! The actor behind each volume. Like a worker it decides nothing: it stores, calls and reports, in that order.

use std::marker::PhantomData;

use ractor::{Actor, ActorProcessingErr};
use tracing::Instrument;

use super::perform::{Answer, perform};
use super::{Machine, VolumeProgress};
use crate::actor::{ActorContext, ActorName, Address, Envelope, Sender, Traced};
use crate::model::{VolumeAssignment, VolumeReport, VolumeState};
use crate::ports::Ports;
use crate::ports::csi::CsiError;
use crate::ports::store::{Record, STORE_RETRY};
use crate::spec::Name;

#[derive(strum::IntoStaticStr)]
pub enum Message {
    Order(Box<VolumeAssignment>),
    Answered(String, Result<Answer, CsiError>),
    Wake,
}

impl Traced for Message {
    fn kind(&self) -> &'static str {
        self.into()
    }

    fn detail(&self) -> String {
        match self {
            Message::Order(assignment) => format!("{} users", assignment.users.len()),
            Message::Answered(op, Ok(Answer::NotYet)) => format!("{op}, not yet"),
            Message::Answered(op, Ok(_)) => format!("{op}, done"),
            Message::Answered(op, Err(error)) => format!("{op}, {:?}", error.code),
            Message::Wake => String::new(),
        }
    }
}

/// `E` is the message of whoever takes the reports.
pub struct VolumeActor<E>(PhantomData<fn(E)>);

impl<E> Default for VolumeActor<E> {
    fn default() -> VolumeActor<E> {
        VolumeActor(PhantomData)
    }
}

pub struct Args<E> {
    pub name: Name,
    pub ports: Ports,
    pub sender: Sender,
    pub engine: Address<E>,
}

pub struct State<E> {
    name: Name,
    ports: Ports,
    ctx: ActorContext<Message>,
    engine: Address<E>,
    /// There from the first order.
    machine: Option<Machine>,
    stored: VolumeProgress,
    reported: VolumeReport,
}

impl<E: From<(Name, VolumeReport)> + Send + 'static> Actor for VolumeActor<E> {
    type Msg = Envelope<Message>;
    type State = State<E>;
    type Arguments = Args<E>;

    async fn pre_start(&self, me: Address<Message>, args: Args<E>) -> Result<State<E>, ActorProcessingErr> {
        let Args { name, ports, sender, engine } = args;
        let (ctx, (machine, stored, reported)) =
            (ActorContext::new(sender, ActorName::volume(&name), me), Default::default());
        Ok(State { name, ports, ctx, engine, machine, stored, reported })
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
        mail: Envelope<Message>,
        state: &mut State<E>,
    ) -> Result<(), ActorProcessingErr> {
        let (message, handling) = state.ctx.open(mail);
        state.handle(message).instrument(handling.span.clone()).await;
        Ok(())
    }
}

impl<E: From<(Name, VolumeReport)> + Send + 'static> State<E> {
    async fn handle(&mut self, message: Message) {
        let now = self.ports.clock.now().at;
        match (message, &mut self.machine) {
            (Message::Order(assignment), None) => {
                self.machine = Some(Machine::new(*assignment, self.stored.clone(), self.ports.host.boot_id()))
            }
            (Message::Order(assignment), Some(machine)) => machine.ordered(*assignment),
            (Message::Answered(_, answer), Some(machine)) => machine.answered(now, answer),
            (Message::Answered(..) | Message::Wake, _) => {}
        }
        // The engine deletes the record of a volume that is removed, and a write after that would bring it back.
        let Some(machine) = self.machine.as_mut().filter(|_| self.reported.state != VolumeState::Removed) else {
            return;
        };

        let op = machine.intend(now);
        let mut stored = Ok(());
        if machine.progress != self.stored {
            stored = self.ports.store.commit(vec![machine.progress.put(&self.name)]).await;
            stored.iter().for_each(|()| self.stored = machine.progress.clone());
        }
        if let Some(op) = op.filter(|_| stored.is_ok())
            && let Some(effect) = machine.effect(&op, self.ports.host.layout())
        {
            let (what, answer) = (op.to_string(), perform(self.ports.clone(), effect));
            self.ctx.spawn(async move { Message::Answered(what, answer.await) });
            machine.made(op);
        }

        let mut report = machine.report();
        if let Err(error) = &stored {
            // Only what is on disk would be known to the next agent.
            report.is_on_host |= self.stored.is_on_host();
            report.error = Some(format!("the agent cannot write its store: {error}"));
            report.published.retain(|user| self.reported.published.contains(user));
        }
        if report != self.reported {
            self.ctx.send(&self.engine, (self.name.clone(), report.clone()).into());
            self.reported = report;
        }
        let retry = stored.is_err().then_some(now + STORE_RETRY);
        self.ctx.set_alarm(machine.wake_at(now).into_iter().chain(retry).min(), Message::Wake);
    }
}
