//! Finds a task definition among the resources of a CloudFormation template.

mod parameters;

use self::parameters::Evaluator;
use super::task_definition;
use crate::base::text::{listed, suggestion};
use crate::input::field::Field;
use crate::spec::{Name, TaskDefinition};

const RESOURCE_TYPE: &str = "AWS::ECS::TaskDefinition";

pub fn is_task_resource(resource: &Field<'_>) -> bool {
    resource.peek("Type").is_some_and(|kind| kind.is_text() && kind.text().as_deref() == Some(RESOURCE_TYPE))
}

/// Reads one resource of the type `AWS::ECS::TaskDefinition`.
pub fn read_resource(resource: &Field<'_>, default_family: Name) -> Option<TaskDefinition> {
    let Some(properties) = resource.peek("Properties") else {
        return resource.reject("the resource has no Properties; add them");
    };
    task_definition::read(&properties.required(), default_family)
}

/// Reads the task definition that `logical_id` names, or the only one, with the defaults of the template's parameters.
pub fn read_template(template: &Field<'_>, resources: &Field<'_>, logical_id: Option<&str>) -> Option<TaskDefinition> {
    let (tasks, others): (Vec<_>, Vec<_>) =
        resources.entries().into_iter().partition(|(_, resource)| is_task_resource(resource));
    let at_resources = template.at_key("Resources");
    let (id, resource) = choose_task(&at_resources, &tasks, logical_id)?;
    for (other_id, _) in others {
        at_resources.at_key(other_id).note_aws_only();
    }
    let default_family = match id.parse::<Name>() {
        Ok(name) => name,
        Err(invalid) => return at_resources.reject(invalid.to_string()),
    };

    let mut evaluator = Evaluator::new(template.node());
    let evaluated = evaluator.evaluate(resource.node());
    let at_parameters = template.peek("Parameters").unwrap_or(template.clone()).at_key("Parameters");
    if evaluator.is_over_budget() {
        return at_parameters.reject("with the defaults filled in, the task definition is too large; shorten them");
    }
    if !evaluator.used_defaults.is_empty() {
        at_parameters.note_mapped(format!("the Default is used for {}", listed(&evaluator.used_defaults)));
    }
    read_resource(&template.with_node(&evaluated), default_family)
}

/// A resource of a template, with its logical id.
type Resource<'a> = (&'a str, Field<'a>);

/// Picks one of `tasks`, or reports at `at_resources` why it cannot.
fn choose_task<'t, 'a>(
    at_resources: &Field<'_>,
    tasks: &'t [Resource<'a>],
    logical_id: Option<&str>,
) -> Option<&'t Resource<'a>> {
    let ids = tasks.iter().map(|(id, _)| *id);
    let message = match (tasks, logical_id) {
        ([], _) => format!("this template has no {RESOURCE_TYPE}; give a file that has"),
        ([only], None) => return Some(only),
        ([(first, _), ..], None) => {
            let example = format!("{}#{first}", at_resources.file().file_name().unwrap_or_default().display());
            format!("this template has several task definitions ({}); name one, as in {example}", listed(ids))
        }
        (_, Some(wanted)) => {
            if let Some(task) = tasks.iter().find(|(id, _)| *id == wanted) {
                return Some(task);
            }
            let fix = suggestion(wanted, ids.clone()).unwrap_or_else(|| format!("it has {}", listed(ids)));
            format!("this template has no task definition {wanted}; {fix}")
        }
    };
    at_resources.reject(message)
}
