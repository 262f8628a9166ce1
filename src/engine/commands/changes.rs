//! Explains an apply to the user: what it changes in each definition, and what that does to the tasks.

use crate::base::text::listed;
use crate::engine::policy::{drivers, pins, replacement, writers};
use crate::engine::state::{RequestFacts, State, TrackedRun, WorkloadRecord};
use crate::model::{ApplySource, Change, ChangeKind, Kind};
use crate::spec::{StoredFile, differences, workload_differences};

/// Fills in the details of a change that has led from `before` to `after`.
pub fn explain(before: &State, after: &State, change: &mut Change, shows_values: bool) {
    let name = &change.name;
    change.stack = after.workload(name).map(|new| new.stack.clone());
    change.definition = after.workload(name).map(|new| new.desired.definition_count);
    if matches!(change.change, ChangeKind::Unchanged | ChangeKind::Left) {
        return;
    }
    if let Some((old, new)) = before.volumes().get(name).zip(after.volumes().get(name)) {
        change.diff = differences(&old.record.spec, &new.record.spec, shows_values);
    }
    let Some(new) = after.workload(name) else { return };
    if let Some(old) = before.workload(name) {
        change.diff =
            workload_differences(Some((old.spec(), &old.status.pins)), (new.spec(), &new.status.pins), shows_values);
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
    let is_unwanted = run.record.replica >= new.count() || !new.is_current(run);
    new.is_being_removed() || (is_unwanted && run.kind() != Kind::Job)
}

/// Says in a few words what happens to the workload, of whose `running` tasks so many are `stopped`.
fn effect(state: &State, new: &WorkloadRecord, running: usize, stopped: usize) -> String {
    if new.is_being_removed() {
        return "it is stopped, and forgotten".to_owned();
    }
    if new.is_stopped() {
        return "it stays stopped".to_owned();
    }
    if new.is_scheduled() {
        return "it runs at its next due time".to_owned();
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

/// Says where a change falls short of what a release promises.
pub fn notes_on_pins(state: &State, change: &Change, source: &ApplySource, facts: &RequestFacts) -> Vec<String> {
    let Some(workload) = state.workload(&change.name) else { return Vec::new() };
    let (label, task) = (workload.label(), workload.spec().task());
    let mut notes = Vec::new();
    match (source, change.change) {
        (_, ChangeKind::Left | ChangeKind::Pruned) => {}
        (ApplySource::Rollback(_), _) => {
            let live = pins::live_inputs(state, workload);
            if !live.is_empty() {
                notes.push(format!("note: {label} also uses {}, which a rollback does not restore", listed(live)));
            }
        }
        (_, ChangeKind::Created | ChangeKind::Changed) => {
            for (path, _) in task.read_only_files().filter(|(path, _)| !workload.status.pins.files.contains_key(*path))
            {
                let why = match facts.pins.files.contains_key(path) {
                    true => "a task mounts it writable".to_owned(),
                    false => format!("it is over {} MiB, or is not this agent's to copy", StoredFile::BYTES_MAX >> 20),
                };
                notes.push(format!("note: {label} mounts {path} live, as {why}; a rollback does not restore it"));
            }
        }
        _ => {
            for image in task.images().filter(|image| facts.unknown_images.contains(image)) {
                notes.push(format!(
                    "note: Docker does not answer, so {label} keeps its image even if {image} has moved"
                ));
            }
        }
    }
    notes
}
