//! `store repair`: makes a store's records agree with the containers, each of which carries its assignment in a label.
//!
//! Records that can be read stand, unless a container shows that they are out of date. Whatever runs is adopted as it
//! is. A workload that is known only from exited containers comes back stopped, since nothing says that it was meant to
//! run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::restore::{LoadedState, RECORD_KINDS};
use super::state::{RunRecord, StopRequest, WorkloadRecord};
use crate::base::clock::Now;
use crate::model::{Assignment, BootId, DesiredState, Kind, RunId, StopCode};
use crate::ports::runtime::RecoveredContainer;
use crate::ports::store::{Record, Records, Write};
use crate::spec::Name;
use crate::task::lifecycle::Progress;

pub struct Repaired {
    /// The whole of the new store.
    pub writes: Vec<Write>,
    /// What was done, for the user. If there are none, nothing was wrong.
    pub notes: Vec<String>,
}

/// A run as its containers show it.
struct RecoveredRun<'a> {
    assignment: Assignment,
    containers: Vec<&'a RecoveredContainer>,
    /// Some of the definition's private values were in a container that does not exist.
    is_incomplete: bool,
}

impl<'a> RecoveredRun<'a> {
    fn of(containers: Vec<&'a RecoveredContainer>) -> RecoveredRun<'a> {
        let mut assignment = containers[0].assignment.clone();
        let values = containers.iter().flat_map(|container| container.values.clone()).collect();
        let is_incomplete = !Arc::make_mut(&mut assignment.task).put_back_private_values(&values);
        RecoveredRun { assignment, containers, is_incomplete }
    }

    fn is_running(&self) -> bool {
        self.containers.iter().any(|container| container.is_running)
    }
}

/// The workload and the replica of a run. A one-off has none.
fn slot_of(assignment: &Assignment) -> Option<(&Name, u32)> {
    assignment.workload_ref.as_ref().map(|workload| (&assignment.name, workload.replica))
}

pub fn repair(now: Now, boot: &BootId, records: &Records, containers: &[RecoveredContainer]) -> Repaired {
    let LoadedState { mut checkpoint, progress, volume_progress, unreadable } = LoadedState::read(records);
    // Without its progress, a one-off that has run would pass for one that has not.
    checkpoint.runs.retain(|id, run| run.assignment.kind != Kind::Task || !unreadable.contains_key(&Progress::key(id)));
    let mut repair = Repair {
        now,
        boot,
        stored_workloads: checkpoint.workloads.keys().cloned().collect(),
        checkpoint,
        progress,
        notes: unreadable.keys().map(|key| format!("record {key} cannot be read, and is left out")).collect(),
    };

    let mut by_run: BTreeMap<&RunId, Vec<&RecoveredContainer>> = BTreeMap::new();
    for container in containers {
        by_run.entry(&container.assignment.run).or_default().push(container);
    }
    let mut runs: Vec<_> = by_run.into_values().map(RecoveredRun::of).collect();
    // Each run takes its slot from those before it, so the one to keep comes last.
    runs.sort_by_key(|run| (run.is_running(), run.assignment.run.attempt, run.containers[0].created_at));
    for run in &runs {
        let id = &run.assignment.run;
        if !repair.progress.contains_key(id) || !repair.checkpoint.runs.contains_key(id) {
            repair.adopt(run);
        }
    }

    let mut repaired = repair.finish();
    repaired.writes.extend(volume_progress.iter().map(|(name, progress)| progress.put(name)));
    // The records that no decision rests on, such as events, are copied as they are.
    for (key, json) in records {
        if key.split_once('/').is_some_and(|(kind, _)| !RECORD_KINDS.contains(&kind)) {
            repaired.writes.push(Write { key: key.clone(), json: Some(json.clone()) });
        }
    }
    repaired
}

struct Repair<'a> {
    now: Now,
    boot: &'a BootId,
    /// The workloads whose records could be read.
    stored_workloads: BTreeSet<Name>,
    checkpoint: Checkpoint,
    progress: BTreeMap<RunId, Progress>,
    notes: Vec<String>,
}

fn superseded() -> DesiredState {
    DesiredState::Stop(StopCode::Replaced.because("another run took its place"))
}

impl Repair<'_> {
    /// Makes records for a run that the store does not have, or has only in part.
    fn adopt(&mut self, run: &RecoveredRun<'_>) {
        let assignment = &run.assignment;
        let is_running = run.is_running();
        let is_one_off = assignment.kind == Kind::Task;
        if is_running {
            self.stop_others_in_slot(assignment);
            // The host has taken work since the store was written, so a drain on record has been ended.
            if let Some(host) = &mut self.checkpoint.host {
                host.drain = None;
            }
        }
        if is_running || !self.stored_workloads.contains(&assignment.name) {
            self.rebuild_workload(run);
        }

        let desired = if is_running || is_one_off { DesiredState::Run } else { superseded() };
        let seq = self.checkpoint.runs.values().map(|run| run.seq + 1).max().unwrap_or_default();
        let mut record = RunRecord::new(self.now, Assignment { desired, ..assignment.clone() }, seq);
        record.admitted = true;
        record.created_at = run.containers[0].created_at;
        record.is_outcome_ignored = !is_running;
        if let Some(workload) = &assignment.workload_ref {
            record.replica = workload.replica;
            record.needed_daemons = workload.needs.clone();
        }
        self.checkpoint.runs.insert(assignment.run.clone(), Arc::new(record));

        // In a one-off, a container that does not exist may have run and been removed.
        let may_create = is_running && !is_one_off && !run.is_incomplete;
        let progress =
            Progress::from_recovered_containers(self.now, self.boot, assignment, &run.containers, may_create);
        self.progress.insert(assignment.run.clone(), progress);

        let Assignment { kind, name, run: id, .. } = assignment;
        let state = if is_running { "running" } else { "stopped" };
        self.notes.push(format!("adopted {kind} {name} ({}), which is {state}", id.task));
    }

    fn stop_others_in_slot(&mut self, assignment: &Assignment) {
        let Some(slot) = slot_of(assignment) else { return };
        for other in self.checkpoint.runs.values_mut() {
            if slot_of(&other.assignment) == Some(slot) && !other.assignment.desired.is_leaving() {
                Arc::make_mut(other).assignment.desired = superseded();
            }
        }
    }

    fn rebuild_workload(&mut self, run: &RecoveredRun<'_>) {
        let Some(mut workload) = WorkloadRecord::from_assignment(&run.assignment) else { return };
        let name = workload.name.clone();
        // The count is the one on record, or that of the highest replica which runs, whichever is more.
        if let Some(earlier) = self.checkpoint.workloads.get(&name)
            && (self.stored_workloads.contains(&name) || !earlier.is_stopped())
        {
            workload.desired.spec.set_count(earlier.count().max(workload.count()));
        }
        if !run.is_running() {
            workload.desired.stop = Some(StopRequest::default());
        }
        let lacks_a_volume = workload.spec().volumes().values().any(|name| !self.checkpoint.volumes.contains_key(name));
        workload.status.is_incomplete = run.is_incomplete || lacks_a_volume;
        self.checkpoint.workloads.insert(name, Arc::new(workload));
    }

    fn finish(mut self) -> Repaired {
        // The agent defines and starts its own daemons, whatever their records say.
        for workload in self.checkpoint.workloads.values().filter(|workload| !workload.is_system()) {
            let (label, stack) = (workload.label(), &workload.stack);
            if workload.status.is_incomplete {
                self.notes
                    .push(format!("{label} has lost some values, and is not restarted until you apply stack {stack}"));
            } else if workload.is_stopped() && !self.stored_workloads.contains(&workload.name) {
                self.notes.push(format!("{label} was not running, and stays stopped until you apply stack {stack}"));
            }
        }
        let mut writes = Checkpoint::default().writes_to(&self.checkpoint);
        for (id, progress) in &self.progress {
            if self.checkpoint.runs.contains_key(id) {
                writes.push(progress.put(id));
            }
        }
        Repaired { writes, notes: self.notes }
    }
}
