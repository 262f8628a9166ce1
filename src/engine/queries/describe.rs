//! `describe`: all that the engine knows about a target. The API adds what only Docker and the event log know.

use super::status::{task_status, volume_status};
use super::why::why;
use crate::base::clock::Now;
use crate::engine::policy::selector::{self, Purpose};
use crate::engine::policy::workload_status;
use crate::engine::state::State;
use crate::model::{Description, RequestError, Selection};

pub fn describe(state: &State, now: Now, target: &str) -> Result<Description, RequestError> {
    let selection = match state.volumes().contains_key(target) {
        true => Selection::default(),
        false => selector::resolve(state, target, Purpose::Read)?,
    };
    let runs = state.runs().oldest_first(|run| run.is_in(&selection));
    let mut description =
        Description { why: why(state, now, Some(target), &Default::default())?, ..Description::default() };

    description.workloads = workload_status::all(state);
    description.workloads.retain(|status| selection.workloads.contains(&status.name));
    for (name, volume) in state.volumes() {
        if name.as_str() == target || runs.iter().any(|run| run.binding(name).is_some()) {
            description.volumes.push(volume_status(state, volume));
        }
    }
    for run in runs {
        description.tasks.push(task_status(state, run));
        for (index, container) in run.report.containers.iter().enumerate() {
            if run.is_live() && container.health.is_some() {
                description.checked.push((run.assignment().clone(), index));
            }
        }
    }
    Ok(description)
}
