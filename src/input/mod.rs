//! Reads users' files into the types of [`crate::spec`].
//!
//! Each input format has a folder, which says what its fields are:
//!
//! - [`ecs`] reads ECS task definitions, also from CloudFormation and Terraform.
//! - [`mod@stack`] reads stack files.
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
//! 3. Call the reader from [`definition`], which `check` uses, and from [`stack()`] or [`task`], which `apply` and
//!    `run` use.

mod config;
mod detect;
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

use std::path::Path;

pub use self::config::{SECTIONS, config, setting};
pub use self::document::decode;
pub use self::ecs::{ROLE_NEEDS_A_SOURCE, task, task_from};
pub use self::findings::{Note, NoteKind, Read, shown};
use self::read::read_document;
pub use self::stack::{stack, stacks_in};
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

/// Reads a file of any format, for `longshore check`.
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
