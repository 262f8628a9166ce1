//! The lines of `GET /updates`, which say only what has changed from one snapshot to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{HostStatus, Snapshot, TaskStatus, WorkloadStatus};
use crate::spec::Name;

/// What has changed since the line before. The first line has everything, and an empty line is a sign of life.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StatusUpdate {
    /// The host, with an empty list of workloads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostStatus>,
    /// The workloads, by their names on the host. One that has gone is null.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<Name, Option<WorkloadStatus>>,
    /// The rows of `ps --all`, by `ID/ATTEMPT`. One that has gone is null.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<String, Option<Arc<TaskStatus>>>,
}

impl StatusUpdate {
    pub fn between(old: Option<&Snapshot>, new: &Snapshot) -> StatusUpdate {
        let host = |snapshot: &Snapshot| HostStatus { workloads: Vec::new(), ..snapshot.host.clone() };
        let workloads = changes(old.map_or(&[], |old| &old.host.workloads), &new.host.workloads, |it| &it.name);
        let tasks = changes(old.map_or(&[], |old| &old.tasks), &new.tasks, |it| (&it.id, it.attempt));
        StatusUpdate {
            host: Some(host(new)).filter(|new| old.map(host).as_ref() != Some(new)),
            workloads: workloads.map(|(name, workload)| (name.clone(), workload)).collect(),
            tasks: tasks.map(|((id, attempt), task)| (format!("{id}/{attempt}"), task)).collect(),
        }
    }
}

/// Gives each item that is new or has changed, and the key of each that has gone.
fn changes<'a, K: Ord, T: PartialEq + Clone>(
    old: &'a [T],
    new: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = (K, Option<T>)> {
    let mut gone: BTreeMap<_, _> = old.iter().map(|item| (key(item), item)).collect();
    let mut changed = Vec::new();
    for item in new {
        if gone.remove(&key(item)) != Some(item) {
            changed.push((key(item), Some(item.clone())));
        }
    }
    changed.into_iter().chain(gone.into_keys().map(|key| (key, None)))
}
