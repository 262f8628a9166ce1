//! Ties each stack to its file: who may use its name, and whether its file in the stacks directory has changed.

use std::collections::BTreeSet;
use std::path::Path;

use crate::engine::state::{FileVersion, Notice, StackRecord, State};
use crate::model::{Apply, ApplySource};
use crate::spec::{Name, Problem, Source, Stack};

/// Names a stack after its file, if that is in the stacks directory and states no name. This holds whoever applies it.
pub fn name_after_its_file(state: &State, stack: &mut Stack) -> Option<Problem> {
    if let Some(source) = &stack.source
        && !source.is_named
        && state.host_info().stacks_dir.as_ref() == Some(&source.folder)
        && let Some(stem) = Path::new(&source.file_name).file_stem()
        && let Some(name) = Name::nearest(&stem.to_string_lossy())
    {
        if name != stack.name && stack.workloads().any(|(_, spec)| spec.task().docker_options().is_some()) {
            let message = format!(
                "in the stacks directory this is the stack {name}, and its volumes are named after that; run \
                 `longshore reload`, or add `name: {name}`"
            );
            return Some(Problem::new("name", message).in_file(stack.file.as_deref()));
        }
        stack.name = name;
    }
    None
}

/// Whether the agent's start should skip this stack of the stacks directory. Applying an unchanged file again would
/// undo whatever has been deployed, stopped or removed since.
pub fn is_up_to_date(state: &mut State, stack: &Stack) -> bool {
    let members: Vec<_> = state.workloads_of_stack(&stack.name).collect();
    if members.iter().any(|workload| workload.status.is_incomplete) {
        return false;
    }
    if let Some(record) = state.stacks().get(&stack.name) {
        let applied_digest = record.in_directory.as_ref().map(|file| &file.digest);
        return applied_digest == stack.source.as_ref().map(|source| &source.digest);
    }
    if members.is_empty() {
        return false;
    }
    // The stack runs, and no record says from which version of the file. The host stays as it is.
    if !stack.workloads().all(|(name, spec)| state.workload(name).is_some_and(|known| known.desired.spec == spec)) {
        state.notify(Notice::StackDiffersFromFile(stack.name.clone()));
    }
    true
}

/// Objects if a file without a name would take the name of a stack from another folder. Two folders of one name would
/// otherwise be one stack, and each would replace the other's services.
pub fn check_name(state: &State, stack: &Stack) -> Option<Problem> {
    let name = &stack.name;
    let source = stack.source.as_ref()?;
    let owner = state.stacks().get(name)?.folder.as_ref()?;
    if source.is_named || *owner == source.folder || !has_members(state, name) {
        return None;
    }
    let message = format!(
        "this file has no name, and {name}, which its path gives it, is the stack that was applied from {owner}; \
         add `name:` with another name, or `name: {name}` if this is that very stack"
    );
    Some(Problem::new("name", message).in_file(stack.file.as_deref()))
}

fn has_members(state: &State, stack: &Name) -> bool {
    state.workloads_of_stack(stack).next().is_some()
        || state.volumes().values().any(|volume| volume.record.stack.as_ref() == Some(stack))
}

/// Records where the stacks of a request come from, and returns the notes that the user has not been shown before.
pub fn record_sources(state: &mut State, request: &Apply, applied: &[Stack]) -> Vec<String> {
    let mut new_notes = BTreeSet::new();
    for stack in &request.stacks {
        let Some(source) = &stack.source else { continue };
        let mut record = state.stacks().get(&stack.name).cloned().unwrap_or_else(|| StackRecord {
            name: stack.name.clone(),
            folder: None,
            in_directory: None,
            notes: BTreeSet::new(),
        });
        if request.source.is_stacks_directory() || (!stack.is_copy && is_in_directory(state, &record, source)) {
            record.in_directory = Some(FileVersion { path: source.path(), digest: source.digest.clone() });
        }
        if applied.iter().any(|applied| applied.name == stack.name) {
            record.folder = Some(source.folder.clone());
        }
        // Nobody is there to read the notes at the agent's start.
        if request.source != ApplySource::Startup {
            new_notes.extend(source.notes.difference(&record.notes).cloned());
            record.notes.clone_from(&source.notes);
        }
        state.put_stack(record);
    }
    if request.source.is_stacks_directory() {
        let is_gone = |record: &&StackRecord| !request.stacks.iter().any(|stack| stack.name == record.name);
        for record in state.stacks().values().filter(is_gone).cloned().collect::<Vec<_>>() {
            state.put_stack(StackRecord { in_directory: None, ..record });
        }
    }
    state.forget_empty_stacks();
    new_notes.into_iter().collect()
}

/// Whether a file that the user applies by hand is the stack's file in the stacks directory, or in a folder there.
fn is_in_directory(state: &State, record: &StackRecord, source: &Source) -> bool {
    if let Some(file) = &record.in_directory {
        return file.path == source.path();
    }
    let Some(directory) = &state.host_info().stacks_dir else { return false };
    Path::new(&source.folder).ancestors().take(2).any(|folder| folder == Path::new(directory))
}
