//! Reads all the stacks in the agent's stacks directory.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::findings::{Read, shown};
use super::read::read_document;
use super::stack::{read_root, stack};
use super::{compose, detect, document};
use crate::spec::{Problem, Problems, Stack};

/// Reads each JSON or YAML file in `dir` that is not a task definition, and each subfolder that has a stack file or a
/// Compose file. If any of them has a problem, the error has the problems of all.
///
/// A Compose file gets no variable from the environment, so that it means the same to the agent and to `reload`.
pub fn stacks_in(dir: &Path) -> Result<Vec<Read<Stack>>, Problems> {
    let paths = visible_entries(dir).map_err(|error| {
        Problem::new("", format!("cannot read the stacks directory: {error}; check the path"))
            .in_file(Some(&shown(dir)))
    })?;
    let mut stacks = Vec::new();
    let mut problems = Vec::new();
    for path in paths {
        match read_entry(&path) {
            Ok(stack) => stacks.extend(stack),
            Err(found) => problems.extend(found.0),
        }
    }
    Problems::fail_if_any(problems)?;
    Ok(stacks)
}

/// Returns the sorted paths in `dir` whose names do not begin with a dot.
fn visible_entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// Reads one entry of the directory, and returns `None` if it is not a stack.
fn read_entry(path: &Path) -> Result<Option<Read<Stack>>, Problems> {
    if path.is_dir() {
        return match detect::resolve_folder(path) {
            Ok(stack_file) => stack(&stack_file).map(Some),
            Err(_) if detect::compose_files_in(path).is_empty() => Ok(None),
            Err(_) => compose::folder(path, &compose::Options::default()).map(Some),
        };
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if !["yaml", "yml", "json"].contains(&extension.as_str()) {
        return Ok(None);
    }
    if let Some(base) = overridden_by(path)
        && detect::is_compose_file(&base)
    {
        return Ok(None);
    }
    if detect::is_compose_file(path) {
        let overrides = Some(path.with_extension(format!("override.{extension}"))).filter(|file| file.exists());
        let options = compose::Options { default_name: detect::name_from_file(path), ..Default::default() };
        return compose::files(&Vec::from_iter([path.to_owned()].into_iter().chain(overrides)), &options).map(Some);
    }
    let mut read = read_document(path, document::load(path), |root| {
        if detect::is_task(root) {
            // A task definition is not an error here, because a stack next to it may refer to it.
            return Some(None);
        }
        read_root(root, detect::name_from_file(path)).map(Some)
    })?;
    Ok(read.value.take().map(|stack| read.map(|_| stack)))
}

/// Returns `NAME.yaml` for `NAME.override.yaml`, if that file exists.
fn overridden_by(path: &Path) -> Option<PathBuf> {
    let name = path.file_stem()?.to_str()?.strip_suffix(".override")?;
    Some(path.with_file_name(format!("{name}.{}", path.extension()?.to_str()?))).filter(|base| base.exists())
}
