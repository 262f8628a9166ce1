//! What the engine can be told.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::core::{Core, MountFacts};
use super::runtime_watcher::RuntimeUpdate;
use crate::actor::Traced;
use crate::base::text::listed;
use crate::model::{
    Apply, ApplyResult, Attached, Drain, DrainCause, Presence, RequestError, Restart, RunId, RunReport, RunTask,
    Selection, Stop, TaskId, VolumeAction, VolumeReport,
};
use crate::ports::runtime;
use crate::spec::Name;

pub type Reply<T> = oneshot::Sender<Result<T, RequestError>>;

#[derive(strum::IntoStaticStr)]
pub enum Message {
    Apply(Apply, MountFacts, Reply<ApplyResult>),
    Run(RunTask, MountFacts, Reply<TaskId>),
    Attached(Attached),
    Stop(Stop, Reply<Selection>),
    StopRun(RunId, String, Reply<()>),
    Drain(Drain, Reply<()>),
    ShutDown(Duration, Reply<()>),
    Restart(Restart, Reply<Selection>),
    Resume(DrainCause, Reply<bool>),
    /// Asks for the present state, for the query of this name. The caller runs the query itself.
    Look(&'static str, Reply<Arc<Core>>),
    IsDriverPresent(Name, Reply<Presence>),
    EnsureDriver(Name, Reply<()>),
    Volume(Name, VolumeAction, Reply<()>),
    MeasureVolumes(Reply<()>),
    Reported(Box<RunReport>),
    VolumeReported(Name, Box<VolumeReport>),
    Observed(RuntimeUpdate),
    NetworkRemoved(runtime::Result<()>),
    StrayRemoved(runtime::Result<()>),
    /// With why a leftover is still there.
    Swept(Option<String>),
    /// It is time to write the history.
    Chronicle,
    /// With whether that has worked.
    Chronicled(bool),
    Reconcile,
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

impl Traced for Message {
    fn kind(&self) -> &'static str {
        if let Message::Look(question, _) = self { question } else { self.into() }
    }

    fn detail(&self) -> String {
        match self {
            Message::Apply(request, ..) => listed(request.stacks.iter().map(|stack| &stack.name)),
            Message::Attached(attached) => format!("{} {}", attached.task, attached.container),
            Message::StopRun(run, ..) => run.to_string(),
            Message::Run(request, ..) => request.task.family.to_string(),
            Message::Stop(Stop { target, .. }, _) | Message::Restart(Restart { target, .. }, _) => {
                format!("{:.64}", target.escape_default().to_string())
            }
            Message::IsDriverPresent(name, _) | Message::EnsureDriver(name, _) | Message::Volume(name, ..) => {
                name.to_string()
            }
            Message::VolumeReported(_, report) => {
                listed([report.state.to_string()].into_iter().chain(report.doing.clone()))
            }
            Message::Reported(report) => {
                let flags =
                    [(report.ready, "ready"), (report.status_unknown, "unseen")].into_iter().filter(|(is, _)| *is);
                let waiting = report.waiting.as_ref().map(|waiting| format!("waits for {}", waiting.code));
                let stage = format!("attempt {} {}", report.run.attempt, report.stage);
                listed([stage].into_iter().chain(flags.map(|(_, flag)| flag.to_owned())).chain(waiting))
            }
            Message::Observed(RuntimeUpdate::Happened(event)) => event.to_string(),
            Message::Observed(RuntimeUpdate::Listed(listed_containers)) => {
                format!("{} listed", listed_containers.len())
            }
            Message::Observed(RuntimeUpdate::Slow) => "Docker is slow".to_owned(),
            Message::Observed(RuntimeUpdate::Unreachable(_)) => "Docker is unreachable".to_owned(),
            Message::NetworkRemoved(result) | Message::StrayRemoved(result) => {
                result.as_ref().map_or_else(<&str>::from, |()| "done").to_owned()
            }
            Message::MeasureVolumes(_)
            | Message::Drain(..)
            | Message::ShutDown(..)
            | Message::Look(..)
            | Message::Swept(_)
            | Message::Resume(..)
            | Message::Chronicle
            | Message::Chronicled(_)
            | Message::Reconcile => String::new(),
        }
    }

    fn task(&self) -> Option<TaskId> {
        if let Message::Observed(RuntimeUpdate::Happened(event)) = self {
            Some(event.identity.run.task.clone())
        } else {
            None
        }
    }
}
