//! Sends each CSI volume's actor its assignments, once each.

use futures::TryFutureExt;
use ractor::{Actor, ActorId, SpawnErr};

use super::message;
use super::state::{State, TrackedVolume};
use super::supervisor::Supervisor;
use crate::actor::ActorContext;
use crate::base::clock::Moment;
use crate::ports::Ports;
use crate::spec::Name;
use crate::volume::{Args, Message, VolumeActor};

/// Each child has the sequence number of the last assignment that it was sent.
#[derive(Default)]
pub struct VolumeActors(Supervisor<Name, Message, Option<u64>>);

impl VolumeActors {
    /// Brings the actors into line with the volumes' assignments, and restarts those that have failed.
    pub async fn dispatch(
        &mut self,
        ports: &Ports,
        ctx: &ActorContext<message::Message>,
        now: Moment,
        state: &State,
    ) -> Result<(), SpawnErr> {
        let mut known: Vec<_> = self.0.failed().cloned().collect();
        known.extend(self.0.running().map(|(name, _)| name.clone()));
        for name in known.iter().filter(|name| !state.volumes().contains_key(*name)) {
            self.0.stop(name);
        }
        let assignments: Vec<_> = state.volumes().values().filter_map(TrackedVolume::assignment).collect();
        for assignment in assignments {
            let spawn = || {
                let name = assignment.name.clone();
                let args = Args { name, ports: ports.clone(), sender: ctx.sender(), engine: ctx.me().clone() };
                Actor::spawn_linked(None, VolumeActor::default(), args, ctx.me().get_cell())
                    .map_ok(|(address, _)| address)
            };
            if let Some(child) = self.0.ensure(&assignment.name, now, spawn).await?
                && child.sent != Some(assignment.seq)
            {
                ctx.send(&child.address, Message::Assign(Box::new(assignment.clone())));
                child.sent = Some(assignment.seq);
            }
        }
        Ok(())
    }

    pub fn child_ended(&mut self, actor: ActorId, now: Moment) -> Option<Name> {
        self.0.child_ended(actor, now)
    }

    pub fn next_restart(&self) -> Option<Moment> {
        self.0.next_restart()
    }
}
