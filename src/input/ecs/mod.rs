//! Reads ECS task definitions.
//!
//! This file finds the definition in the shapes that tools give it. [`task_definition`] and [`container`] read its
//! fields, with the help of one module for each group of fields.

mod cloudformation;
mod container;
mod linux;
mod logs;
mod network;
mod secrets;
mod task_definition;
mod values;
mod volumes;

use std::path::Path;

pub use self::secrets::secret_list;
pub use self::task_definition::ROLE_NEEDS_A_SOURCE;
pub use self::values::variable_list;
use super::field::Field;
use super::findings::Read;
use super::read::read_document;
use super::{detect, document};
use crate::spec::{Name, Problems, TaskDefinition};

/// Reads the task definition in a file. `path` may end in `#LogicalId`.
pub fn task(path: &Path) -> Result<Read<TaskDefinition>, Problems> {
    let (path, logical_id) = detect::split_logical_id(path);
    let path = detect::resolve_folder(path)?;
    read_document(&path, document::load(&path), |root| read_root(root, logical_id))
}

/// Reads a task definition that came in a request. Its problems name no file or line.
pub fn task_from(json: &serde_json::Value) -> Result<Read<TaskDefinition>, Problems> {
    let loaded = document::load_json(&json.to_string());
    let mut result = read_document(Path::new("request"), loaded, |root| read_root(root, None));
    if let Err(Problems(problems)) = &mut result {
        for problem in problems {
            problem.file = None;
            problem.line = None;
        }
    }
    result
}

/// Reads a whole document as a task definition. If it has no `family`, it is named after its file.
pub fn read_root(root: &Field<'_>, logical_id: Option<&str>) -> Option<TaskDefinition> {
    if detect::is_stack(root) {
        return root.reject("this is a stack, not a task definition; give it to `longshore apply`");
    }
    let default_family = detect::name_from_file(&root.file()).or_else(|| Name::nearest("task"))?;
    read_task(root, default_family, logical_id)
}

/// Reads and validates the task definition at `field`. `logical_id` chooses among those of a CloudFormation template.
pub fn read_task(field: &Field<'_>, default_family: Name, logical_id: Option<&str>) -> Option<TaskDefinition> {
    let task = field.if_valid(|| read_any_shape(field, default_family, logical_id))?;
    let problems = task.check();
    if !problems.is_empty() {
        field.report(problems);
        return None;
    }
    Some(task)
}

fn read_any_shape(field: &Field<'_>, default_family: Name, logical_id: Option<&str>) -> Option<TaskDefinition> {
    if let Some(id) = logical_id
        && !field.has("Resources")
    {
        field.reject(format!("#{id} names a resource, and this is no CloudFormation template; leave that out"))
    } else if field.is_list() {
        // Terraform's `container_definitions` is a bare list of containers.
        Some(TaskDefinition::new(default_family, field.at_key("containerDefinitions").list(container::read)))
    } else if field.has("image") && !field.has("containerDefinitions") {
        // A single container stands for a task that has only that one.
        Some(TaskDefinition::new(default_family, vec![container::read(&field.at_key("containerDefinitions[0]"))?]))
    } else if let Some(described) = field.peek("taskDefinition") {
        // This is the output of `aws ecs describe-task-definition`.
        field.object(|response| {
            response.ignore(&["taskDefinition", "ResponseMetadata"]);
            response.accept_aws_only(&["tags"]);
            task_definition::read(&described.required(), default_family)
        })
    } else if let Some(resources) = field.peek("Resources") {
        cloudformation::read_template(field, &resources, logical_id)
    } else if cloudformation::is_task_resource(field) {
        cloudformation::read_resource(field, default_family)
    } else {
        task_definition::read(field, default_family)
    }
}
