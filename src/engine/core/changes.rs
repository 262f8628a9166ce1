//! Says what an apply changes in each definition, and what that does to its tasks.

use serde_json::json;

use super::{Core, TrackedRun, WorkloadRecord};
use crate::base::text::listed;
use crate::model::{Change, ChangeKind, Kind};
use crate::spec::{Workload, differences};

impl Core {
    /// Fills in the change, which has led from this core to `after`.
    pub(super) fn explain(&self, after: &Core, change: &mut Change, shows_values: bool) {
        let name = &change.name;
        change.definition = after.workloads.get(name).map(|new| new.definition);
        if matches!(change.change, ChangeKind::Unchanged | ChangeKind::Left) {
            return;
        }
        if let Some((old, new)) = self.volumes.get(name).zip(after.volumes.get(name)) {
            change.diff = differences(&old.record.spec, &new.record.spec, shows_values);
        }
        let Some(new) = after.workloads.get(name) else { return };
        let (mut running, mut stops) = (0, Vec::new());
        if let Some(old) = self.workloads.get(name) {
            change.diff = differences(&as_written(&old.spec), &as_written(&new.spec), shows_values);
            let own = self.live().filter(|run| run.kind() != Kind::Task && run.name() == name && !run.is_leaving());
            let goes = |run: &&TrackedRun| {
                let is_outdated = !new.matches(&run.run) && run.kind() != Kind::Job;
                new.is_being_removed() || run.run.replica >= new.spec.count() || is_outdated
            };
            (running, stops) = (own.clone().count(), own.filter(goes).map(|run| run.id().task.clone()).collect());
            let outdated =
                after.outdated(new).next().filter(|_| new.kind() == Kind::Service && !new.is_being_removed());
            change.stops_first = outdated.and_then(|old| after.stops_first(new, old));
        }
        let mut effect = after.effect(new, running, stops.len());
        if let Some(data) = after.data_taken_over(new) {
            let why = format!("only one can write to {data}");
            effect += &format!(", once {} has exited, as {why}", listed(&new.predecessors));
            change.stops_first = Some(why);
        }
        (change.effect, change.stops) = (Some(effect), stops);
    }

    fn effect(&self, new: &WorkloadRecord, running: usize, stopped: usize) -> String {
        let (count, bounds) = (new.spec.count(), new.spec.bounds());
        let started = (count as usize + stopped).saturating_sub(running);
        match (new.kind(), (running > 0).then(|| self.outdated(new).next()).flatten()) {
            _ if new.is_being_removed() => "it is stopped, and forgotten".to_owned(),
            (Kind::Job, _) if new.is_stable => "it does not run again".to_owned(),
            (Kind::Job, _) => "it runs, before the new version of whatever needs it starts".to_owned(),
            (Kind::Daemon, Some(_)) if new.spec.overlaps() => "it restarts: the new one starts first".to_owned(),
            (Kind::Daemon, Some(_)) => "it restarts: the old one stops first".to_owned(),
            (_, Some(old)) => match self.stops_first(new, old) {
                Some(why) => format!("it restarts: each old task stops first, as {why}"),
                None => format!(
                    "it restarts a step at a time, with at least {} healthy and at most {} running",
                    bounds.least(count),
                    count as usize + bounds.surge(count)
                ),
            },
            (_, None) if self.is_dormant(new) => "it starts when something needs it".to_owned(),
            (_, None) if started > 0 => format!("{started} to start"),
            (_, None) if stopped > 0 => format!("{stopped} to stop"),
            (_, None) => "nothing restarts".to_owned(),
        }
    }
}

/// With the fields where a stack file has them.
fn as_written(spec: &Workload) -> serde_json::Value {
    let mut fields = match spec {
        Workload::Daemon(daemon) => json!(daemon),
        Workload::Service(service) => json!(service),
        Workload::Job(job) => json!(job),
    };
    if let Some(fields) = fields.as_object_mut() {
        let bounds = fields.remove("bounds").and_then(|bounds| bounds.as_object().cloned());
        fields.extend(bounds.unwrap_or_default());
    }
    fields
}
