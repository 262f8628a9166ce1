//! Reads users' files into the model.
//!
//! [`document`] turns any of the formats into one tree, [`field`] walks that tree and collects every problem with its
//! place, and the other modules say what the fields are.

mod container;
mod document;
mod ecs;
mod field;
mod stack;
#[cfg(test)]
mod tests;
mod volume;

use std::path::{Path, PathBuf};

use self::document::Node;
use self::field::{Field, Reader};
use super::{Config, Problem, Problems, Stack, TaskDefinition};

/// What a folder's stack file may be called, in order of preference.
const STACK_FILES: [&str; 3] = ["longshore.yaml", "longshore.yml", "longshore.json"];

/// What a file means, with remarks on the settings that have no effect here, or a different one than in ECS.
#[derive(Debug)]
pub struct Read<T> {
    pub value: T,
    pub notes: Vec<Problem>,
}

/// A file of either kind.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Definition {
    Task(TaskDefinition),
    Stack(Stack),
}

impl Definition {
    pub fn stack(&self) -> Option<&Stack> {
        if let Definition::Stack(stack) = self { Some(stack) } else { None }
    }
}

/// Reads a task definition or a stack, whichever `path` holds.
pub fn definition(path: &Path) -> Result<Read<Definition>, Problems> {
    file(&stack_file(path)?, document::load, |root| {
        if stack::is_stack(root) {
            stack::stack(root).map(Definition::Stack)
        } else {
            task_at(root).map(Definition::Task)
        }
    })
}

pub fn task(path: &Path) -> Result<Read<TaskDefinition>, Problems> {
    file(&stack_file(path)?, document::load, task_at)
}

pub fn stack(path: &Path) -> Result<Read<Stack>, Problems> {
    file(&stack_file(path)?, document::load, |root| {
        if root.has("containerDefinitions") {
            return root.refuse("this is a task definition; start it with `longshore run`, or name it in a stack file");
        }
        stack::stack(root)
    })
}

pub fn config(path: &Path) -> Result<Config, Problems> {
    let read = file(path, document::load_toml, |root| {
        root.object(|config| {
            config.not_yet(&["ecs", "metrics"]);
            let secrets =
                config.get("secrets").object(|secrets| secrets.get("dir").word()).map(|dir| root.beside(&dir));
            let capacity = config.get("capacity").object(|capacity| {
                Some(Config { cpu: capacity.get("cpu").parse(), memory: capacity.get("memory").parse(), secrets: None })
            });
            Some(Config { secrets, ..capacity.unwrap_or_default() })
        })
    })?;
    Ok(read.value)
}

fn task_at(root: &Field<'_>) -> Option<TaskDefinition> {
    if stack::is_stack(root) {
        return root.refuse("this is a stack, not a task definition; give it to `longshore apply`");
    }
    let stem = root.file().file_stem().and_then(|stem| super::Name::nearest(&stem.to_string_lossy()));
    ecs::task(root, stem)
}

fn file<T>(
    path: &Path,
    load: fn(&Path) -> Result<Node, Problem>,
    read: impl FnOnce(&Field<'_>) -> Option<T>,
) -> Result<Read<T>, Problems> {
    let tree = load(path).map_err(|problem| problem.in_file(Some(&path.to_string_lossy())))?;
    let reader = Reader::new(path);
    let value = read(&reader.root(&tree));
    reader.finish(value)
}

/// `path` itself, or the stack file in it if it is a folder.
fn stack_file(path: &Path) -> Result<PathBuf, Problem> {
    if !path.is_dir() {
        return Ok(path.to_owned());
    }
    STACK_FILES.iter().map(|name| path.join(name)).find(|file| file.exists()).ok_or_else(|| {
        Problem::new("", "this folder has no longshore.yaml; add one, or name a file")
            .in_file(Some(&path.to_string_lossy()))
    })
}
