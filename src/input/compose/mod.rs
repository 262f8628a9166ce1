//! Reads Compose files into a stack. `docs/compose.md` gives the verdict on each key.
//!
//! There are two steps. [`load`] turns the files into one tree: it fills in the variables, follows `extends` and
//! `include`, and merges the overrides. Each value in that tree still knows its file and line. [`project`] then reads
//! the tree, and [`service`] each service in it.

mod dotenv;
mod interpolate;
mod load;
mod merge;
mod paths;
mod project;
mod resources;
mod service;
#[cfg(test)]
mod tests;
mod validate;
mod values;
mod words;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use self::interpolate::Variables;
use self::load::Loader;
use self::project::Project;
use super::field::Field;
use super::findings::{Findings, NoteKind, Read, shown};
use super::stack::source;
use super::{detect, document};
use crate::spec::{Name, Problem, Problems, Stack};

const NAME_VARIABLE: &str = "COMPOSE_PROJECT_NAME";

/// What the command line and the environment say about a project.
#[derive(Default)]
pub struct Options {
    pub name: Option<Name>,
    /// The name of a project that nothing else names, in place of its folder's.
    pub default_name: Option<Name>,
    pub profiles: Vec<String>,
    /// These are read in place of `.env`.
    pub env_files: Vec<PathBuf>,
    pub project_directory: Option<PathBuf>,
    pub environment: Variables,
    /// The project is to run on another machine, where a relative path means nothing.
    pub is_remote: bool,
}

/// Reads the project that Compose would find in this folder.
pub fn folder(folder: &Path, options: &Options) -> Result<Read<Stack>, Problems> {
    let variables = variables(&mut Loader::default(), folder, options)?;
    let separator = variables.get("COMPOSE_PATH_SEPARATOR").filter(|text| !text.is_empty()).map_or(":", String::as_str);
    let paths = match variables.get("COMPOSE_FILE").filter(|list| !list.is_empty()) {
        Some(list) => list.split(separator).map(|file| folder.join(file)).collect(),
        None => detect::compose_files_in(folder),
    };
    if paths.is_empty() {
        detect::resolve_folder(folder)?;
    }
    let paths: Vec<_> = paths.iter().map(|path| path.strip_prefix(".").unwrap_or(path).to_owned()).collect();
    read(&paths, Some(folder), options)
}

/// Reads a Compose file and those that override it.
pub fn files(paths: &[PathBuf], options: &Options) -> Result<Read<Stack>, Problems> {
    read(paths, None, options)
}

/// `found_from` is the folder whose `.env` has named the files, if it has.
fn read(paths: &[PathBuf], found_from: Option<&Path>, options: &Options) -> Result<Read<Stack>, Problems> {
    let folder = paths::absolute(options.project_directory.as_ref().unwrap_or(&paths[0].with_file_name("")));
    let mut loader = Loader::default();
    loader.is_remote = options.is_remote;
    let mut variables = self::variables(&mut loader, &folder, options)?;
    if let Some(other) =
        found_from.filter(|other| paths::absolute(other) != folder && options.project_directory.is_none())
    {
        variables.extend(self::variables(&mut loader, other, options)?);
    }
    let (name, is_named, is_copy) =
        name(paths, &folder, &variables, options).map_err(|it| it.in_file(Some(&shown(&paths[0]))))?;
    variables.insert(NAME_VARIABLE.to_owned(), name.to_string());
    if options.is_remote {
        // This makes `${PWD}/conf` the relative path that it is meant to be.
        variables.insert("PWD".to_owned(), ".".to_owned());
    }
    let profiles = match variables.get("COMPOSE_PROFILES") {
        Some(list) if options.profiles.is_empty() => list.split(',').map(|it| it.trim().to_owned()).collect(),
        _ => options.profiles.iter().cloned().collect(),
    };

    let root = loader.project(paths, &folder, &Rc::new(variables))?;
    let files = loader.files.iter().map(|file| file.path.clone()).collect();
    let findings = RefCell::new(Findings { files, is_compose: true, ..Findings::default() });
    let project = Project::new(name, profiles, RefCell::new(loader));
    let read = project.read(&Field::root(&findings, &root));

    let mut findings = findings.into_inner();
    for warning in project.loader.into_inner().warnings {
        findings.add_note(NoteKind::Warning, warning);
    }
    let mut read = findings.finish(read)?;
    let (stack, builds) = &mut read.value;
    read.builds = std::mem::take(builds);
    stack.is_copy = is_copy;
    stack.file = Some(shown(&paths[0]));
    stack.source = source(&paths[0], stack, is_named).map(Box::new);
    Ok(read.map(|(stack, _)| stack))
}

/// The environment outranks `.env`.
fn variables(loader: &mut Loader, folder: &Path, options: &Options) -> Result<Variables, Problems> {
    let setting = |name: &str| options.environment.get(name).filter(|value| !value.is_empty());
    let files = match setting("COMPOSE_ENV_FILES") {
        _ if !options.env_files.is_empty() => options.env_files.clone(),
        Some(list) => list.split(',').map(PathBuf::from).collect(),
        None if setting("COMPOSE_DISABLE_ENV_FILE").is_some_and(|flag| flag == "1" || flag == "true") => Vec::new(),
        None => paths::default_env_file(folder),
    };
    Ok(loader.variables(&options.environment, &files)?)
}

/// Returns the project's name, whether anything states it, and whether the command line has changed it.
fn name(
    paths: &[PathBuf],
    folder: &Path,
    variables: &Variables,
    options: &Options,
) -> Result<(Name, bool, bool), Problem> {
    let in_files = paths.iter().rev().find_map(|path| {
        let written = document::load(path).ok()?.root.entry("name")?.text()?.to_owned();
        normalised(&interpolate::expand(&written, &|name| variables.get(name).cloned()).ok()?.text)
    });
    let by_variable = variables.get(NAME_VARIABLE).filter(|name| !name.is_empty());
    let by_variable = by_variable.map(|name| as_it_is(NAME_VARIABLE, name)).transpose()?;
    let stated = by_variable.or(in_files);
    let by_path = match &options.default_name {
        Some(name) => normalised(name.as_str()),
        None => folder.file_name().and_then(|name| normalised(&name.to_string_lossy())),
    };
    let own = stated.clone().or(by_path);
    if let Some(name) = &options.name {
        return Ok((as_it_is("--name", name.as_str())?, true, own.as_ref() != Some(name)));
    }
    let own = own.ok_or_else(|| Problem::new("name", "the folder's name cannot serve as the project's; add a name"))?;
    Ok((own, stated.is_some(), false))
}

/// Compose drops the characters that a project's name cannot have, and the names of volumes depend on the result.
fn normalised(text: &str) -> Option<Name> {
    let kept: String = text.to_lowercase().chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).collect();
    kept.trim_start_matches(['-', '_']).parse().ok()
}

fn as_it_is(setting: &str, text: &str) -> Result<Name, Problem> {
    let fix = "use lower-case letters, digits, hyphens and underscores, and begin with a letter or a digit";
    let name = normalised(text).filter(|name| name.as_str() == text);
    name.ok_or_else(|| Problem::new(setting, format!("{text:?} is not the name of a Compose project; {fix}")))
}
