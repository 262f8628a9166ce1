//! `apply`: checks stacks against the host, and records them as what is wanted.
//!
//! A refusal can come after changes have been made. The caller then discards the core and keeps its copy from before.

use std::collections::BTreeSet;

use super::needs::needs;
use super::records::Hold;
use super::rooms::{Shortage, remedy};
use super::{Applied, Core, Tracked};
use crate::clock::Now;
use crate::protocol::{Apply, Change, ChangeKind, DrainCause, Kind, Refusal, WorkloadState};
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
        problems.extend(wanted.iter().filter_map(|(stack, new)| Some(located(stack, new, "", self.taken(new)?))));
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
                Some(old) if request.only_changes && old.spec == new.spec && !old.is_incomplete => {
                    old.is_from_directory = new.is_from_directory;
                    Change { name: new.name.clone(), kind: new.kind().into(), change: ChangeKind::Unchanged }
                }
                _ => self.record(now, new, state(&new.name)),
            })
            .collect();
        if request.prune {
            self.prune(&dropped, request)?;
        }
        self.tend_workloads(now);
        let changed = wanted.iter().zip(&changes).filter(|(_, change)| change.change != ChangeKind::Unchanged);
        let misfits = changed.filter_map(|((stack, new), _)| Some(located(stack, new, "task", self.misfit(new)?)));
        Problems::none(misfits.collect())?;

        let change = if request.prune { ChangeKind::Pruned } else { ChangeKind::Left };
        changes.extend(dropped.into_iter().map(|old| Change { kind: old.kind().into(), name: old.name, change }));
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
        for tracked in self.runs.values_mut().filter(|run| run.kind() != Kind::Task && *run.name() == new.name) {
            if tracked.has_ended() {
                tracked.run.forgiven |= state != Some(Ready) || !new.matches(&tracked.run);
            } else if !tracked.is_serving() {
                (tracked.run.past.failures, tracked.run.not_before) = (0, tracked.run.not_before.min(now.at));
            }
        }
        let is_summoned = self.workloads.get(&new.name).is_some_and(|old| old.is_summoned && old.hold.is_none());
        let change = match self.workloads.insert(new.name.clone(), Applied { is_summoned, ..new.clone() }) {
            None => ChangeKind::Created,
            Some(old) if old.spec != new.spec => ChangeKind::Changed,
            Some(_) if matches!(state, Some(Ready | Converging | Idle)) => ChangeKind::Unchanged,
            Some(_) => ChangeKind::Started,
        };
        Change { name: new.name.clone(), kind: new.kind().into(), change }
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
                let (name, users) = (&old.name, listed(others.into_iter().map(Tracked::label)));
                return Err(Refusal::InUse(format!(
                    "cannot prune daemon {name}, which is needed by {users}; run `longshore remove --force {name}` first"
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
            return self.never_fits(&room).filter(|_| new.spec.count() > 0);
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

fn located(stack: &Stack, applied: &Applied, field: &str, message: String) -> Problem {
    Problem::new(field, message).under(&applied.spec.field(&applied.name)).in_file(stack.file.as_deref())
}
