//! Resolves a target that a user types, such as `web`, `stack/shop` or the start of an id, to workloads and tasks.

use std::fmt;

use itertools::Itertools;

use crate::base::text::{listed, suggestion};
use crate::engine::state::{State, TrackedRun};
use crate::model::{RequestError, RunId, Selection};
use crate::spec::Name;

/// A shorter id is too likely to be the start of a mistyped name.
const ID_LENGTH_MIN: usize = 6;

/// What a target is wanted for. Only a request that stops nothing may take the likeliest of several meanings.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    Exec,
    Restart,
    Stop,
}

/// One thing that a target can stand for. It prints as the target that stands for this alone.
struct Meaning {
    /// `daemon`, `service`, `job`, `family`, `stack` or `task`.
    prefix: String,
    name: String,
    selection: Selection,
}

impl fmt::Display for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.prefix, self.name)
    }
}

/// Resolves one target. The meanings, likeliest first, are a daemon, service or job, a family of one-offs, a stack, and
/// the start of a task's id. A prefix such as `stack/` says which is meant.
pub fn resolve(state: &State, target: &str, purpose: Purpose) -> Result<Selection, RequestError> {
    let (prefix, name) = match target.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, target),
    };
    let has_the_prefix = |meaning: &Meaning| prefix.is_none_or(|prefix| meaning.prefix == prefix);
    let may_guess = matches!(purpose, Purpose::Read | Purpose::Exec);

    let mut meanings: Vec<_> = by_name(state, name).into_iter().filter(has_the_prefix).collect();
    if purpose == Purpose::Restart && meanings.len() > 1 {
        // A one-off cannot be restarted, so its family is not what is meant.
        meanings.retain(|meaning| meaning.selection.tasks.is_empty());
    }
    if may_guess {
        meanings.truncate(1);
    }
    let may_be_an_id = name.len() >= if purpose == Purpose::Read { 1 } else { ID_LENGTH_MIN };
    if may_be_an_id && (meanings.is_empty() || !may_guess) {
        meanings.extend(by_id(state, name).into_iter().filter(has_the_prefix));
    }
    // A stack of one service is the same thing as that service.
    meanings.dedup_by(|one, other| one.selection == other.selection);
    match &meanings[..] {
        [] => Err(not_found(state, name, may_be_an_id)),
        [only] => Ok(only.selection.clone()),
        several => {
            Err(RequestError::NotFound(format!("{target:?} fits several things; write one of {}", listed(several))))
        }
    }
}

/// Resolves several targets to one selection.
pub fn resolve_all(state: &State, targets: &[&String], purpose: Purpose) -> Result<Selection, RequestError> {
    let each: Vec<_> = targets.iter().map(|target| resolve(state, target, purpose)).try_collect()?;
    Ok(Selection {
        workloads: each.iter().flat_map(|one| &one.workloads).unique_by(|name| name.as_str()).cloned().collect(),
        tasks: each.iter().flat_map(|one| &one.tasks).unique_by(|id| id.as_str()).cloned().collect(),
    })
}

fn by_name(state: &State, name: &str) -> Vec<Meaning> {
    let mut meanings = Vec::new();
    let mut add = |prefix: &str, selection: Selection| {
        if selection != Selection::default() {
            meanings.push(Meaning { prefix: prefix.to_owned(), name: name.to_owned(), selection });
        }
    };
    if let Some(workload) = state.workloads().get(name) {
        add(&workload.kind().to_string(), Selection { workloads: vec![workload.name.clone()], tasks: Vec::new() });
    }
    let family = state.runs().oldest_first(|run| run.is_one_off() && run.name().as_str() == name);
    add("family", Selection { workloads: Vec::new(), tasks: family.iter().map(|run| run.id().task.clone()).collect() });
    let members = state.workloads().values().filter(|workload| workload.stack.as_str() == name);
    add("stack", Selection { workloads: members.map(|workload| workload.name.clone()).collect(), tasks: Vec::new() });
    meanings
}

/// The tasks whose ids begin with `start`. A daemon's id stands for the daemon.
fn by_id(state: &State, start: &str) -> Vec<Meaning> {
    let from_ecs_id = RunId::from_long(start);
    let start = from_ecs_id.as_ref().map_or(start, |run| run.task.as_str());
    let meaning = |run: &TrackedRun| {
        let selection = match state.workload_of(run) {
            Some(daemon) if run.is_daemon() => Selection { workloads: vec![daemon.name.clone()], tasks: Vec::new() },
            _ => Selection { workloads: Vec::new(), tasks: vec![run.id().task.clone()] },
        };
        Meaning { prefix: "task".to_owned(), name: run.id().task.to_string(), selection }
    };
    state.runs().all().filter(|run| run.id().task.as_str().starts_with(start)).map(meaning).collect()
}

fn not_found(state: &State, name: &str, may_be_an_id: bool) -> RequestError {
    if state.volumes().contains_key(name) {
        return RequestError::NotFound(format!("{name} is a volume; see `longshore volume --help`"));
    }
    let fix = if !may_be_an_id && !name.is_empty() && !by_id(state, name).is_empty() {
        format!("if it is the start of an id, give at least {ID_LENGTH_MIN} characters")
    } else {
        let known = state.workloads().values().flat_map(|workload| [&workload.name, &workload.stack]);
        let known = known.chain(state.runs().all().map(TrackedRun::name)).chain(state.volumes().keys());
        suggestion(name, known.map(Name::as_str).filter(|other| *other != name))
            .unwrap_or_else(|| "`longshore ps --all` shows what there is".to_owned())
    };
    RequestError::NotFound(format!("there is no daemon, service, job or task {name:?}; {fix}"))
}
