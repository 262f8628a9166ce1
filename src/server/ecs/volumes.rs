//! Binds a task's EFS volumes and `volumeConfigurations` to CSI volumes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Ecs;
use super::error::{Result, invalid};
use super::shapes::VolumeConfiguration;
use crate::base::text::listed;
use crate::model::{TaskVolume, VolumeStatus};
use crate::spec::{Bindings, CsiVolume, Name, Size, TaskDefinition, VolumeSource};

/// The volumes of one service or task.
#[derive(Default)]
pub struct Volumes {
    /// Those that the host has.
    pub bound: Bindings,
    /// Those that are to be made, by the names that the task gives them.
    pub new: BTreeMap<Name, TaskVolume>,
}

impl Ecs {
    /// `definition` is the JSON that `task` was read from.
    pub async fn volumes_for(
        &self,
        task: &TaskDefinition,
        definition: &Value,
        configurations: &[VolumeConfiguration],
    ) -> Result<Volumes> {
        let at_launch: Vec<_> =
            task.volumes.iter().filter(|it| it.source == VolumeSource::AtLaunch).map(|it| &it.name).collect();
        if let Some(unknown) = configurations.iter().find(|configuration| !at_launch.contains(&&configuration.name)) {
            return invalid(format!(
                "volumeConfigurations: the task has no volume {} with configuredAtLaunch",
                unknown.name
            ));
        }

        let mut volumes = Volumes::default();
        for name in at_launch {
            if let Some(VolumeConfiguration { ebs, .. }) = configurations.iter().find(|it| it.name == *name) {
                let size = ebs.size_in_gib.map(|gib| Size(i64::from(gib) << 30));
                let spec = CsiVolume {
                    size,
                    fs_type: ebs.filesystem_type.clone(),
                    ..CsiVolume::of(self.volume_driver().await?)
                };
                let is_temporary = ebs.termination_policy.as_ref().is_none_or(|policy| policy.delete_on_termination);
                volumes.new.insert(name.clone(), TaskVolume { spec, is_temporary });
            } else {
                let mut entries = definition["volumes"].as_array().into_iter().flatten();
                let entry = entries.find(|entry| entry["name"] == name.as_str()).unwrap_or(&Value::Null);
                volumes.bound.insert(name.clone(), find_share(name, entry, &self.backend.volumes())?);
            }
        }
        Ok(volumes)
    }

    async fn volume_driver(&self) -> Result<Name> {
        let mut plugins = self.backend.csi_plugins().await?;
        match &self.volume_driver {
            Some(plugin) if plugins.contains(plugin) => Ok(plugin.clone()),
            Some(plugin) => {
                invalid(format!("ecs.volume_driver names the CSI plugin {plugin}; apply a stack that has it"))
            }
            None if plugins.len() > 1 => invalid(format!(
                "volumeConfigurations: set ecs.volume_driver to one of the CSI plugins {}",
                listed(plugins)
            )),
            None => plugins.pop_first().map_or_else(
                || invalid("volumeConfigurations: this host has no CSI driver; apply a stack that has one"),
                Ok,
            ),
        }
    }
}

/// Finds the CSI volume for a file system of AWS's. That is the one whose id is the file system's, in the form that the
/// EFS driver has for ids. Otherwise it is the one that is named like the file system, or like the task's volume.
fn find_share(name: &Name, entry: &Value, volumes: &[VolumeStatus]) -> Result<Name> {
    let efs = &entry["efsVolumeConfiguration"];
    let id = efs["fileSystemId"].as_str().map(|file_system| {
        let folder = efs["rootDirectory"].as_str().filter(|folder| *folder != "/").unwrap_or_default();
        let access_point = efs["authorizationConfig"]["accessPointId"].as_str().unwrap_or_default();
        format!("{file_system}:{folder}:{access_point}").trim_end_matches(':').to_owned()
    });
    let by_id =
        id.as_ref().and_then(|id| volumes.iter().find(|it| it.id.as_ref() == Some(id) || it.name.as_str() == id));
    match (by_id.or(volumes.iter().find(|volume| volume.name == *name)), id) {
        (Some(volume), _) => Ok(volume.name.clone()),
        (None, Some(id)) => {
            invalid(format!("volume {name}: apply a stack with a CSI volume that is named {name}, or has the id {id}"))
        }
        (None, None) => invalid(format!(
            "volume {name}: give it volumeConfigurations, or apply a stack with a CSI volume of that name"
        )),
    }
}
