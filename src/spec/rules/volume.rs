//! The rules for CSI volumes, and for binding a task's volumes to them.

use std::collections::BTreeMap;

use crate::base::text::suggestion;
use crate::spec::{Bindings, CsiVolume, Device, Name, Problem, Problems, TaskDefinition, VolumeMode, VolumeSource};

impl CsiVolume {
    /// Returns the problems that this volume has by itself.
    pub fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.form == VolumeMode::Block {
            if self.fs_type.is_some() {
                problems.push(Problem::new("fsType", "a block volume has no file system; remove it"));
            }
            if !self.mount_flags.is_empty() {
                problems.push(Problem::new("mountFlags", "a block volume is not mounted; remove them"));
            }
        }
        if self.id.is_some() {
            if !self.parameters.is_empty() {
                problems.push(Problem::new("parameters", "a volume with an id is not created; use context"));
            }
            if self.from_snapshot.is_some() {
                problems.push(Problem::new("fromSnapshot", "a volume with an id is not created; remove one"));
            }
        } else if self.device.is_some() {
            problems.push(Problem::new("id", "a disk that something else attaches needs its id; add it"));
        }
        if matches!(&self.device, Some(Device::Path(path)) if !path.starts_with('/')) {
            problems.push(Problem::new("device", "give an absolute path"));
        }
        problems
    }
}

impl TaskDefinition {
    /// Returns the problems of running `count` replicas of this task with these bindings. `known` has every volume on
    /// the host, or is `None` if those are not known yet.
    pub fn check_bindings(
        &self,
        bindings: &Bindings,
        count: u32,
        known: Option<&BTreeMap<&Name, &CsiVolume>>,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        for volume in &self.volumes {
            let name = &volume.name;
            if volume.source == VolumeSource::AtLaunch && !bindings.contains_key(name) {
                let fix = format!("add {name}: VOLUME to a service's volumes, or run with --volume {name}=VOLUME");
                problems.push(Problem::new("volumes", format!("volume {name} is bound to nothing; {fix}")));
            }
        }
        for (in_task, bound) in bindings {
            if problems.len() > Problems::MAX {
                break;
            }
            let csi_volume = known.and_then(|known| known.get(bound));
            let message = if !self.volumes.iter().any(|volume| volume.name == *in_task) {
                let fix = suggestion(in_task.as_str(), self.volumes.iter().map(|volume| volume.name.as_str()));
                let fix = fix.as_deref().unwrap_or("add it to the task's volumes");
                format!("the task has no volume named {in_task}; {fix}")
            } else if let Some(known) = known
                && csi_volume.is_none()
            {
                let fix = suggestion(bound.as_str(), known.keys().map(|name| name.as_str()));
                let fix = fix.as_deref().unwrap_or("define it under a stack's volumes");
                format!("there is no volume named {bound}; {fix}")
            } else if bindings.iter().any(|(other, other_bound)| other < in_task && other_bound == bound) {
                format!("volume {bound} is bound twice; mount one of the task's volumes at both paths")
            } else if let Some(CsiVolume { access, .. }) = csi_volume
                && count > 1
                && !access.allows_both([self.only_reads(in_task); 2])
            {
                format!("replicas cannot share volume {bound}, which is {access}; set count to 1")
            } else {
                continue;
            };
            problems.push(Problem::new(format!("volumes.{in_task}"), message));
        }
        problems
    }
}
