//! Removes and restores the values of a definition that are often secrets: environment variables, log options, volume
//! options, inline files, and the fields that the definition marks as private.

use std::collections::BTreeMap;

use super::{LogConfiguration, Name, TaskDefinition, VolumeSource};

/// Identifies one private value by the name of its container or volume, and its key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Environment(Name, String),
    LogOption(Name, String),
    VolumeOption(Name, String),
    /// The path of a field of the container. An item of a list has its index at the end, as in `command.2`.
    Field(Name, String),
}

impl Place {
    /// Returns the name of the container or volume.
    pub fn owner(&self) -> &Name {
        let (Place::Environment(owner, _)
        | Place::LogOption(owner, _)
        | Place::VolumeOption(owner, _)
        | Place::Field(owner, _)) = self;
        owner
    }
}

/// The private values of one task definition.
pub type PrivateValues = BTreeMap<Place, String>;

impl TaskDefinition {
    fn private_values_mut(&mut self) -> Vec<(Place, &mut String)> {
        let mut values = Vec::new();
        for container in &mut self.containers {
            for (key, value) in &mut container.environment {
                values.push((Place::Environment(container.name.clone(), key.clone()), value));
            }
            if let Some(options) = &mut container.docker {
                let place = |path| Place::Field(container.name.clone(), path);
                let check = container.health_check.as_mut().map(|check| ("healthCheck.command", &mut check.command));
                let lists = [("command", &mut container.command), ("entryPoint", &mut container.entry_point)];
                for (field, words) in lists.into_iter().chain(check).filter(|(it, _)| options.private.contains(*it)) {
                    values.extend(
                        words.iter_mut().zip(0..).map(|(word, index)| (place(format!("{field}.{index}")), word)),
                    );
                }
                let labels =
                    container.docker_labels.iter_mut().map(|(key, value)| (format!("dockerLabels.{key}"), value));
                let labels = labels.filter(|(path, _)| options.private.contains(path));
                let files = options.files.iter_mut().map(|(path, file)| (format!("files.{path}"), &mut file.content));
                values.extend(labels.chain(files).map(|(path, value)| (place(path), value)));
            }
            // The options of `awslogs` hold no secrets. They could not be recovered either, because a container that
            // logs locally instead does not have them.
            if let Some(logs) = &mut container.log_configuration
                && logs.log_driver != LogConfiguration::AWSLOGS
            {
                for (key, value) in &mut logs.options {
                    values.push((Place::LogOption(container.name.clone(), key.clone()), value));
                }
            }
        }
        for volume in &mut self.volumes {
            if let VolumeSource::Task { docker } | VolumeSource::Shared { docker, .. } = &mut volume.source {
                for (key, value) in &mut docker.driver_opts {
                    values.push((Place::VolumeOption(volume.name.clone(), key.clone()), value));
                }
            }
        }
        values
    }

    /// Returns the private values, and leaves their keys in the definition with empty values.
    pub fn take_private_values(&mut self) -> PrivateValues {
        self.private_values_mut().into_iter().map(|(place, value)| (place, std::mem::take(value))).collect()
    }

    /// Restores the private values that `found` has, and returns whether it had them all.
    pub fn put_back_private_values(&mut self, found: &PrivateValues) -> bool {
        let mut is_complete = true;
        for (place, value) in self.private_values_mut() {
            match found.get(&place) {
                Some(found) => value.clone_from(found),
                None => is_complete = false,
            }
        }
        is_complete
    }
}
