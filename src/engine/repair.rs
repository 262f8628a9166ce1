//! `store repair`: makes a store's records agree with the containers, which each carry the order that made them.
//!
//! Records that can be read stand, unless a container shows that they are out of date. Whatever runs is adopted as it
//! is. What is known only from containers that have exited comes back stopped: nothing says that it was meant to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, KINDS, LoadedState};
use super::core::{RunRecord, StopRequest, WorkloadRecord};
use crate::base::clock::Now;
use crate::model::{Assignment, BootId, DesiredState, Kind, RunId, StopCode};
use crate::ports::runtime::RecoveredContainer;
use crate::ports::store::{Record, Records, Write};
use crate::spec::Name;
use crate::task::lifecycle::Progress;

pub struct Repaired {
    /// The whole of the new store.
    pub writes: Vec<Write>,
    /// What was done. Nothing was wrong if there are none.
    pub notes: Vec<String>,
}

/// A run as its containers show it.
struct Found<'a> {
    assignment: Assignment,
    containers: Vec<&'a RecoveredContainer>,
    /// Some of its definition's private values were in a container that does not exist.
    is_incomplete: bool,
}

impl<'a> Found<'a> {
    fn of(containers: Vec<&'a RecoveredContainer>) -> Found<'a> {
        let mut assignment = containers[0].assignment.clone();
        let values = containers.iter().flat_map(|container| container.values.clone()).collect();
        let is_incomplete = !Arc::make_mut(&mut assignment.task).put_back_private_values(&values);
        Found { assignment, containers, is_incomplete }
    }

    fn is_running(&self) -> bool {
        self.containers.iter().any(|container| container.is_running)
    }
}

/// A daemon's or a replica's place.
fn slot(assignment: &Assignment) -> Option<(&Name, u32)> {
    assignment.workload_ref.as_ref().map(|workload_ref| (&assignment.name, workload_ref.replica))
}

pub fn repair(now: Now, boot: &BootId, records: &Records, recovered_containers: &[RecoveredContainer]) -> Repaired {
    let LoadedState { ledger, progress, volume_progress, unreadable } = LoadedState::of(records);
    let notes = unreadable.keys().map(|key| format!("record {key} cannot be read, and is left out")).collect();
    let mut repair = Repair { now, boot, ledger, progress, notes };
    // Without its progress, a one-off that has run would pass for one that has not.
    repair
        .ledger
        .runs
        .retain(|id, run| run.assignment.kind != Kind::Task || !unreadable.contains_key(&Progress::key(id)));

    let mut by_run: BTreeMap<&RunId, Vec<&RecoveredContainer>> = BTreeMap::new();
    recovered_containers
        .iter()
        .for_each(|recovered| by_run.entry(&recovered.assignment.run).or_default().push(recovered));
    let mut found: Vec<_> = by_run.into_values().map(Found::of).collect();
    // Each run takes its slot from those before it, so the one to keep comes last.
    found.sort_by_key(|run| (run.is_running(), run.assignment.run.attempt, run.containers[0].created_at));
    let known: Vec<_> = repair.ledger.workloads.keys().cloned().collect();
    for run in &found {
        if !repair.progress.contains_key(&run.assignment.run) || !repair.ledger.runs.contains_key(&run.assignment.run) {
            repair.adopt(run, known.contains(&run.assignment.name));
        }
    }
    let mut repaired = repair.finish(&known);
    repaired.writes.extend(volume_progress.iter().map(|(name, progress)| progress.put(name)));
    let others = records.iter().filter(|(key, _)| key.split_once('/').is_some_and(|(kind, _)| !KINDS.contains(&kind)));
    repaired.writes.extend(others.map(|(key, json)| Write { key: key.clone(), json: Some(json.clone()) }));
    repaired
}

struct Repair<'a> {
    now: Now,
    boot: &'a BootId,
    ledger: Checkpoint,
    progress: BTreeMap<RunId, Progress>,
    notes: Vec<String>,
}

impl Repair<'_> {
    fn adopt(&mut self, found: &Found<'_>, workload_is_known: bool) {
        let (assignment, is_running) = (&found.assignment, found.is_running());
        let superseded = DesiredState::Stop(StopCode::Replaced.because("another run took its place"));
        let desired = if is_running || assignment.kind == Kind::Task { DesiredState::Run } else { superseded.clone() };
        if is_running {
            let rivals = self
                .ledger
                .runs
                .values_mut()
                .filter(|run| slot(&run.assignment).is_some_and(|s| Some(s) == slot(assignment)));
            rivals
                .filter(|run| !run.assignment.desired.is_leaving())
                .for_each(|run| run.assignment.desired = superseded.clone());
            // The host has taken work since, so the drain on record was ended.
            self.ledger.host.iter_mut().for_each(|host| host.drain = None);
        }
        if is_running || !workload_is_known {
            self.rebuild_workload(found, workload_is_known);
        }

        let seq = self.ledger.runs.values().map(|run| run.seq + 1).max().unwrap_or_default();
        let (replica, needs) = assignment
            .workload_ref
            .as_ref()
            .map(|workload_ref| (workload_ref.replica, workload_ref.needs.clone()))
            .unwrap_or_default();
        let run = RunRecord { needs, ..RunRecord::new(self.now, Assignment { desired, ..assignment.clone() }, seq) };
        let created_at = found.containers[0].created_at;
        self.ledger.runs.insert(
            assignment.run.clone(),
            RunRecord { replica, admitted: true, created_at, forgiven: !is_running, ..run },
        );
        // In a one-off, a container that does not exist may have run and been removed.
        let may_create = is_running && assignment.kind != Kind::Task && !found.is_incomplete;
        self.progress.insert(
            assignment.run.clone(),
            Progress::found(self.now, self.boot, assignment, &found.containers, may_create),
        );
        let state = if is_running { "running" } else { "stopped" };
        self.notes.push(format!(
            "adopted {} {} ({}), which is {state}",
            assignment.kind, assignment.name, assignment.run.task
        ));
    }

    fn rebuild_workload(&mut self, found: &Found<'_>, is_known: bool) {
        let (Some(mut applied), Some((name, replica))) =
            (WorkloadRecord::behind(&found.assignment), slot(&found.assignment))
        else {
            return;
        };
        let earlier = self.ledger.workloads.get(name).filter(|earlier| is_known || earlier.hold.is_none());
        applied.spec.set_count(earlier.map_or(0, |earlier| earlier.spec.count()).max(replica + 1));
        applied.hold = (!found.is_running()).then(StopRequest::default);
        applied.is_incomplete =
            found.is_incomplete || applied.spec.volumes().values().any(|it| !self.ledger.volumes.contains_key(it));
        self.ledger.workloads.insert(name.clone(), applied);
    }

    fn finish(mut self, known: &[Name]) -> Repaired {
        for applied in self.ledger.workloads.values() {
            let (kind, name, stack) = (applied.kind(), &applied.name, &applied.stack);
            if applied.is_incomplete {
                self.notes.push(format!(
                    "{kind} {name} has lost some values, and is not restarted until you apply stack {stack}"
                ));
            } else if applied.hold.is_some() && !known.contains(name) {
                self.notes
                    .push(format!("{kind} {name} was not running, and stays stopped until you apply stack {stack}"));
            }
        }
        let progress = self.progress.values().filter(|progress| self.ledger.runs.contains_key(&progress.run));
        let writes =
            Checkpoint::default().writes_to(&self.ledger).into_iter().chain(progress.map(|each| each.put(&each.run)));
        Repaired { writes: writes.collect(), notes: self.notes }
    }
}
