//! Changes that a stack, `run` or `apply` makes to a container as it is in its file.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use super::{ContainerDefinition, EnvironmentFile, Image, Name, Problem, SecretRef, Stack};
use crate::base::text::listed;

#[derive(Clone, Default)]
pub struct Override {
    pub image: Option<Image>,
    /// Replaces the whole command, unless it is empty.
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
        // A secret would outrank the variable.
        container.secrets.variables.retain(|name, _| !self.environment.contains_key(name));
        container.environment.extend(self.environment);
        container.environment.retain(|name, _| !self.secrets.contains_key(name));
        container.secrets.variables.extend(self.secrets);
        // The first file wins.
        container.secrets.environment_files.splice(..0, self.environment_files);
    }
}

/// `IMAGE` is for every container with an image of that repository. `NAME=IMAGE` is for a daemon, a service or a job,
/// and `NAME/CONTAINER=IMAGE` for one of its containers.
#[derive(Clone)]
pub struct ImageChoice {
    workload: Option<Name>,
    container: Option<Name>,
    image: Image,
}

impl FromStr for ImageChoice {
    type Err = Box<dyn std::error::Error + Send + Sync>;

    fn from_str(text: &str) -> Result<ImageChoice, Self::Err> {
        let (place, image) = text.split_once('=').map_or((None, text), |(place, image)| (Some(place), image));
        let mut names = place.into_iter().flat_map(|place| place.splitn(2, '/')).map(str::parse);
        let (workload, container) = (names.next().transpose()?, names.next().transpose()?);
        Ok(ImageChoice { workload, container, image: image.parse()? })
    }
}

impl ImageChoice {
    pub fn apply(&self, stacks: &mut [Stack]) -> Result<(), Problem> {
        let repository = |image: &Image| image.familiar().parse().map(|it: Image| it.repository().to_owned()).ok();
        let (mut others, mut is_used) = (Vec::new(), false);
        for (name, task) in stacks.iter_mut().flat_map(Stack::tasks_mut) {
            let is_alone = task.containers.len() == 1;
            for container in &mut Arc::make_mut(task).containers {
                let is_meant = match (&self.workload, &self.container) {
                    (Some(workload), _) if workload != name => false,
                    (_, Some(meant)) => *meant == container.name,
                    (Some(_), None) if is_alone => true,
                    _ => repository(&container.image) == repository(&self.image),
                };
                if is_meant {
                    (container.image, is_used) = (self.image.clone(), true);
                } else {
                    others.push(format!("{name}/{} ({})", container.name, container.image));
                }
            }
        }
        let (image, others) = (&self.image, listed(others));
        let fix = "give one of their repositories, or write NAME/CONTAINER=IMAGE";
        let message = format!("{image} fits none of the containers {others}; {fix}");
        if is_used { Ok(()) } else { Err(Problem::new("--image", message)) }
    }
}
