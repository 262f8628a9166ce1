//! The releases of a fleet's stacks: what each holds, how it has fared, and `history`.

use std::collections::BTreeSet;

use super::Placer;
use super::records::{Members, Release, WorkloadRecord};
use crate::model::api_v1::HistoryQuery;
use crate::model::fleet::Revision;
use crate::model::{
    Change, ChangeKind, EventKind, ReleaseCause, ReleaseNumber, ReleaseState, ReleaseSummary, RequestError,
    RolloutOutcome, Subject,
};
use crate::spec::{Difference, Name, workload_differences};

pub const RELEASES_MAX: usize = 20;

pub struct Origin {
    pub cause: ReleaseCause,
    pub by: String,
    pub restores: Option<ReleaseNumber>,
}

/// The fields in which two revisions differ, each with its count.
pub fn differences(old: Option<(&Revision, u32)>, new: (&Revision, u32), shows_values: bool) -> Vec<Difference> {
    let version = |(revision, count): (&Revision, u32)| {
        let mut spec = revision.spec.clone();
        spec.set_count(count);
        (spec, revision.pins(None))
    };
    let (old, (spec, pins)) = (old.map(version), version(new));
    workload_differences(old.as_ref().map(|(spec, pins)| (spec, pins)), (&spec, &pins), shows_values)
}

impl Placer {
    pub(super) fn releases_of(&self, stack: &Name) -> Result<&[Release], RequestError> {
        let releases = self.stored.stacks.get(stack).map(|record| &record.releases[..]);
        releases.ok_or_else(|| RequestError::NotFound(format!("the fleet has no stack {stack}")))
    }

    pub(super) fn next_release(&self, stack: &Name) -> ReleaseNumber {
        let recorded = self.releases_of(stack).unwrap_or_default().iter().map(|release| release.number);
        let running = self.stored.workloads.values().filter(|it| it.stack == *stack).map(|it| it.release);
        recorded.chain(running).max().map_or(ReleaseNumber::FIRST, ReleaseNumber::next)
    }

    pub(super) fn members_of(&self, stack: &Name) -> Members {
        let workloads = self.stored.workloads.values().filter(|it| it.stack == *stack && !it.is_removed);
        workloads.map(|it| (it.name.clone(), (it.target.clone(), it.count))).collect()
    }

    pub(super) fn record_release(
        &mut self,
        stack: &Name,
        number: ReleaseNumber,
        Origin { cause, by, restores }: &Origin,
    ) {
        let mut record = self.stored.stacks.get(stack).cloned().unwrap_or_default();
        if let Some(last) = record.releases.last_mut().filter(|last| last.state == ReleaseState::Deploying) {
            last.state = ReleaseState::Superseded;
        }
        let members = self.members_of(stack);
        for name in members
            .keys()
            .filter(|name| record.releases.last().is_none_or(|last| last.members.get(*name) != members.get(*name)))
        {
            self.note(
                self.stored.workloads[name].kind.into(),
                name,
                EventKind::Applied,
                format!("release {number} of stack {stack}"),
            );
        }
        let state = ReleaseState::Deploying;
        let replaced = members.keys().filter(|name| self.stored.workloads[*name].release == number);
        let rollouts = replaced.map(|name| (name.clone(), None)).collect();
        record.releases.push(Release {
            number,
            at: self.now.wall,
            by: by.clone(),
            cause: *cause,
            restores: *restores,
            state,
            members,
            rollouts,
        });
        record.releases.drain(..record.releases.len().saturating_sub(RELEASES_MAX));
        self.stored.stacks.put(stack.clone(), record);
        self.collect_revisions();
    }

    /// As on a single host, a stack's releases go with its last workload.
    pub(super) fn collect_stacks(&mut self) {
        let mut empty = std::mem::take(&mut self.shrunk_stacks);
        if empty.is_empty() {
            return;
        }
        for workload in self.stored.workloads.values() {
            empty.remove(&workload.stack);
        }
        self.stored.stacks.retain(|stack, _| !empty.contains(stack));
        self.collect_revisions();
    }

    /// Removes the revisions that no release and no workload has, with their images and their routes' certificates.
    pub(super) fn collect_revisions(&mut self) {
        let of_releases = self
            .stored
            .stacks
            .values()
            .flat_map(|stack| &stack.releases)
            .flat_map(|it| it.members.values())
            .map(|(digest, _)| digest);
        let of_workloads = self.stored.workloads.values().flat_map(WorkloadRecord::revisions);
        let needed: BTreeSet<_> = of_releases.chain(of_workloads).collect();
        self.stored.revisions.retain(|digest, _| needed.contains(digest));
        let images: BTreeSet<_> = self.stored.revisions.values().flat_map(|revision| revision.images.keys()).collect();
        self.stored.images.retain(|name, _| images.contains(name));
        let secrets: BTreeSet<_> = self.stored.revisions.values().flat_map(|revision| revision.secrets(true)).collect();
        self.stored.secrets.retain(|name, _| !name.starts_with(Revision::CERTIFICATE_PREFIX) || secrets.contains(name));
    }

    /// Records how the rollout of the workload's target has ended. One that has failed can still end otherwise.
    pub(super) fn end_rollout(&mut self, workload: &WorkloadRecord, state: ReleaseState, reason: Option<&String>) {
        let Some(stack) = self.stored.stacks.get(&workload.stack) else { return };
        let is_open = |outcome: &Option<RolloutOutcome>| {
            outcome.as_ref().is_none_or(|it| it.state == ReleaseState::Failed && state != it.state)
        };
        let is_it =
            |it: &Release| it.number == workload.release && it.rollouts.get(&workload.name).is_some_and(is_open);
        if let Some(index) = stack.releases.iter().position(is_it) {
            let (mut stack, outcome) =
                (stack.clone(), RolloutOutcome { state, at: self.now.wall, reason: reason.cloned() });
            stack.releases[index].rollouts.insert(workload.name.clone(), Some(outcome));
            self.stored.stacks.put(workload.stack.clone(), stack);
        }
    }

    pub(super) fn record_outcomes(&mut self) {
        let mut outcomes = Vec::new();
        for (stack, record) in self.stored.stacks.iter() {
            let Some(latest) =
                record.releases.last().filter(|it| matches!(it.state, ReleaseState::Deploying | ReleaseState::Failed))
            else {
                continue;
            };
            let members = || {
                latest.members.iter().filter_map(|(name, (digest, _))| Some((self.stored.workloads.get(name)?, digest)))
            };
            let state = if members().any(|(it, digest)| it.rollback.is_some() && it.target != *digest) {
                ReleaseState::RolledBack
            } else if members().any(|(it, _)| it.failure.is_some()) {
                ReleaseState::Failed
            } else if members().all(|(it, _)| !self.unfinished.contains_key(&it.name)) {
                ReleaseState::Succeeded
            } else {
                continue;
            };
            outcomes.extend((state != latest.state).then(|| (stack.clone(), record.clone(), state)));
        }
        for (stack, mut record, state) in outcomes {
            record.releases.last_mut().into_iter().for_each(|latest| latest.state = state);
            self.stored.stacks.put(stack, record);
        }
    }

    pub(super) fn history(&self, query: &HistoryQuery) -> Result<Vec<ReleaseSummary>, RequestError> {
        let releases = self.releases_of(&query.stack)?;
        let mut summaries = Vec::new();
        for (index, release) in
            releases.iter().enumerate().filter(|(_, it)| query.release.is_none_or(|only| only == it.number))
        {
            let before = index.checked_sub(1).map(|index| releases[index].members.clone()).unwrap_or_default();
            let Release { number, at, by, cause, restores, state, members, .. } = release.clone();
            summaries.push(ReleaseSummary {
                release: number,
                at,
                by,
                state,
                cause,
                restores,
                changes: self.changes(&before, &members, query),
            });
        }
        match query.release {
            Some(number) if summaries.is_empty() => {
                Err(RequestError::NotFound(format!("stack {} has no release {number}", query.stack)))
            }
            _ => Ok(summaries),
        }
    }

    fn changes(&self, before: &Members, after: &Members, query: &HistoryQuery) -> Vec<Change> {
        let version = |(digest, count): &(_, u32)| (&**self.revision(digest), *count);
        let mut changes = Vec::new();
        for (name, member) in after.iter().filter(|(name, member)| before.get(*name) != Some(member)) {
            let (old, new) = (before.get(name).map(version), version(member));
            let kind = if old.is_some() { ChangeKind::Changed } else { ChangeKind::Created };
            let diff = if old.is_some() || query.release.is_some() {
                differences(old, new, query.show_values)
            } else {
                Vec::new()
            };
            changes.push(Change { diff, ..kind.of(Subject::of(&new.0.spec), name) });
        }
        let pruned = before.iter().filter(|(name, _)| !after.contains_key(*name));
        changes.extend(pruned.map(|(name, member)| ChangeKind::Pruned.of(Subject::of(&version(member).0.spec), name)));
        changes
    }
}
