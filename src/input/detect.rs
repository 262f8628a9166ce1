//! Works out which file a path means, and which input format that file has.

use std::path::{Path, PathBuf};

use super::field::Field;
use crate::spec::{Name, Problem};

/// The names that a folder's stack file may have, in order of preference.
const STACK_FILES: [&str; 3] = ["longshore.yaml", "longshore.yml", "longshore.json"];

/// Returns `path` itself, or the stack file in it if it is a folder.
pub fn resolve_folder(path: &Path) -> Result<PathBuf, Problem> {
    if !path.is_dir() {
        return Ok(path.to_owned());
    }
    STACK_FILES.iter().map(|name| path.join(name)).find(|file| file.exists()).ok_or_else(|| {
        Problem::new("", "this folder has no longshore.yaml; add one, or name a file")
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
    let keys = ["containerDefinitions", "family", "taskDefinition", "Resources", "image"];
    !has_workloads(root) && (root.is_list() || keys.iter().any(|key| root.has(key)))
}

fn has_workloads(root: &Field<'_>) -> bool {
    ["daemons", "services", "jobs"].iter().any(|key| root.has(key))
}
