//! `apply` and `restart`: check what is wanted against the host, and record it.
//!
//! A refusal can come after changes have been made. The caller then discards the core and keeps its copy from before.

use std::collections::BTreeSet;

use super::needs::needs;
use super::records::Hold;
use super::rooms::{Shortage, remedy};
use super::{Applied, Core, Tracked};
use crate::clock::Now;
use crate::protocol::{Apply, Change, ChangeKind, DrainCause, Kind, Refusal, Selection, StopCode, WorkloadState};
use crate::spec::{Name, Problem, Problems, Room, Stack, Surroundings, listed};

impl Core {
    pub fn apply(&mut self, now: Now, request: &Apply) -> Result<Vec<Change>, Refusal> {
        let wanted: Vec<(&Stack, Applied)> =
            request.stacks.iter().flat_map(|stack| as_applied(stack, request.from_directory)).collect();
        let is_wanted = |name: &Name| wanted.iter().any(|(_, applied)| applied.name == *name);
        let is_covered = |old: &Applied| {
            (request.from_directory && old.is_from_directory) || request.stacks.iter().any(|s| s.name == old.stack)
        };
        let is_dropped = |old: &Applied| !is_wanted(&old.name) && is_covered(old);
        let dropped: Vec<_> = self.workloads.values().filter(|old| is_dropped(old)).cloned().collect();

        let stays =
            |old: &&Applied| !(is_wanted(&old.name) || old.is_being_removed() || (request.prune && is_dropped(old)));
        let others = self.workloads.values().filter(stays).map(|other| (&other.name, &other.spec)).collect();
        let volumes = self.volume_records().filter(|it| !it.is_being_removed).map(|it| (&it.name, &*it.spec)).collect();
        let mut problems = Stack::check(&request.stacks, &Surroundings::Exactly(others, volumes));
        problems.extend(
            wanted.iter().filter_map(|(stack, new)| Some(located(stack, new, Problem::new("", self.taken(new)?)))),
        );
        let reserved = request.stacks.iter().filter(|stack| stack.name.as_str() == Stack::OF_ECS && !request.by_ecs);
        problems.extend(reserved.map(|stack| {
            Problem::new("name", "this name is kept for the ECS API; choose another").in_file(stack.file.as_deref())
        }));
        Problems::none(problems)?;
        if request.after_interrupt {
            self.resume(DrainCause::Interrupt);
        }
        if self.host.drain.is_some() {
            return Err(Refusal::Drained);
        }

        let states: Vec<_> = self.workload_statuses(&self.slots());
        let state = |name: &Name| states.iter().find(|status| status.name == *name).map(|status| status.state);
        let volumes = request.stacks.iter().map(|stack| self.apply_volumes(stack)).collect::<Result<Vec<_>, _>>()?;
        let mut changes: Vec<_> = wanted
            .iter()
            .map(|(_, new)| match self.workloads.get_mut(&new.name) {
                Some(old) if request.only_changes && old.was_given(&new.spec) && !old.is_incomplete => {
                    old.is_from_directory = new.is_from_directory;
                    ChangeKind::Unchanged.of(new.kind(), &new.name)
                }
                _ => self.record(now, new, state(&new.name)),
            })
            .collect();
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

    /// Why the name cannot be had, if it cannot.
    fn taken(&self, new: &Applied) -> Option<String> {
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
    fn record(&mut self, now: Now, new: &Applied, state: Option<WorkloadState>) -> Change {
        use WorkloadState::{Converging, Idle, Ready};
        let Some(old) = self.workloads.get(&new.name).cloned() else {
            self.workloads.insert(new.name.clone(), new.clone());
            return ChangeKind::Created.of(new.kind(), &new.name);
        };
        let mut next = Applied {
            hold: None,
            is_incomplete: false,
            is_summoned: old.is_summoned && old.hold.is_none(),
            is_from_directory: new.is_from_directory,
            revision: old.revision + u32::from(old.spec != new.spec),
            setback: None,
            ..old.clone()
        };
        let is_alike = Applied::are_alike(&old.spec, &new.spec);
        if !is_alike {
            next.put_on_trial(self.seems_to_work(&old));
            if let Some(back) = next.fallback.take_if(|back| Applied::are_alike(&back.spec, &new.spec)) {
                (next.generation, next.is_proven) = (back.generation, true);
            }
        }
        next.spec = new.spec.clone();
        self.try_again(now, &next, !is_alike || state != Some(Ready), is_alike);
        let change = match state {
            _ if old.spec != new.spec => ChangeKind::Changed,
            Some(Ready | Converging | Idle) => ChangeKind::Unchanged,
            _ if next.kind() == Kind::Job && next.is_proven => ChangeKind::Unchanged,
            _ => ChangeKind::Started,
        };
        self.workloads.insert(new.name.clone(), next);
        change.of(new.kind(), &new.name)
    }

    fn try_again(&mut self, now: Now, applied: &Applied, forgives: bool, keeps_success: bool) {
        for tracked in self.runs.values_mut().filter(|run| run.kind() != Kind::Task && *run.name() == applied.name) {
            if tracked.has_ended() {
                let is_kept = keeps_success && tracked.kind() == Kind::Job && tracked.has_succeeded();
                tracked.run.forgiven |= (forgives && !is_kept) || !applied.matches(&tracked.run);
            } else if !tracked.is_serving() {
                (tracked.run.past.failures, tracked.run.not_before) = (0, tracked.run.not_before.min(now.at));
            }
        }
    }

    /// Replaces a daemon's or a service's runs as a changed definition would, and runs a job again.
    pub fn restart(&mut self, now: Now, target: &str) -> Result<Selection, Refusal> {
        let selection = self.resolve(target)?;
        if self.host.drain.is_some() {
            return Err(Refusal::Drained);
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
            let mut next = self.workloads[name].clone();
            if next.is_being_removed() {
                return Err(Refusal::InUse(format!("{} is being removed; apply its stack to keep it", next.label())));
            }
            // To restart a stack is not to migrate again.
            if next.kind() == Kind::Job && next.is_proven && name.as_str() != target {
                continue;
            }
            next.put_on_trial(self.seems_to_work(&next));
            (next.hold, next.generation, next.revision) = (None, next.generation + 1, next.revision + 1);
            next.summon();
            self.try_again(now, &next, true, false);
            self.workloads.insert(name.clone(), next.clone());
            let misfit = self.misfit(&next).map(|why| Problem::new("task", why)).or_else(|| self.deadlock(&next));
            Problems::none(misfit.map(|problem| problem.under(&next.spec.field(name))).into_iter().collect())?;
        }
        Ok(selection)
    }

    /// A pruned daemon outlasts those of its users that are going. The rest of its own stack has just said that it
    /// can do without it; anyone else has not.
    fn prune(&mut self, dropped: &[Applied], request: &Apply) -> Result<(), Refusal> {
        let stacks: BTreeSet<_> =
            request.stacks.iter().map(|stack| &stack.name).chain(dropped.iter().map(|old| &old.stack)).collect();
        for old in dropped {
            let owner = |user: &Tracked| self.workloads.get(user.name()).filter(|_| user.kind() != Kind::Task);
            let is_ours = |user: &&Tracked| owner(user).is_some_and(|applied| stacks.contains(&applied.stack));
            let (ours, others): (Vec<_>, Vec<_>) = self.live().filter(|user| needs(&user.run, old)).partition(is_ours);
            if !others.is_empty() && old.hold.is_none() {
                let (label, name, users) = (old.label(), &old.name, listed(others.into_iter().map(Tracked::label)));
                return Err(Refusal::InUse(format!(
                    "cannot prune {label}, which is needed by {users}; run `longshore remove --force {name}` first"
                )));
            }
            let stays = |user: &Tracked| {
                owner(user).is_some_and(|applied| {
                    !dropped.contains(applied) && applied.matches(&user.run) && user.run.replica < applied.spec.count()
                })
            };
            let going = ours.into_iter().filter(|user| user.is_leaving() || !stays(user)).map(|user| user.id().clone());
            // One that is stopped already must not come back for the sake of its users.
            let after = old.hold.as_ref().map_or_else(|| going.collect(), |earlier| earlier.after.clone());
            self.workloads.insert(
                old.name.clone(),
                Applied {
                    hold: Some(Hold {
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
    fn misfit(&self, new: &Applied) -> Option<String> {
        if let Some(why) = self.incapable(new.spec.task(), new.spec.driver()).filter(|_| new.spec.count() > 0) {
            return Some(why);
        }
        let room = Room::of(new.spec.task());
        if new.kind() != Kind::Daemon {
            return self.never_fits(&room).map(|(_, why)| why).filter(|_| new.spec.count() > 0);
        }
        let staying = self.live().filter(|tracked| !tracked.is_daemon() && !tracked.is_leaving());
        let taken = self.lasting_holdings(Some(&new.name)).with(staying);
        let shortage = Shortage::find(self.setting.capacity, &taken.room, &room)?;
        Some(format!("the daemon does not fit: it {}; {}", taken.explain(shortage), remedy(shortage)))
    }
}

fn as_applied(stack: &Stack, is_from_directory: bool) -> impl Iterator<Item = (&Stack, Applied)> {
    stack.workloads().map(move |(name, spec)| {
        (stack, Applied { is_from_directory, ..Applied::new(name.clone(), stack.name.clone(), spec) })
    })
}

fn located(stack: &Stack, applied: &Applied, problem: Problem) -> Problem {
    problem.under(&applied.spec.field(&applied.name)).in_file(stack.file.as_deref())
}
