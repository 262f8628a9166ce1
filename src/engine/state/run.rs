//! One run as the engine sees it: its record, its task actor's latest report, and the words for its states.
//!
//! ```text
//!  pending ── admitted ──► live ─────────────────────────► ended ──► removed
//!     │                    staying ── stop ──► leaving       ▲
//!     └── stop ──► leaving ──────────────────────────────────┘
//! ```

use std::sync::Arc;

use super::{Endpoint, EndpointPort, Label, RunRecord, Wait};
use crate::base::clock::Moment;
use crate::model::fleet::ETCD_DAEMON;
use crate::model::{
    Assignment, Binding, DesiredState, Kind, Resolver, RunId, RunReport, Selection, Stage, StopReason, WaitCode,
    Waiting,
};
use crate::spec::{Name, Resources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrackedRun {
    pub record: Arc<RunRecord>,
    pub report: Arc<RunReport>,
    /// What the run reserves while it is live.
    pub resources: Resources,
    /// Why the engine holds the run back. Each pass works this out again.
    pub wait: Option<Wait>,
    /// When this agent learned that the run had ended.
    pub ended_at: Moment,
    /// When this agent last saw the run become ready.
    pub ready_at: Moment,
    /// The run is ready, but no inspection has yet found it so at the end of its `rollout.settle`.
    pub is_settling: bool,
    /// When that inspection became due, until the run has settled.
    pub inspection_requested_at: Option<Moment>,
    /// The number of the first table that has the run's endpoint as it now is, once that table has been derived.
    pub listed_in: Option<u64>,
}

impl TrackedRun {
    pub fn assignment(&self) -> &Assignment {
        &self.record.assignment
    }

    pub fn id(&self) -> &RunId {
        &self.assignment().run
    }

    /// The workload's name, or a one-off's family.
    pub fn name(&self) -> &Name {
        &self.assignment().name
    }

    pub fn stack(&self) -> Option<&Name> {
        self.assignment().workload_ref.as_ref().map(|workload| &workload.stack).or(self.record.stack.as_ref())
    }

    pub fn kind(&self) -> Kind {
        self.assignment().kind
    }

    pub fn desired(&self) -> &DesiredState {
        &self.assignment().desired
    }

    pub fn is_daemon(&self) -> bool {
        self.kind() == Kind::Daemon
    }

    pub fn is_one_off(&self) -> bool {
        self.kind() == Kind::Task
    }

    pub fn label(&self) -> Label {
        match self.kind() {
            Kind::Daemon | Kind::Job => Label::Workload(self.kind(), self.name().clone()),
            Kind::Service | Kind::Task => Label::Task(self.name().clone(), self.id().task.clone()),
        }
    }

    /// Whether the run waits to be admitted.
    pub fn is_pending(&self) -> bool {
        !self.record.admitted && !self.is_leaving() && !self.has_ended()
    }

    /// Whether the run is pending and has its images and secrets, so that it could be admitted now.
    pub fn is_prepared(&self) -> bool {
        self.is_pending() && *self.desired() == DesiredState::Prepare && self.report.stage == Stage::Prepared
    }

    /// Whether the run holds its resources and depends on its daemons. One that is stopping, or whose status is
    /// unknown, still does.
    pub fn is_live(&self) -> bool {
        self.record.admitted && !self.has_ended()
    }

    /// Whether the run has been told to stop, or to be removed.
    pub fn is_leaving(&self) -> bool {
        self.desired().is_leaving()
    }

    /// Whether the run is live and has not been told to stop.
    pub fn is_staying(&self) -> bool {
        self.is_live() && !self.is_leaving()
    }

    /// Whether the run is ready, can be reached, and has not been told to stop.
    pub fn is_serving(&self) -> bool {
        matches!(self.desired(), DesiredState::Run)
            && self.report.ready
            && (!self.needs_confirmation() || self.endpoint().is_some_and(|endpoint| endpoint.is_confirmed))
    }

    /// Whether the run is known not to serve. One whose status is unknown may well be serving.
    pub fn is_down(&self) -> bool {
        !self.is_serving() && !self.report.status_unknown
    }

    /// Whether the run waits to be admitted, and stopping another task of its service could end that wait.
    pub fn needs_a_place(&self) -> bool {
        use WaitCode::{Interface, Port, Predecessor, Room, Volume};
        let code = self.wait.as_ref().map(Wait::code);
        self.is_pending() && matches!(code, Some(Predecessor | Room | Port | Interface | Volume))
    }

    pub fn has_settled(&self) -> bool {
        self.is_serving() && !self.is_settling
    }

    pub fn is_system(&self) -> bool {
        self.assignment().is_system()
    }

    pub fn resolver(&self) -> Option<&Resolver> {
        self.assignment().host_names.resolver.as_ref()
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.record.endpoint.as_deref()
    }

    pub fn endpoint_port(&self, name: &Name) -> Option<&EndpointPort> {
        self.endpoint()?.ports.get(name)
    }

    /// Whether the run serves only once the system daemons say so. Docker's aliases lead to any other from its start.
    pub fn needs_confirmation(&self) -> bool {
        match self.kind() {
            Kind::Service => self.resolver().is_some(),
            Kind::Daemon => self.is_system() && self.assignment().name.as_str() != ETCD_DAEMON,
            Kind::Job | Kind::Task => false,
        }
    }

    /// Whether the run has been told to stop, and is not signalled yet because it may have requests.
    pub fn is_withdrawing(&self) -> bool {
        matches!(self.desired(), DesiredState::Stop(_)) && self.endpoint().is_some()
    }

    /// Whether the run asks only Docker for names, and so finds a service only by an alias.
    pub fn needs_aliases(&self) -> bool {
        !self.has_ended() && self.resolver().is_none() && !self.is_system() && self.assignment().task.has_host_names()
    }

    /// Whether Docker has the name of the run's service as an alias of the run.
    pub fn has_aliases(&self) -> bool {
        !self.has_ended() && self.kind() == Kind::Service && self.resolver().is_none_or(|it| it.keeps_aliases)
    }

    /// Whether none of the run's processes is left. Docker may not yet have freed what they held.
    pub fn has_exited(&self) -> bool {
        self.has_ended() || self.report.stopped_at.is_some()
    }

    /// Whether every exit is confirmed, so that all that the run held is free.
    pub fn has_ended(&self) -> bool {
        self.report.stage >= Stage::Stopped
    }

    pub fn has_succeeded(&self) -> bool {
        self.has_ended() && self.report.exit_code == Some(0)
    }

    /// Whether the run has ended without being asked to, and that counts against its slot. For a daemon or a service,
    /// even an exit with 0 does.
    pub fn has_failed(&self) -> bool {
        let is_failure = self.report.stop_reason.as_ref().is_some_and(|reason| reason.code.is_failure());
        let is_finished_job = self.kind() == Kind::Job && self.has_succeeded();
        self.has_ended() && is_failure && !self.record.is_outcome_ignored && !is_finished_job
    }

    /// Why the engine has told the run to stop, if it has.
    pub fn requested_stop(&self) -> Option<&StopReason> {
        match self.desired() {
            DesiredState::Stop(reason) | DesiredState::Kill(reason) => Some(reason),
            _ => None,
        }
    }

    /// Why the run stops or has stopped: the task actor's reason, or else the engine's.
    pub fn stop_reason(&self) -> Option<&StopReason> {
        self.report.stop_reason.as_ref().or(self.requested_stop())
    }

    /// What the run waits for, in words: the engine's reason, or else the task actor's.
    pub fn waiting(&self) -> Option<Waiting> {
        match &self.wait {
            Some(wait) => Some(wait.describe()),
            None => self.report.waiting.clone(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some() || self.report.waiting.is_some()
    }

    /// How the run mounts the CSI volume of this name, if it does.
    pub fn binding(&self, volume: &Name) -> Option<&Binding> {
        self.assignment().volumes.values().find(|binding| binding.volume == *volume)
    }

    pub fn is_in(&self, selection: &Selection) -> bool {
        selection.has(self.kind(), self.name(), &self.id().task)
    }
}
