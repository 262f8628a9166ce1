//! Builds a volume's report for the engine.

use std::collections::BTreeMap;

use super::progress::{Creation, Step};
use super::{Goal, Operation, VolumeMachine};
use crate::model::{ReasonText, RunId, Use, VolumeReport, VolumeState};
use crate::spec::Name;

impl VolumeMachine {
    /// The whole status of the volume.
    pub fn report(&self) -> VolumeReport {
        let progress = &self.progress;
        let operation = self.in_flight.clone().or_else(|| Some(self.plan()?.operation));
        let published = self.verified.iter().filter(|user| progress.target_step(user) == Some(Step::Done));
        VolumeReport {
            seq: Some(self.assignment.seq),
            state: self.state(),
            is_on_host: progress.is_on_host(),
            node: Some(progress.node_id.clone()).filter(|node| !node.is_empty() && progress.attached != Step::NotDone),
            needs: operation.as_ref().and_then(Operation::side),
            published: published.cloned().collect(),
            failed: self.failed_users(),
            doing: operation.map(|operation| operation.to_string()),
            error: self.error.clone(),
            has_given_up: self.failed_goals.keys().any(|goal| !matches!(goal, Goal::Publish(_))),
            id: progress.id().cloned(),
            size: progress.size(),
            usage: self.usage,
            measured: self.measured,
            snapshots: self.snapshot_ids(),
        }
    }

    fn state(&self) -> VolumeState {
        let progress = &self.progress;
        if self.is_removed() {
            VolumeState::Removed
        } else if progress.published_user().is_some() {
            VolumeState::Published
        } else if progress.staged == Step::Done {
            VolumeState::Staged
        } else if progress.attached == Step::Done {
            VolumeState::Attached
        } else {
            match progress.creation {
                Creation::Created { .. } => VolumeState::Created,
                Creation::Requested(_) => VolumeState::Creating,
                Creation::NotCreated => VolumeState::Declared,
            }
        }
    }

    /// The users that cannot have the volume or have lost it, each with the reason.
    fn failed_users(&self) -> BTreeMap<RunId, ReasonText> {
        let mut failed = BTreeMap::new();
        for (user, usage) in &self.assignment.users {
            if let Some(why) = self.failed_goals.get(&Goal::Publish(user.clone())) {
                failed.insert(user.clone(), why.clone());
            } else if *usage == Use::Holds && self.progress.target_step(user) == Some(Step::Lost) {
                failed.insert(user.clone(), "its mount is gone".into());
            }
        }
        failed
    }

    /// Each snapshot that may exist, with its id if it is ready.
    fn snapshot_ids(&self) -> BTreeMap<Name, Option<String>> {
        let mut ids = BTreeMap::new();
        for (name, snapshot) in &self.progress.snapshots {
            ids.insert(name.clone(), if snapshot.is_ready { snapshot.id.clone() } else { None });
        }
        ids
    }
}
