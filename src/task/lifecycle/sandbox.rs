//! Sets up and releases a run's sandbox: its cgroup, its CNI network and the host interfaces that it claims.
//!
//! ```text
//!  interfaces appear ─► pause container starts ─► network is attached ─► other containers start, in the cgroup
//!                                                                                      │
//!                        run has ended ◄─ sandbox is released ◄─ all have exited ◄─────┘
//! ```
//!
//! The progress is stored before any of these resources is taken, and a run ends only after its release. So a release
//! follows every attempt to take them, even an attempt by an earlier agent. A release that fails is left for the engine
//! to retry, so that a broken plugin cannot hold up a drain.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::progress::{AttachedNetwork, Phase};
use super::{Answer, Call, Lifecycle, Operation};
use crate::base::clock::{Moment, Now, Roughly};
use crate::model::{DesiredState, StopCode, WaitCode, Waiting};
use crate::spec::{Interface, Mac};

/// This is not stored, so a new agent looks for each interface again, and gives it the full time to appear.
#[derive(Debug, Default)]
pub(super) struct SandboxState {
    appeared_interfaces: BTreeSet<Mac>,
    /// When the wait for the first interface began.
    waiting_since: Option<Moment>,
    release: Release,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Release {
    #[default]
    NotTried,
    Succeeded,
    Failed,
}

impl Lifecycle {
    /// The first claimed interface that has not appeared yet, if that is what keeps the run from starting.
    pub(super) fn awaited_interface(&self) -> Option<&Interface> {
        let pause = self.assignment.task.pause()?;
        if self.assignment.desired != DesiredState::Run || *self.phase(pause) != Phase::Waiting {
            return None;
        }
        let interfaces = &self.assignment.task.interfaces;
        interfaces.iter().find(|interface| !self.sandbox.appeared_interfaces.contains(&interface.mac))
    }

    pub(super) fn interface_deadline(&self) -> Option<Moment> {
        Some(self.sandbox.waiting_since? + self.awaited_interface()?.wait_timeout())
    }

    /// Ends the run if an interface has not appeared in time.
    pub(super) fn check_interface_deadline(&mut self, now: Now) {
        let Some(interface) = self.awaited_interface().cloned() else { return };
        let timeout = interface.wait_timeout();
        let waiting_since = *self.sandbox.waiting_since.get_or_insert(now.at);
        if now.at >= waiting_since + timeout {
            let message = format!("interface {} did not appear within {}", interface.mac, Roughly(timeout));
            self.end_run(now.wall, StopCode::NetworkFailed.because(message));
        }
    }

    /// Whether the CNI plugins have yet to set up the run's network.
    pub(super) fn needs_network_attach(&self) -> bool {
        self.assignment.needs_attaching() && self.progress.network.is_none()
    }

    pub(super) fn cni_address(&self) -> Option<IpAddr> {
        self.progress.network?.address
    }

    /// Whether the run may hold a cgroup or a network, and no release has been tried yet.
    pub(super) fn needs_sandbox_release(&self) -> bool {
        let may_have_network = self.assignment.needs_attaching() && self.progress.started.is_some();
        (self.assignment.allocated.cgroup || may_have_network)
            && self.sandbox.release == Release::NotTried
            && self.progress.ending.is_none()
    }

    pub(super) fn has_unreleased_sandbox(&self) -> bool {
        self.sandbox.release == Release::Failed && self.assignment.desired != DesiredState::Remove
    }

    /// The call that the sandbox needs next, if any.
    pub(super) fn sandbox_call(&self) -> Option<Call> {
        if self.progress.are_all_final() {
            let can_release = self.needs_sandbox_release() && !self.is_sandbox_setup_in_flight();
            return can_release.then_some(Operation::ReleaseSandbox.on_run());
        }
        if self.is_ending() {
            return None;
        }
        let pause = self.assignment.task.pause()?;
        if self.awaited_interface().is_some() {
            return Some(Operation::AwaitInterface.on(pause));
        }
        let observed = &self.observed[pause];
        let is_running = observed.running_info.is_some() && !observed.status_unknown && observed.exit_event.is_none();
        (is_running && self.needs_network_attach()).then_some(Operation::AttachNetwork.on(pause))
    }

    /// Whether a call in flight could still add to the sandbox. A create counts, because it makes the cgroup.
    fn is_sandbox_setup_in_flight(&self) -> bool {
        self.indices().any(|index| {
            self.calls.is_in_flight(Operation::Create.on(index))
                || self.calls.is_in_flight(Operation::AttachNetwork.on(index))
        })
    }

    /// Handles the answer to a wait for an interface, or to a network attach.
    pub(super) fn on_network_answer(&mut self, now: Now, answer: Answer) {
        match answer {
            Answer::InterfaceAppeared(mac) => {
                self.sandbox.appeared_interfaces.insert(mac);
            }
            Answer::NetworkAttached(address) => self.progress.network = Some(AttachedNetwork { address }),
            Answer::Failed(error) => {
                self.end_run(now.wall, StopCode::NetworkFailed.because(format!("it gets no network: {error}")));
            }
            _ => {}
        }
    }

    pub(super) fn on_release_answer(&mut self, answer: &Answer) {
        self.sandbox.release = if matches!(answer, Answer::Done) { Release::Succeeded } else { Release::Failed };
    }

    /// What the run's status says while it waits for a sandbox call.
    pub(super) fn sandbox_waiting(&self, now: Now) -> Option<Waiting> {
        match self.sandbox_call()?.operation {
            Operation::AwaitInterface => {
                let message = format!("waiting for interface {} to appear", self.awaited_interface()?.mac);
                let deadline = self.interface_deadline().map(|deadline| now.wall_at(deadline));
                Some(WaitCode::Interface.because(message).until(deadline))
            }
            Operation::AttachNetwork => {
                Some(WaitCode::Network.because("waiting for the CNI plugins to set up its network"))
            }
            Operation::ReleaseSandbox if self.assignment.needs_attaching() => {
                Some(WaitCode::Network.because("waiting for the CNI plugins to undo its network"))
            }
            _ => None,
        }
    }
}
