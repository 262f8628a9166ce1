//! What a name or an id stands for, and `stop` and `remove`, which take one.

use super::needs::needs;
use super::records::Hold;
use super::volumes::Volume;
use super::{Applied, Core, Tracked};
use crate::clock::Now;
use crate::protocol::{Kind, Refusal, RunId, Selection, Stop, StopCode};
use crate::spec::{listed, suggestion};

impl Core {
    /// The first of these that fits: a daemon, service or job, a family of one-offs, a stack, the start of one task's id.
    pub fn resolve(&self, target: &str) -> Result<Selection, Refusal> {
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

        let long = RunId::from_long(target);
        let start = long.as_ref().map_or(target, |run| run.task.as_str());
        let mut by_id: Vec<_> = self.runs.values().filter(|run| run.id().task.as_str().starts_with(start)).collect();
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
            _ if self.volumes.contains_key(target) => {
                Err(Refusal::NotFound(format!("{target} is a volume; see `longshore volume --help`")))
            }
            _ => {
                let names = self.workloads.values().flat_map(|applied| [&applied.name, &applied.stack]);
                let names = names.chain(self.runs.values().map(Tracked::name)).chain(self.volumes.keys());
                let fix = suggestion(target, names.map(|name| name.as_str()));
                let fix = fix.as_deref().unwrap_or("`longshore ps --all` shows what there is");
                Err(Refusal::NotFound(format!("there is no daemon, service, job or task {target:?}; {fix}")))
            }
        }
    }

    /// Stops this run alone, so a daemon or a service gets another.
    pub fn stop_run(&mut self, now: Now, run: &RunId, reason: String) -> Result<(), Refusal> {
        let tracked =
            self.runs.get_mut(run).ok_or_else(|| Refusal::NotFound(format!("there is no task {}", run.task)))?;
        tracked.stop(now, StopCode::Requested.because(reason));
        Ok(())
    }

    pub fn stop(&mut self, now: Now, request: &Stop) -> Result<Selection, Refusal> {
        let selection = self.resolve(&request.target)?;
        for name in &selection.workloads {
            let applied = &self.workloads[name];
            let (going, staying): (Vec<_>, Vec<_>) =
                self.live().filter(|user| needs(&user.run, applied)).partition(|user| user.is_in(&selection));
            let is_up = self
                .runs
                .values()
                .any(|run| run.kind() != Kind::Task && run.name() == name && !run.has_ended() && !run.is_leaving());
            let pinned = self.volumes_on(applied).filter(|volume| volume.record.is_pinned).map(Volume::label);
            let staying = listed(staying.into_iter().map(Tracked::label).chain(pinned));
            if applied.kind() == Kind::Daemon && is_up && !staying.is_empty() && !request.force {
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
}

impl Tracked {
    pub(super) fn is_in(&self, selection: &Selection) -> bool {
        selection.has(self.kind(), self.name(), &self.id().task)
    }
}
