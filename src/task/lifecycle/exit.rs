//! Records a container's exit, works out why it exited, and decides whether the exit is what ends the run.

use super::progress::{Exit, Phase, Stop, StopCause};
use super::{Lifecycle, Observed};
use crate::base::clock::{Now, Timestamp};
use crate::model::{ContainerNote, StopCode};
use crate::ports::runtime::KILLED;
use crate::spec::PidMode;

const OUT_OF_MEMORY: &str = "ran out of memory and was killed";

/// What the runtime has said about an exit.
pub(super) struct ExitInfo {
    pub code: Option<i32>,
    /// The kernel has killed some process for lack of memory, which need not be the container's main process.
    pub oom: bool,
    pub at: Option<Timestamp>,
    /// Set if the container no longer exists.
    pub removed_by: Option<Remover>,
}

/// Who removed a container that may have been running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remover {
    Other,
    /// It may have been an earlier agent that could not store what it did, or a call that seemed to fail.
    Unknown,
}

/// Who sent SIGKILL to a container's main process.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Killer {
    /// The agent did, or the runtime did at the end of the grace period that the agent gave.
    Agent,
    /// The kernel did, for lack of memory.
    Kernel,
    Other,
}

impl Lifecycle {
    pub(super) fn record_exit(&mut self, now: Now, index: usize, info: &ExitInfo) {
        let Observed { removed, image, .. } = std::mem::take(&mut self.observed[index]);
        self.observed[index] = Observed { removed, image, ..Observed::default() };
        let Some(id) = self.phase(index).live_id().cloned() else { return };
        if self.is_from_earlier_boot() {
            let note = Some(ContainerNote::Other("the host rebooted".to_owned()));
            self.progress.phases[index] = Phase::Exited(Exit { id, code: None, out_of_memory: false, note });
            return;
        }

        let killer = self.killer(now, index, info);
        let cause = if self.is_pause_container(index) {
            self.cause_from_pause_exit(now, index, info, killer)
        } else {
            self.cause_from_exit(now, index, info, killer)
        };
        if cause.is_some() {
            self.progress.cause = cause;
        }
        self.progress.phases[index] = Phase::Exited(Exit {
            id,
            code: info.code,
            out_of_memory: killer == Some(Killer::Kernel),
            note: self.exit_note(info, killer),
        });
    }

    /// Who killed the container, or `None` if it was not killed.
    fn killer(&self, now: Now, index: usize, info: &ExitInfo) -> Option<Killer> {
        if info.code != Some(KILLED) {
            return None;
        }
        let by_agent = match self.stop_of(index) {
            Some(Stop::Requested(at) | Stop::Signalled(at)) => now.at >= at + self.definition(index).grace(),
            Some(Stop::Killed) => true,
            None => false,
        };
        if by_agent {
            Some(Killer::Agent)
        } else if info.oom {
            Some(Killer::Kernel)
        } else {
            Some(Killer::Other)
        }
    }

    fn stop_of(&self, index: usize) -> Option<Stop> {
        self.phase(index).running()?.stop
    }

    /// What the container's status says about an unusual exit.
    fn exit_note(&self, info: &ExitInfo, killer: Option<Killer>) -> Option<ContainerNote> {
        let other = |text: &str| Some(ContainerNote::Other(text.to_owned()));
        // Docker sets the OOM flag on every container that shares the cgroup.
        let shares_cgroup = self.assignment.allocated.cgroup && self.assignment.task.containers.len() > 1;
        if killer == Some(Killer::Kernel) {
            other(OUT_OF_MEMORY)
        } else if info.oom && shares_cgroup {
            other("is in a task that had a process killed for lack of memory")
        } else if info.oom {
            other("had a process killed for lack of memory")
        } else if let Some(remover) = info.removed_by {
            other(if remover == Remover::Other { "was removed by something else" } else { "no longer exists" })
        } else if killer == Some(Killer::Agent) {
            Some(ContainerNote::KilledAfterGrace)
        } else {
            None
        }
    }

    /// Whether the container exited without being told to, before any other reason to end the run. Exits that happened
    /// while the agent was not watching are discovered in any order, so an earlier exit replaces a recorded cause.
    fn is_first_unrequested_exit(&self, index: usize, info: &ExitInfo) -> bool {
        let is_first = match &self.progress.cause {
            None => true,
            Some(cause) => info.at.is_some_and(|at| at < cause.at),
        };
        is_first && self.stop_of(index).is_none()
    }

    /// The run's new stop cause after the exit of one of the user's containers, if that exit is the cause.
    fn cause_from_exit(&self, now: Now, index: usize, info: &ExitInfo, killer: Option<Killer>) -> Option<StopCause> {
        let definition = self.definition(index);
        let died_with_namespace = killer.is_some() && self.stop_code() == Some(StopCode::NamespaceLost);
        if !definition.essential || !self.is_first_unrequested_exit(index, info) || died_with_namespace {
            return None;
        }
        let (stop_code, what) = if killer == Some(Killer::Kernel) {
            (StopCode::OutOfMemory, OUT_OF_MEMORY.to_owned())
        } else if let Some(code) = info.code
            && info.removed_by.is_none()
        {
            (StopCode::Exited, format!("exited with code {code}"))
        } else {
            let note = self.exit_note(info, killer).map(|note| note.to_string());
            (StopCode::Vanished, note.unwrap_or_else(|| "exited with an unknown code".to_owned()))
        };
        let reason = stop_code.because(format!("container {} {what}", definition.name));
        Some(StopCause { reason, at: info.at.unwrap_or(now.wall), exit_code: info.code })
    }

    /// The run's new stop cause after the exit of the pause container, if that exit is the cause.
    fn cause_from_pause_exit(
        &self,
        now: Now,
        index: usize,
        info: &ExitInfo,
        killer: Option<Killer>,
    ) -> Option<StopCause> {
        // When the owner of a PID namespace dies, the kernel kills the other processes before the owner's exit shows.
        // One of those exits may have been recorded as the cause by then.
        let killed_the_others = self.assignment.task.pid_mode == Some(PidMode::Task)
            && killer.is_some_and(|killer| killer != Killer::Agent)
            && self.progress.cause.as_ref().is_some_and(|cause| cause.exit_code == Some(KILLED));
        if !self.is_first_unrequested_exit(index, info) && !killed_the_others {
            return None;
        }
        let reason = StopCode::NamespaceLost.because("the pause container, which held the task's namespaces, has died");
        Some(StopCause { reason, at: info.at.unwrap_or(now.wall), exit_code: None })
    }
}
