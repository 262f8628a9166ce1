//! Reads stack files.
//!
//! This file reads the top level of one. [`workloads`] reads its daemons, services and jobs, [`ingress`] a service's
//! ports and routes, and [`csi`] its volumes. Each key that these read must also be in `docs/stack.schema.json`.

pub mod csi;
mod ingress;
mod overrides;
mod placement;
pub mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::field::{Field, Object};
use super::findings::{Read, shown};
use super::read::read_document;
use super::{detect, document};
use crate::spec::{Name, Problem, Problems, Source, Stack, ValidationContext};

/// Reads the stack in a file, or in a folder's stack file.
pub fn stack(path: &Path) -> Result<Read<Stack>, Problems> {
    let (path, logical_id) = detect::split_logical_id(path);
    let path = detect::resolve_folder(path)?;
    read_document(&path, document::load(&path), |root| {
        if logical_id.is_some() || detect::is_task(root) {
            return root.reject("this is a task definition; start it with `longshore run`, or name it in a stack file");
        }
        read_root(root, None)
    })
}

/// Reads a whole document as a stack, and checks the rules that do not depend on the host. A stack without a `name`
/// gets `default_name`, or else the name of its folder.
pub fn read_root(root: &Field<'_>, default_name: Option<Name>) -> Option<Stack> {
    let mut stack = root.if_valid(|| {
        root.object(|stack| {
            // This key tells an editor where the schema is.
            stack.ignore(&["$schema"]);
            stack.ignore_extensions();
            let name = name(&stack.get("name"), default_name);
            // The other keys are checked even without a name.
            let contents = contents(stack, name.clone().or(Name::nearest("stack"))?);
            name.map(|_| Stack { file: Some(shown(&root.file())), ..contents })
        })
    })?;
    stack.source = source(&root.file(), &stack, root.has("name")).map(Box::new);
    let problems = Stack::check(std::slice::from_ref(&stack), &ValidationContext::Unknown);
    // `report` looks up the line of a problem only if the problem names no file.
    root.report(problems.into_iter().map(|problem| Problem { file: None, ..problem }));
    Some(stack)
}

/// Reads the daemons, services, jobs and volumes of a stack.
pub fn contents(stack: &mut Object<'_, '_>, name: Name) -> Stack {
    Stack {
        daemons: named_objects(&stack.get("daemons"), workloads::daemon),
        services: named_objects(&stack.get("services"), workloads::service),
        jobs: named_objects(&stack.get("jobs"), workloads::job),
        volumes: named_objects(&stack.get("volumes"), |_, volume| csi::volume(volume)),
        ..Stack::empty(name)
    }
}

/// Records that the stack was read from the file at `path`.
pub fn source(path: &Path, stack: &Stack, is_named: bool) -> Option<Source> {
    Some(Source {
        folder: path.with_file_name(".").canonicalize().ok()?.to_string_lossy().into_owned(),
        file_name: path.file_name()?.to_string_lossy().into_owned(),
        is_named,
        digest: stack.digest(),
        notes: BTreeSet::new(),
    })
}

fn name(field: &Field<'_>, default_name: Option<Name>) -> Option<Name> {
    // `false` does not count as specified, but is a valid name.
    if field.is_specified() || field.trimmed_text().is_some() {
        return field.clone().required().parse();
    }
    let folder_name = || {
        let folder = field.resolve_path(".").canonicalize().ok()?;
        Name::nearest(&folder.file_name()?.to_string_lossy())
    };
    match default_name.or_else(folder_name) {
        Some(name) => Some(name),
        None => field.reject("the folder's name cannot serve as the stack's; add a name"),
    }
}

/// Reads a map from names to objects, such as `services`.
fn named_objects<T>(field: &Field<'_>, read: fn(&Name, &mut Object<'_, '_>) -> Option<T>) -> BTreeMap<Name, T> {
    let mut objects = BTreeMap::new();
    for (name, entry) in field.named_entries() {
        if entry.is_text() || !entry.is_specified() {
            entry.error(format!("write its fields, as in {name}: {{task: {name}.json}} or {{driver: disks}}"));
        } else if let Some(value) = entry.object(|object| read(&name, object)) {
            objects.insert(name, value);
        }
    }
    objects
}
