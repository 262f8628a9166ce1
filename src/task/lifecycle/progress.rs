//! The stored part of a run: what has been done, or is about to be.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Moment, Now, Timestamp};
use crate::model::{Assignment, BootId, Ending, RunId, RuntimeId, StopCode, StopReason};
use crate::ports::runtime::RecoveredContainer;
use crate::ports::store::Record;
use crate::spec::ContainerDefinition;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub run: RunId,
    /// In the order of the task's members.
    pub(super) phases: Vec<Phase>,
    /// Set before the first container is started.
    pub(super) started: Option<Started>,
    pub(super) ready_at: Option<Moment>,
    /// Set once the run is to end.
    pub(super) cause: Option<Cause>,
    pub(super) ending: Option<Ending>,
    /// Set if a drain need not wait for the ending: see [`Lifecycle::has_left`](super::Lifecycle::has_left).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) left_at: Option<Timestamp>,
    /// The end of its `maxRuntime`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ends_by: Option<Moment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) attached: Option<Attached>,
    /// By the places of the containers that a `restartPolicy` has started again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) reruns: BTreeMap<usize, Reruns>,
}

impl Record for Progress {
    const KIND: &str = "progress";
}

impl Progress {
    pub(super) fn new(run: RunId, containers: usize) -> Progress {
        let phases = vec![Phase::Waiting; containers];
        Progress {
            run,
            phases,
            started: None,
            ready_at: None,
            cause: None,
            ending: None,
            left_at: None,
            ends_by: None,
            attached: None,
            reruns: BTreeMap::new(),
        }
    }

    /// For a run whose record is lost. Each container that exists is left for an inspection to place.
    pub fn found(
        now: Now,
        boot: &BootId,
        assignment: &Assignment,
        containers: &[&RecoveredContainer],
        may_create: bool,
    ) -> Progress {
        let phase = |wanted: &ContainerDefinition| match containers.iter().find(|found| found.container == wanted.name)
        {
            Some(found) => Phase::Starting { id: found.id.clone(), since: now.at },
            None if may_create && wanted.essential => Phase::Waiting,
            None => Phase::Unstarted { created: false, why: Some("was not found by the repair".to_owned()) },
        };
        let phases: Vec<_> = assignment.task.members().map(phase).collect();
        let lost = assignment.task.members().zip(&phases).find(|(wanted, phase)| wanted.essential && phase.is_over());
        let cause = lost.map(|(wanted, _)| {
            let reason = StopCode::Vanished.because(format!("container {} was not found by the repair", wanted.name));
            Cause { reason, at: now.wall, exit_code: None }
        });
        let started =
            containers.iter().map(|found| found.created_at).min().map(|at| Started { boot: boot.clone(), at });
        Progress { phases, started, cause, ..Progress::new(assignment.run.clone(), 0) }
    }

    pub fn is_of(&self, assignment: &Assignment) -> bool {
        self.phases.len() == assignment.task.members().count()
    }

    /// Whether nothing has happened yet. Having no record says the same.
    pub fn is_blank(&self) -> bool {
        self.cause.is_none() && self.phases.iter().all(|phase| *phase == Phase::Waiting)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Started {
    pub boot: BootId,
    pub at: Timestamp,
}

/// The plugins have done their work in the pause container's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Attached {
    pub address: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Reruns {
    pub count: u32,
    /// The runtime's time for the last exit. While it shows that exit, the container has not been started again.
    pub exited_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cause {
    pub reason: StopReason,
    pub at: Timestamp,
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Phase {
    Waiting,
    /// It may exist. It has not been started.
    Creating,
    /// It exists, and may have been started.
    Starting {
        id: RuntimeId,
        since: Moment,
    },
    Running(Running),
    Exited(Exit),
    /// It never ran and never will. While `created` is set, there may be a container to remove.
    Unstarted {
        created: bool,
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

    /// Whether a process may be running in it.
    pub fn may_run(&self) -> bool {
        matches!(self, Phase::Starting { .. } | Phase::Running(_))
    }

    pub fn is_over(&self) -> bool {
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
    /// Its health check has passed, or its ports have accepted, at least once.
    pub proven: bool,
    pub stop: Option<Stop>,
}

/// How far we have gone in stopping a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stop {
    /// We mean to signal it. Whether that has happened is not known.
    Asked(Moment),
    /// The runtime has said that it signalled it. It is not signalled again: many programs take a second signal as
    /// the order to drop everything.
    Signalled(Moment),
    Killed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Exit {
    pub id: RuntimeId,
    pub code: Option<i32>,
    pub out_of_memory: bool,
    pub note: Option<String>,
}
