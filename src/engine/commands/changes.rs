//! Explains an apply to the user: what it changes in each definition, and what that does to the tasks.

use serde_json::json;

use crate::base::text::listed;
use crate::engine::policy::{drivers, replacement, writers};
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::{Change, ChangeKind, Kind};
use crate::spec::{Workload, differences};

/// Fills in the details of a change that has led from `before` to `after`.
pub fn explain(before: &State, after: &State, change: &mut Change, shows_values: bool) {
    let name = &change.name;
    change.definition = after.workload(name).map(|new| new.desired.definition_count);
    if matches!(change.change, ChangeKind::Unchanged | ChangeKind::Left) {
        return;
    }
    if let Some((old, new)) = before.volumes().get(name).zip(after.volumes().get(name)) {
        change.diff = differences(&old.record.spec, &new.record.spec, shows_values);
    }
    let Some(new) = after.workload(name) else { return };
    if let Some(old) = before.workload(name) {
        change.diff = differences(&as_written(old.spec()), &as_written(new.spec()), shows_values);
    }

    let running: Vec<_> = before.runs().of_workload(name).filter(|run| run.is_staying()).collect();
    change.stops = running.iter().filter(|run| will_stop(new, run)).map(|run| run.id().task.clone()).collect();
    change.stops.sort();
    if new.kind() == Kind::Service
        && !new.is_being_removed()
        && let Some(old) = replacement::outdated_runs(after, new).first()
    {
        change.stops_first = replacement::why_stops_first(after, new, old).map(|why| why.to_string());
    }

    let mut effect = effect(after, new, running.len(), change.stops.len());
    if let Some(data) = writers::data_taken_over(after, new) {
        let why = replacement::StopsFirst::OneWriter(data.to_string());
        effect += &format!(", once {} has exited, as {why}", listed(&new.desired.predecessors));
        change.stops_first = Some(why.to_string());
    }
    change.effect = Some(effect);
}

fn will_stop(new: &WorkloadRecord, run: &TrackedRun) -> bool {
    let is_replaced = !new.is_current(run) && run.kind() != Kind::Job;
    new.is_being_removed() || run.record.replica >= new.count() || is_replaced
}

/// Says in a few words what happens to the workload, of whose `running` tasks so many are `stopped`.
fn effect(state: &State, new: &WorkloadRecord, running: usize, stopped: usize) -> String {
    if new.is_being_removed() {
        return "it is stopped, and forgotten".to_owned();
    }
    if new.kind() == Kind::Job {
        let effect = match new.status.is_stable {
            true => "it does not run again",
            false => "it runs, before the new version of whatever needs it starts",
        };
        return effect.to_owned();
    }
    if let Some(old) = replacement::outdated_runs(state, new).first() {
        return effect_of_rollout(state, new, old);
    }
    let started = (new.count() as usize + stopped).saturating_sub(running);
    if drivers::is_idle(state, new) {
        "it starts when something needs it".to_owned()
    } else if started > 0 {
        format!("{started} to start")
    } else if stopped > 0 {
        format!("{stopped} to stop")
    } else {
        "nothing restarts".to_owned()
    }
}

fn effect_of_rollout(state: &State, new: &WorkloadRecord, old: &TrackedRun) -> String {
    if new.kind() == Kind::Daemon {
        let order = if new.spec().overlaps() { "the new one starts first" } else { "the old one stops first" };
        return format!("it restarts: {order}");
    }
    if let Some(why) = replacement::why_stops_first(state, new, old) {
        return format!("it restarts: each old task stops first, as {why}");
    }
    let limits = new.spec().deployment_limits();
    let least = limits.min_healthy(new.count());
    let most = new.count() as usize + limits.surge(new.count());
    format!("it restarts a step at a time, with at least {least} healthy and at most {most} running")
}

/// The definition as JSON, with each field where a stack file has it.
fn as_written(spec: &Workload) -> serde_json::Value {
    let mut fields = match spec {
        Workload::Daemon(daemon) => json!(daemon),
        Workload::Service(service) => json!(service),
        Workload::Job(job) => json!(job),
    };
    if let Some(fields) = fields.as_object_mut()
        && let Some(serde_json::Value::Object(limits)) = fields.remove("bounds")
    {
        fields.extend(limits);
    }
    fields
}
