//! The steps of a script, which the simulated client follows.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::fault::Fault;
use crate::base::text::listed;
use crate::model::{DrainState, Kind, Snapshot, State, VolumeAction, WorkloadState};
use crate::spec::{Name, Stack, TaskDefinition};

/// The volume to which the client binds any unbound volume of a one-off.
pub const ONE_OFF_VOLUME: &str = "cache";

#[derive(Clone, Debug)]
pub enum Step {
    /// Sends a request again and again, until the answer is final.
    Ask(Request),
    /// Sends a request once, whatever the answer is.
    #[cfg(test)]
    AskOnce(Request),
    Pause(Duration),
    /// Waits until the status shows that the goal is met.
    Await(Goal),
    /// Begins a fault. The script goes on while the fault lasts.
    Inject(Fault),
    /// Moves the wall clock by this many seconds. The journal has no entry for it.
    MoveClock(i32),
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Applies a stack with `--prune`.
    Apply(Stack),
    /// Rolls back with `--prune` to the first release that was made from this stack. If there is none, it applies the
    /// stack.
    RollBack(Stack),
    /// Sets the count of one of the services of [`STACK`](super::program::STACK).
    Scale(Name, u32),
    /// Builds every image again under its old name, and prunes the old ones that no container has.
    MoveTags,
    /// Runs a one-off, with this number as its token.
    Run(Arc<TaskDefinition>, usize),
    /// Stops or removes a workload, a family or the stack, with `--force`.
    Stop {
        target: Name,
        remove: bool,
    },
    Drain {
        deadline: Option<Duration>,
        keep_daemons: bool,
    },
    Resume,
    Attach(Name),
    Volume(Name, VolumeAction),
}

#[derive(Clone, Copy, Debug, strum::Display)]
pub enum Goal {
    #[strum(to_string = "every daemon and service is ready, or a job has failed")]
    Ready,
    #[strum(to_string = "every daemon and service has settled, or a job has failed")]
    Settled,
    #[strum(to_string = "every one-off task has ended")]
    Finished,
    #[strum(to_string = "the host is drained")]
    Drained,
}

impl Goal {
    pub fn is_met(self, snapshot: &Snapshot) -> bool {
        let Snapshot { host, tasks } = snapshot;
        match self {
            Goal::Ready => {
                use WorkloadState::{Failed, Finished, Idle, Ready};
                let has_failed_job = host.workloads.iter().any(|it| it.kind == Kind::Job && it.state == Failed);
                let is_ready = host.workloads.iter().all(|it| matches!(it.state, Ready | Idle | Finished));
                (is_ready || has_failed_job) && host.volumes.iter().all(|it| it.waiting.is_none())
            }
            Goal::Settled => Goal::Ready.is_met(snapshot) && host.workloads.iter().all(|it| !it.settling),
            Goal::Finished => tasks.iter().all(|task| task.kind != Kind::Task || task.state == State::Stopped),
            Goal::Drained => host.drain.as_ref().is_some_and(|drain| drain.state == DrainState::Drained),
        }
    }
}

impl Request {
    /// The stack that the host is to run after this request, if it deploys one.
    pub fn stack(&self) -> Option<&Stack> {
        match self {
            Request::Apply(stack) | Request::RollBack(stack) => Some(stack),
            _ => None,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Request::Apply(stack) => write!(f, "applies {}", listed(stack.workloads().map(|(name, _)| name))),
            Request::RollBack(stack) => write!(f, "rolls back {}", listed(stack.workloads().map(|(name, _)| name))),
            Request::Scale(service, count) => write!(f, "scales {service} to {count}"),
            Request::MoveTags => write!(f, "builds every image again"),
            Request::Run(task, _) => write!(f, "runs {}", task.family),
            Request::Stop { target, remove } => write!(f, "{} {target}", if *remove { "removes" } else { "stops" }),
            Request::Drain { deadline, keep_daemons } => {
                let deadline = deadline.map(|deadline| format!(" within {deadline:?}")).unwrap_or_default();
                write!(f, "drains the {}{deadline}", if *keep_daemons { "tasks" } else { "host" })
            }
            Request::Attach(volume) => write!(f, "attaches volume {volume}"),
            Request::Volume(volume, action) => write!(f, "asks of volume {volume}: {action:?}"),
            Request::Resume => write!(f, "resumes"),
        }
    }
}
