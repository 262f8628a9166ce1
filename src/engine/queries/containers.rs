//! Finds the containers that `logs` reads and that `exec` enters.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::text::listed;
use crate::engine::policy::selector::{self, Purpose};
use crate::engine::state::{State, TrackedRun};
use crate::model::{self, LogSelector, LogSource, LogSources, RequestError, Runs, RuntimeId};
use crate::spec::Name;

pub fn log_sources(state: &State, request: &LogSelector) -> Result<LogSources, RequestError> {
    let selection = match &request.target {
        Some(target) => Some(selector::resolve(state, target, Purpose::Read)?),
        None => None,
    };
    let selected = state.runs().oldest_first(|run| selection.as_ref().map_or(!run.is_system(), |it| run.is_in(it)));
    check_container_exists(&selected, request.container.as_ref())?;

    let wants_previous = request.runs == Runs::Previous;
    let more = !wants_previous && (selection.is_none() || selected.iter().any(|run| !run.has_ended()));
    let shown = match request.runs {
        Runs::All => selected,
        Runs::Latest if selection.is_none() => selected,
        Runs::Latest | Runs::Previous => latest_with_output(state, selected, wants_previous),
    };
    if shown.is_empty() && wants_previous {
        return Err(RequestError::NotFound("no earlier run of it is on record; leave out --previous".to_owned()));
    }
    let is_wanted = |source: &LogSource| request.container.as_ref().is_none_or(|name| *name == source.container);
    Ok(LogSources { sources: shown.into_iter().flat_map(started_containers).filter(is_wanted).collect(), more })
}

/// For each slot and each family, the runs that have not ended, or else the last ended run that has any output.
fn latest_with_output<'a>(state: &State, runs: Vec<&'a TrackedRun>, only_ended: bool) -> Vec<&'a TrackedRun> {
    let is_only_run = runs.len() == 1;
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in runs {
        // A replica that was scaled away shows only when it is asked for by its id.
        let is_scaled_away = !run.is_live()
            && state.workload_of(run).is_some_and(|workload| run.record.replica >= workload.count().max(1));
        if (is_only_run || !is_scaled_away) && started_containers(run).next().is_some() {
            groups.entry((run.kind(), run.name(), run.record.replica)).or_default().push(run);
        }
    }
    let mut latest = Vec::new();
    for group in groups.into_values() {
        let (mut ended, unended): (Vec<_>, Vec<_>) = group.into_iter().partition(|run| run.has_ended());
        if only_ended || unended.is_empty() {
            latest.extend(ended.pop());
        } else {
            latest.extend(unended);
        }
    }
    latest
}

/// The run's containers that are known to have started.
fn started_containers(run: &TrackedRun) -> impl Iterator<Item = LogSource> {
    let containers = run.report.containers.iter().zip(&run.assignment().task.containers);
    containers.filter_map(|(status, definition)| {
        if !matches!(status.state, model::State::Running | model::State::Stopping | model::State::Stopped) {
            return None;
        }
        Some(LogSource {
            task: run.id().task.clone(),
            name: run.name().clone(),
            container: status.name.clone(),
            id: status.runtime_id.clone()?,
            restarts: definition.restart_policy.is_some().then_some(status.restarts),
            run_has_ended: run.has_ended(),
        })
    })
}

/// The container that `exec` enters. By default that is the first essential one, in a task that is ready if any is.
pub fn exec_target(state: &State, target: &str, container: Option<&Name>) -> Result<RuntimeId, RequestError> {
    let selection = selector::resolve(state, target, Purpose::Exec)?;
    if selection.workloads.len() > 1 {
        let names = listed(&selection.workloads);
        return Err(RequestError::NotFound(format!("{target} is a stack; choose among {names}")));
    }
    let mut runs = state.runs().oldest_first(|run| run.is_in(&selection));
    check_container_exists(&runs, container)?;
    runs.sort_by_key(|run| !run.is_serving());
    for run in runs {
        let index = run.assignment().task.containers.iter().position(|definition| match container {
            Some(name) => definition.name == *name,
            None => definition.essential && definition.firelens.is_none(),
        });
        if let Some(status) = index.and_then(|index| run.report.containers.get(index))
            && matches!(status.state, model::State::Running | model::State::Stopping)
            && let Some(id) = &status.runtime_id
        {
            return Ok(id.clone());
        }
    }
    Err(RequestError::InUse(format!("it is not running; `longshore why {target}` says why")))
}

fn check_container_exists(runs: &[&TrackedRun], container: Option<&Name>) -> Result<(), RequestError> {
    let Some(name) = container else { return Ok(()) };
    let known: BTreeSet<_> = runs.iter().flat_map(|run| &run.report.containers).map(|status| &status.name).collect();
    if known.contains(name) {
        return Ok(());
    }
    Err(RequestError::NotFound(format!("there is no container {name}; choose among [{}]", listed(known))))
}
