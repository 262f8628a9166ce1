//! What a name or an id stands for, and the requests that take one: `stop`, `remove` and `logs`.

use std::collections::BTreeSet;

use super::needs::needs;
use super::records::Hold;
use super::volumes::Volume;
use super::{Applied, Core, Tracked};
use crate::clock::Now;
use crate::protocol::{Kind, LogSelector, LogSource, LogSources, Refusal, RunId, Selection, State, Stop, StopCode};
use crate::spec::{listed, suggestion};

impl Core {
    /// The first of these that fits: a daemon or service, a family of one-offs, a stack, the start of one task's id.
    fn resolve(&self, target: &str) -> Result<Selection, Refusal> {
        let workloads = |is: &dyn Fn(&Applied) -> bool| {
            let workloads = self.workloads.values().filter(|applied| is(applied)).map(|applied| applied.name.clone());
            Selection { workloads: workloads.collect(), tasks: Vec::new() }
        };
        let family = self.select(|tracked| tracked.kind() == Kind::Task && tracked.name().as_str() == target);
        let by_name = [
            workloads(&|applied| applied.name.as_str() == target),
            Selection { workloads: Vec::new(), tasks: family.into_iter().map(|run| run.task).collect() },
            workloads(&|applied| applied.stack.as_str() == target),
        ];
        if let Some(selection) = by_name.into_iter().find(|selection| *selection != Selection::default()) {
            return Ok(selection);
        }

        let mut by_id: Vec<_> = self.runs.values().filter(|run| run.id().task.as_str().starts_with(target)).collect();
        by_id.dedup_by_key(|tracked| &tracked.id().task);
        match by_id.as_slice() {
            [daemon] if !target.is_empty() && daemon.is_daemon() => Ok(workloads(&|each| each.name == *daemon.name())),
            [task] if !target.is_empty() => {
                Ok(Selection { workloads: Vec::new(), tasks: vec![task.id().task.clone()] })
            }
            [_, _, ..] if !target.is_empty() => {
                let tasks = listed(by_id.iter().map(|tracked| &tracked.id().task));
                Err(Refusal::NotFound(format!("several ids start with {target:?} ({tasks}); give more of one")))
            }
            _ => {
                let names = self.workloads.keys().chain(self.runs.values().map(Tracked::name));
                let fix = suggestion(target, names.map(|name| name.as_str()));
                let fix = fix.as_deref().unwrap_or("`longshore ps --all` shows what there is");
                Err(Refusal::NotFound(format!("there is no daemon, service or task {target:?}; {fix}")))
            }
        }
    }

    pub fn stop(&mut self, now: Now, request: &Stop) -> Result<Selection, Refusal> {
        let selection = self.resolve(&request.target)?;
        for name in &selection.workloads {
            let applied = &self.workloads[name];
            let (going, staying): (Vec<_>, Vec<_>) =
                self.live().filter(|user| needs(&user.run, applied)).partition(|user| is_in(&selection, user));
            let is_up = self
                .runs
                .values()
                .any(|run| run.is_daemon() && run.name() == name && !run.has_ended() && !run.is_leaving());
            let pinned = self.volumes_on(applied).filter(|volume| volume.record.is_pinned).map(Volume::label);
            let staying = listed(staying.into_iter().map(Tracked::label).chain(pinned));
            if is_up && !staying.is_empty() && !request.force {
                return Err(Refusal::InUse(format!(
                    "daemon {name} is needed by {staying}; stop them first, or use --force"
                )));
            }
            let after = going.into_iter().filter(|_| is_up).map(|user| user.id().clone()).collect();
            let hold = Hold {
                remove: request.remove || applied.is_being_removed(),
                after,
                after_volumes: is_up && staying.is_empty() && !request.force,
            };
            self.workloads.entry(name.clone()).and_modify(|applied| applied.hold = Some(hold));
        }
        for task in self.runs.values_mut().filter(|tracked| selection.tasks.contains(&tracked.id().task)) {
            task.stop(now, StopCode::Requested.because("stopped by request"));
            task.run.discard |= request.remove;
        }
        Ok(selection)
    }

    pub fn log_sources(&self, LogSelector { target, container }: &LogSelector) -> Result<LogSources, Refusal> {
        let selection = target.as_deref().map(|target| self.resolve(target)).transpose()?;
        let selected = self.runs.values().filter(|run| selection.as_ref().is_none_or(|chosen| is_in(chosen, run)));
        let known: BTreeSet<_> =
            selected.clone().flat_map(|run| &run.report.containers).map(|each| &each.name).collect();
        if let Some(name) = container.as_ref().filter(|name| !known.contains(name)) {
            return Err(Refusal::NotFound(format!("there is no container {name}; choose among [{}]", listed(known))));
        }
        let runs = selection.as_ref().map_or_else(|| self.runs.values().collect(), |chosen| self.latest_output(chosen));
        let is_wanted = |source: &LogSource| container.as_ref().is_none_or(|name| *name == source.container);
        Ok(LogSources {
            sources: runs.into_iter().flat_map(sources).filter(is_wanted).collect(),
            more: selection.is_none() || selected.clone().any(|tracked| !tracked.has_ended()),
        })
    }

    /// A slot stands for its latest run that has any output, and a family for its unfinished tasks or else its last.
    fn latest_output(&self, selection: &Selection) -> Vec<&Tracked> {
        let tasks = self.select(|tracked| selection.tasks.contains(&tracked.id().task));
        let mut runs: BTreeSet<&RunId> = tasks.iter().filter(|id| !self.runs[id].has_ended()).collect();
        if runs.is_empty() {
            runs.extend(tasks.last());
        }
        for (name, slots) in self.slots().iter().filter(|(name, _)| selection.workloads.contains(name)) {
            let wanted = slots.range(..self.workloads[name].spec.count().max(1)).map(|(_, slot)| slot);
            runs.extend(
                wanted.filter_map(|slot| self.newest(slot, |run| sources(run).next().is_some())).map(Tracked::id),
            );
        }
        runs.into_iter().map(|id| &self.runs[id]).collect()
    }
}

fn is_in(selection: &Selection, tracked: &Tracked) -> bool {
    selection.tasks.contains(&tracked.id().task)
        || (tracked.kind() != Kind::Task && selection.workloads.contains(tracked.name()))
}

/// The run's containers that are known to have started.
fn sources(tracked: &Tracked) -> impl Iterator<Item = LogSource> {
    let has_started = |state| matches!(state, State::Running | State::Stopping | State::Stopped);
    let containers = tracked.report.containers.iter().zip(&tracked.run.order.task.containers);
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
