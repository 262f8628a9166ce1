//! Finds the task definition in the shapes that tools give it.

use super::container::container;
use super::ecs;
use super::field::Field;
use super::template::Defaults;
use crate::base::text::{listed, suggestion};
use crate::spec::{Name, TaskDefinition};

const RESOURCE_TYPE: &str = "AWS::ECS::TaskDefinition";

pub fn is_task(root: &Field<'_>) -> bool {
    root.is_list()
        || ["containerDefinitions", "family", "taskDefinition", "Resources", "image"].iter().any(|key| root.has(key))
}

/// Reads a task definition and holds it to its rules. `family` stands in if it names none, and `id` chooses among
/// those of a template.
pub fn task(field: &Field<'_>, family: Name, id: Option<&str>) -> Option<TaskDefinition> {
    let task = field.if_sound(|| unwrapped(field, family, id))?;
    field.if_sound(|| {
        field.report(task.check());
        Some(task)
    })
}

fn unwrapped(field: &Field<'_>, family: Name, id: Option<&str>) -> Option<TaskDefinition> {
    if let Some(id) = id.filter(|_| !field.has("Resources")) {
        field.refuse(format!("#{id} names a resource, and this is no CloudFormation template; leave that out"))
    } else if field.is_list() {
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
        in_template(field, &resources, id)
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

fn in_template(template: &Field<'_>, resources: &Field<'_>, wanted: Option<&str>) -> Option<TaskDefinition> {
    let (tasks, others): (Vec<_>, Vec<_>) = resources.entries().into_iter().partition(|(_, it)| is_task_resource(it));
    let (at, ids) = (template.as_field("Resources"), tasks.iter().map(|(id, _)| *id));
    let (id, resource) = match (tasks.as_slice(), wanted) {
        ([], _) => return at.refuse(format!("this template has no {RESOURCE_TYPE}; give a file that has")),
        ([only], None) => only,
        ([(first, _), ..], None) => {
            let (ids, file) = (listed(ids), template.file());
            let example = format!("{}#{first}", file.file_name().unwrap_or_default().display());
            return at.refuse(format!("this template has several task definitions ({ids}); name one, as in {example}"));
        }
        (_, Some(wanted)) => tasks.iter().find(|(id, _)| *id == wanted).or_else(|| {
            let fix = suggestion(wanted, ids.clone()).unwrap_or_else(|| format!("it has {}", listed(ids)));
            at.refuse(format!("this template has no task definition {wanted}; {fix}"))
        })?,
    };
    others.iter().for_each(|(id, _)| at.as_field(id).only_in_aws());
    let family = id.parse().map_or_else(|error| at.refuse(format!("{error}")), Some)?;

    let mut defaults = Defaults::of(template.node());
    let filled = defaults.filled(resource.node());
    let parameters = template.inside("Parameters").unwrap_or(template.clone()).as_field("Parameters");
    if defaults.is_spent() {
        return parameters.refuse("with the defaults filled in, the task definition is too large; shorten them");
    } else if !defaults.used.is_empty() {
        parameters.maps_to(format!("the Default is used for {}", listed(&defaults.used)));
    }
    properties(&template.holding(&filled), family)
}
