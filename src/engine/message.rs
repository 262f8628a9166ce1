//! The messages that the engine's actor takes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::pinning::FilesInUse;
use super::runtime_watcher::RuntimeUpdate;
use super::state::{RequestFacts, State};
use crate::actor::Traced;
use crate::base::text::listed;
use crate::model::fleet::Duties;
use crate::model::{
    Annotation, Apply, ApplyResult, Attached, Drain, DrainCause, Presence, RequestError, Restart, RunId, RunReport,
    RunTask, Scale, Selection, Stop, TaskId, VolumeAction, VolumeReport,
};
use crate::ports::ingress::IngressUpdate;
use crate::ports::runtime;
use crate::spec::{Name, Workload};

pub struct Reply<T> {
    pub answer: oneshot::Sender<Result<T, RequestError>>,
    /// Becomes an event if the command is carried out.
    pub request: Option<Arc<UserRequest>>,
}

/// Who has asked for what.
pub struct UserRequest {
    pub by: String,
    /// The words that follow "asks to".
    pub action: String,
}

#[derive(strum::IntoStaticStr)]
pub enum Message {
    // Commands, from the engine's handle.
    Apply(Apply, RequestFacts, FilesInUse, Reply<ApplyResult>),
    Scale(Scale, Reply<ApplyResult>),
    Run(RunTask, RequestFacts, Option<FilesInUse>, Reply<TaskId>),
    Stop(Stop, Reply<Selection>),
    StopRun(RunId, String, Reply<()>),
    Restart(Restart, RequestFacts, Reply<Selection>),
    Annotate(Annotation, Reply<()>),
    Protect(Vec<RunId>, Option<Duration>, Reply<()>),
    AbortRollout(Name, Reply<()>),
    SetDuties(Option<Box<Duties>>, Reply<BTreeSet<Name>>),
    SetEtcd(Option<Box<Workload>>, Reply<()>),
    Drain(Drain, Reply<()>),
    ShutDown(Duration, Reply<()>),
    Resume(DrainCause, Reply<bool>),
    EnsureDriver(Name, Reply<()>),
    Volume(Name, VolumeAction, Reply<()>),
    MeasureVolumes(Reply<()>),
    /// Changes nothing, so that the request of its reply is recorded.
    Record(Reply<()>),

    // Other messages from the handle.
    /// Asks for the present state, for the query with this name. The caller runs the query itself.
    Query(&'static str, Reply<Arc<State>>),
    IsDriverPresent(Name, Reply<Presence>),
    Attached(Attached),

    // From the engine's children.
    Reported(Box<RunReport>),
    VolumeReported(Name, Box<VolumeReport>),
    Observed(RuntimeUpdate),
    /// From the system daemons.
    Ingress(IngressUpdate),

    // From the engine itself: its timers, and the outcomes of the work that it has spawned.
    Reconcile,
    SaveEvents,
    /// With whether the commit has succeeded.
    EventsSaved(bool),
    NetworkRemoved(runtime::Result<()>),
    StrayRemoved(runtime::Result<()>),
    /// With the error, if a sandbox could not be released.
    SandboxesCollected(Option<String>),
}

impl From<RunReport> for Message {
    fn from(report: RunReport) -> Message {
        Message::Reported(Box::new(report))
    }
}

impl From<(Name, VolumeReport)> for Message {
    fn from((name, report): (Name, VolumeReport)) -> Message {
        Message::VolumeReported(name, Box::new(report))
    }
}

impl From<RuntimeUpdate> for Message {
    fn from(update: RuntimeUpdate) -> Message {
        Message::Observed(update)
    }
}

impl Traced for Message {
    fn kind(&self) -> &'static str {
        if let Message::Query(name, _) = self { name } else { self.into() }
    }

    fn detail(&self) -> String {
        match self {
            Message::Apply(request, ..) => listed(request.stacks.iter().map(|stack| &stack.name)),
            Message::Run(request, ..) => request.task.family.to_string(),
            Message::Stop(Stop { targets, .. }, _) | Message::Restart(Restart { targets, .. }, ..) => {
                format!("{:.64}", listed(targets).escape_default().to_string())
            }
            Message::StopRun(run, ..) => run.to_string(),
            Message::AbortRollout(name, _)
            | Message::IsDriverPresent(name, _)
            | Message::EnsureDriver(name, _)
            | Message::Volume(name, ..) => name.to_string(),
            Message::Attached(attached) => format!("{} {}", attached.task, attached.container),
            Message::Reported(report) => report_detail(report),
            Message::VolumeReported(_, report) => match &report.doing {
                Some(call) => format!("{}, {call}", report.state),
                None => report.state.to_string(),
            },
            Message::Observed(RuntimeUpdate::Event(event)) => event.to_string(),
            Message::Observed(RuntimeUpdate::Listed(containers)) => format!("{} listed", containers.len()),
            Message::Observed(RuntimeUpdate::Slow) => "Docker is slow".to_owned(),
            Message::Observed(RuntimeUpdate::Unreachable(_)) => "Docker is unreachable".to_owned(),
            Message::Ingress(IngressUpdate::Reported(report)) => format!("{} has table {}", report.run, report.table),
            Message::Ingress(IngressUpdate::Traffic(_)) => "traffic".to_owned(),
            Message::Ingress(IngressUpdate::Disconnected(run)) => format!("{run} is disconnected"),
            Message::NetworkRemoved(Ok(())) | Message::StrayRemoved(Ok(())) => "done".to_owned(),
            Message::NetworkRemoved(Err(error)) | Message::StrayRemoved(Err(error)) => <&str>::from(error).to_owned(),
            Message::Scale(..)
            | Message::Annotate(..)
            | Message::Protect(..)
            | Message::SetDuties(..)
            | Message::SetEtcd(..)
            | Message::Drain(..)
            | Message::ShutDown(..)
            | Message::Resume(..)
            | Message::MeasureVolumes(_)
            | Message::Record(_)
            | Message::Query(..)
            | Message::Reconcile
            | Message::SaveEvents
            | Message::EventsSaved(_)
            | Message::SandboxesCollected(_) => String::new(),
        }
    }

    fn task(&self) -> Option<TaskId> {
        match self {
            Message::Observed(RuntimeUpdate::Event(event)) => Some(event.identity.run.task.clone()),
            _ => None,
        }
    }
}

fn report_detail(report: &RunReport) -> String {
    let mut detail = format!("attempt {} {}", report.run.attempt, report.stage);
    if report.ready {
        detail += ", ready";
    }
    if report.status_unknown {
        detail += ", unseen";
    }
    if let Some(waiting) = &report.waiting {
        detail += &format!(", waits for {}", waiting.code);
    }
    detail
}
