//! Changes that a stack, `run` or `apply` makes to a container after its definition has been read.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use super::{ContainerDefinition, EnvironmentFile, Image, Name, Problem, SecretRef, Stack};
use crate::base::text::listed;

/// The changes to one container.
#[derive(Clone, Default)]
pub struct Override {
    pub image: Option<Image>,
    /// Unless this is empty, it replaces the whole command.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub environment_files: Vec<EnvironmentFile>,
    pub secrets: BTreeMap<String, SecretRef>,
}

impl Override {
    pub fn apply(self, container: &mut ContainerDefinition) {
        if let Some(image) = self.image {
            container.image = image;
        }
        if !self.command.is_empty() {
            container.command = self.command;
        }
        // A secret takes precedence over a variable of the same name, so an overriding variable removes the secret.
        container.secrets.variables.retain(|name, _| !self.environment.contains_key(name));
        container.environment.extend(self.environment);
        container.environment.retain(|name, _| !self.secrets.contains_key(name));
        container.secrets.variables.extend(self.secrets);
        // The first file that sets a variable wins, so the overriding files go in front.
        container.secrets.environment_files.splice(..0, self.environment_files);
    }
}

/// An argument of `--image`.
///
/// `IMAGE` selects every container whose image is from the same repository. `NAME=IMAGE` selects within one daemon,
/// service or job, and `NAME/CONTAINER=IMAGE` selects one of its containers.
#[derive(Clone)]
pub struct ImageChoice {
    workload: Option<Name>,
    container: Option<Name>,
    image: Image,
}

impl FromStr for ImageChoice {
    type Err = Box<dyn std::error::Error + Send + Sync>;

    fn from_str(text: &str) -> Result<ImageChoice, Self::Err> {
        let Some((target, image)) = text.split_once('=') else {
            return Ok(ImageChoice { workload: None, container: None, image: text.parse()? });
        };
        let (workload, container) = match target.split_once('/') {
            Some((workload, container)) => (workload.parse()?, Some(container.parse()?)),
            None => (target.parse()?, None),
        };
        Ok(ImageChoice { workload: Some(workload), container, image: image.parse()? })
    }
}

impl ImageChoice {
    /// Sets the image of each container that this choice selects, and fails if it selects none.
    pub fn apply(&self, stacks: &mut [Stack]) -> Result<(), Problem> {
        let mut is_used = false;
        let mut unselected = Vec::new();
        for (workload, task) in stacks.iter_mut().flat_map(Stack::tasks_mut) {
            let is_only_container = task.containers.len() == 1;
            for container in &mut Arc::make_mut(task).containers {
                if self.selects(workload, container, is_only_container) {
                    container.image = self.image.clone();
                    is_used = true;
                } else {
                    unselected.push(format!("{workload}/{} ({})", container.name, container.image));
                }
            }
        }
        if is_used {
            return Ok(());
        }
        let fix = "give one of their repositories, or write NAME/CONTAINER=IMAGE";
        Err(Problem::new(
            "--image",
            format!("{} fits none of the containers {}; {fix}", self.image, listed(unselected)),
        ))
    }

    fn selects(&self, workload: &Name, container: &ContainerDefinition, is_only_container: bool) -> bool {
        match (&self.workload, &self.container) {
            (Some(chosen), _) if chosen != workload => false,
            (_, Some(chosen)) => *chosen == container.name,
            (Some(_), None) if is_only_container => true,
            _ => container.image.has_same_repository(&self.image),
        }
    }
}
