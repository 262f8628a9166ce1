//! Which of a workload's images and files a release fixes, and which stay live.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;

use crate::engine::state::{State, WorkloadRecord};
use crate::spec::{DataLocation, Pins, PullPolicy, SecretRef, TaskDefinition, Workload, WritableMounts};

/// The host paths that any of these workloads mounts writable.
pub fn writable_paths<'a>(state: &State, specs: impl Iterator<Item = &'a Workload>) -> Vec<String> {
    let mut paths = Vec::new();
    for spec in specs {
        for data in WritableMounts::of(spec.task(), spec.volumes(), state.special_paths()).all() {
            if let DataLocation::Path(path) = data {
                paths.push(path.to_owned());
            }
        }
    }
    paths
}

/// Picks the task's own pins from those that are `available`. A file that some task can write stays live, since its
/// reader is meant to see what is written.
pub fn select(task: &TaskDefinition, available: &Pins, writable_paths: &[String]) -> Pins {
    let mut pins = Pins::default();
    for image in task.images() {
        pins.images.extend(available.images.get(image).map(|pinned| (image.clone(), pinned.clone())));
    }
    for (path, sha256) in task.read_only_files() {
        if let Some(file) = available.files.get(path)
            && file.sha256 == *sha256
            && !writable_paths.iter().any(|written| Path::new(path).starts_with(written))
        {
            pins.files.insert(path.clone(), file.clone());
        }
    }
    for (_, sha256) in task.local_environment_files() {
        pins.environment_files.extend(available.environment_files.get(sha256).cloned());
    }
    pins
}

/// Whether the workload's tasks have these images and files. A task can have another image than the workload has
/// pinned, if it was started before there were pins or has the pull policy `always`.
pub fn runs_with(state: &State, workload: &WorkloadRecord, pins: &Pins) -> bool {
    let tasks = state.runs().of_workload(&workload.name).filter(|run| run.is_staying() && workload.is_current(run));
    let mut containers = tasks.flat_map(|run| &run.report.containers);
    workload.status.pins.agrees_with(pins)
        && containers.all(|container| match (&container.image_id, pins.images.get(&container.image)) {
            (Some(id), Some(pinned)) => *id == pinned.id,
            _ => true,
        })
}

/// What the workload's tasks use that a rollback does not bring back, apart from volumes. A secret is listed only after
/// an automatic rollback, and only if it has changed.
pub fn live_inputs(state: &State, workload: &WorkloadRecord) -> Vec<String> {
    let (spec, pins) = (workload.spec(), &workload.status.pins);
    let task = spec.task();
    let is_live = |path: &&String| !pins.files.contains_key(*path) && !state.special_paths().contains(*path);
    let mut live: Vec<_> = task.host_paths().filter(is_live).cloned().collect();
    for (path, sha256) in task.local_environment_files() {
        if !pins.environment_files.contains(sha256) {
            live.push(path.clone());
        }
    }
    for container in &task.containers {
        let image = &container.image;
        let policy = container.pull_policy.unwrap_or(state.host_info().pull_policy);
        if policy == PullPolicy::Always && !image.is_builtin() && !image.is_pinned() {
            live.push(format!("image {image} (pulled always)"));
        }
    }
    live.extend(secrets_not_rolled_back(state, workload).iter().map(|secret| format!("secret {secret}")));
    live.into_iter().unique().collect()
}

/// The secrets of a rolled-back workload for which its failed task or its newest one has got another value than the
/// restored definition had worked with.
pub fn secrets_not_rolled_back(state: &State, workload: &WorkloadRecord) -> BTreeSet<SecretRef> {
    let Some(rollback) = &workload.status.rollback else { return BTreeSet::new() };
    let Some(before) = state.released_secrets(workload) else { return BTreeSet::new() };
    let failed = rollback.run.as_ref().and_then(|id| state.runs().get(id));
    let with_secrets = state.runs().of_workload(&workload.name).filter(|run| !run.report.secrets.is_empty());
    let newest = with_secrets.max_by_key(|run| run.record.seq);
    failed.into_iter().chain(newest).flat_map(|run| before.differing_from(&run.report.secrets)).collect()
}
