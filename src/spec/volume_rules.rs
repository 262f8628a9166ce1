//! The rules for drivers, for volumes, and for binding a task's volumes to them.

use std::collections::BTreeMap;

use super::{CsiVolume, Name, Problem, Problems, Resources, Role, TaskDefinition, Update, VolumeSource, Workload};
use crate::base::text::suggestion;

/// A volume name in a task definition, and the CSI volume that stands behind it.
pub type Bindings = BTreeMap<Name, Name>;

impl TaskDefinition {
    /// Whether every container that mounts this volume only reads it.
    pub fn only_reads(&self, volume: &Name) -> bool {
        let mounts = self.containers.iter().flat_map(|container| &container.mount_points);
        mounts.filter(|mount| mount.source_volume == *volume).all(|mount| mount.read_only)
    }

    /// `known` is every volume that there is, or `None` if that is not known yet.
    pub fn check_bindings(
        &self,
        bindings: &Bindings,
        count: u32,
        known: Option<&BTreeMap<&Name, &CsiVolume>>,
    ) -> Vec<Problem> {
        let unbound =
            self.volumes.iter().filter(|own| own.source == VolumeSource::AtLaunch && !bindings.contains_key(&own.name));
        let fix = |own| {
            format!(
                "volume {own} is bound to nothing; add {own}: VOLUME to a service's volumes, or run with --volume {own}=VOLUME"
            )
        };
        let mut found: Vec<_> = unbound.map(|own| Problem::new("volumes", fix(&own.name))).collect();
        for (own, name) in bindings {
            if found.len() > Problems::MAX {
                break;
            }
            let spec = known.and_then(|known| known.get(name));
            let message = if !self.volumes.iter().any(|volume| volume.name == *own) {
                let fix = suggestion(own.as_str(), self.volumes.iter().map(|volume| volume.name.as_str()));
                format!(
                    "the task has no volume named {own}; {}",
                    fix.as_deref().unwrap_or("add it to the task's volumes")
                )
            } else if let Some(known) = known.filter(|_| spec.is_none()) {
                let fix = suggestion(name.as_str(), known.keys().map(|name| name.as_str()));
                format!(
                    "there is no volume named {name}; {}",
                    fix.as_deref().unwrap_or("define it under a stack's volumes")
                )
            } else if bindings.iter().any(|(other, same)| other < own && same == name) {
                format!("volume {name} is bound twice; mount one of the task's volumes at both paths")
            } else if let Some(spec) =
                spec.filter(|spec| count > 1 && !spec.access.allows_both([self.only_reads(own); 2]))
            {
                format!("replicas cannot share volume {name}, which is {}; set count to 1", spec.access)
            } else {
                continue;
            };
            found.push(Problem::new(format!("volumes.{own}"), message));
        }
        found
    }
}

/// The daemon that serves one side of a plugin.
pub fn serving<'a>(
    all: impl IntoIterator<Item = (&'a Name, &'a Workload)>,
    plugin: &Name,
    side: Role,
) -> Option<&'a Name> {
    let serves =
        |workload: &Workload| workload.driver().is_some_and(|csi| csi.plugin == *plugin && csi.role.serves(side));
    all.into_iter().find(|(_, workload)| serves(workload)).map(|(name, _)| name)
}

/// `all` is closed if nothing else will be on the host.
pub(super) fn daemon(
    name: &Name,
    workload: &Workload,
    all: &BTreeMap<&Name, &Workload>,
    is_closed: bool,
) -> Vec<Problem> {
    let mut found = Vec::new();
    let Some(daemon) = workload.daemon() else { return found };
    if let Some(held) = Resources::of(&daemon.task).exclusives().next().filter(|_| daemon.update == Update::Overlap) {
        found.push(Problem::new("update", format!("two instances cannot share {held}; remove one or the other")));
    }
    if daemon.on_demand && daemon.required {
        found.push(Problem::new("required", "every task would wait for it, so it is not on demand; set this to false"));
    }
    let Some(csi) = &daemon.csi else { return found };
    let others = || all.iter().filter(|(other, _)| **other != name).map(|(other, workload)| (*other, *workload));
    for side in [Role::Node, Role::Controller].into_iter().filter(|side| csi.role.serves(*side)) {
        if let Some(other) = serving(others(), &csi.plugin, side) {
            found.push(Problem::new(
                "csi",
                format!("{other} is already the {side} of plugin {}; name another plugin", csi.plugin),
            ));
        }
    }
    if is_closed && csi.role == Role::Controller && serving(others(), &csi.plugin, Role::Node).is_none() {
        found.push(Problem::new(
            "csi",
            format!("plugin {} has no node; give a node daemon the same plugin", csi.plugin),
        ));
    }
    found
}
