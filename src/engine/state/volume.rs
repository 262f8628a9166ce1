//! One CSI volume as the engine sees it: its record, its latest assignment and its actor's latest report.

use std::sync::Arc;

use super::{Label, VolumeRecord};
use crate::model::{VolumeAssignment, VolumeReport};
use crate::spec::Name;

#[derive(Clone)]
pub struct TrackedVolume {
    pub record: VolumeRecord,
    pub report: VolumeReport,
    /// Counts the user's requests about the volume.
    pub revision: u64,
    /// Counts the requests to measure the volume's usage.
    pub measure: u64,
    assignment: Option<VolumeAssignment>,
    /// The sequence number of the last assignment that wanted the volume on the host.
    last_wanted_seq: Option<u64>,
}

impl TrackedVolume {
    pub fn new(record: VolumeRecord) -> TrackedVolume {
        TrackedVolume {
            record,
            report: VolumeReport::default(),
            revision: 0,
            measure: 0,
            assignment: None,
            last_wanted_seq: None,
        }
    }

    pub fn name(&self) -> &Name {
        &self.record.name
    }

    /// The name of the CSI plugin that provides the volume.
    pub fn plugin(&self) -> &Name {
        &self.record.spec.driver
    }

    pub fn label(&self) -> Label {
        Label::Volume(self.name().clone())
    }

    pub fn assignment(&self) -> Option<&VolumeAssignment> {
        self.assignment.as_ref()
    }

    /// Replaces the assignment if it differs, and gives it the next sequence number.
    pub fn assign(&mut self, mut next: VolumeAssignment) {
        next.seq = self.assignment.as_ref().map_or(0, |present| present.seq);
        if self.assignment.as_ref() == Some(&next) {
            return;
        }
        next.seq += 1;
        if !next.users.is_empty() || (next.pin && !next.is_draining) {
            self.last_wanted_seq = Some(next.seq);
        }
        self.assignment = Some(next);
    }

    /// Whether the report answers the latest assignment.
    pub fn has_current_report(&self) -> bool {
        self.assignment.as_ref().is_some_and(|assignment| self.report.seq == Some(assignment.seq))
    }

    /// Whether the volume may be on the host, or about to be. While it is, it depends on its driver.
    pub fn is_live(&self) -> bool {
        let may_be_on_its_way = self.last_wanted_seq.is_some() && self.report.seq <= self.last_wanted_seq;
        self.report.is_on_host || may_be_on_its_way
    }

    /// Counts a new request. An earlier request that the driver has refused is dropped, or it would fail this one too.
    pub fn begin_request(&mut self) {
        let TrackedVolume { record, report, .. } = self;
        self.revision += 1;
        if report.seq.is_some() {
            record.forgotten_snapshots.retain(|snapshot| report.snapshots.contains_key(snapshot));
        }
        if report.has_given_up {
            record.snapshots.retain(|snapshot| report.snapshots.contains_key(snapshot));
            record.is_pinned &= report.is_on_host;
            record.is_being_removed = record.is_being_forgotten;
            if report.size.is_some() && report.size < record.spec.size {
                Arc::make_mut(&mut record.spec).size = report.size;
            }
        }
    }
}
