//! Changes that `run` makes to a container as it is in its file.

use std::collections::BTreeMap;

use super::{ContainerDefinition, EnvironmentFile};

#[derive(Clone, Default)]
pub struct Override {
    /// Replaces the whole command, unless it is empty.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub environment_files: Vec<EnvironmentFile>,
}

impl Override {
    pub fn apply(self, container: &mut ContainerDefinition) {
        if !self.command.is_empty() {
            container.command = self.command;
        }
        // A secret would outrank the variable.
        container.secrets.variables.retain(|name, _| !self.environment.contains_key(name));
        container.environment.extend(self.environment);
        // The first file wins.
        container.secrets.environment_files.splice(..0, self.environment_files);
    }
}
