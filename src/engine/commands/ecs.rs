//! The commands that only the ECS API sends: tags, scale-in protection, and the end of a deployment.

use std::time::Duration;

use crate::base::clock::Now;
use crate::engine::controllers;
use crate::engine::state::State;
use crate::model::{Annotation, RequestError, RunId};
use crate::spec::Name;

pub fn annotate(state: &mut State, annotation: Annotation) -> Result<(), RequestError> {
    match annotation {
        Annotation::OfWorkload(name, value) => state.update_workload(&name, |it| it.desired.annotation = Some(value)),
        Annotation::OfRun(id, metadata) => state.set_ecs_metadata(&id, metadata),
    }
    Ok(())
}

/// Keeps these runs from being scaled away or replaced for so long. Without a period, it ends their protection.
pub fn protect(state: &mut State, now: Now, runs: &[RunId], period: Option<Duration>) -> Result<(), RequestError> {
    for id in runs {
        state.set_protection(id, period.map(|period| now.at + period));
    }
    Ok(())
}

/// Ends the workload's rollout as if it had failed, and goes back to its last stable definition.
pub fn abort_rollout(state: &mut State, now: Now, name: &Name) -> Result<(), RequestError> {
    match state.workloads().get(name).cloned() {
        Some(workload) if controllers::abort_rollout(state, now, &workload) => Ok(()),
        _ => Err(RequestError::InUse(format!("{name} has no rollout under way that could be rolled back"))),
    }
}
