//! `history`: the releases of a stack, each with how it differs from the one before.

use crate::engine::policy::releases;
use crate::engine::state::{Release, State};
use crate::model::{Change, ChangeKind, ReleaseNumber, ReleaseSummary, RequestError};
use crate::spec::{Difference, Name, differences, workload_differences};

/// Gives every release that is kept, oldest first, or else the one with this number.
pub fn history(
    state: &State,
    stack: &Name,
    only: Option<ReleaseNumber>,
    shows_values: bool,
) -> Result<Vec<ReleaseSummary>, RequestError> {
    let stack = &releases::series_named(state, stack)?;
    let shown = match only {
        Some(number) => vec![releases::find(state, stack, number)?],
        None => releases::latest(state, stack).map(|_| state.releases().of_stack(stack).collect())?,
    };
    let summarize = |release: &Release| {
        let before = state.releases().get(stack, ReleaseNumber(release.number.0 - 1));
        let mut changes = release.changes.clone();
        for change in &mut changes {
            // With nothing to compare it with, a definition is shown whole, but only where one release is asked for.
            if only.is_some() || (before.is_some() && change.change == ChangeKind::Changed) {
                change.diff = diff(state, before, release, change, shows_values);
            }
        }
        let Release { number, at, by, state, cause, restores, .. } = release;
        ReleaseSummary {
            release: *number,
            at: *at,
            by: by.clone(),
            state: *state,
            cause: *cause,
            restores: *restores,
            changes,
        }
    };
    Ok(shown.into_iter().map(summarize).collect())
}

fn diff(state: &State, old: Option<&Release>, new: &Release, change: &Change, shows_values: bool) -> Vec<Difference> {
    let name = &change.name;
    if let Some(volume) = new.volumes.get(name) {
        return differences(&old.and_then(|old| old.volumes.get(name)), volume, shows_values);
    }
    let Some(member) = new.members.get(name) else { return Vec::new() };
    let before = old.and_then(|old| old.members.get(name)).map(|old| (state.releases().spec_of(old), &old.pins));
    let before = before.as_ref().map(|(spec, pins)| (spec, pins.as_ref()));
    workload_differences(before, (&state.releases().spec_of(member), &member.pins), shows_values)
}
