//! Reads users' files into the types of [`crate::spec`].
//!
//! Each input format has a folder, which says what its fields are:
//!
//! - [`ecs`] reads ECS task definitions, also from CloudFormation and Terraform.
//! - [`mod@stack`] reads stack files.
//! - [`compose`] reads Compose files.
//! - [`mod@config`] reads the agent's configuration.
//!
//! The other modules are shared. [`document`] parses JSON, YAML or TOML into one kind of tree. [`field`] walks that
//! tree and reports problems to [`findings`], each with its file, line and path. [`read`] joins those steps for one
//! file, and [`detect`] tells which format a file has. [`env_file`] reads the environment files that tasks refer to.
//!
//! # Adding a format
//!
//! 1. Add a folder next to `stack/`, with a function that builds a [`Stack`] or a [`TaskDefinition`] from a
//!    [`field::Field`]. Validation belongs in `spec/rules/`, where it applies to every format.
//! 2. Recognise the format in [`detect`]. Do that before `is_stack`, which claims any document that has `services`.
//! 3. Call the reader from [`Input`], which `check` and `apply` use, or from [`task`], which `run` uses.

mod compose;
mod config;
mod detect;
mod directory;
mod document;
mod ecs;
pub mod env_file;
mod field;
mod findings;
mod placeholders;
mod read;
mod route;
mod stack;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use self::compose::Options as ComposeOptions;
pub use self::config::{SECTIONS, config, setting};
pub use self::directory::stacks_in;
pub use self::document::decode;
pub use self::ecs::{ROLE_NEEDS_A_SOURCE, task, task_from};
pub use self::findings::{Note, NoteKind, Read, shown};
use self::read::read_document;
pub use self::stack::stack;
use crate::spec::{Config, EnvironmentFile, Problems, Stack, TaskDefinition};

/// What a file of any format defines.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Definition {
    Task(TaskDefinition),
    Stack(Stack),
    Config(#[serde(serialize_with = "config::serialize")] Box<Config>),
    EnvironmentFile(EnvironmentFile),
}

impl Definition {
    pub fn stack(&self) -> Option<&Stack> {
        if let Definition::Stack(stack) = self { Some(stack) } else { None }
    }
}

/// The files of one definition, as a command line names them.
pub enum Input {
    /// A file or a folder in any format but Compose's.
    Other(PathBuf),
    ComposeFolder(PathBuf),
    /// A Compose file, followed by those that override it.
    ComposeFiles(Vec<PathBuf>),
}

impl Input {
    /// Each of `paths` is a definition. So is each of `files`, except that one which follows a Compose file is merged
    /// into that.
    pub fn all(paths: &[PathBuf], files: &[PathBuf]) -> Vec<Input> {
        let mut of_files = Vec::new();
        for file in files {
            match of_files.last_mut() {
                Some(Input::ComposeFiles(project)) if detect::can_be_override(file) => project.push(file.clone()),
                _ => of_files.push(Input::at(file)),
            }
        }
        paths.iter().map(|path| Input::at(path)).chain(of_files).collect()
    }

    fn at(path: &Path) -> Input {
        if detect::resolve_folder(path).is_err() {
            Input::ComposeFolder(path.to_owned())
        } else if detect::is_compose_file(path) {
            Input::ComposeFiles(vec![path.to_owned()])
        } else {
            Input::Other(path.to_owned())
        }
    }

    pub fn is_compose(&self) -> bool {
        !matches!(self, Input::Other(_))
    }

    pub fn path(&self) -> &Path {
        match self {
            Input::Other(path) | Input::ComposeFolder(path) => path,
            Input::ComposeFiles(files) => &files[0],
        }
    }

    pub fn stack(&self, options: &ComposeOptions) -> Result<Read<Stack>, Problems> {
        match self {
            Input::Other(path) => stack(path),
            Input::ComposeFolder(folder) => compose::folder(folder, options),
            Input::ComposeFiles(files) => compose::files(files, options),
        }
    }

    pub fn definition(&self, options: &ComposeOptions) -> Result<Read<Definition>, Problems> {
        match self {
            Input::Other(path) => definition(path),
            _ => Ok(self.stack(options)?.map(Definition::Stack)),
        }
    }
}

/// Reads a file of any format but Compose's.
pub fn definition(path: &Path) -> Result<Read<Definition>, Problems> {
    if detect::is_config_file(path) {
        return Ok(config::read_file(path, Config::default())?.map(|config| Definition::Config(Box::new(config))));
    }
    if detect::is_environment_file(path) {
        return Ok(env_file::beside(path)?.map(Definition::EnvironmentFile));
    }
    let (path, logical_id) = detect::split_logical_id(path);
    let path = detect::resolve_folder(path)?;
    read_document(&path, document::load(&path), |root| {
        if detect::is_stack(root) && logical_id.is_none() {
            stack::read_root(root, None).map(Definition::Stack)
        } else {
            ecs::read_root(root, logical_id).map(Definition::Task)
        }
    })
}
