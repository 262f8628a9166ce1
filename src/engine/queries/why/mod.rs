//! `why`: says where something stands, and follows what it waits for down to the root cause.
//!
//! An explanation is one sentence along a chain, as in "web waits for daemon logs, which exited 1 twice and restarts in
//! 4s". Each [`Node`] of the chain gives one [`Link`], which either ends the sentence or leads to the next node.

mod drain;
mod phrases;
mod run;
mod secrets;
mod workload;

use super::ports;
use crate::base::clock::Now;
use crate::engine::policy::dependencies::DependencyStatus;
use crate::engine::policy::selector::{self, Purpose};
use crate::engine::policy::{drivers, schedule, volumes, workload_status};
use crate::engine::state::{State, TrackedRun, TrackedVolume, WorkloadRecord};
use crate::model::{Explanation, JobOutcome, RequestError, RuntimeId, Selection, WorkloadState};
use crate::ports::secrets::{ChangedSecrets, SecretHashes};
use crate::spec::Name;

/// No real chain is this long, so a chain that reaches it is a circle and is cut off.
const CHAIN_LENGTH_MAX: usize = 32;

#[derive(Clone, Copy)]
enum Node<'a> {
    Drain,
    /// The store, with what is wrong with it.
    Store(&'a str),
    /// Docker, with why it cannot be reached.
    Docker(&'a str),
    Workload(&'a WorkloadRecord),
    Run(&'a TrackedRun),
    Volume(&'a TrackedVolume),
}

impl Node<'_> {
    /// The daemon, service or job that the node is, or is a run of.
    fn workload(self) -> Option<Name> {
        match self {
            Node::Workload(workload) => Some(workload.name.clone()),
            Node::Run(run) if !run.is_one_off() => Some(run.name().clone()),
            _ => None,
        }
    }

    fn label(self) -> String {
        match self {
            Node::Drain => "the drain".to_owned(),
            Node::Store(_) => "the store".to_owned(),
            Node::Docker(_) => "Docker".to_owned(),
            Node::Workload(daemon) if daemon.spec().driver().is_some() => format!("driver {}", daemon.name),
            Node::Workload(workload) => workload.label().to_string(),
            Node::Run(run) => run.label().to_string(),
            Node::Volume(volume) => volume.label().to_string(),
        }
    }
}

/// The words that follow a node's name.
enum Link<'a> {
    /// The root cause, with the container whose last output bears on it.
    Root(String, Option<RuntimeId>),
    /// The name of the next node follows these words.
    Via(&'static str, Node<'a>),
}

fn root<'a>(words: impl Into<String>) -> Link<'a> {
    Link::Root(words.into(), None)
}

struct Explainer<'a> {
    state: &'a State,
    now: Now,
    dependencies: DependencyStatus,
    secrets: &'a ChangedSecrets,
}

/// Explains a target. Without one, it explains the drain, or else all that is not as it should be.
pub fn why(
    state: &State,
    now: Now,
    target: Option<&str>,
    secrets: &ChangedSecrets,
) -> Result<Vec<Explanation>, RequestError> {
    let orphans = state.orphan_check().error();
    let nodes = match target {
        Some(target) => target_nodes(state, target, secrets)?,
        None => {
            let mut nodes = host_nodes(state, secrets);
            let conditions = state.conditions();
            nodes.extend(conditions.store_error.as_deref().or(orphans.as_deref()).map(Node::Store));
            nodes.extend(conditions.docker_error.as_deref().map(Node::Docker));
            nodes
        }
    };
    let explainer = Explainer { state, now, dependencies: DependencyStatus::of(state), secrets };
    Ok(nodes.into_iter().map(|node| explainer.explain(node)).collect())
}

/// The hashes of the secrets that the caller should check before it asks [`why`] about the target.
pub fn secrets_to_check(state: &State, target: Option<&str>) -> Result<SecretHashes, RequestError> {
    let nodes = match target {
        Some(target) => target_nodes(state, target, &ChangedSecrets::default())?,
        None if state.is_draining() => Vec::new(),
        None => state.workloads().values().map(|workload| Node::Workload(workload)).collect(),
    };
    let runs = nodes.into_iter().flat_map(|node| secrets::staying_runs(state, node));
    Ok(SecretHashes::union(runs.map(|run| &run.report.secrets)))
}

fn target_nodes<'a>(state: &'a State, target: &str, secrets: &ChangedSecrets) -> Result<Vec<Node<'a>>, RequestError> {
    Ok(match (selector::resolve(state, target, Purpose::Read), state.volumes().get(target)) {
        (Err(_), _) if target == "drain" => host_nodes(state, secrets),
        (_, Some(volume)) => vec![Node::Volume(volume)],
        (selection, None) => selected_nodes(state, &selection?),
    })
}

/// The drain if there is one. Otherwise each workload, one-off and volume that is not as it should be.
fn host_nodes<'a>(state: &'a State, secrets: &ChangedSecrets) -> Vec<Node<'a>> {
    use WorkloadState::{Finished, Idle, Ready};
    if state.is_draining() {
        return vec![Node::Drain];
    }
    let mut nodes = Vec::new();
    for workload in state.workloads().values() {
        let node = Node::Workload(workload);
        let is_settled = matches!(workload_status::of(state, workload).state, Ready | Idle | Finished);
        let last_result = schedule::status(workload).and_then(|schedule| schedule.last_result);
        let has_failed =
            workload.is_rolled_back() || last_result.is_some_and(|last| last.outcome == JobOutcome::Failed);
        let has_bad_port = workload.count() > 0 && !port_clauses(state, node).is_empty();
        if has_failed || !is_settled || has_bad_port || !secrets::clauses(state, node, secrets).is_empty() {
            nodes.push(node);
        }
    }
    let one_offs = state.runs().oldest_first(|run| run.is_one_off() && !run.has_ended() && run.is_waiting());
    nodes.extend(one_offs.into_iter().map(Node::Run));
    nodes.extend(state.volumes().values().filter(|volume| volume.report.error.is_some()).map(Node::Volume));
    nodes
}

/// What keeps the ports of a service from serving, such as why one answers 503.
fn port_clauses(state: &State, node: Node<'_>) -> Vec<String> {
    let Node::Workload(service) = node else { return Vec::new() };
    let mut clauses = Vec::new();
    for port in ports::ports_of(state, service).into_iter().filter(|_| !state.is_draining()) {
        clauses.extend(port.problems.iter().map(|problem| format!("its port {} {problem}", port.name)));
    }
    clauses
}

/// The selected workloads, and the selected tasks that have not ended. If all those have ended, the last one stands in.
fn selected_nodes<'a>(state: &'a State, selection: &Selection) -> Vec<Node<'a>> {
    let selected = state.runs().oldest_first(|run| selection.tasks.contains(&run.id().task));
    let (mut ended, mut tasks): (Vec<_>, Vec<_>) = selected.into_iter().partition(|run| run.has_ended());
    if tasks.is_empty() {
        tasks.extend(ended.pop());
    }
    let workloads = selection.workloads.iter().map(|name| Node::Workload(&state.workloads()[name]));
    workloads.chain(tasks.into_iter().map(Node::Run)).collect()
}

impl<'a> Explainer<'a> {
    fn explain(&self, mut node: Node<'a>) -> Explanation {
        let mut message = match node {
            Node::Workload(workload) => workload.name.to_string(),
            _ => node.label(),
        };
        let mut clauses = port_clauses(self.state, node);
        clauses.extend(secrets::clauses(self.state, node, self.secrets));
        let mut chain = vec![message.clone()];
        let mut workloads = Vec::new();
        let suspect_container = loop {
            workloads.extend(node.workload());
            match self.link(node) {
                Link::Root(words, container) => {
                    message += &format!(" {words}");
                    break container;
                }
                Link::Via(words, next) => {
                    message += &format!(" {words} {}", next.label());
                    if chain.len() > CHAIN_LENGTH_MAX {
                        break None;
                    }
                    message += ", which";
                    chain.push(next.label());
                    node = next;
                }
            }
        };
        for clause in clauses {
            message += &format!("; {clause}");
        }
        workloads.dedup();
        Explanation { chain, message, last_lines: Vec::new(), suspect_container, workloads }
    }

    fn link(&self, node: Node<'a>) -> Link<'a> {
        match node {
            Node::Drain => drain::link(self),
            Node::Store(error) => root(format!("is in trouble: {error}")),
            Node::Docker(error) => root(format!("cannot be reached: {error}")),
            Node::Workload(workload) => workload::link(self, workload),
            Node::Run(run) => run::link(self, run),
            Node::Volume(volume) => self.volume_link(volume),
        }
    }

    fn volume_link(&self, volume: &'a TrackedVolume) -> Link<'a> {
        let state = self.state;
        if let Some(side) = volumes::missing_side(state, volume)
            && let Some(driver) = drivers::daemon_for(state, volume.plugin(), side)
        {
            return Link::Via("waits for", Node::Workload(driver));
        }
        let activity = match (volumes::wait_of(state, volume), volumes::users(state, volume.name()).next()) {
            (Some(wait), _) => wait.to_string(),
            (None, Some(user)) if state.is_draining() => return Link::Via("is in use by", Node::Run(user)),
            (None, _) => volume.report.state.to_string(),
        };
        match &volume.report.error {
            Some(error) => root(format!("is {activity}; the last call failed: {error}")),
            None => root(format!("is {activity}")),
        }
    }
}
