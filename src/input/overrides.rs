//! The `overrides` of a daemon, a service or a job.

use std::collections::BTreeMap;

use super::container::variables;
use super::field::{Field, Object};
use super::secrets;
use crate::base::text::{listed, suggestion};
use crate::spec::{Override, TaskDefinition};

/// Without a task, which could not be read, they are only checked.
pub fn apply(field: &Field<'_>, mut task: Option<&mut TaskDefinition>) {
    for (name, entry) in field.entries() {
        let (Some(change), Some(task)) = (entry.object(change), &mut task) else { continue };
        match task.containers.iter_mut().find(|container| container.name.as_str() == name) {
            Some(container) => change.apply(container),
            None => {
                let names = task.containers.iter().map(|container| container.name.as_str());
                let fix = suggestion(name, names.clone()).unwrap_or_else(|| format!("it has {}", listed(names)));
                entry.refuse::<()>(format!("the task has no such container; {fix}"));
            }
        }
    }
}

/// Variables and secrets are maps, or lists as in a task definition.
fn change(container: &mut Object<'_, '_>) -> Option<Override> {
    let (environment, named) = (container.get("environment"), container.get("secrets"));
    let secret = |(name, from): (&str, Field<'_>)| Some((name.to_owned(), from.required().parse()?));
    let secrets: BTreeMap<_, _> =
        if named.is_list() { secrets::named(&named) } else { named.entries().into_iter().filter_map(secret).collect() };
    Some(Override {
        image: container.get("image").image(),
        command: container.get("command").list(Field::text),
        environment: if environment.is_list() { variables(&environment) } else { environment.texts() },
        secrets,
        ..Override::default()
    })
}
