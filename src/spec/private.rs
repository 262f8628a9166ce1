//! The values in a definition that often are secrets: those of the environment, of log options and of volume options.

use std::collections::BTreeMap;

use super::{LogConfiguration, Name, TaskDefinition, VolumeSource};

/// Where one such value stands: in which container or volume, and under which key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Environment(Name, String),
    LogOption(Name, String),
    VolumeOption(Name, String),
}

impl Place {
    pub fn owner(&self) -> &Name {
        let (Place::Environment(owner, _) | Place::LogOption(owner, _) | Place::VolumeOption(owner, _)) = self;
        owner
    }
}

pub type PrivateValues = BTreeMap<Place, String>;

impl TaskDefinition {
    fn private_values(&mut self) -> Vec<(Place, &mut String)> {
        fn placed<'a>(
            place: fn(Name, String) -> Place,
            owner: &'a Name,
            values: &'a mut BTreeMap<String, String>,
        ) -> impl Iterator<Item = (Place, &'a mut String)> {
            values.iter_mut().map(move |(key, value)| (place(owner.clone(), key.clone()), value))
        }
        let mut all = Vec::new();
        for container in &mut self.containers {
            all.extend(placed(Place::Environment, &container.name, &mut container.environment));
            // Those of `awslogs` hold no secret, and a container that logs locally in its place does not have them.
            if let Some(logs) =
                container.log_configuration.as_mut().filter(|it| it.log_driver != LogConfiguration::AWSLOGS)
            {
                all.extend(placed(Place::LogOption, &container.name, &mut logs.options));
            }
        }
        for volume in &mut self.volumes {
            if let VolumeSource::Task { docker } | VolumeSource::Shared { docker, .. } = &mut volume.source {
                all.extend(placed(Place::VolumeOption, &volume.name, &mut docker.driver_opts));
            }
        }
        all
    }

    /// Leaves their keys, with empty values.
    pub fn take_private_values(&mut self) -> PrivateValues {
        self.private_values().into_iter().map(|(place, value)| (place, std::mem::take(value))).collect()
    }

    /// Says whether `found` had them all.
    pub fn put_back_private_values(&mut self, found: &PrivateValues) -> bool {
        let put_back = |(place, value): (Place, &mut String)| found.get(&place).map(|found| found.clone_into(value));
        self.private_values().into_iter().map(put_back).filter(Option::is_none).count() == 0
    }
}
