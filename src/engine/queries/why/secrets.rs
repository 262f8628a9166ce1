//! Names the tasks that hold an older value of a secret, and the secrets that a rollback has not restored.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Node;
use crate::base::text::listed;
use crate::engine::policy::{pins, selector};
use crate::engine::state::{State, TrackedRun};
use crate::model::Kind;
use crate::ports::secrets::ChangedSecrets;
use crate::spec::SecretRef;

/// The node's own runs that are live and are not stopping.
pub(super) fn staying_runs<'a>(state: &'a State, node: Node<'a>) -> Vec<&'a TrackedRun> {
    let mut runs = match node {
        Node::Workload(workload) => state.runs().of_workload(&workload.name).collect(),
        Node::Run(run) => vec![run],
        _ => Vec::new(),
    };
    runs.retain(|run| run.is_staying());
    runs
}

/// The last clauses of the node's explanation.
pub(super) fn clauses(state: &State, node: Node<'_>, secrets: &ChangedSecrets) -> Vec<String> {
    not_rolled_back(state, node).into_iter().chain(older_values(state, node, secrets)).collect()
}

fn not_rolled_back(state: &State, node: Node<'_>) -> Option<String> {
    let Node::Workload(workload) = node else { return None };
    let changed = pins::secrets_not_rolled_back(state, workload);
    (!changed.is_empty()).then(|| format!("{} had changed, which a rollback does not undo", named(&changed)))
}

fn named(secrets: &BTreeSet<SecretRef>) -> String {
    listed(secrets.iter().map(|secret| format!("secret {secret}")))
}

fn older_values(state: &State, node: Node<'_>, secrets: &ChangedSecrets) -> Option<String> {
    let mut holders = staying_runs(state, node);
    holders.retain(|run| !secrets.among(&run.report.secrets).is_empty());
    let older = named(&holders.iter().flat_map(|run| secrets.among(&run.report.secrets)).collect());
    let tasks = listed(holders.iter().map(|run| &run.id().task).sorted());
    let (mut clause, them) = match (node, holders.len()) {
        (_, 0) => return None,
        (Node::Run(_), _) => (format!("it holds an older value of {older}"), "it"),
        (_, 1) => (format!("task {tasks} holds an older value of {older}"), "it"),
        (_, _) => (format!("tasks {tasks} hold an older value of {older}"), "them"),
    };
    // A task that a rollout is about to replace needs no restart, and after a rollback the new value may be wrong.
    if let Some(workload) = state.workload_of(holders[0])
        && workload.kind() != Kind::Job
        && !workload.is_rolled_back()
        && holders.iter().any(|run| workload.is_current(run))
    {
        clause += &format!(" (`longshore restart {}` replaces {them})", selector::target_of(state, workload));
    }
    Some(clause)
}
