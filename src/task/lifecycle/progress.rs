//! The stored record of a run: what has been done, or is about to be done.
//!
//! Later releases read this JSON, so a renamed field or variant keeps its stored name through `#[serde(rename)]`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Moment, Now, Timestamp};
use crate::model::{Assignment, BootId, ContainerNote, Ending, RunId, RuntimeId, StopCode, StopReason};
use crate::ports::runtime::RecoveredContainer;
use crate::ports::secrets::SecretHashes;
use crate::ports::store::Record;

/// How far a run has come. With the run's assignment, this is all that a new agent needs to resume it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub run: RunId,
    /// The phase of each container, in the order of the task's members.
    pub(super) phases: Vec<Phase>,
    /// Set before the first container is started.
    pub(super) started: Option<Started>,
    /// When the run first became ready.
    pub(super) ready_at: Option<Moment>,
    /// Set once it is decided that the run ends.
    pub(super) cause: Option<StopCause>,
    /// Set once the run has ended.
    pub(super) ending: Option<Ending>,
    /// Set once a drain can go on without waiting for `ending`. `Lifecycle::has_drained` gives the conditions.
    #[serde(rename = "left_at", default, skip_serializing_if = "Option::is_none")]
    pub(super) drained_at: Option<Timestamp>,
    #[serde(rename = "ends_by", default, skip_serializing_if = "Option::is_none")]
    pub(super) max_runtime_deadline: Option<Moment>,
    #[serde(rename = "attached", default, skip_serializing_if = "Option::is_none")]
    pub(super) network: Option<AttachedNetwork>,
    /// The containers that a `restartPolicy` has started again, by index.
    #[serde(rename = "reruns", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) restarts: BTreeMap<usize, Restarts>,
    /// The hashes of the secrets that each container has if it exists, by index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) secret_hashes: BTreeMap<usize, SecretHashes>,
}

impl Record for Progress {
    const KIND: &str = "progress";
}

impl Progress {
    pub(super) fn new(run: RunId, container_count: usize) -> Progress {
        Progress {
            run,
            phases: vec![Phase::Waiting; container_count],
            started: None,
            ready_at: None,
            cause: None,
            ending: None,
            drained_at: None,
            max_runtime_deadline: None,
            network: None,
            restarts: BTreeMap::new(),
            secret_hashes: BTreeMap::new(),
        }
    }

    /// Rebuilds the progress of a run whose record is lost, from the containers that the runtime still has.
    ///
    /// Each of those containers is recorded as `Starting`, so that an inspection finds its real phase. A missing
    /// essential container is created if `may_create` is set, and otherwise ends the run.
    pub fn from_recovered_containers(
        now: Now,
        boot: &BootId,
        assignment: &Assignment,
        containers: &[&RecoveredContainer],
        may_create: bool,
    ) -> Progress {
        const NOT_FOUND: &str = "was not found by the repair";
        let mut progress = Progress::new(assignment.run.clone(), assignment.task.members().count());
        for (member, phase) in assignment.task.members().zip(&mut progress.phases) {
            *phase = match containers.iter().find(|found| found.container == member.name) {
                Some(found) => Phase::Starting { id: found.id.clone(), since: now.at },
                None if may_create && member.essential => Phase::Waiting,
                None => Phase::Unstarted { may_exist: false, why: Some(NOT_FOUND.to_owned()) },
            };
            if member.essential && phase.is_final() {
                let reason = StopCode::Vanished.because(format!("container {} {NOT_FOUND}", member.name));
                progress.cause.get_or_insert(StopCause { reason, at: now.wall, exit_code: None });
            }
        }
        if let Some(at) = containers.iter().map(|found| found.created_at).min() {
            progress.started = Some(Started { boot: boot.clone(), at });
        }
        progress
    }

    /// Whether this record has one phase for each of the assignment's containers.
    pub fn is_of(&self, assignment: &Assignment) -> bool {
        self.phases.len() == assignment.task.members().count()
    }

    /// Whether nothing has happened yet. Such progress is not stored, because a missing record means the same.
    pub fn is_initial(&self) -> bool {
        self.cause.is_none() && self.phases.iter().all(|phase| *phase == Phase::Waiting)
    }

    /// Whether every container has exited or will never start.
    pub(super) fn are_all_final(&self) -> bool {
        self.phases.iter().all(Phase::is_final)
    }
}

/// When, and in which boot, the run's first container may have been started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Started {
    pub boot: BootId,
    pub at: Timestamp,
}

/// Records that the CNI plugins have set up the pause container's network namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct AttachedNetwork {
    pub address: Option<IpAddr>,
}

/// How often a `restartPolicy` has restarted one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Restarts {
    pub count: u32,
    /// The runtime's time for the last exit. While inspections show this exit, the restart has not happened yet.
    pub exited_at: Timestamp,
}

/// Why and when it was decided that the run ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StopCause {
    pub reason: StopReason,
    pub at: Timestamp,
    /// Set if the cause is the exit of an essential container.
    pub exit_code: Option<i32>,
}

/// How far one container has come. The parent module has the diagram.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Phase {
    /// The container does not exist.
    Waiting,
    /// The container may exist, and has not been started.
    Creating,
    /// The container exists, and may have been started.
    Starting {
        id: RuntimeId,
        since: Moment,
    },
    Running(Running),
    Exited(Exit),
    /// The container never ran and never will.
    Unstarted {
        /// While this is set, there may be a container to remove.
        #[serde(rename = "created")]
        may_exist: bool,
        why: Option<String>,
    },
}

impl Phase {
    pub fn id(&self) -> Option<&RuntimeId> {
        match self {
            Phase::Starting { id, .. } | Phase::Running(Running { id, .. }) | Phase::Exited(Exit { id, .. }) => {
                Some(id)
            }
            Phase::Waiting | Phase::Creating | Phase::Unstarted { .. } => None,
        }
    }

    /// Whether the container has yet to be created.
    pub fn is_uncreated(&self) -> bool {
        matches!(self, Phase::Waiting | Phase::Creating)
    }

    pub fn may_be_running(&self) -> bool {
        matches!(self, Phase::Starting { .. } | Phase::Running(_))
    }

    /// The container's id, if it may be running.
    pub fn live_id(&self) -> Option<&RuntimeId> {
        if self.may_be_running() { self.id() } else { None }
    }

    /// Whether the container has exited or will never start.
    pub fn is_final(&self) -> bool {
        matches!(self, Phase::Exited(_) | Phase::Unstarted { .. })
    }

    pub fn running(&self) -> Option<&Running> {
        if let Phase::Running(running) = self { Some(running) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Running {
    pub id: RuntimeId,
    pub since: Moment,
    /// The container's health check or readiness probe has passed at least once.
    #[serde(rename = "proven")]
    pub has_passed_probe: bool,
    pub stop: Option<Stop>,
}

/// How far the agent has gone in stopping a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stop {
    /// The agent has decided to send the stop signal, and does not know whether it has been sent.
    #[serde(rename = "asked")]
    Requested(Moment),
    /// The runtime has confirmed the signal. It is not sent again, because many programs abort on a second signal.
    Signalled(Moment),
    /// The agent has decided to kill the container.
    Killed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Exit {
    pub id: RuntimeId,
    pub code: Option<i32>,
    pub out_of_memory: bool,
    /// Explains an unusual exit to the user.
    pub note: Option<ContainerNote>,
}
