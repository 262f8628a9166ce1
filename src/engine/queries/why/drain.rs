//! Explains a drain.

use super::{Explainer, Link, Node, root};
use crate::engine::policy::drain;
use crate::engine::state::State;
use crate::model::DrainState;

pub(super) fn link<'a>(explainer: &Explainer<'a>) -> Link<'a> {
    let progress = drain::status(explainer.state, explainer.now).map(|status| status.state);
    match (progress, awaited(explainer.state)) {
        (Some(DrainState::Draining), Some(next)) => Link::Via("waits for", next),
        (Some(DrainState::Stuck), Some(next)) => Link::Via("is stuck on", next),
        (Some(DrainState::Drained), _) => root("is over, and the host takes no work until `longshore resume`"),
        _ => root("is about to end"),
    }
}

/// What the drain waits for now: the task that may take longest, or else a volume, or else a daemon.
fn awaited(state: &State) -> Option<Node<'_>> {
    let mut stopping = state.runs().live().filter(|run| run.is_leaving());
    let tasks = stopping.clone().filter(|run| !run.is_daemon());
    if let Some(task) = tasks.max_by_key(|task| task.waiting().map(|waiting| waiting.until)) {
        return Some(Node::Run(task));
    }
    if let Some(volume) = state.volumes().values().find(|volume| volume.is_live()) {
        return Some(Node::Volume(volume));
    }
    stopping.next().map(Node::Run)
}
