//! Works out which file a path means, and which input format that file has.

use std::path::{Path, PathBuf};

use super::document::{self, Node};
use super::field::Field;
use crate::spec::{Name, Problem};

/// A document that has one of these keys at its top is a task definition.
const TASK_KEYS: [&str; 5] = ["containerDefinitions", "family", "taskDefinition", "Resources", "image"];
/// The names that a folder's stack file may have, in order of preference.
const STACK_FILES: [&str; 3] = ["longshore.yaml", "longshore.yml", "longshore.json"];

/// The same for a Compose file, and for the file that overrides it.
const COMPOSE_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDE_FILES: [&str; 4] =
    ["compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"];

/// Returns the folder's Compose file if it has one, followed by its override file.
pub fn compose_files_in(folder: &Path) -> Vec<PathBuf> {
    let first_of = |names: [&str; 4]| names.iter().map(|name| folder.join(name)).find(|file| file.exists());
    let Some(base) = first_of(COMPOSE_FILES) else { return Vec::new() };
    [base].into_iter().chain(first_of(OVERRIDE_FILES)).collect()
}

/// Whether the file is a Compose file, by its content or else by its name.
pub fn is_compose_file(path: &Path) -> bool {
    let Some(root) = unless_own_format(path) else { return false };
    let mut services = root.entry("services").into_iter().flat_map(Node::entries);
    let name = lowercase_file_name(path);
    services.any(|(_, service)| ["image", "build", "extends"].iter().any(|key| service.entry(key).is_some()))
        || root.entry("include").is_some()
        || name.trim_start_matches("docker-").starts_with("compose.")
}

/// Whether the file can override a Compose file, for which it needs no image.
pub fn can_be_override(path: &Path) -> bool {
    unless_own_format(path).is_some()
}

/// Returns the file's root, unless it is a stack file or a task definition. That of an unreadable file is null.
fn unless_own_format(path: &Path) -> Option<Node> {
    let is_other_file = is_config_file(path) || is_environment_file(path) || split_logical_id(path).1.is_some();
    if path.is_dir() || is_other_file || STACK_FILES.contains(&lowercase_file_name(path).as_str()) {
        return None;
    }
    let root = document::load(path).map(|document| document.root).unwrap_or_default();
    let has = |section: &str, key: &str| {
        root.get(section).into_iter().flat_map(Node::entries).any(|(_, entry)| entry.get(key).is_some())
    };
    let is_own =
        has("services", "task") || ["daemons", "jobs"].iter().chain(&TASK_KEYS).any(|key| root.get(key).is_some());
    (!is_own && root.items().is_empty()).then_some(root)
}

/// Returns `path` itself, or the stack file in it if it is a folder.
pub fn resolve_folder(path: &Path) -> Result<PathBuf, Problem> {
    if !path.is_dir() {
        return Ok(path.to_owned());
    }
    STACK_FILES.iter().map(|name| path.join(name)).find(|file| file.exists()).ok_or_else(|| {
        Problem::new("", "this folder has no longshore.yaml and no compose.yaml; add one, or name a file")
            .in_file(Some(&path.to_string_lossy()))
    })
}

/// Splits `FILE#LogicalId`, which names one task definition of a CloudFormation template. The path stays whole if a
/// file has that very name.
pub fn split_logical_id(path: &Path) -> (&Path, Option<&str>) {
    if let Some((file, id)) = path.to_str().and_then(|path| path.rsplit_once('#'))
        && !id.is_empty()
        && id.chars().all(|c| c.is_ascii_alphanumeric())
        && !path.exists()
    {
        return (Path::new(file), Some(id));
    }
    (path, None)
}

/// Makes a name from the file's name without its extension, for a definition that has no name of its own.
pub fn name_from_file(path: &Path) -> Option<Name> {
    Name::nearest(&path.file_stem()?.to_string_lossy())
}

pub fn is_config_file(path: &Path) -> bool {
    lowercase_file_name(path).ends_with(".toml")
}

pub fn is_environment_file(path: &Path) -> bool {
    let name = lowercase_file_name(path);
    name.ends_with(".env") || name.starts_with(".env.")
}

fn lowercase_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether the document looks like a stack. `name` and `volumes` decide nothing alone, because a task definition or a
/// container has them too.
pub fn is_stack(root: &Field<'_>) -> bool {
    has_workloads(root) || ((root.has("name") || root.has("volumes")) && !is_task(root))
}

/// Whether the document looks like a task definition, in any of the shapes that the ECS reader accepts.
pub fn is_task(root: &Field<'_>) -> bool {
    !has_workloads(root) && (root.is_list() || TASK_KEYS.iter().any(|key| root.has(key)))
}

fn has_workloads(root: &Field<'_>) -> bool {
    ["daemons", "services", "jobs"].iter().any(|key| root.has(key))
}
