//! Explains one run.

use std::time::Duration;

use super::phrases::{ago, and_waits, failures, suspect_container, wait, whole_seconds};
use super::{Explainer, Link, Node, drain, root};
use crate::engine::policy::{dependencies, drivers};
use crate::engine::state::{State, TrackedRun, Wait};
use crate::model::{Kind, WaitCode, Waiting};

pub(super) fn link<'a>(explainer: &Explainer<'a>, run: &'a TrackedRun) -> Link<'a> {
    let Explainer { state, now, .. } = *explainer;
    if let Some((ending, reason)) = run.report.ending.zip(run.stop_reason()) {
        let has_failed = reason.code.is_failure() && !run.has_succeeded();
        let container = if has_failed { suspect_container(run) } else { None };
        return Link::Root(format!("stopped {}: {}", ago(now, ending.at), reason.message), container);
    }
    if let Some(error) = &state.conditions().docker_error {
        return root(format!("waits for Docker, which cannot be reached: {error}"));
    }
    if let Some(reason) = run.stop_reason() {
        return Link::Root(format!("is stopping ({}){}", reason.message, and_waits(now, run)), suspect_container(run));
    }
    if let Some(link) = link_to_awaited(explainer, run) {
        return link;
    }

    match (last_failed_run(state, run), run.waiting()) {
        (Some(last), Some(Waiting { code: WaitCode::Backoff, until: Some(until), .. })) => {
            let rounded_up = whole_seconds(until.since(now.wall) + Duration::from_millis(999));
            Link::Root(format!("{} and restarts in {rounded_up}", failures(last)), suspect_container(last))
        }
        (Some(last), _) => {
            let words = format!("{} and is starting again{}", failures(last), and_waits(now, run));
            Link::Root(words, suspect_container(last))
        }
        (None, Some(waiting)) if run.is_serving() => root(wait(now, &waiting)),
        (None, Some(waiting)) => Link::Root(wait(now, &waiting), suspect_container(run)),
        (None, None) if run.report.status_unknown => root("cannot be seen just now, as Docker has not shown it"),
        (None, None) if !run.is_serving() => root("is starting"),
        (None, None) if run.kind() == Kind::Job => Link::Root("is running".to_owned(), suspect_container(run)),
        (None, None) => root("is running"),
    }
}

/// The failure that this run is a restart after, unless the run has recovered from it.
fn last_failed_run<'a>(state: &'a State, run: &TrackedRun) -> Option<&'a TrackedRun> {
    if run.is_one_off() || run.record.history.failures == 0 || run.is_serving() {
        return None;
    }
    state.runs().slot(run.name(), run.record.replica).newest(TrackedRun::has_failed)
}

/// Leads on to the workload, volume or run that the engine holds this run back for.
fn link_to_awaited<'a>(explainer: &Explainer<'a>, run: &'a TrackedRun) -> Option<Link<'a>> {
    let state = explainer.state;
    match run.wait.as_ref()? {
        Wait::Dependency { .. } | Wait::DaemonHeadStart { .. } => {
            let Wait::Dependency { name, .. } = explainer.dependencies.wait_of(run)? else { return None };
            Some(Link::Via("waits for", Node::Workload(state.workload(&name)?)))
        }
        Wait::VolumeNotPublished { volume, .. } => {
            Some(Link::Via("waits for", Node::Volume(state.volumes().get(volume)?)))
        }
        Wait::Predecessor => {
            let old = state.runs().slot(run.name(), run.record.replica).iter().find(|old| old.is_live())?;
            Some(Link::Via("waits to replace", Node::Run(old)))
        }
        Wait::StopsAfter(_) | Wait::UpgradeHeld(_) => Some(Link::Via("stops after", dependent(explainer, run)?)),
        _ => None,
    }
}

/// Something for whose sake a daemon or a service that is to stop is kept running.
fn dependent<'a>(explainer: &Explainer<'a>, run: &TrackedRun) -> Option<Node<'a>> {
    let state = explainer.state;
    let workload = state.workload_of(run)?;
    if !state.is_draining() && !workload.is_stopped() {
        return None;
    }
    let graph = dependencies::graph(state);
    let depends_on_it = |other: &&TrackedRun| {
        other.name() != run.name()
            && (dependencies::depends_directly_on(other, workload)
                || dependencies::all_needs_of(state, &graph, other).contains(run.name()))
    };
    let dependents = state.runs().live().filter(depends_on_it);
    if let Some(other) = dependents.max_by_key(|other| (other.is_leaving(), other.is_waiting())) {
        return Some(Node::Run(other));
    }
    if let Some(volume) = drivers::live_volumes_of(state, workload).next() {
        return Some(Node::Volume(volume));
    }
    // In a drain, every daemon outlives every task, even one that does not need it.
    match drain::link(explainer) {
        Link::Via(_, next) => Some(next),
        Link::Root(..) => None,
    }
}
