//! Reads and applies the `overrides` of a daemon, a service or a job.

use crate::base::text::{listed, suggestion};
use crate::input::ecs::{secret_list, variable_list};
use crate::input::field::{Field, Object};
use crate::spec::{Override, TaskDefinition};

/// Applies each override to the container that it names. If the task could not be read, the overrides are only checked.
pub fn apply(field: &Field<'_>, mut task: Option<&mut TaskDefinition>) {
    for (name, entry) in field.entries() {
        let Some(changes) = entry.object(container_override) else { continue };
        let Some(task) = &mut task else { continue };
        match task.containers.iter_mut().find(|container| container.name.as_str() == name) {
            Some(container) => changes.apply(container),
            None => {
                let names = task.containers.iter().map(|container| container.name.as_str());
                let fix = suggestion(name, names.clone()).unwrap_or_else(|| format!("it has {}", listed(names)));
                entry.error(format!("the task has no such container; {fix}"));
            }
        }
    }
}

/// Reads the override of one container. Variables and secrets may be maps, or lists as in a task definition.
fn container_override(container: &mut Object<'_, '_>) -> Option<Override> {
    let environment = container.get("environment");
    let secrets = container.get("secrets");
    Some(Override {
        secrets: if secrets.is_list() {
            secret_list(&secrets)
        } else {
            secrets.map_values(|secret| secret.required().parse())
        },
        image: container.get("image").image(),
        command: container.get("command").list(Field::text),
        environment: if environment.is_list() { variable_list(&environment) } else { environment.text_map() },
        ..Override::default()
    })
}
