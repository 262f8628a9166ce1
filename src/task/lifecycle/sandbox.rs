//! What a run has of the host beside its containers, and the one order in which it takes and gives back all of it.
//!
//! ```text
//!  interfaces appear ─► pause starts ─► attach ─► the others start, in their cgroup ─► … ─► all have exited ─► release ─► ended
//! ```
//!
//! The progress is on disk before anything is taken, and a run ends only after its release. So a release is owed after
//! any attempt, whoever made it. One that fails is left to the engine, so that no plugin can hold up a drain.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::progress::{Attached, Phase};
use super::{Answer, Call, Lifecycle, Operation};
use crate::base::clock::{Moment, Now, Roughly};
use crate::model::{DesiredState, StopCode, WaitCode, Waiting};
use crate::spec::{Interface, Mac};

/// Not stored, so a new agent looks for each interface anew, and waits for it anew.
#[derive(Debug, Default)]
pub(super) struct Holding {
    appeared: BTreeSet<Mac>,
    waits_since: Option<Moment>,
    /// With whether it all went back.
    released: Option<bool>,
}

impl Lifecycle {
    /// The first interface that the run has yet to see, while it is ready to begin.
    pub(super) fn awaited_interface(&self) -> Option<&Interface> {
        let is_next = self.assignment.desired == DesiredState::Run
            && self.assignment.task.pause().is_some_and(|pause| *self.phase(pause) == Phase::Waiting);
        self.assignment.task.interfaces.iter().find(|it| is_next && !self.holding.appeared.contains(&it.mac))
    }

    pub(super) fn interface_by(&self) -> Option<Moment> {
        Some(self.holding.waits_since? + self.awaited_interface()?.patience())
    }

    pub(super) fn hold_to_interface_deadline(&mut self, now: Now) {
        let Some(interface) = self.awaited_interface().cloned() else { return };
        if now.at >= *self.holding.waits_since.get_or_insert(now.at) + interface.patience() {
            let message =
                format!("interface {} did not appear within {}", interface.mac, Roughly(interface.patience()));
            self.end_because(now.wall, StopCode::NetworkFailed.because(message));
        }
    }

    pub(super) fn is_unattached(&self) -> bool {
        self.assignment.needs_attaching() && self.progress.attached.is_none()
    }

    pub(super) fn cni_address(&self) -> Option<IpAddr> {
        self.progress.attached?.address
    }

    pub(super) fn owes_a_release(&self) -> bool {
        let may_hold =
            self.assignment.allocated.cgroup || (self.assignment.needs_attaching() && self.progress.started.is_some());
        may_hold && self.holding.released.is_none() && self.progress.ending.is_none()
    }

    pub(super) fn has_unreleased_sandbox(&self) -> bool {
        self.holding.released == Some(false) && self.assignment.desired != DesiredState::Remove
    }

    pub(super) fn holding_call(&self) -> Option<Call> {
        let pause = self.assignment.task.pause();
        if self.progress.phases.iter().all(Phase::is_over) {
            // A create makes the cgroup.
            let is_taking = self.indices().any(|index| {
                [Operation::Create, Operation::Attach].iter().any(|verb| self.calls.is_under_way(verb.on(index)))
            });
            (self.owes_a_release() && !is_taking).then(|| Operation::Release.on(0))
        } else if self.is_ending() {
            None
        } else if self.awaited_interface().is_some() {
            Some(Operation::Await.on(pause?))
        } else {
            let view = &self.views[pause?];
            (self.is_unattached() && view.running_info.is_some() && !view.status_unknown && view.died.is_none())
                .then_some(Operation::Attach.on(pause?))
        }
    }

    pub(super) fn holding_answered(&mut self, now: Now, verb: Operation, answer: Answer) {
        match (verb, answer) {
            (Operation::Release, answer) => self.holding.released = Some(matches!(answer, Answer::Done)),
            (_, Answer::Appeared(mac)) => drop(self.holding.appeared.insert(mac)),
            (_, Answer::Attached(address)) => self.progress.attached = Some(Attached { address }),
            (_, Answer::Failed(error)) => {
                self.end_because(now.wall, StopCode::NetworkFailed.because(format!("it gets no network: {error}")))
            }
            _ => {}
        }
    }

    pub(super) fn holding_wait(&self, now: Now) -> Option<Waiting> {
        Some(match self.holding_call()?.verb {
            Operation::Await => {
                let message = format!("waiting for interface {} to appear", self.awaited_interface()?.mac);
                WaitCode::Interface.because(message).until(self.interface_by().map(|by| now.wall_at(by)))
            }
            Operation::Attach => WaitCode::Network.because("waiting for the CNI plugins to set up its network"),
            _ if self.assignment.needs_attaching() => {
                WaitCode::Network.because("waiting for the CNI plugins to undo its network")
            }
            _ => return None,
        })
    }
}
