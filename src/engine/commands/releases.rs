//! Makes a release of a stack, after a command has changed it.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::clock::Now;
use crate::engine::state::{Definition, Member, Release, State, series_of};
use crate::model::{Change, ChangeKind, ReleaseCause, ReleaseNumber, ReleaseState, Subject};
use crate::spec::{Name, Stack};

/// Where a release comes from.
pub struct Origin<'a> {
    pub cause: ReleaseCause,
    /// The user who asked, if the client has named one.
    pub by: Option<&'a str>,
    pub restores: Option<ReleaseNumber>,
    /// The stack is a second copy of another. One that has been a copy stays one.
    pub is_copy: bool,
}

impl<'a> Origin<'a> {
    pub fn new(cause: ReleaseCause, by: Option<&'a str>) -> Origin<'a> {
        Origin { cause, by, restores: None, is_copy: false }
    }
}

/// Records the stack as it is now, as release `number`, unless its latest release has it so. Returns whether it did.
///
/// The caller has taken `number` from [`State::next_release`], and given it to each workload whose tasks it replaces.
pub fn record(state: &mut State, now: Now, stack: &Name, number: ReleaseNumber, origin: &Origin<'_>) -> bool {
    let mut members = BTreeMap::new();
    let mut definitions = Vec::new();
    // What a repair could not recover in full must not be something to roll back to.
    for workload in state.workloads_of_series(stack).filter(|it| !it.is_being_removed() && !it.status.is_incomplete) {
        let definition = Definition::of(workload.spec());
        let member = Member {
            definition: definition.digest.clone(),
            count: workload.count(),
            pins: workload.status.pins.clone(),
            since: workload.status.release,
            secrets: state.released_secrets(workload).cloned().unwrap_or_default(),
            outcome: None,
        };
        members.insert(workload.name.clone(), member);
        definitions.push(definition);
    }
    let volumes = state.volumes().values().map(|volume| &volume.record);
    let volumes = volumes.filter(|volume| volume.stack.as_ref() == Some(stack) && !volume.is_being_removed);
    let latest = state.releases().latest(stack);
    let mut release = Release {
        stack: stack.clone(),
        number,
        at: now.wall,
        by: origin.by.unwrap_or("api").to_owned(),
        cause: origin.cause,
        restores: origin.restores,
        state: ReleaseState::Deploying,
        is_copy: origin.is_copy || latest.is_some_and(|latest| latest.is_copy),
        members,
        volumes: volumes.map(|volume| (volume.name.clone(), volume.spec.clone())).collect(),
        changes: Vec::new(),
    };
    release.changes = changes(state, latest, &release);
    let has_changed = !release.changes.is_empty();
    if has_changed {
        state.add_release(release, definitions);
    }
    has_changed
}

fn changes(state: &State, old: Option<&Release>, new: &Release) -> Vec<Change> {
    let mut changes = Vec::new();
    for (name, member) in &new.members {
        let version = |member: &Member| (member.definition.clone(), member.count, member.since);
        let change = match old.and_then(|old| old.members.get(name)) {
            None => ChangeKind::Created,
            Some(before) if version(before) != version(member) => ChangeKind::Changed,
            Some(_) => continue,
        };
        changes.push(change.of(state.workloads()[name].kind(), name));
    }
    for (name, member) in old.iter().flat_map(|old| &old.members) {
        if !new.members.contains_key(name) {
            changes.push(ChangeKind::Pruned.of(Subject::of(&state.releases().spec_of(member)), name));
        }
    }
    for (name, volume) in &new.volumes {
        match old.and_then(|old| old.volumes.get(name)) {
            None => changes.push(ChangeKind::Created.of(Subject::Volume, name)),
            Some(before) if before != volume => changes.push(ChangeKind::Changed.of(Subject::Volume, name)),
            Some(_) => {}
        }
    }
    changes.sort_by_key(|change| change.kind);
    changes
}

/// The series of releases that a stack of a request belongs to. A request of the ECS API has one workload.
pub fn series(stack: &Stack) -> Name {
    let first = stack.services.keys().chain(stack.daemons.keys()).next();
    first.map_or(stack.name.clone(), |workload| series_of(&stack.name, workload))
}

/// The stacks that run something which no release has. That is so after an upgrade from a store without releases, and
/// after a repair.
pub fn unreleased_stacks(state: &State) -> BTreeSet<Name> {
    let workloads = state.workloads().values().filter(|it| !it.is_being_removed() && !it.status.is_incomplete);
    let unreleased = workloads.filter(|workload| !workload.is_system()).filter(|workload| {
        state.releases().latest(&workload.series()).is_none_or(|latest| latest.number < workload.status.release)
    });
    unreleased.map(|workload| workload.series()).collect()
}

/// Makes a release of what an unreleased stack runs. It gets the number that the stack's newest tasks show.
pub fn adopt(state: &mut State, now: Now, stack: &Name) {
    let number = state.workloads_of_series(stack).map(|workload| workload.status.release).max().unwrap_or_default();
    record(state, now, stack, number, &Origin::new(ReleaseCause::Adoption, Some("agent")));
}
