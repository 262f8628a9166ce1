//! Says where a volume stands.

use super::plan::Op;
use super::record::{Creation, Step};
use super::{Goal, Machine};
use crate::model::{RunId, Use, VolumeReport, VolumeState};

impl Machine {
    pub(super) fn report(&self) -> VolumeReport {
        let (progress, next) = (&self.progress, self.under_way.clone().or_else(|| self.next().map(|(op, _)| op)));
        let (id, size) = match &progress.creation {
            Creation::Done { id, size, .. } => (Some(id.clone()), *size),
            Creation::No | Creation::Maybe(_) => (None, None),
        };
        let is_lost = |user: &RunId| progress.targets.get(user).is_some_and(|target| target.step == Step::Lost);
        let failure = |(user, usage): (&RunId, &Use)| {
            let lost = (*usage == Use::Holds && is_lost(user)).then(|| "its mount is gone".to_owned());
            Some((user.clone(), self.given_up.get(&Goal::User(user.clone())).cloned().or(lost)?))
        };
        let is_published = |user: &&RunId| progress.targets.get(user).is_some_and(|target| target.step == Step::Done);
        VolumeReport {
            seq: Some(self.assignment.seq),
            state: match &progress.creation {
                _ if self.is_removed() => VolumeState::Removed,
                _ if self.mounted_user().is_some() => VolumeState::Published,
                _ if progress.staged == Step::Done => VolumeState::Staged,
                _ if progress.attached == Step::Done => VolumeState::Attached,
                Creation::Done { .. } => VolumeState::Created,
                Creation::Maybe(_) => VolumeState::Creating,
                Creation::No => VolumeState::Declared,
            },
            is_on_host: progress.is_on_host(),
            needs: next.as_ref().and_then(Op::side),
            published: self.verified.iter().filter(is_published).cloned().collect(),
            failed: self.assignment.users.iter().filter_map(failure).collect(),
            doing: next.map(|op| op.to_string()),
            error: self.error.clone(),
            has_given_up: self.given_up.keys().any(|goal| !matches!(goal, Goal::User(_))),
            id,
            size,
            usage: self.usage,
            measured: self.measured,
            snapshots: progress
                .snapshots
                .iter()
                .map(|(name, cut)| (name.clone(), cut.id.clone().filter(|_| cut.is_ready)))
                .collect(),
        }
    }
}
