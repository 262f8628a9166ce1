//! `rollback`: turns an earlier release back into a stack, which is then applied like any other.

use crate::engine::policy::releases;
use crate::engine::state::{Release, State};
use crate::model::{Apply, ApplySource, RequestError, RollBack};
use crate::spec::{CsiVolume, Image, Name, PinnedImage, Stack};

/// What a rollback comes to.
pub struct Plan {
    pub apply: Apply,
    /// The images that the release needs, and that no registry can give again.
    pub local_images: Vec<(Image, PinnedImage)>,
}

pub fn plan(state: &State, request: RollBack) -> Result<Plan, RequestError> {
    let RollBack { stack, to, prune, dry_run, show_values, by } = request;
    let stack = releases::series_named(state, &stack)?;
    let release = match to {
        Some(number) => releases::find(state, &stack, number)?,
        None => releases::previous(state, &stack)?,
    };
    let mut local_images = Vec::new();
    for (name, member) in &release.members {
        let is_done = |spec| state.workload(name).is_some_and(|job| job.has_succeeded_with(&spec, &member.pins));
        let runs_already = state.workload(name).is_some_and(|workload| workload.status.release == member.since);
        if !runs_already && !is_done(state.releases().spec_of(member)) {
            let local = member.pins.images.iter().filter(|(_, pinned)| pinned.digest.is_none());
            local_images.extend(local.map(|(image, pinned)| (image.clone(), pinned.clone())));
        }
    }
    let source = ApplySource::Rollback(release.number);
    let apply =
        Apply { stacks: vec![as_stack(state, release)], prune, dry_run, show_values, source, by, ..Apply::default() };
    Ok(Plan { apply, local_images })
}

/// The release with the names that its file had.
fn as_stack(state: &State, release: &Release) -> Stack {
    let name = release.stack.qualifier().and_then(|stack| stack.parse().ok());
    let mut stack = Stack::empty(name.unwrap_or_else(|| release.stack.clone()));
    for (name, member) in &release.members {
        let mut spec = state.releases().spec_of(member);
        for need in spec.needs_mut().iter_mut().filter(|need| release.members.contains_key(*need)) {
            *need = need.local();
        }
        stack.insert(name.local(), spec);
    }
    let volumes = release.volumes.iter().map(|(name, volume)| (Name::clone(name), CsiVolume::clone(volume)));
    stack.volumes = volumes.collect();
    stack
}
