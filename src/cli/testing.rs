//! Statuses for the unit tests of the commands, taken from the API's golden responses.

use std::sync::Arc;

use crate::base::golden;
use crate::model::{Snapshot, TaskStatus};

/// A host on which the daemons `logs` and `proxy` and two replicas of the service `web` are ready. A third replica of
/// `web` was scaled down before it started.
pub fn ready_host() -> Snapshot {
    let snapshots = golden::read("api/responses/snapshot.jsonl");
    serde_json::from_str(snapshots.lines().nth(2).unwrap()).unwrap()
}

/// The tasks of [`ready_host`], in that order.
pub fn tasks() -> Vec<TaskStatus> {
    ready_host().tasks.into_iter().map(Arc::unwrap_or_clone).collect()
}
