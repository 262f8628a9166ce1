//! Finds the task definition in the shapes that tools give it.

use super::container::container;
use super::ecs;
use super::field::Field;
use crate::spec::{Name, TaskDefinition, listed};

const RESOURCE_TYPE: &str = "AWS::ECS::TaskDefinition";

pub fn is_task(root: &Field<'_>) -> bool {
    root.is_list()
        || ["containerDefinitions", "family", "taskDefinition", "Resources", "image"].iter().any(|key| root.has(key))
}

/// Reads a task definition and holds it to its rules. `family` stands in if it names none.
pub fn task(field: &Field<'_>, family: Name) -> Option<TaskDefinition> {
    let task = field.if_sound(|| unwrapped(field, family))?;
    field.if_sound(|| {
        field.report(task.check());
        Some(task)
    })
}

fn unwrapped(field: &Field<'_>, family: Name) -> Option<TaskDefinition> {
    if field.is_list() {
        // Terraform's `container_definitions`.
        Some(TaskDefinition::new(family, field.as_field("containerDefinitions").list(container)))
    } else if field.has("image") && !field.has("containerDefinitions") {
        Some(TaskDefinition::new(family, vec![container(&field.as_field("containerDefinitions[0]"))?]))
    } else if let Some(described) = field.inside("taskDefinition") {
        field.object(|answer| {
            answer.pass_over(&["taskDefinition", "ResponseMetadata"]);
            answer.only_in_aws(&["tags"]);
            ecs::task(&described.required(), family)
        })
    } else if let Some(resources) = field.inside("Resources") {
        in_template(field, &resources)
    } else if is_task_resource(field) {
        properties(field, family)
    } else {
        ecs::task(field, family)
    }
}

fn is_task_resource(resource: &Field<'_>) -> bool {
    resource.inside("Type").filter(Field::is_text).and_then(|kind| kind.text()).as_deref() == Some(RESOURCE_TYPE)
}

fn properties(resource: &Field<'_>, family: Name) -> Option<TaskDefinition> {
    let properties =
        resource.inside("Properties").or_else(|| resource.refuse("the resource has no Properties; add them"));
    ecs::task(&properties?.required(), family)
}

fn in_template(template: &Field<'_>, resources: &Field<'_>) -> Option<TaskDefinition> {
    let (tasks, others): (Vec<_>, Vec<_>) = resources.entries().into_iter().partition(|(_, it)| is_task_resource(it));
    let at = template.as_field("Resources");
    let [(id, _)] = tasks.as_slice() else {
        return at.refuse(match listed(tasks.iter().map(|(id, _)| id)) {
            none if none.is_empty() => format!("this template has no {RESOURCE_TYPE}; give a file that has"),
            ids => {
                format!("this template has several task definitions ({ids}); put the one to run in a file of its own")
            }
        });
    };
    others.iter().for_each(|(id, _)| at.as_field(id).only_in_aws());
    let family = id.parse().map_or_else(|error| at.refuse(format!("{error}")), Some)?;
    properties(&resources.inside(id)?, family)
}
