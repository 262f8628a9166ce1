//! Every way in which the releases, and the pins that workloads share with them, can change.

use std::sync::Arc;

use super::release::{Definition, Release, Releases};
use super::{State, TrackedRun, WorkloadRecord};
use crate::model::{ReleaseNumber, ReleaseState, RolloutOutcome};
use crate::ports::secrets::SecretHashes;
use crate::spec::{Image, Name, PinnedImage, Pins};

impl State {
    pub fn releases(&self) -> &Arc<Releases> {
        &self.releases
    }

    pub fn restore_releases(&mut self, releases: Arc<Releases>) {
        self.releases = releases;
    }

    /// The number that the stack's next release gets. After a repair, a workload can be ahead of the releases.
    pub fn next_release(&self, stack: &Name) -> ReleaseNumber {
        let of_workloads = self.workloads_of_series(stack).map(|workload| workload.status.release);
        let latest = self.releases.latest(stack).map(|release| release.number);
        of_workloads.chain(latest).max().map_or(ReleaseNumber::FIRST, ReleaseNumber::next)
    }

    pub fn add_release(&mut self, release: Release, definitions: Vec<Definition>) {
        if let Some(latest) = self.releases.latest(&release.stack)
            && latest.state == ReleaseState::Deploying
        {
            self.set_latest_release_state(&release.stack, ReleaseState::Superseded);
        }
        Arc::make_mut(&mut self.releases).add(release, definitions);
    }

    pub fn set_latest_release_state(&mut self, stack: &Name, state: ReleaseState) {
        if let Some(latest) = self.releases.latest(stack).filter(|latest| latest.state != state) {
            let number = latest.number;
            Arc::make_mut(&mut self.releases).update(stack, number, |release| release.state = state);
        }
    }

    /// How the rollout of the workload's definition in force has ended, as the release that brought it records.
    pub fn rollout_outcome(&self, workload: &WorkloadRecord) -> Option<&RolloutOutcome> {
        self.releases.get(&workload.series(), workload.status.release)?.members.get(&workload.name)?.outcome.as_ref()
    }

    /// Records how that rollout has ended. An outcome keeps its first time and reason.
    pub fn end_rollout(&mut self, workload: &WorkloadRecord, outcome: RolloutOutcome) {
        // A rollout of no tasks succeeds at once, and can still fail when its first task starts. A restart that fails
        // is no failure of the release.
        let is_unproven =
            workload.status.last_stable.as_ref().is_some_and(|last| last.release != workload.status.release);
        let is_kept = |earlier: &RolloutOutcome| {
            earlier.state == outcome.state || (earlier.state == ReleaseState::Succeeded && !is_unproven)
        };
        let series = workload.series();
        if self.releases.get(&series, workload.status.release).is_none()
            || self.rollout_outcome(workload).is_some_and(is_kept)
        {
            return;
        }
        Arc::make_mut(&mut self.releases).update(&series, workload.status.release, |release| {
            if let Some(member) = release.members.get_mut(&workload.name) {
                member.outcome = Some(outcome);
            }
        });
    }

    /// Gives the workload pins that say more about the same images and files, and gives them to each release that has
    /// its present definition too.
    pub fn refine_pins(&mut self, name: &Name, pins: Pins) {
        let Some(workload) = self.workload(name).filter(|workload| *workload.status.pins != pins) else { return };
        let (stack, since, pins) = (workload.series(), workload.status.release, Arc::new(pins));
        self.update_workload(name, |workload| workload.status.pins = pins.clone());

        let has_it = |release: &&Release| release.members.get(name).is_some_and(|member| member.since == since);
        let numbers: Vec<_> = self.releases.of_stack(&stack).filter(has_it).map(|release| release.number).collect();
        for number in numbers {
            Arc::make_mut(&mut self.releases).update(&stack, number, |release| {
                if let Some(member) = release.members.get_mut(name) {
                    member.pins = pins.clone();
                }
            });
        }
    }

    /// The hashes of the secrets with which the workload's definition in force has last been seen to work.
    pub fn released_secrets(&self, workload: &WorkloadRecord) -> Option<&SecretHashes> {
        let mut members =
            self.releases.of_stack(&workload.series()).filter_map(|release| release.members.get(&workload.name));
        members.rfind(|member| member.since == workload.status.release).map(|member| &member.secrets)
    }

    /// Records, in the stack's latest release, the hashes of the secrets that a member's task was given.
    pub fn record_secrets(&mut self, stack: &Name, member: &Name, secrets: SecretHashes) {
        let Some(number) = self.releases.latest(stack).map(|latest| latest.number) else { return };
        Arc::make_mut(&mut self.releases).update(stack, number, |release| {
            if let Some(member) = release.members.get_mut(member) {
                member.secrets = secrets;
            }
        });
    }

    /// The pins of the run's workload with the images that the run has found, if it is the first to find any.
    pub(super) fn pins_learned_by(&self, run: &TrackedRun, found: &[(Image, PinnedImage)]) -> Option<Pins> {
        let workload = self.workload_of(run)?;
        let is_new = |(image, _): &(Image, PinnedImage)| !workload.status.pins.images.contains_key(image);
        if !found.iter().any(is_new) || !workload.is_current(run) {
            return None;
        }
        let mut pins = Pins::clone(&workload.status.pins);
        pins.fill_images_from(&Pins { images: found.iter().cloned().collect(), ..Pins::default() });
        Some(pins)
    }
}
