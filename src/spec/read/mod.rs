//! Reads users' files into the model.
//!
//! [`document`] turns any of the formats into one tree, [`field`] walks that tree and collects every problem with its
//! place, and the other modules say what the fields are.

mod config;
mod container;
mod document;
mod ecs;
pub mod env_file;
mod field;
mod findings;
mod json;
mod linux;
mod logs;
mod network;
mod secrets;
mod shape;
mod stack;
#[cfg(test)]
mod tests;
mod unfilled;
mod volume;
mod yaml;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use self::document::Document;
pub use self::document::decode;
use self::field::Field;
use self::findings::Findings;
pub use self::findings::{Note, NoteKind, Read, shown};
use super::{Config, Name, Problem, Problems, Stack, TaskDefinition};

/// What a folder's stack file may be called, in order of preference.
const STACK_FILES: [&str; 3] = ["longshore.yaml", "longshore.yml", "longshore.json"];

/// A file of any kind.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Definition {
    Task(TaskDefinition),
    Stack(Stack),
    /// Only `check` reads these two by themselves.
    Config {},
    #[serde(rename = "environmentFile")]
    EnvironmentFile(super::EnvironmentFile),
}

impl Definition {
    pub fn stack(&self) -> Option<&Stack> {
        if let Definition::Stack(stack) = self { Some(stack) } else { None }
    }
}

/// Reads whatever `path` holds. A configuration and an environment file are known by their names.
pub fn definition(path: &Path) -> Result<Read<Definition>, Problems> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if name.ends_with(".toml") {
        return file(path, document::load_toml, |root| root.object(config::config).map(|_| Definition::Config {}));
    } else if name.ends_with(".env") || name.starts_with(".env.") {
        let Read { value, honoured, notes } = env_file::beside(path)?;
        return Ok(Read { value: Definition::EnvironmentFile(value), honoured, notes });
    }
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
        if shape::is_task(root) && !stack::is_stack(root) {
            return root.refuse("this is a task definition; start it with `longshore run`, or name it in a stack file");
        }
        stack::stack(root)
    })
}

pub fn config(path: &Path) -> Result<Config, Problems> {
    Ok(file(path, document::load_toml, |root| root.object(config::config))?.value)
}

fn task_at(root: &Field<'_>) -> Option<TaskDefinition> {
    if stack::is_stack(root) {
        return root.refuse("this is a stack, not a task definition; give it to `longshore apply`");
    }
    let stem = root.file().file_stem().and_then(|stem| Name::nearest(&stem.to_string_lossy()));
    shape::task(root, stem.or_else(|| Name::nearest("task"))?)
}

fn file<T>(
    path: &Path,
    load: fn(&Path) -> Result<Document, Problem>,
    read: impl FnOnce(&Field<'_>) -> Option<T>,
) -> Result<Read<T>, Problems> {
    let mut findings = Findings { file: path.into(), ..Findings::default() };
    let Document { root, warning } = load(path).map_err(|problem| findings.place(problem))?;
    findings.notes.extend(warning.map(|about| Note { kind: NoteKind::Warning, about: findings.place(about) }));
    let findings = RefCell::new(findings);
    let value = read(&Field::root(&findings, &root));
    findings.into_inner().finish(value)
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
