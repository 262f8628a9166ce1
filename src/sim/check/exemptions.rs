//! Tracks the faults and requests that excuse the agent from a check.
//!
//! An exemption covers only the workload or the volume that was hit, and only for as long as the cause can act.
//! Exemptions that concern a single run are fields of [`Run`](super::observed::Run), and end with that run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use crate::model::RunId;
use crate::ports::csi::{NAME_MAX, Rpc};
use crate::ports::store::Write;
use crate::sim::fault::{Crash, DiskSpace, Fault};
use crate::sim::journal::{Entry, Transition};
use crate::spec::Name;

/// How long the agent may take to catch up after a fault. It covers a call that times out, the longest pause before
/// a retry, the next list of the containers, and a few restarts of the agent.
pub const RECOVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Exemptions {
    /// Faults of Docker or the disk, which delay the agent for every workload.
    outages: Periods,
    /// Faults in which the disk fails writes, so that an agent may be unable to start.
    disk_failures: Periods,
    /// The times in which Docker was frozen on a container, by its workload.
    freezes: BTreeMap<Name, Periods>,
    /// For each volume, the times from a failed call or a dead mount until the volume has next left the host.
    volume_failures: BTreeMap<Name, Periods>,
    rebooted_at: Option<Duration>,
    /// How many injected panics have yet to show as the failure of an actor, and when the last was injected.
    unseen_panics: u32,
    panicked_at: Duration,
    /// The workloads that the user has removed or pruned, until an apply that brings them back has been acknowledged.
    removed: BTreeSet<Name>,
    /// The store key of each run that was admitted while a workload was removed, with the name of that workload.
    admitted_without: BTreeSet<(String, Name)>,
}

/// Periods of time that may overlap. Only the end of the last matters.
#[derive(Default)]
struct Periods {
    open: u32,
    ended_at: Option<Duration>,
}

impl Periods {
    fn end(&mut self, now: Duration) {
        self.open = self.open.saturating_sub(1);
        self.ended_at = Some(now);
    }

    /// Whether a period is open, or has ended at `time` or later.
    fn reach(&self, time: Duration) -> bool {
        self.open > 0 || self.ended_at.is_some_and(|end| end >= time)
    }

    fn are_recent(&self, now: Duration) -> bool {
        self.reach(now.saturating_sub(RECOVERY))
    }
}

impl Exemptions {
    /// Whether the agent may have an outdated view of this workload, or may act on it long after deciding.
    pub fn may_lag(&self, workload: &Name, now: Duration) -> bool {
        self.outages.are_recent(now) || self.freezes.get(workload).is_some_and(|freezes| freezes.are_recent(now))
    }

    pub fn is_frozen(&self, workload: &str) -> bool {
        self.freezes.get(workload).is_some_and(|freezes| freezes.open > 0)
    }

    pub fn may_fail_to_start(&self, now: Duration) -> bool {
        self.disk_failures.are_recent(now)
    }

    /// Whether an injected panic can explain the failure of an actor. Each explains only one.
    pub fn may_panic(&self, now: Duration) -> bool {
        self.unseen_panics > 0 && now <= self.panicked_at + RECOVERY
    }

    pub fn has_rebooted_since(&self, time: Duration) -> bool {
        self.rebooted_at.is_some_and(|at| at >= time)
    }

    pub fn has_volume_failed_since(&self, volume: &str, time: Duration) -> bool {
        self.volume_failures.get(volume).is_some_and(|failures| failures.reach(time))
    }

    /// Whether the run was admitted while `needed` was removed. Such a run does not wait if `needed` comes back.
    pub fn was_admitted_without(&self, run: &RunId, needed: &Name) -> bool {
        self.admitted_without.contains(&(format!("run/{run}"), needed.clone()))
    }

    pub fn note_removed(&mut self, workload: Name) {
        self.removed.insert(workload);
    }

    pub fn note_applied(&mut self, workload: &Name) {
        self.removed.remove(workload);
    }

    pub fn follow(&mut self, now: Duration, entry: &Entry) {
        match entry {
            Entry::Fault(Fault::Crash(Crash::PanicBefore | Crash::PanicAfter)) => {
                self.unseen_panics += 1;
                self.panicked_at = now;
            }
            Entry::AgentFailed(_) if !self.may_fail_to_start(now) => self.note_panic(),
            // A panic of the engine also shows as `AgentFailed`, and is counted there.
            Entry::Message(message) if message.panicked && message.receiver.as_str() != "engine" => self.note_panic(),
            Entry::Fault(fault) => {
                self.outages.open += u32::from(is_outage(fault));
                self.disk_failures.open += u32::from(fails_writes(fault));
            }
            Entry::Healed(fault) => {
                if is_outage(fault) {
                    self.outages.end(now);
                }
                if fails_writes(fault) {
                    self.disk_failures.end(now);
                }
            }
            Entry::Happened(container, Transition::Frozen) => {
                self.freezes.entry(container.name().clone()).or_default().open += 1;
            }
            Entry::Happened(container, Transition::Thawed) => {
                self.freezes.entry(container.name().clone()).or_default().end(now);
            }
            Entry::Rebooted => self.rebooted_at = Some(now),
            Entry::Committed(writes, _) if !self.removed.is_empty() => self.note_admissions(writes),
            _ => self.follow_volumes(now, entry),
        }
    }

    fn note_panic(&mut self) {
        self.unseen_panics = self.unseen_panics.saturating_sub(1);
    }

    fn note_admissions(&mut self, writes: &[Write]) {
        for Write { key, json } in writes {
            if let Some(json) = json
                && key.starts_with("run/")
                && String::from_utf8_lossy(json).contains(ADMITTED)
            {
                self.admitted_without.extend(self.removed.iter().map(|name| (key.clone(), name.clone())));
            }
        }
    }

    fn follow_volumes(&mut self, now: Duration, entry: &Entry) {
        if let Entry::Asked(request) = entry
            && let Some(stack) = request.stack()
        {
            for volume in stack.volumes.keys() {
                self.volume_failures.entry(volume.clone()).or_default();
            }
        }
        for (volume, failures) in &mut self.volume_failures {
            match entry {
                Entry::MountDied(path) if is_path_of(path, volume) => failures.open = 1,
                Entry::CsiAnswered(call, outcome) if is_name_of(&call.name, volume.as_str()) => {
                    if outcome.is_err() {
                        failures.open = 1;
                    } else if failures.open > 0 && matches!(call.rpc, Rpc::Unstage | Rpc::Detach { .. }) {
                        failures.end(now);
                    }
                }
                _ => {}
            }
        }
    }
}

/// The part of a run's record which says that the run has been admitted.
pub const ADMITTED: &str = r#""admitted":true"#;

fn is_outage(fault: &Fault) -> bool {
    matches!(fault, Fault::DockerDown(_) | Fault::DockerHung(_) | Fault::DockerSlow(_) | Fault::Disk(..))
}

fn fails_writes(fault: &Fault) -> bool {
    matches!(fault, Fault::Disk(DiskSpace::None | DiskSpace::Unsure, _))
}

/// Whether `name` is what the agent calls `volume` towards its driver. A long name ends in a digest.
pub fn is_name_of(name: &str, volume: &str) -> bool {
    name.ends_with(&format!("-{volume}"))
        || (name.len() == NAME_MAX && volume.get(..80).is_some_and(|start| name.contains(start)))
}

/// Whether `path` is the staging folder or a target of `volume`.
pub fn is_path_of(path: &Path, volume: &Name) -> bool {
    path.iter().any(|part| part == volume.as_str())
}
