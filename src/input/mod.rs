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
mod overrides;
mod placeholders;
mod secrets;
mod settings;
mod shape;
mod stack;
mod template;
#[cfg(test)]
mod tests;
mod volume;
mod yaml;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

pub use self::config::SECTIONS;
pub use self::document::decode;
use self::document::{Document, Value};
use self::field::Field;
use self::findings::Findings;
pub use self::findings::{Note, NoteKind, Read, shown};
use crate::spec::{Config, Name, Problem, Problems, Stack, TaskDefinition};

/// What a folder's stack file may be called, in order of preference.
const STACK_FILES: [&str; 3] = ["longshore.yaml", "longshore.yml", "longshore.json"];

/// A file of any kind.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Definition {
    Task(TaskDefinition),
    Stack(Stack),
    /// Only `check` reads these two by themselves.
    Config(#[serde(serialize_with = "settings::serialize")] Box<Config>),
    #[serde(rename = "environmentFile")]
    EnvironmentFile(crate::spec::EnvironmentFile),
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
        return file(path, document::load_toml, |root| {
            root.object(|it| config::config(it, Config::default())).map(|config| Definition::Config(config.into()))
        });
    } else if name.ends_with(".env") || name.starts_with(".env.") {
        let Read { value, honoured, notes } = env_file::beside(path)?;
        return Ok(Read { value: Definition::EnvironmentFile(value), honoured, notes });
    }
    let (path, id) = split(path);
    file(&stack_file(path)?, document::load, |root| {
        if stack::is_stack(root) && id.is_none() {
            stack::stack(root, None).map(Definition::Stack)
        } else {
            task_at(root, id).map(Definition::Task)
        }
    })
}

pub fn task(path: &Path) -> Result<Read<TaskDefinition>, Problems> {
    let (path, id) = split(path);
    file(&stack_file(path)?, document::load, |root| task_at(root, id))
}

/// `FILE#LogicalId` names one task definition of a CloudFormation template, unless a file has that very name.
fn split(path: &Path) -> (&Path, Option<&str>) {
    let is_id = |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric());
    let parts = path.to_str().and_then(|path| path.rsplit_once('#')).filter(|(_, id)| is_id(id) && !path.exists());
    parts.map_or((path, None), |(file, id)| (Path::new(file), Some(id)))
}

/// A task definition that is in no file.
pub fn task_from(json: &serde_json::Value) -> Result<Read<TaskDefinition>, Problems> {
    let unplaced = |problem| Problem { file: None, line: None, ..problem };
    let read = file(Path::new("request"), |_| document::load_json(&json.to_string()), |root| task_at(root, None));
    read.map_err(|problems| Problems(problems.0.into_iter().map(unplaced).collect()))
}

pub fn stack(path: &Path) -> Result<Read<Stack>, Problems> {
    let (path, id) = split(path);
    file(&stack_file(path)?, document::load, |root| {
        if id.is_some() || (shape::is_task(root) && !stack::is_stack(root)) {
            return root.refuse("this is a task definition; start it with `longshore run`, or name it in a stack file");
        }
        stack::stack(root, None)
    })
}

/// Each file in it that is not a task definition is a stack, and so is each folder with a stack file.
pub fn stacks_in(dir: &Path) -> Result<Vec<Read<Stack>>, Problems> {
    let unreadable = |error| {
        Problem::new("", format!("cannot read the stacks directory: {error}; check the path"))
            .in_file(Some(&shown(dir)))
    };
    let paths = std::fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = paths.map_err(unreadable)?;
    paths.retain(|path| !path.file_name().unwrap_or_default().to_string_lossy().starts_with('.'));
    paths.sort();
    let (mut stacks, mut problems) = (Vec::new(), Vec::new());
    for path in paths {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let read = if path.is_dir() {
            let Ok(inside) = stack_file(&path) else { continue };
            stack(&inside).map(Some)
        } else if ["yaml", "yml", "json"].contains(&extension.as_str()) {
            let is_task = |root: &Field<'_>| shape::is_task(root) && !stack::is_stack(root);
            let read = file(&path, document::load, |root| {
                if is_task(root) { Some(None) } else { stack::stack(root, stem(&path)).map(Some) }
            });
            read.map(|Read { value, honoured, notes }| value.map(|value| Read { value, honoured, notes }))
        } else {
            continue;
        };
        read.map_or_else(|found| problems.extend(found.0), |stack| stacks.extend(stack));
    }
    Problems::none(problems).map(|()| stacks)
}

/// What the file sets, over `base`.
pub fn config(path: &Path, base: Config) -> Result<Config, Problems> {
    Ok(file(path, document::load_toml, |root| root.object(|it| config::config(it, base)))?.value)
}

/// One setting from elsewhere, over `base`. Messages name it as `source`.
pub fn setting(source: &str, section: &str, key: &str, value: &str, base: Config) -> Result<Config, Problems> {
    let load = |_: &Path| document::setting(section, key, value);
    Ok(file(Path::new(source), load, |root| root.object(|it| config::config(it, base)))?.value)
}

fn stem(path: &Path) -> Option<Name> {
    Name::nearest(&path.file_stem()?.to_string_lossy())
}

fn task_at(root: &Field<'_>, id: Option<&str>) -> Option<TaskDefinition> {
    if stack::is_stack(root) {
        return root.refuse("this is a stack, not a task definition; give it to `longshore apply`");
    }
    shape::task(root, stem(&root.file()).or_else(|| Name::nearest("task"))?, id)
}

fn file<T>(
    path: &Path,
    load: impl FnOnce(&Path) -> Result<Document, Problem>,
    read: impl FnOnce(&Field<'_>) -> Option<T>,
) -> Result<Read<T>, Problems> {
    let mut findings = Findings { file: path.into(), ..Findings::default() };
    let Document { root, warning, unfilled } = load(path).map_err(|problem| findings.place(problem))?;
    findings.notes.extend(warning.map(|about| Note { kind: NoteKind::Warning, about: findings.place(about) }));
    let findings = RefCell::new(findings);
    let is_readable = unfilled.is_empty() || !matches!(root.value, Value::Null);
    let value = is_readable.then(|| read(&Field::root(&findings, &root))).flatten();
    let mut findings = findings.into_inner();
    findings.add_unfilled(unfilled);
    findings.finish(value)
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
