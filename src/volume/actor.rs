//! The actor behind each volume. Like a worker it decides nothing: it stores, calls and reports, in that order.

use std::marker::PhantomData;

use ractor::{Actor, ActorProcessingErr};
use tracing::Instrument;

use super::perform::{Answer, perform};
use super::{Machine, VolumeProgress};
use crate::actor::{Address, Courier, Envelope, Party, Post, Traced};
use crate::model::{VolumeOrder, VolumeReport, VolumeState};
use crate::ports::Ports;
use crate::ports::csi::CsiError;
use crate::ports::store::{Record, STORE_RETRY};
use crate::spec::Name;

#[derive(strum::IntoStaticStr)]
pub enum Message {
    Order(Box<VolumeOrder>),
    Answered(String, Result<Answer, CsiError>),
    Wake,
}

impl Traced for Message {
    fn kind(&self) -> &'static str {
        self.into()
    }

    fn detail(&self) -> String {
        match self {
            Message::Order(order) => format!("{} users", order.users.len()),
            Message::Answered(op, Ok(Answer::NotYet)) => format!("{op}, not yet"),
            Message::Answered(op, Ok(_)) => format!("{op}, done"),
            Message::Answered(op, Err(error)) => format!("{op}, {:?}", error.code),
            Message::Wake => String::new(),
        }
    }
}

/// `E` is the message of whoever takes the reports.
pub struct Steward<E>(PhantomData<fn(E)>);

impl<E> Default for Steward<E> {
    fn default() -> Steward<E> {
        Steward(PhantomData)
    }
}

pub struct Hire<E> {
    pub name: Name,
    pub ports: Ports,
    pub courier: Courier,
    pub engine: Address<E>,
}

pub struct State<E> {
    name: Name,
    ports: Ports,
    post: Post<Message>,
    engine: Address<E>,
    /// There from the first order.
    machine: Option<Machine>,
    stored: VolumeProgress,
    reported: VolumeReport,
}

impl<E: From<(Name, VolumeReport)> + Send + 'static> Actor for Steward<E> {
    type Msg = Envelope<Message>;
    type State = State<E>;
    type Arguments = Hire<E>;

    async fn pre_start(&self, me: Address<Message>, hire: Hire<E>) -> Result<State<E>, ActorProcessingErr> {
        let Hire { name, ports, courier, engine } = hire;
        let (post, (machine, stored, reported)) = (Post::new(courier, Party::volume(&name), me), Default::default());
        Ok(State { name, ports, post, engine, machine, stored, reported })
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
        let (message, handling) = state.post.open(mail);
        state.handle(message).instrument(handling.span.clone()).await;
        Ok(())
    }
}

impl<E: From<(Name, VolumeReport)> + Send + 'static> State<E> {
    async fn handle(&mut self, message: Message) {
        let now = self.ports.clock.now().at;
        match (message, &mut self.machine) {
            (Message::Order(order), None) => {
                self.machine = Some(Machine::new(*order, self.stored.clone(), self.ports.host.boot_id()))
            }
            (Message::Order(order), Some(machine)) => machine.ordered(*order),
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
            self.post.spawn(async move { Message::Answered(what, answer.await) });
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
            self.post.send(&self.engine, (self.name.clone(), report.clone()).into());
            self.reported = report;
        }
        let retry = stored.is_err().then_some(now + STORE_RETRY);
        self.post.set_alarm(machine.wake_at(now).into_iter().chain(retry).min(), Message::Wake);
    }
}
