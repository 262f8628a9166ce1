//! The requests that only look at a target: `logs`, `exec` and `describe`.

use std::collections::{BTreeMap, BTreeSet};

use super::target::Purpose;
use super::{Core, TrackedRun};
use crate::base::clock::Now;
use crate::base::text::listed;
use crate::model::{
    Description, Kind, LogSelector, LogSource, LogSources, RequestError, Runs, RuntimeId, Selection, State,
};
use crate::spec::Name;

impl Core {
    pub fn log_sources(
        &self,
        LogSelector { target, container, runs }: &LogSelector,
    ) -> Result<LogSources, RequestError> {
        let selection = target.as_deref().map(|target| self.resolve(target)).transpose()?;
        let selected = self.selected(selection.as_ref());
        has_container(&selected, container.as_ref())?;
        let more = *runs != Runs::Previous && (selection.is_none() || selected.iter().any(|run| !run.has_ended()));
        let shown = match runs {
            Runs::All => selected,
            Runs::Latest if selection.is_none() => selected,
            _ => self.latest_output(selected, *runs == Runs::Previous),
        };
        if shown.is_empty() && *runs == Runs::Previous {
            return Err(RequestError::NotFound("no earlier run of it is on record; leave out --previous".to_owned()));
        }
        let is_wanted = |source: &LogSource| container.as_ref().is_none_or(|name| *name == source.container);
        Ok(LogSources { sources: shown.into_iter().flat_map(sources).filter(is_wanted).collect(), more })
    }

    /// Oldest first. Without a selection, all.
    pub(super) fn selected(&self, selection: Option<&Selection>) -> Vec<&TrackedRun> {
        self.oldest_first(|run| selection.is_none_or(|it| run.is_in(it))).collect()
    }

    /// Of each slot and each family, the runs that have not ended, or else the last that has any output.
    fn latest_output<'a>(&self, runs: Vec<&'a TrackedRun>, only_ended: bool) -> Vec<&'a TrackedRun> {
        let is_alone = runs.len() == 1;
        let is_wanted = |run: &&TrackedRun| match self.workloads.get(run.name()).filter(|_| run.kind() != Kind::Task) {
            Some(applied) => is_alone || run.is_live() || run.run.replica < applied.spec.count().max(1),
            None => true,
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for run in runs.into_iter().filter(is_wanted).filter(|run| sources(run).next().is_some()) {
            groups.entry((run.kind(), run.name(), run.run.replica)).or_default().push(run);
        }
        let latest = |group: Vec<&'a TrackedRun>| {
            let (mut ended, live): (Vec<_>, Vec<_>) = group.into_iter().partition(|run| run.has_ended());
            if only_ended || live.is_empty() { Vec::from_iter(ended.pop()) } else { live }
        };
        groups.into_values().flat_map(latest).collect()
    }

    /// The container that `exec` enters: by default the first essential one, in a task that is ready if any is.
    pub fn exec_target(&self, target: &str, container: Option<&Name>) -> Result<RuntimeId, RequestError> {
        let selection = self.resolve_for(target, Purpose::Exec)?;
        if selection.workloads.len() > 1 {
            let names = listed(&selection.workloads);
            return Err(RequestError::NotFound(format!("{target} is a stack; choose among {names}")));
        }
        let mut runs = self.selected(Some(&selection));
        has_container(&runs, container)?;
        runs.sort_by_key(|run| !run.is_serving());
        let running = runs.iter().find_map(|run| {
            let mut all = run.run.assignment.task.containers.iter().zip(&run.report.containers);
            let (_, found) =
                all.find(|(it, _)| container.map_or(it.essential && it.firelens.is_none(), |name| it.name == *name))?;
            found.runtime_id.clone().filter(|_| matches!(found.state, State::Running | State::Stopping))
        });
        running.ok_or_else(|| RequestError::InUse(format!("it is not running; `longshore why {target}` says why")))
    }

    /// What the engine knows. The API adds what only Docker and the history do.
    pub fn describe(&self, now: Now, target: &str) -> Result<Description, RequestError> {
        let selection = if self.volumes.contains_key(target) { Selection::default() } else { self.resolve(target)? };
        let runs = self.selected(Some(&selection));
        let (mut workloads, mut volumes) = (self.workload_statuses(&self.slots()), self.volume_statuses());
        workloads.retain(|status| selection.workloads.contains(&status.name));
        volumes.retain(|it| it.name.as_str() == target || runs.iter().any(|run| run.binding(&it.name).is_some()));
        let checked = runs.iter().filter(|run| run.is_live()).flat_map(|run| {
            let containers = run.report.containers.iter().enumerate();
            containers.filter(|(_, it)| it.health.is_some()).map(|(index, _)| (run.run.assignment.clone(), index))
        });
        Ok(Description {
            checked: checked.collect(),
            tasks: runs.iter().map(|run| self.row(run)).collect(),
            why: self.why(now, Some(target))?,
            workloads,
            volumes,
            ..Description::default()
        })
    }
}

fn has_container(runs: &[&TrackedRun], container: Option<&Name>) -> Result<(), RequestError> {
    let known: BTreeSet<_> = runs.iter().flat_map(|run| &run.report.containers).map(|each| &each.name).collect();
    match container.filter(|name| !known.contains(name)) {
        Some(name) => {
            Err(RequestError::NotFound(format!("there is no container {name}; choose among [{}]", listed(known))))
        }
        None => Ok(()),
    }
}

/// The run's containers that are known to have started.
fn sources(tracked: &TrackedRun) -> impl Iterator<Item = LogSource> {
    let has_started = |state| matches!(state, State::Running | State::Stopping | State::Stopped);
    let containers = tracked.report.containers.iter().zip(&tracked.run.assignment.task.containers);
    containers.filter(move |(container, _)| has_started(container.state)).filter_map(|(container, definition)| {
        Some(LogSource {
            task: tracked.id().task.clone(),
            name: tracked.name().clone(),
            container: container.name.clone(),
            id: container.runtime_id.clone()?,
            restarts: definition.restart_policy.as_ref().map(|_| container.restarts),
            run_has_ended: tracked.has_ended(),
        })
    })
}
