//! The engine's volume actors: one for each volume on record, each told of every order once.

use std::collections::BTreeMap;

use ractor::{Actor, ActorId, SpawnErr};

use super::crew::REBUILD_INTERVAL;
use super::message;
use crate::actor::{ActorContext, Address};
use crate::base::clock::Moment;
use crate::model::VolumeAssignment;
use crate::ports::Ports;
use crate::spec::Name;
use crate::volume::{Args, Message, VolumeActor};

#[derive(Default)]
pub struct Stewards(BTreeMap<Name, Member>);

#[derive(Default)]
struct Member {
    /// `None` before it is built, and after it has failed.
    address: Option<Address<Message>>,
    told: Option<u64>,
    build_at: Moment,
}

impl Stewards {
    /// Brings the actors into line with `orders`, which are all that there are.
    pub async fn dispatch(
        &mut self,
        ports: &Ports,
        ctx: &ActorContext<message::Message>,
        now: Moment,
        assignments: Vec<&VolumeAssignment>,
    ) -> Result<(), SpawnErr> {
        for (_, done) in self.0.extract_if(.., |name, _| !assignments.iter().any(|assignment| assignment.name == *name))
        {
            done.address.inspect(|address| address.stop(None));
        }
        for assignment in assignments {
            let member = self.0.entry(assignment.name.clone()).or_default();
            if member.address.is_none() && member.build_at <= now {
                let args = Args {
                    name: assignment.name.clone(),
                    ports: ports.clone(),
                    sender: ctx.sender(),
                    engine: ctx.me().clone(),
                };
                member.address =
                    Some(Actor::spawn_linked(None, VolumeActor::default(), args, ctx.me().get_cell()).await?.0);
                member.build_at = now + REBUILD_INTERVAL;
            }
            if let Some(address) = member.address.as_ref().filter(|_| member.told != Some(assignment.seq)) {
                ctx.send(address, Message::Order(Box::new(assignment.clone())));
                member.told = Some(assignment.seq);
            }
        }
        Ok(())
    }

    /// Notes that a child has ended. Says whose actor it was, unless it had been dismissed.
    pub fn lose(&mut self, child: ActorId) -> Option<Name> {
        let (name, member) =
            self.0.iter_mut().find(|(_, it)| it.address.as_ref().is_some_and(|it| it.get_id() == child))?;
        (member.address, member.told) = (None, None);
        Some(name.clone())
    }

    pub fn wake_at(&self, now: Moment) -> Option<Moment> {
        self.0
            .values()
            .filter(|member| member.address.is_none())
            .map(|member| member.build_at)
            .filter(|at| *at > now)
            .min()
    }
}
