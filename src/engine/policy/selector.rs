//! Resolves a target that a user types, such as `web`, `stack/shop` or the start of an id, to workloads and tasks.

use itertools::Itertools;

use crate::base::text::{listed, suggestion};
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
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

/// One thing that a target can stand for.
struct Meaning {
    /// `daemon`, `service`, `job`, `family`, `stack` or `task`.
    prefix: String,
    /// The stack of a daemon, a service or a job, which can stand before its name too.
    stack: Option<Name>,
    name: String,
    selection: Selection,
}

impl Meaning {
    /// Whether the target's prefix is the kind, the stack, or both, as in `service/shop/web`.
    fn has_prefix(&self, prefix: &str) -> bool {
        let stack = self.stack.as_ref().map(Name::as_str);
        let has_both = prefix.split_once('/').is_some_and(|(kind, rest)| kind == self.prefix && Some(rest) == stack);
        prefix == self.prefix || Some(prefix) == stack || has_both
    }

    /// The shortest target that stands for this and for none of the others.
    fn target_among(&self, all: &[Meaning]) -> String {
        let Meaning { prefix, name, .. } = self;
        let is_unique = |prefix: &str| all.iter().filter(|other| other.has_prefix(prefix)).count() == 1;
        match &self.stack {
            Some(_) if all.iter().filter(|other| other.stack.is_some()).count() == 1 => format!("{prefix}/{name}"),
            Some(stack) if is_unique(stack.as_str()) => format!("{stack}/{name}"),
            Some(stack) => format!("{prefix}/{stack}/{name}"),
            None => format!("{prefix}/{name}"),
        }
    }
}

/// Resolves one target. The meanings, likeliest first, are a daemon, service or job, a family of one-offs, a stack, and
/// the start of a task's id. A prefix such as `stack/` says which is meant, and so does a workload's stack. A name that
/// several stacks have is never guessed.
pub fn resolve(state: &State, target: &str, purpose: Purpose) -> Result<Selection, RequestError> {
    let (prefix, name) = match target.rsplit_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, target),
    };
    let has_the_prefix = |meaning: &Meaning| prefix.is_none_or(|prefix| meaning.has_prefix(prefix));
    let may_guess = matches!(purpose, Purpose::Read | Purpose::Exec);

    let mut meanings: Vec<_> = by_name(state, name).into_iter().filter(has_the_prefix).collect();
    if purpose == Purpose::Restart && meanings.len() > 1 {
        // A one-off cannot be restarted, so its family is not what is meant.
        meanings.retain(|meaning| meaning.selection.tasks.is_empty());
    }
    if may_guess {
        meanings.truncate(meanings.iter().filter(|meaning| meaning.stack.is_some()).count().max(1));
    }
    let may_be_an_id = name.len() >= if purpose == Purpose::Read { 1 } else { ID_LENGTH_MIN };
    if may_be_an_id && (meanings.is_empty() || !may_guess) {
        meanings.extend(by_id(state, name).into_iter().filter(has_the_prefix));
    }
    // A stack of one service is the same thing as that service.
    meanings.dedup_by(|one, other| one.selection == other.selection);
    match &meanings[..] {
        [] => Err(not_found(state, target, name, may_be_an_id)),
        [only] => Ok(only.selection.clone()),
        several => {
            let targets = listed(several.iter().map(|meaning| meaning.target_among(several)));
            Err(RequestError::NotFound(format!("{target:?} fits several things; write one of {targets}")))
        }
    }
}

/// The workload that the target names by itself, and not through its stack or one of its tasks.
pub fn named_workload(state: &State, target: &str, purpose: Purpose) -> Option<Name> {
    let name = resolve(state, target, purpose).ok()?.workloads.into_iter().exactly_one().ok()?;
    let is_its_name = target.rsplit('/').next() == Some(name.local().as_str());
    let is_an_id = !by_id(state, target).is_empty();
    ((is_its_name && target.strip_prefix("stack/").is_none()) || is_an_id).then_some(name)
}

/// The target that a message gives for the workload: its bare name if that is enough, and else `STACK/NAME`.
pub fn target_of(state: &State, workload: &WorkloadRecord) -> Name {
    let bare = workload.name.local();
    let is_enough = named_workload(state, bare.as_str(), Purpose::Restart).is_some_and(|name| name == workload.name);
    if is_enough { bare } else { bare.in_stack(&workload.stack) }
}

/// Resolves several targets to one selection.
pub fn resolve_all(state: &State, targets: &[String], purpose: Purpose) -> Result<Selection, RequestError> {
    let each: Vec<_> = targets.iter().map(|target| resolve(state, target, purpose)).try_collect()?;
    Ok(Selection {
        workloads: each.iter().flat_map(|one| &one.workloads).unique_by(|name| name.as_str()).cloned().collect(),
        tasks: each.iter().flat_map(|one| &one.tasks).unique_by(|id| id.as_str()).cloned().collect(),
    })
}

fn by_name(state: &State, name: &str) -> Vec<Meaning> {
    let mut meanings = Vec::new();
    let mut add = |prefix: &str, stack: Option<&Name>, selection: Selection| {
        if selection != Selection::default() {
            meanings.push(Meaning {
                prefix: prefix.to_owned(),
                stack: stack.cloned(),
                name: name.to_owned(),
                selection,
            });
        }
    };
    for workload in state.workloads().values().filter(|workload| workload.name.local().as_str() == name) {
        add(
            &workload.kind().to_string(),
            Some(&workload.stack),
            Selection { workloads: vec![workload.name.clone()], tasks: Vec::new() },
        );
    }
    let family = state.runs().oldest_first(|run| run.is_one_off() && run.name().as_str() == name);
    add(
        "family",
        None,
        Selection { workloads: Vec::new(), tasks: family.iter().map(|run| run.id().task.clone()).collect() },
    );
    let members = state.workloads().values().filter(|workload| workload.stack.as_str() == name);
    add(
        "stack",
        None,
        Selection { workloads: members.map(|workload| workload.name.clone()).collect(), tasks: Vec::new() },
    );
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
        Meaning { prefix: "task".to_owned(), stack: None, name: run.id().task.to_string(), selection }
    };
    state.runs().all().filter(|run| run.id().task.as_str().starts_with(start)).map(meaning).collect()
}

fn not_found(state: &State, target: &str, name: &str, may_be_an_id: bool) -> RequestError {
    if state.volumes().contains_key(name) {
        return RequestError::NotFound(format!("{name} is a volume; see `longshore volume --help`"));
    }
    let others = by_name(state, name);
    if !others.is_empty() {
        let targets = listed(others.iter().map(|meaning| meaning.target_among(&others)));
        return RequestError::NotFound(format!("there is no {target:?}; did you mean {targets}?"));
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
