//! `apply` and `restart`: check what is wanted against the host, and record it.
//!
//! A refusal can come after changes have been made. The caller then discards the core and keeps its copy from before.

use std::collections::BTreeSet;

use super::needs::needs;
use super::records::{RestartHistory, StopRequest};
use super::rooms::{Shortage, remedy};
use super::target::Purpose;
use super::{Core, MountFacts, TrackedRun, WorkloadRecord};
use crate::base::clock::Now;
use crate::base::text::listed;
use crate::model::{
    Apply, ApplyResult, ApplySource, Change, ChangeKind, DrainCause, Kind, RequestError, Restart, Selection, StopCode,
    WorkloadState,
};
use crate::spec::{Name, Problem, Problems, Resources, Stack, ValidationContext};

impl Core {
    pub fn apply(&mut self, now: Now, mut request: Apply, facts: &MountFacts) -> Result<ApplyResult, RequestError> {
        self.learn_paths(facts);
        request.stacks.iter_mut().for_each(|stack| self.name_as_in_directory(stack));
        let stacks: Vec<_> = request
            .stacks
            .iter()
            .filter(|stack| !(request.source == ApplySource::Startup && self.is_up_to_date(stack)))
            .cloned()
            .collect();
        let before = self.clone();
        let mut changes = self.apply_stacks(now, &request, &stacks, facts)?;
        changes.iter_mut().for_each(|change| before.explain(self, change, request.show_values));
        Ok(ApplyResult { changes, notes: self.record_sources(&request, &stacks) })
    }

    /// `stacks` are those of the request that are not passed over.
    fn apply_stacks(
        &mut self,
        now: Now,
        request: &Apply,
        stacks: &[Stack],
        facts: &MountFacts,
    ) -> Result<Vec<Change>, RequestError> {
        Problems::none(stacks.iter().filter_map(|stack| self.name_of_another_folder(stack)).collect())?;
        let wanted: Vec<(&Stack, WorkloadRecord)> =
            stacks.iter().flat_map(|stack| self.as_applied(stack, request)).collect();
        let is_wanted = |name: &Name| wanted.iter().any(|(_, applied)| applied.name == *name);
        let is_covered = |old: &WorkloadRecord| {
            let has_it = |stacks: &[Stack]| stacks.iter().any(|stack| stack.name == old.stack);
            has_it(stacks)
                || (request.source.is_stacks_directory() && old.is_from_directory && !has_it(&request.stacks))
        };
        let is_dropped = |old: &WorkloadRecord| !is_wanted(&old.name) && is_covered(old);
        let dropped: Vec<_> = self.workloads.values().filter(|old| is_dropped(old)).cloned().collect();

        let stays = |old: &&WorkloadRecord| {
            !(is_wanted(&old.name) || old.is_being_removed() || (request.prune && is_dropped(old)))
        };
        let others = self.workloads.values().filter(stays).map(|other| (&other.name, &other.spec)).collect();
        let volumes = self.volume_records().filter(|it| !it.is_being_removed).map(|it| (&it.name, &*it.spec)).collect();
        let mut problems = Stack::check(stacks, &ValidationContext::Exactly(others, volumes));
        problems.extend(
            wanted.iter().filter_map(|(stack, new)| Some(located(stack, new, Problem::new("", self.taken(new)?)))),
        );
        let mut shared = self.shared_volumes(facts);
        for (stack, new) in &wanted {
            let earlier = self.workloads.get(&new.name).map(|old| &**old.spec.task());
            let volumes = shared.check(new.spec.task(), earlier).into_iter().map(|problem| problem.under("task"));
            problems.extend(volumes.chain(self.too_many_writers(new)).map(|problem| located(stack, new, problem)));
        }
        let reserved = stacks
            .iter()
            .filter(|stack| stack.name.as_str() == Stack::OF_ECS && !matches!(request.source, ApplySource::Ecs { .. }));
        problems.extend(reserved.map(|stack| {
            Problem::new("name", "this name is kept for the ECS API; choose another").in_file(stack.file.as_deref())
        }));
        Problems::none(problems)?;
        if request.source == ApplySource::Up {
            self.resume(DrainCause::Interrupt);
        }
        if self.host.drain.is_some() {
            return Err(RequestError::Drained);
        }

        let states: Vec<_> = self.workload_statuses(&self.slots());
        let state = |name: &Name| states.iter().find(|status| status.name == *name).map(|status| status.state);
        let volumes = stacks.iter().map(|stack| self.apply_volumes(stack)).collect::<Result<Vec<_>, _>>()?;
        let mut changes: Vec<_> = wanted
            .iter()
            .map(|(_, new)| match self.workloads.get_mut(&new.name) {
                Some(old)
                    if request.source == ApplySource::Startup && old.was_given(&new.spec) && !old.is_incomplete =>
                {
                    old.is_from_directory = new.is_from_directory;
                    ChangeKind::Unchanged.of(new.kind(), &new.name)
                }
                _ => self.record(now, new, state(&new.name)),
            })
            .collect();
        for (_, new) in wanted.iter().filter(|_| matches!(request.source, ApplySource::Ecs { restarts: true, .. })) {
            self.restart_workload(now, &new.name)?;
        }
        if request.prune {
            self.prune(&dropped, request)?;
        }
        self.tend_workloads(now);
        let changed = wanted.iter().zip(&changes).filter(|(_, change)| change.change != ChangeKind::Unchanged);
        let misfits = changed.filter_map(|((stack, new), _)| {
            let misfit = self.misfit(new).map(|why| Problem::new("task", why));
            Some(located(stack, new, misfit.or_else(|| self.deadlock(&self.workloads[&new.name]))?))
        });
        Problems::none(misfits.collect())?;

        let change = if request.prune { ChangeKind::Pruned } else { ChangeKind::Left };
        changes.extend(dropped.iter().map(|old| change.of(old.kind(), &old.name)));
        changes.extend(volumes.concat());
        Ok(changes)
    }

    fn as_applied<'a>(&self, stack: &'a Stack, request: &Apply) -> Vec<(&'a Stack, WorkloadRecord)> {
        let one = |(name, spec): (&Name, _)| {
            let new = WorkloadRecord::new(name.clone(), stack.name.clone(), spec);
            let (is_from_directory, annotation) = (
                request.source.is_stacks_directory(),
                match &request.source {
                    ApplySource::Ecs { annotation, .. } => annotation.clone(),
                    _ => None,
                },
            );
            (
                stack,
                WorkloadRecord { is_from_directory, annotation, predecessors: self.predecessors(stack, &new), ..new },
            )
        };
        stack.workloads().map(one).collect()
    }

    /// Why the name cannot be had, if it cannot.
    fn taken(&self, new: &WorkloadRecord) -> Option<String> {
        if self.volumes.contains_key(&new.name) {
            return Some(format!("{} is a volume on this host; rename it", new.name));
        }
        let (old, name) = (self.workloads.get(&new.name)?, &new.name);
        let fix = format!("rename it, or run `longshore remove {name}` first");
        if old.stack != new.stack {
            Some(format!("the name {name} belongs to stack {}; {fix}", old.stack))
        } else {
            (old.kind() != new.kind()).then(|| format!("{name} is a {} on this host; {fix}", old.kind()))
        }
    }

    /// Applying is also how a user says "try again now", so it ends a hold, a back-off and a policy's giving up.
    fn record(&mut self, now: Now, new: &WorkloadRecord, state: Option<WorkloadState>) -> Change {
        use WorkloadState::{Converging, Idle, Ready};
        let Some(old) = self.workloads.get(&new.name).cloned() else {
            self.workloads.insert(new.name.clone(), new.clone());
            return ChangeKind::Created.of(new.kind(), &new.name);
        };
        let mut next = WorkloadRecord {
            hold: None,
            is_incomplete: false,
            is_summoned: old.is_summoned && old.hold.is_none(),
            is_from_directory: new.is_from_directory,
            revision: old.revision + u32::from(old.spec != new.spec),
            setback: None,
            predecessors: new.predecessors.clone(),
            had_one_task: new.spec.count() == 0 && (old.spec.count() == 1 || old.had_one_task),
            annotation: new.annotation.clone(),
            ..old.clone()
        };
        let is_alike = WorkloadRecord::are_alike(&old.spec, &new.spec);
        next.definition += u32::from(!is_alike || old.setback.is_some());
        if !is_alike {
            next.put_on_trial(self.seems_to_work(&old));
            next.uses_port_address = true;
            if let Some(back) = next.fallback.take_if(|back| WorkloadRecord::are_alike(&back.spec, &new.spec)) {
                (next.generation, next.uses_port_address, next.is_stable) =
                    (back.generation, back.uses_port_address, true);
            }
        }
        next.spec = new.spec.clone();
        self.try_again(now, &next, !is_alike || state != Some(Ready), is_alike);
        let change = match state {
            _ if old.spec != new.spec => ChangeKind::Changed,
            Some(Ready | Converging | Idle) => ChangeKind::Unchanged,
            _ if next.kind() == Kind::Job && next.is_stable => ChangeKind::Unchanged,
            _ => ChangeKind::Started,
        };
        self.workloads.insert(new.name.clone(), next);
        change.of(new.kind(), &new.name)
    }

    fn try_again(&mut self, now: Now, applied: &WorkloadRecord, forgives: bool, keeps_success: bool) {
        for tracked in self.runs.values_mut().filter(|run| run.kind() != Kind::Task && *run.name() == applied.name) {
            if tracked.has_ended() {
                let is_kept = keeps_success && tracked.kind() == Kind::Job && tracked.has_succeeded();
                tracked.run.forgiven |= (forgives && !is_kept) || !applied.matches(&tracked.run);
            } else if !tracked.is_serving() {
                tracked.run.past = RestartHistory { restarts: tracked.run.past.restarts, ..RestartHistory::default() };
                tracked.run.not_before = tracked.run.not_before.min(now.at);
            }
        }
    }

    /// Replaces a daemon's or a service's runs as a changed definition would, and runs a job again.
    pub fn restart(&mut self, now: Now, Restart { target, others }: &Restart) -> Result<Selection, RequestError> {
        let targets: Vec<_> = [target].into_iter().chain(others).collect();
        let selection = self.resolve_all(targets.iter().copied(), Purpose::Restart)?;
        if self.host.drain.is_some() {
            return Err(RequestError::Drained);
        }
        for tracked in self.runs.values_mut().filter(|tracked| selection.tasks.contains(&tracked.id().task)) {
            let (label, name) = (tracked.label(), tracked.name());
            let problem = match tracked.kind() {
                Kind::Task => format!("{label} is a one-off, which runs only once; start another with `longshore run`"),
                _ if tracked.has_ended() || tracked.kind() == Kind::Job => {
                    format!("restart {name}, rather than {label}")
                }
                _ => {
                    tracked.stop(now, StopCode::Requested.because("restarted by request"));
                    continue;
                }
            };
            return Err(Problems::from(Problem::new("", problem)).into());
        }
        for name in &selection.workloads {
            let applied = &self.workloads[name];
            if applied.is_being_removed() {
                return Err(RequestError::InUse(format!(
                    "{} is being removed; apply its stack to keep it",
                    applied.label()
                )));
            }
            // To restart a stack is not to migrate again.
            let is_named = targets.iter().any(|target| target.trim_start_matches("job/") == name.as_str());
            if applied.kind() != Kind::Job || !applied.is_stable || is_named {
                self.restart_workload(now, name)?;
            }
        }
        Ok(selection)
    }

    fn restart_workload(&mut self, now: Now, name: &Name) -> Result<(), RequestError> {
        let mut next = self.workloads[name].clone();
        next.definition += u32::from(next.setback.is_some());
        next.put_on_trial(self.seems_to_work(&next));
        (next.hold, next.generation, next.revision) = (None, next.generation + 1, next.revision + 1);
        next.summon();
        self.try_again(now, &next, true, false);
        self.workloads.insert(name.clone(), next.clone());
        let misfit = self.misfit(&next).map(|why| Problem::new("task", why)).or_else(|| self.deadlock(&next));
        Ok(Problems::none(misfit.map(|problem| problem.under(&next.spec.field(name))).into_iter().collect())?)
    }

    /// A pruned daemon outlasts those of its users that are going. The rest of its own stack has just said that it
    /// can do without it; anyone else has not.
    fn prune(&mut self, dropped: &[WorkloadRecord], request: &Apply) -> Result<(), RequestError> {
        let stacks: BTreeSet<_> =
            request.stacks.iter().map(|stack| &stack.name).chain(dropped.iter().map(|old| &old.stack)).collect();
        for old in dropped {
            let owner = |user: &TrackedRun| self.workloads.get(user.name()).filter(|_| user.kind() != Kind::Task);
            let is_ours = |user: &&TrackedRun| owner(user).is_some_and(|applied| stacks.contains(&applied.stack));
            let (ours, others): (Vec<_>, Vec<_>) = self.live().filter(|user| needs(&user.run, old)).partition(is_ours);
            if !others.is_empty() && old.hold.is_none() {
                let (label, name, users) = (old.label(), &old.name, listed(others.into_iter().map(TrackedRun::label)));
                return Err(RequestError::InUse(format!(
                    "cannot prune {label}, which is needed by {users}; run `longshore remove --force {name}` first"
                )));
            }
            let stays = |user: &TrackedRun| {
                owner(user).is_some_and(|applied| {
                    !dropped.contains(applied) && applied.matches(&user.run) && user.run.replica < applied.spec.count()
                })
            };
            let going = ours.into_iter().filter(|user| user.is_leaving() || !stays(user)).map(|user| user.id().clone());
            // One that is stopped already must not come back for the sake of its users.
            let after = old.hold.as_ref().map_or_else(|| going.collect(), |earlier| earlier.after.clone());
            self.workloads.insert(
                old.name.clone(),
                WorkloadRecord {
                    hold: Some(StopRequest {
                        remove: true,
                        after,
                        after_volumes: old.hold.as_ref().is_none_or(|earlier| earlier.after_volumes),
                    }),
                    ..old.clone()
                },
            );
        }
        Ok(())
    }

    /// A task may wait for room, so long as it could ever get it. A daemon must have it now: nothing is evicted.
    fn misfit(&self, new: &WorkloadRecord) -> Option<String> {
        if let Some(why) = self.incapable(new.spec.task(), new.spec.driver()).filter(|_| new.spec.count() > 0) {
            return Some(why);
        }
        let room = Resources::of(new.spec.task());
        if new.kind() != Kind::Daemon {
            return self.never_fits(&room).map(|(_, why)| why).filter(|_| new.spec.count() > 0);
        }
        let staying = self.live().filter(|tracked| !tracked.is_daemon() && !tracked.is_leaving());
        let taken = self.lasting_holdings(Some(&new.name)).with(staying);
        let shortage = Shortage::find(self.setting.capacity, &taken.room, &room)?;
        Some(format!("the daemon does not fit: it {}; {}", taken.explain(shortage), remedy(shortage)))
    }
}

fn located(stack: &Stack, applied: &WorkloadRecord, problem: Problem) -> Problem {
    problem.under(&applied.spec.field(&applied.name)).in_file(stack.file.as_deref())
}
