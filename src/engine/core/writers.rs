//! The one-writer rule. A daemon or a service of one task that writes to a host path or to a shared Docker volume is
//! taken to be that data's only server, unless it has `update: overlap`. Two databases on one folder destroy it.
//!
//! Such a *sole writer* never runs beside another task of its own, beside what it has replaced under a new name, or
//! beside a one-off that runs the same program on the same data. Other tasks may share the data: a backup must.

use super::{Core, MountFacts, TrackedRun, WorkloadRecord};
use crate::model::{Kind, WaitCode, Waiting};
use crate::spec::{Data, Name, Problem, Stack, Workload, Writes, second_writer};

impl WorkloadRecord {
    /// Whether it is a sole writer of whatever it writes. A CSI driver's mounts are how it serves other tasks.
    fn writes_alone(&self) -> bool {
        self.kind() != Kind::Job && self.spec.count() <= 1 && !self.spec.overlaps() && self.spec.driver().is_none()
    }
}

impl Core {
    pub fn learn_paths(&mut self, facts: &MountFacts) {
        for (path, is_special) in &facts.is_special {
            if *is_special {
                self.special_paths.insert(path.clone());
            } else {
                self.special_paths.remove(path);
            }
        }
    }

    fn writes<'a>(&self, spec: &'a Workload) -> Writes<'a> {
        Writes::of(spec.task(), spec.volumes(), &self.special_paths)
    }

    fn writes_of_run<'a>(&self, tracked: &'a TrackedRun) -> Writes<'a> {
        Writes::of(&tracked.run.assignment.task, &tracked.run.assignment.bindings(), &self.special_paths)
    }

    /// The data for whose sake `old` must exit before a task of the workload's present definition starts.
    pub(super) fn guarded_data<'a>(&self, applied: &'a WorkloadRecord, old: &TrackedRun) -> Option<Data<'a>> {
        let (new, old) = (self.writes(&applied.spec), self.writes_of_run(old));
        let data = new.shared_with(&old).or(new.first());
        // Two paths can be one folder, through a link or a mount, so it is enough that both write.
        data.filter(|_| applied.writes_alone() && old.first().is_some())
    }

    /// What a run that could otherwise start has to wait for: the exit of another writer of its data.
    pub(super) fn other_writer(&self, new: &TrackedRun) -> Option<Waiting> {
        let ours = self.writes_of_run(new);
        ours.first()?;
        let owner = |run: &TrackedRun| self.workloads.get(run.name()).filter(|_| run.kind() != Kind::Task);
        let own = owner(new);
        self.live().find_map(|old| {
            let theirs = || self.writes_of_run(old);
            let data = match (own, owner(old)) {
                (Some(own), Some(other)) if own.name == other.name => self.guarded_data(own, old),
                (Some(own), Some(other)) if exclude_each_other(own, other) => ours.shared_with(&theirs()),
                (Some(own), None) if own.writes_alone() => theirs().doubled_with(&ours),
                (None, Some(other)) if other.writes_alone() => ours.doubled_with(&theirs()),
                _ => None,
            }?;
            let fix = match owner(old) {
                Some(other) if !old.is_leaving() && other.hold.is_none() && other.name != *new.name() => {
                    format!("; `longshore remove {}/{}` ends it", other.kind(), other.name)
                }
                _ => String::new(),
            };
            Some(WaitCode::Volume.because(format!("waiting for {} to exit, as both write to {data}{fix}", old.label())))
        })
    }

    /// Whether something has taken over this workload's data, and so cannot start until it has gone.
    pub(super) fn has_successor(&self, applied: &WorkloadRecord) -> bool {
        self.workloads.values().any(|other| other.predecessors.contains(&applied.name) && !other.spec.overlaps())
    }

    /// Data that the workload can write only once a predecessor has exited.
    pub(super) fn data_taken_over<'a>(&self, applied: &'a WorkloadRecord) -> Option<Data<'a>> {
        let others = applied.predecessors.iter().filter_map(|name| self.workloads.get(name));
        let mut others = others.filter(|other| exclude_each_other(applied, other));
        others.find_map(|other| self.writes(&applied.spec).shared_with(&self.writes(&other.spec)))
    }

    /// The sole writers whose data `new` takes over: those that its stack has dropped, and those of its own family that
    /// come from elsewhere. What one stack lists side by side is meant to run side by side.
    pub(super) fn predecessors(&self, stack: &Stack, new: &WorkloadRecord) -> Vec<Name> {
        let (ours, before) = (self.writes(&new.spec), self.workloads.get(&new.name));
        if ours.first().is_none() || new.kind() == Kind::Job || new.spec.driver().is_some() {
            return Vec::new();
        }
        let is_listed = |name: &Name| stack.daemons.contains_key(name) || stack.services.contains_key(name);
        let is_predecessor = |other: &&WorkloadRecord| {
            if is_listed(&other.name) || !other.writes_alone() {
                return false;
            }
            let theirs = self.writes(&other.spec);
            let is_dropped = other.stack == new.stack && new.stack.as_str() != Stack::OF_ECS;
            let is_twin = other.spec.task().family == new.spec.task().family;
            let shared_before = before.is_some_and(|it| self.writes(&it.spec).shared_with(&theirs).is_some());
            let was_one = before.is_some_and(|it| it.predecessors.contains(&other.name));
            ours.shared_with(&theirs).is_some() && (was_one || (!shared_before && (is_dropped || is_twin)))
        };
        self.workloads.values().filter(is_predecessor).map(|other| other.name.clone()).collect()
    }

    /// Why the service cannot have the count that `new` gives it, if it cannot.
    pub(super) fn too_many_writers(&self, new: &WorkloadRecord) -> Option<Problem> {
        let old = self.workloads.get(&new.name).filter(|old| old.spec.count() == 1 || old.had_one_task)?;
        if !old.writes_alone() || new.spec.count() <= 1 || new.spec.overlaps() {
            return None;
        }
        let data = self.writes(&new.spec).shared_with(&self.writes(&old.spec))?;
        let opt_out = match new.stack.as_str() {
            Stack::OF_ECS => "tag the service or its task definition with longshore:update=overlap",
            _ => "add `update: overlap`",
        };
        let message = format!(
            "its one task writes to {data}, and a second could corrupt that; keep it at 1, make the mount readOnly, or \
             {opt_out} if its tasks can share the data"
        );
        Some(Problem::new("count", message))
    }

    /// Why a one-off that writes this may not run, if it may not.
    pub(super) fn doubled_writer(&self, one_off: &Writes<'_>) -> Option<String> {
        one_off.first()?;
        let mut runs =
            self.runs.values().filter(|run| run.kind() != Kind::Task && !run.has_ended() && !run.is_leaving());
        runs.find_map(|run| {
            let owner = self.workloads.get(run.name()).filter(|owner| owner.writes_alone())?;
            Some(second_writer(&owner.label(), one_off.doubled_with(&self.writes_of_run(run))?))
        })
    }
}

/// Whether the tasks of two workloads must not write the same data at once.
fn exclude_each_other(new: &WorkloadRecord, old: &WorkloadRecord) -> bool {
    let is_renamed = new.predecessors.contains(&old.name) || old.predecessors.contains(&new.name);
    let is_on_its_way_out = old.hold.is_some() && old.writes_alone() && new.writes_alone();
    (is_renamed && !new.spec.overlaps() && !old.spec.overlaps()) || is_on_its_way_out
}
