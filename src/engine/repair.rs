//! `store repair`: makes a store's records agree with the containers, which each carry the order that made them.
//!
//! Records that can be read stand, unless a container shows that they are out of date. Whatever runs is adopted as it
//! is. What is known only from containers that have exited comes back stopped: nothing says that it was meant to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checkpoint::{Contents, KINDS, Ledger};
use super::core::{Applied, Hold, Run};
use crate::base::clock::Now;
use crate::model::{BootId, Kind, Order, RunId, StopCode, Want};
use crate::ports::runtime::Remnant;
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
    order: Order,
    containers: Vec<&'a Remnant>,
    /// Some of its definition's private values were in a container that does not exist.
    is_incomplete: bool,
}

impl<'a> Found<'a> {
    fn of(containers: Vec<&'a Remnant>) -> Found<'a> {
        let mut order = containers[0].order.clone();
        let values = containers.iter().flat_map(|container| container.values.clone()).collect();
        let is_incomplete = !Arc::make_mut(&mut order.task).put_back_private_values(&values);
        Found { order, containers, is_incomplete }
    }

    fn is_running(&self) -> bool {
        self.containers.iter().any(|container| container.is_running)
    }
}

/// A daemon's or a replica's place.
fn slot(order: &Order) -> Option<(&Name, u32)> {
    order.origin.as_ref().map(|origin| (&order.name, origin.replica))
}

pub fn repair(now: Now, boot: &BootId, records: &Records, remnants: &[Remnant]) -> Repaired {
    let Contents { ledger, progress, volume_progress, unreadable } = Contents::of(records);
    let notes = unreadable.keys().map(|key| format!("record {key} cannot be read, and is left out")).collect();
    let mut repair = Repair { now, boot, ledger, progress, notes };
    // Without its progress, a one-off that has run would pass for one that has not.
    repair.ledger.runs.retain(|id, run| run.order.kind != Kind::Task || !unreadable.contains_key(&Progress::key(id)));

    let mut by_run: BTreeMap<&RunId, Vec<&Remnant>> = BTreeMap::new();
    remnants.iter().for_each(|remnant| by_run.entry(&remnant.order.run).or_default().push(remnant));
    let mut found: Vec<_> = by_run.into_values().map(Found::of).collect();
    // Each run takes its slot from those before it, so the one to keep comes last.
    found.sort_by_key(|run| (run.is_running(), run.order.run.attempt, run.containers[0].created_at));
    let known: Vec<_> = repair.ledger.workloads.keys().cloned().collect();
    for run in &found {
        if !repair.progress.contains_key(&run.order.run) || !repair.ledger.runs.contains_key(&run.order.run) {
            repair.adopt(run, known.contains(&run.order.name));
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
    ledger: Ledger,
    progress: BTreeMap<RunId, Progress>,
    notes: Vec<String>,
}

impl Repair<'_> {
    fn adopt(&mut self, found: &Found<'_>, workload_is_known: bool) {
        let (order, is_running) = (&found.order, found.is_running());
        let superseded = Want::Stop(StopCode::Replaced.because("another run took its place"));
        let want = if is_running || order.kind == Kind::Task { Want::Run } else { superseded.clone() };
        if is_running {
            let rivals =
                self.ledger.runs.values_mut().filter(|run| slot(&run.order).is_some_and(|s| Some(s) == slot(order)));
            rivals.filter(|run| !run.order.want.is_leaving()).for_each(|run| run.order.want = superseded.clone());
            // The host has taken work since, so the drain on record was ended.
            self.ledger.host.iter_mut().for_each(|host| host.drain = None);
        }
        if is_running || !workload_is_known {
            self.rebuild_workload(found, workload_is_known);
        }

        let seq = self.ledger.runs.values().map(|run| run.seq + 1).max().unwrap_or_default();
        let (replica, needs) =
            order.origin.as_ref().map(|origin| (origin.replica, origin.needs.clone())).unwrap_or_default();
        let run = Run { needs, ..Run::new(self.now, Order { want, ..order.clone() }, seq) };
        let created_at = found.containers[0].created_at;
        self.ledger
            .runs
            .insert(order.run.clone(), Run { replica, admitted: true, created_at, forgiven: !is_running, ..run });
        // In a one-off, a container that does not exist may have run and been removed.
        let may_create = is_running && order.kind != Kind::Task && !found.is_incomplete;
        self.progress
            .insert(order.run.clone(), Progress::found(self.now, self.boot, order, &found.containers, may_create));
        let state = if is_running { "running" } else { "stopped" };
        self.notes.push(format!("adopted {} {} ({}), which is {state}", order.kind, order.name, order.run.task));
    }

    fn rebuild_workload(&mut self, found: &Found<'_>, is_known: bool) {
        let (Some(mut applied), Some((name, replica))) = (Applied::behind(&found.order), slot(&found.order)) else {
            return;
        };
        let earlier = self.ledger.workloads.get(name).filter(|earlier| is_known || earlier.hold.is_none());
        applied.spec.set_count(earlier.map_or(0, |earlier| earlier.spec.count()).max(replica + 1));
        applied.hold = (!found.is_running()).then(Hold::default);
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
            Ledger::default().writes_to(&self.ledger).into_iter().chain(progress.map(|each| each.put(&each.run)));
        Repaired { writes: writes.collect(), notes: self.notes }
    }
}
