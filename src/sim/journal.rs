//! The one ordered log of a simulation: what the client asked, what the agent called, and what really happened.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::fault::Fault;
use super::program::DATA;
use super::script::Request;
use crate::actor::TraceEntry;
use crate::base::text::listed;
use crate::model::{Assignment, Kind, RunId, RuntimeId, Snapshot, TaskId};
use crate::ports::csi::{Call, CsiError, Rpc};
use crate::ports::store::Write;
use crate::spec::ContainerDefinition;

pub struct Line {
    /// Since the simulation began.
    pub at: Duration,
    pub entry: Entry,
}

pub enum Entry {
    Asked(Request),
    /// To the last request.
    Answered(Answer),
    /// The script waited for something that never came.
    GaveUp(String),
    Fault(Fault),
    /// A fault that lasts is over.
    Healed(Fault),
    /// The status shows a drain that has neither ended nor said what it is stuck on.
    StillDraining,
    AgentStarted,
    AgentDied,
    /// The agent could not start, or its engine ended.
    AgentFailed(String),
    Rebooted,
    /// By the agent, on Docker.
    Called(DockerCall, Option<Arc<ContainerRef>>),
    Committed(Vec<Write>, Durability),
    Happened(Arc<ContainerRef>, Transition),
    /// A driver's socket folder is made, or removed.
    Plugged(RunId),
    Unplugged(RunId),
    /// A driver has answered that it is ready.
    Probed(RunId),
    CsiCalled(RunId, Arc<Call>),
    CsiAnswered(Arc<Call>, Result<(), CsiError>),
    MountDied(PathBuf),
    /// The agent removes a staging folder or a target.
    Cleared(PathBuf),
    /// The agent begins to attach a run, or to release it.
    Attaching(RunId, RuntimeId),
    Releasing(RunId),
    Taken(RunId, Resource),
    Freed(RunId, Resource),
    /// What became of one of Docker's events.
    Event(EventFate),
    Message(TraceEntry),
    /// The script is done, every fault has healed, and the host has had its time. With the status, and the size of the
    /// store's file.
    Settled(Option<Arc<Snapshot>>, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Resource {
    #[strum(to_string = "its cgroup")]
    Cgroup,
    #[strum(to_string = "the address 10.0.0.{0}")]
    Lease(u8),
    #[strum(to_string = "the interface")]
    Interface,
}

/// Whether a commit is on disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Durability {
    Sure,
    Unsure,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done,
    Started(TaskId),
    /// It goes ahead, but could not be stored.
    NotDurable,
    Refused(String),
    /// The agent died first.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum DockerCall {
    Pull,
    Create,
    Start,
    Inspect,
    Probe,
    Stop,
    Kill,
    Remove,
    Sweep,
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum EventFate {
    Lost,
    Late,
    Repeated,
}

/// A container, as the agent described it to Docker.
#[derive(Debug)]
pub struct ContainerRef {
    pub assignment: Assignment,
    pub index: usize,
    /// `None` in the call that creates it.
    pub id: Option<RuntimeId>,
}

impl ContainerRef {
    pub fn run(&self) -> &RunId {
        &self.assignment.run
    }

    pub fn definition(&self) -> &ContainerDefinition {
        self.assignment.task.member(self.index)
    }

    pub fn is_pause(&self) -> bool {
        self.index == self.assignment.task.containers.len()
    }

    pub fn writes_data(&self) -> bool {
        self.assignment.task.host_paths().any(|path| path == DATA) && !self.definition().mount_points.is_empty()
    }

    pub fn is_daemon(&self) -> bool {
        self.assignment.kind == Kind::Daemon
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    Created,
    Started,
    FailedToStart,
    /// Its caller has died.
    StartCancelled,
    /// A client has attached to it.
    Attached,
    /// It has run for long enough to pass its health check, or has none.
    Serving,
    Unhealthy,
    Signalled,
    Exited(i32),
    Removed,
}

impl fmt::Display for ContainerRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Assignment { kind, name, run, task, .. } = &self.assignment;
        match kind {
            Kind::Daemon => write!(f, "daemon {name} (attempt {})", run.attempt)?,
            Kind::Service | Kind::Job | Kind::Task => write!(f, "{kind} {name} ({:.4})", run.task)?,
        }
        if task.members().count() > 1 { write!(f, ", container {}", self.definition().name) } else { Ok(()) }
    }
}

impl Entry {
    /// Whether it belongs in the timeline, which leaves out how the agent works and shows what comes of it.
    pub fn is_in_timeline(&self) -> bool {
        match self {
            Entry::Called(..) | Entry::Committed(..) | Entry::Message(_) | Entry::Answered(Answer::Done) => false,
            Entry::StillDraining | Entry::Probed(_) | Entry::CsiCalled(..) | Entry::Cleared(_) => false,
            Entry::Attaching(..) | Entry::Releasing(_) => false,
            Entry::CsiAnswered(call, _) => !matches!(call.rpc, Rpc::Describe(_)),
            Entry::Happened(subject, Transition::Serving) => {
                subject.definition().health_check.is_some() || subject.assignment.driver.is_some()
            }
            _ => true,
        }
    }

    /// Whether the host is still on the move. Listing it and probing its drivers is all that an idle agent does.
    pub fn is_activity(&self) -> bool {
        !matches!(self, Entry::Called(DockerCall::List, _) | Entry::Probed(_) | Entry::Message(_) | Entry::Settled(..))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (who, what) = match &self.entry {
            Entry::Asked(request) => ("client", request.to_string()),
            Entry::Answered(Answer::Done) => ("client", "done".to_owned()),
            Entry::Answered(Answer::Started(id)) => ("client", format!("gets the task id {id}")),
            Entry::Answered(Answer::NotDurable) => ("client", "is told that it is not durable".to_owned()),
            Entry::Answered(Answer::Refused(why)) => ("client", format!("is refused: {why}")),
            Entry::Answered(Answer::Lost) => ("client", "gets no answer".to_owned()),
            Entry::GaveUp(what) => ("client", format!("gives up waiting until {what}")),
            Entry::Fault(fault) => ("FAULT", fault.to_string()),
            Entry::Healed(fault) => ("healed", format!("no longer: {fault}")),
            Entry::StillDraining => ("client", "sees that the drain goes on".to_owned()),
            Entry::AgentStarted => ("agent", "starts".to_owned()),
            Entry::AgentDied => ("agent", "is dead".to_owned()),
            Entry::AgentFailed(why) => ("agent", format!("fails: {why}")),
            Entry::Rebooted => ("host", "boots again".to_owned()),
            Entry::Called(verb, None) => ("call", verb.to_string()),
            Entry::Called(verb, Some(subject)) => ("call", format!("{verb} {subject}")),
            Entry::Committed(writes, outcome) => {
                ("commit", format!("{} ({outcome:?})", listed(writes.iter().map(|write| &write.key))))
            }
            Entry::Happened(subject, transition) => ("docker", format!("{subject} {}", said(*transition))),
            Entry::Plugged(run) => ("agent", format!("makes the socket folder of attempt {}", run.attempt)),
            Entry::Unplugged(run) => ("agent", format!("removes the socket folder of attempt {}", run.attempt)),
            Entry::Probed(run) => ("csi", format!("{run} answers its probe")),
            Entry::CsiCalled(run, call) => ("call", format!("{} on {run}", titled(call))),
            Entry::CsiAnswered(call, Ok(())) => ("csi", titled(call)),
            Entry::CsiAnswered(call, Err(error)) => ("csi", format!("{} fails: {error}", titled(call))),
            Entry::MountDied(path) => ("host", format!("the mount at {} dies", path.display())),
            Entry::Cleared(path) => ("call", format!("remove {}", path.display())),
            Entry::Attaching(run, _) => ("call", format!("attach {run}")),
            Entry::Releasing(run) => ("call", format!("release {run}")),
            Entry::Taken(run, resource) => ("host", format!("{run} gets {resource}")),
            Entry::Freed(run, resource) => ("host", format!("{run} no longer has {resource}")),
            Entry::Event(fate) => ("FAULT", format!("an event is {fate}")),
            Entry::Message(entry) => {
                ("message", format!("{} -> {}: {} {}", entry.sender, entry.receiver, entry.kind, entry.detail))
            }
            Entry::Settled(..) => ("host", "has settled".to_owned()),
        };
        write!(f, "{:>9.3}s  {who:<7} {what}", self.at.as_secs_f64())
    }
}

fn titled(call: &Call) -> String {
    format!("{} {}", <&str>::from(&call.rpc), call.name.rsplit('-').next().unwrap_or_default())
}

fn said(transition: Transition) -> String {
    match transition {
        Transition::Created => "is created",
        Transition::Started => "starts",
        Transition::FailedToStart => "fails to start",
        Transition::StartCancelled => "has its start cancelled",
        Transition::Attached => "is attached to",
        Transition::Serving => "is healthy",
        Transition::Unhealthy => "is unhealthy",
        Transition::Signalled => "gets SIGTERM",
        Transition::Exited(code) => return format!("exits with {code}"),
        Transition::Removed => "is removed",
    }
    .to_owned()
}
