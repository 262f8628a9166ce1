//! The one ordered log of a simulation: what the client asked, what the agent called, and what really happened.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::fault::Fault;
use super::program::DATA_PATH;
use super::script::Request;
use crate::actor::TraceEntry;
use crate::base::text::listed;
use crate::model::ingress::Table;
use crate::model::{Assignment, Kind, RunId, RuntimeId, Snapshot, TaskId};
use crate::ports::csi::{Call, CsiError, Rpc};
use crate::ports::store::Write;
use crate::spec::{ContainerDefinition, Name};

#[derive(Clone)]
pub struct Line {
    /// The time since the simulation began.
    pub at: Duration,
    pub entry: Entry,
}

#[derive(Clone)]
pub enum Entry {
    /// The client sends a request.
    Asked(Request),
    /// The client gets the answer to its last request.
    Answered(Answer),
    /// The script waited for something that never came.
    GaveUp(String),
    /// The status shows a drain that has neither ended nor said what blocks it.
    StillDraining,

    Fault(Fault),
    /// A fault with a duration is over.
    Healed(Fault),
    /// A fault has hit one of Docker's events.
    Event(EventFault),

    AgentStarted,
    AgentDied,
    /// The agent could not start, or its engine ended.
    AgentFailed(String),
    Rebooted,
    /// An actor has handled a message.
    Message(TraceEntry),
    Committed(Vec<Write>, Durability),

    /// The agent makes a call on Docker.
    Called(DockerCall, Option<Arc<ContainerInfo>>),
    /// Something happens to a container, whether or not the agent learns of it.
    Happened(Arc<ContainerInfo>, Transition),

    /// The agent makes the folder in which a CSI driver's run will listen.
    SocketDirMade(RunId),
    SocketDirRemoved(RunId),
    /// A driver has answered that it is ready.
    Probed(RunId),
    CsiCalled(RunId, Arc<Call>),
    CsiAnswered(Arc<Call>, Result<(), CsiError>),
    MountDied(PathBuf),
    /// The agent removes a staging folder or a target.
    PathRemoved(PathBuf),

    /// The agent begins to attach a run to the network, through the pause container with this id.
    Attaching(RunId, RuntimeId),
    /// The agent begins to release a run's resources.
    Releasing(RunId),
    Taken(RunId, Resource),
    Freed(RunId, Resource),

    /// A system daemon has put a table in force.
    TableInForce(Arc<ContainerInfo>, Arc<Table>),
    /// A task that has left a proxy's table still has requests, or has finished them.
    Requests {
        proxy: RunId,
        task: RunId,
        are_open: bool,
    },

    /// The script is done, every fault has healed, and the host has had time to converge. The entry holds the status,
    /// and the size of the store's file.
    Settled(Option<Arc<Snapshot>>, usize),
}

/// Something of the host that a run can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Resource {
    #[strum(to_string = "its cgroup")]
    Cgroup,
    #[strum(to_string = "the address 10.0.0.{0}")]
    Lease(u8),
    #[strum(to_string = "the interface")]
    Interface,
}

/// Whether a commit is on disk. Fingerprints include the names of these variants.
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
    /// The request goes ahead, but could not be stored.
    NotDurable,
    Refused(String),
    /// The agent died before it answered.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum DockerCall {
    Pull,
    Create,
    Start,
    Inspect,
    /// Runs a health check's command in the container.
    Probe,
    Stop,
    Kill,
    Remove,
    /// Removes a task's volumes or the host's network.
    #[strum(to_string = "sweep")]
    CleanUp,
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum EventFault {
    Lost,
    Late,
    Repeated,
}

/// A container, as the agent described it to Docker.
#[derive(Clone, Debug)]
pub struct ContainerInfo {
    pub assignment: Assignment,
    /// Its position in the task. The pause container comes after those of the definition.
    pub index: usize,
    /// Docker's id, which is `None` in the call that creates the container.
    pub id: Option<RuntimeId>,
    /// The value of the secret that it was created with. This is `None` in a call.
    pub secret: Option<String>,
}

impl ContainerInfo {
    pub fn run(&self) -> &RunId {
        &self.assignment.run
    }

    /// The name of its workload, or the family of its one-off.
    pub fn name(&self) -> &Name {
        &self.assignment.name
    }

    pub fn definition(&self) -> &ContainerDefinition {
        self.assignment.task.member(self.index)
    }

    pub fn replica(&self) -> Option<u32> {
        self.assignment.workload_ref.as_ref().map(|workload| workload.replica)
    }

    /// What its workload lists in `needs` or `after`.
    pub fn named_needs(&self) -> &[Name] {
        self.assignment.workload_ref.as_ref().map_or(&[], |workload| &workload.needs)
    }

    pub fn is_pause(&self) -> bool {
        self.index == self.assignment.task.containers.len()
    }

    pub fn is_daemon(&self) -> bool {
        self.assignment.kind == Kind::Daemon
    }

    /// Whether it mounts [`DATA_PATH`].
    pub fn writes_data(&self) -> bool {
        self.assignment.task.host_paths().any(|path| path == DATA_PATH) && !self.definition().mount_points.is_empty()
    }
}

/// A change in the state of a container.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Transition {
    #[strum(to_string = "is created")]
    Created,
    #[strum(to_string = "starts")]
    Started,
    #[strum(to_string = "fails to start")]
    FailedToStart,
    /// Docker has cancelled the start, because its caller has died.
    #[strum(to_string = "has its start cancelled")]
    StartCancelled,
    /// A client has attached to the container's streams.
    #[strum(to_string = "is attached to")]
    Attached,
    /// The program has run for long enough to pass its health check, or has none.
    #[strum(to_string = "is healthy")]
    Serving,
    #[strum(to_string = "is unhealthy")]
    Unhealthy,
    #[strum(to_string = "gets SIGTERM")]
    Signalled,
    #[strum(to_string = "exits with {0}")]
    Exited(i32),
    #[strum(to_string = "is removed")]
    Removed,
    /// Docker's calls on the container hang from here on.
    #[strum(to_string = "is frozen")]
    Frozen,
    #[strum(to_string = "is thawed")]
    Thawed,
}

impl fmt::Display for ContainerInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Assignment { kind, name, run, task, .. } = &self.assignment;
        match kind {
            Kind::Daemon => write!(f, "daemon {name} (attempt {})", run.attempt)?,
            Kind::Service | Kind::Job | Kind::Task => write!(f, "{kind} {name} ({:.4})", run.task)?,
        }
        if task.members().count() > 1 {
            write!(f, ", container {}", self.definition().name)?;
        }
        Ok(())
    }
}

impl Entry {
    /// Whether the entry belongs in the timeline, which shows what comes of the agent's work and not how it works.
    pub fn is_in_timeline(&self) -> bool {
        match self {
            Entry::Called(..) | Entry::Committed(..) | Entry::Message(_) | Entry::Answered(Answer::Done) => false,
            Entry::StillDraining | Entry::Probed(_) | Entry::CsiCalled(..) | Entry::PathRemoved(_) => false,
            Entry::Attaching(..) | Entry::Releasing(_) | Entry::TableInForce(..) => false,
            Entry::CsiAnswered(call, _) => !matches!(call.rpc, Rpc::Describe(_)),
            Entry::Happened(container, Transition::Serving) => {
                container.definition().health_check.is_some() || container.assignment.driver.is_some()
            }
            _ => true,
        }
    }

    /// Whether the entry shows that the host is not idle. An idle agent only lists the containers and probes its
    /// drivers.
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
            Entry::Called(call, None) => ("call", call.to_string()),
            Entry::Called(call, Some(container)) => ("call", format!("{call} {container}")),
            Entry::Committed(writes, outcome) => {
                ("commit", format!("{} ({outcome:?})", listed(writes.iter().map(|write| &write.key))))
            }
            Entry::Happened(container, transition) => ("docker", format!("{container} {transition}")),
            Entry::SocketDirMade(run) => ("agent", format!("makes the socket folder of attempt {}", run.attempt)),
            Entry::SocketDirRemoved(run) => ("agent", format!("removes the socket folder of attempt {}", run.attempt)),
            Entry::Probed(run) => ("csi", format!("{run} answers its probe")),
            Entry::CsiCalled(run, call) => ("call", format!("{} on {run}", describe(call))),
            Entry::CsiAnswered(call, Ok(())) => ("csi", describe(call)),
            Entry::CsiAnswered(call, Err(error)) => ("csi", format!("{} fails: {error}", describe(call))),
            Entry::MountDied(path) => ("host", format!("the mount at {} dies", path.display())),
            Entry::PathRemoved(path) => ("call", format!("remove {}", path.display())),
            Entry::Attaching(run, _) => ("call", format!("attach {run}")),
            Entry::Releasing(run) => ("call", format!("release {run}")),
            Entry::Taken(run, resource) => ("host", format!("{run} gets {resource}")),
            Entry::Freed(run, resource) => ("host", format!("{run} no longer has {resource}")),
            Entry::Event(fault) => ("FAULT", format!("an event is {fault}")),
            Entry::Message(entry) => {
                ("message", format!("{} -> {}: {} {}", entry.sender, entry.receiver, entry.kind, entry.detail))
            }
            Entry::TableInForce(daemon, table) => ("ingress", format!("{daemon} has table {}", table.number)),
            Entry::Requests { task, are_open: true, .. } => ("ingress", format!("{:.4} still has requests", task.task)),
            Entry::Requests { task, .. } => ("ingress", format!("{:.4} has finished its requests", task.task)),
            Entry::Settled(..) => ("host", "has settled".to_owned()),
        };
        write!(f, "{:>9.3}s  {who:<7} {what}", self.at.as_secs_f64())
    }
}

/// The RPC, and the volume by its name in the stack.
fn describe(call: &Call) -> String {
    format!("{} {}", <&str>::from(&call.rpc), call.name.rsplit('-').next().unwrap_or_default())
}
