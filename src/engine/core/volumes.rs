//! Volumes: what each is ordered to do, and what that means for the runs that use it.
//!
//! A run is admitted first, which makes it a user of its volumes. It is told to run only once they are all published,
//! and it stays their user until it has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Core, TrackedRun, VolumeRecord, WorkloadRecord};
use crate::base::clock::Now;
use crate::model::{
    Binding, DesiredState, StopCode, Use, VolumeAssignment, VolumeReport, VolumeState, VolumeStatus, WaitCode, Waiting,
};
use crate::spec::{Bindings, Name, Role, TaskDefinition};

const DEVICE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Volume {
    pub record: VolumeRecord,
    pub assignment: Option<VolumeAssignment>,
    pub report: VolumeReport,
    /// Counts the user's requests about it.
    pub revision: u64,
    /// Counts the requests for its usage.
    pub measure: u64,
    /// The last order that wanted it on the host.
    claimed: Option<u64>,
    pub is_being_forgotten: bool,
    pub forgotten_snapshots: std::collections::BTreeSet<Name>,
}

impl Volume {
    pub fn new(record: VolumeRecord) -> Volume {
        Volume {
            record,
            assignment: None,
            report: VolumeReport::default(),
            revision: 0,
            measure: 0,
            claimed: None,
            is_being_forgotten: false,
            forgotten_snapshots: Default::default(),
        }
    }

    /// Whether its report answers its latest order.
    pub fn is_current(&self) -> bool {
        self.report.seq.is_some() && self.report.seq == self.assignment.as_ref().map(|assignment| assignment.seq)
    }

    /// It may be on the host, or about to be. So it leans on its driver.
    pub fn is_live(&self) -> bool {
        self.report.is_on_host || (self.claimed.is_some() && self.report.seq <= self.claimed)
    }

    /// A request that the driver has refused is dropped at the next, which it would otherwise fail too.
    pub fn begin_request(&mut self) {
        let Volume { record, report, revision, is_being_forgotten, forgotten_snapshots, .. } = self;
        *revision += 1;
        if report.seq.is_some() {
            forgotten_snapshots.retain(|snapshot| report.snapshots.contains_key(snapshot));
        }
        if report.has_given_up {
            record.snapshots.retain(|snapshot| report.snapshots.contains_key(snapshot));
            record.is_pinned &= report.is_on_host;
            record.is_being_removed = *is_being_forgotten;
            if report.size.is_some() && report.size < record.spec.size {
                Arc::make_mut(&mut record.spec).size = report.size;
            }
        }
    }

    pub fn label(&self) -> String {
        format!("volume {}", self.record.name)
    }
}

impl TrackedRun {
    pub(super) fn binding(&self, volume: &Name) -> Option<&Binding> {
        self.run.assignment.volumes.values().find(|binding| binding.volume == *volume)
    }
}

impl Core {
    pub fn volume_records(&self) -> impl Iterator<Item = &VolumeRecord> {
        self.volumes.values().map(|volume| &volume.record)
    }

    pub fn volume_orders(&self) -> impl Iterator<Item = &VolumeAssignment> {
        self.volumes.values().filter_map(|volume| volume.assignment.as_ref())
    }

    pub fn volume_reported(&mut self, name: &Name, report: VolumeReport) {
        self.volumes.get_mut(name).into_iter().for_each(|volume| volume.report = report.clone());
    }

    /// `None` if one of the volumes is not on record.
    pub(super) fn bind(&self, task: &TaskDefinition, bindings: &Bindings) -> Option<BTreeMap<Name, Binding>> {
        let bind = |(own, volume): (&Name, &Name)| {
            let spec = &self.volumes.get(volume)?.record.spec;
            let read_only = spec.access.is_read_only() || task.only_reads(own);
            Some((
                own.clone(),
                Binding { volume: volume.clone(), plugin: spec.driver.clone(), form: spec.form, read_only },
            ))
        };
        bindings.iter().map(bind).collect()
    }

    pub(super) fn users<'a>(&'a self, volume: &'a Name) -> impl Iterator<Item = &'a TrackedRun> {
        self.live().filter(|tracked| tracked.binding(volume).is_some())
    }

    /// The volumes that lean on a daemon, because it is their driver.
    pub(super) fn volumes_on<'a>(&'a self, daemon: &'a WorkloadRecord) -> impl Iterator<Item = &'a Volume> {
        let is_its = |volume: &Volume| daemon.spec.driver().is_some_and(|csi| csi.plugin == volume.record.spec.driver);
        self.volumes.values().filter(move |volume| volume.is_live() && is_its(volume))
    }

    /// The volume that a run cannot share with those who have it.
    pub(super) fn lacks_volume(&self, tracked: &TrackedRun) -> Option<Waiting> {
        tracked.run.assignment.volumes.values().find_map(|own| {
            let access = self.volumes.get(&own.volume)?.record.spec.access;
            let clashes = |user: &&TrackedRun| {
                user.binding(&own.volume).is_some_and(|it| !access.allows_both([own.read_only, it.read_only]))
            };
            let holder = self.users(&own.volume).find(clashes)?.label();
            Some(
                WaitCode::Volume
                    .because(format!("needs volume {}, which is {access} and is held by {holder}", own.volume)),
            )
        })
    }

    /// Lets a user run once its volumes are published, and stops one that has been refused a volume or has lost it.
    pub(super) fn tend_users(&mut self, now: Now) {
        for id in self
            .select(|tracked| tracked.is_live() && !tracked.is_leaving() && !tracked.run.assignment.volumes.is_empty())
        {
            let volumes =
                || self.runs[&id].run.assignment.volumes.values().filter_map(|own| self.volumes.get(&own.volume));
            let failure =
                volumes().find_map(|volume| Some(format!("{}: {}", volume.label(), volume.report.failed.get(&id)?)));
            let waiting = volumes().find(|volume| !volume.report.published.contains(&id)).map(|volume| {
                let why = self
                    .volume_waits(volume)
                    .into_iter()
                    .chain(volume.report.error.clone())
                    .collect::<Vec<_>>()
                    .join("; ");
                WaitCode::Volume.because(format!(
                    "waiting for {}{}{why}",
                    volume.label(),
                    if why.is_empty() { "" } else { ", which is " }
                ))
            });
            let tracked = self.tracked(&id);
            match (failure, waiting) {
                // What ends by itself has a truer reason.
                (Some(why), _) if tracked.report.stop_reason.is_none() => {
                    tracked.stop(now, StopCode::VolumeFailed.because(why))
                }
                (None, None) => tracked.desired(now, DesiredState::Run),
                (_, waiting) => {
                    tracked.waiting = waiting.filter(|_| tracked.run.assignment.desired != DesiredState::Run)
                }
            }
        }
    }

    pub(super) fn order_volumes(&mut self) {
        self.volumes.retain(|_, volume| volume.report.state != VolumeState::Removed);
        let assignments: Vec<_> = self.volumes.values().map(|volume| self.volume_order(volume)).collect();
        for (volume, assignment) in self.volumes.values_mut().zip(assignments) {
            if volume.assignment.as_ref() != Some(&assignment) {
                if !assignment.users.is_empty() || (assignment.pin && !assignment.is_draining) {
                    volume.claimed = Some(assignment.seq + 1);
                }
                volume.assignment = Some(VolumeAssignment { seq: assignment.seq + 1, ..assignment });
            }
        }
    }

    fn volume_order(
        &self,
        Volume { record, assignment, revision, measure, is_being_forgotten, forgotten_snapshots, .. }: &Volume,
    ) -> VolumeAssignment {
        let (name, plugin) = (&record.name, &record.spec.driver);
        let node = self.side_of(plugin, Role::Node);
        let usage = |user: &TrackedRun| match (&user.run.assignment.desired, user.binding(name)) {
            (DesiredState::Prepare, Some(binding)) => Use::Wants { read_only: binding.read_only },
            _ => Use::Holds,
        };
        let source = record.spec.from_snapshot.as_ref();
        VolumeAssignment {
            seq: assignment.as_ref().map_or(0, |assignment| assignment.seq),
            name: name.clone(),
            csi_name: format!("longshore-{}-{name}", self.setting.host_id),
            spec: record.spec.clone(),
            revision: *revision,
            node: self.instance(plugin, Role::Node),
            controller: self.instance(plugin, Role::Controller),
            declares_controller: self.side_of(plugin, Role::Controller).is_some(),
            makes_target: node.and_then(|node| node.spec.driver()).is_some_and(|driver| driver.make_target),
            users: self.users(name).map(|user| (user.id().clone(), usage(user))).collect(),
            provision: node
                .is_some_and(|node| node.hold.is_none() && node.spec.daemon().is_some_and(|it| !it.on_demand)),
            pin: record.is_pinned,
            device_patience: record.device_patience.unwrap_or(DEVICE_PATIENCE),
            snapshots: record.snapshots.clone(),
            source: source
                .and_then(|from| self.volumes.get(&from.volume)?.report.snapshots.get(&from.snapshot)?.clone()),
            remove: record.is_being_removed,
            forget: *is_being_forgotten,
            forgotten_snapshots: forgotten_snapshots.clone(),
            is_draining: self.host.drain.is_some(),
            measure: *measure,
        }
    }

    /// How to finish "volume x is".
    pub(super) fn volume_waits(&self, volume: &Volume) -> Option<String> {
        let plugin = &volume.record.spec.driver;
        let Some(side) = volume.report.needs.filter(|side| self.instance(plugin, *side).is_none()) else {
            let unread = (!volume.is_current()).then(|| "taking up a request".to_owned());
            return volume.report.doing.as_ref().map(|doing| format!("trying to {doing}")).or(unread);
        };
        Some(match self.side_of(plugin, side) {
            Some(driver) => {
                format!("waiting for driver {}, which {}", driver.name, self.gates().why_shut(&driver.name))
            }
            None => format!("waiting for a driver of plugin {plugin} to be applied"),
        })
    }

    pub(super) fn volume_statuses(&self) -> Vec<VolumeStatus> {
        let status = |volume: &Volume| {
            let Volume { record: VolumeRecord { name, stack, spec, .. }, report, .. } = volume;
            VolumeStatus {
                name: name.clone(),
                driver: spec.driver.clone(),
                stack: stack.clone(),
                id: report.id.clone(),
                state: report.state,
                access: spec.access,
                form: spec.form,
                size: report.size.or(spec.size),
                usage: report.usage,
                users: self.users(name).map(|user| user.id().task.clone()).collect(),
                snapshots: report
                    .snapshots
                    .iter()
                    .filter(|(_, id)| id.is_some())
                    .map(|(name, _)| name.clone())
                    .collect(),
                waiting: self.volume_waits(volume),
                error: report.error.clone(),
                failed: report.has_given_up && volume.is_current(),
            }
        };
        self.volumes.values().map(status).collect()
    }
}
