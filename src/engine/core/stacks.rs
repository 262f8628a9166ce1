//! Which file a stack is: who may use its name, and whether the stacks directory has changed since it was applied.

use std::collections::BTreeSet;
use std::path::Path;

use super::Core;
use super::records::{FileVersion, StackRecord};
use crate::model::{Apply, ApplySource};
use crate::spec::{Name, Problem, Source, Stack};

impl Core {
    /// A file of the stacks directory that states no name is named for itself, whoever applies it.
    pub(super) fn name_as_in_directory(&self, stack: &mut Stack) {
        let Some(source) = stack.source.as_ref().filter(|source| !source.is_named) else { return };
        if self.setting.stacks_dir.as_ref() == Some(&source.folder)
            && let Some(name) =
                Path::new(&source.file_name).file_stem().and_then(|it| Name::nearest(&it.to_string_lossy()))
        {
            stack.name = name;
        }
    }

    /// Whether the agent's start should pass over this stack of the directory. Applying it again would undo whatever
    /// has been deployed, stopped or removed since.
    pub(super) fn is_up_to_date(&self, stack: &Stack) -> bool {
        let own = || self.workloads.values().filter(|applied| applied.stack == stack.name);
        if own().any(|applied| applied.is_incomplete) {
            return false;
        }
        if let Some(record) = self.stacks.get(&stack.name) {
            return record.in_directory.as_ref().map(|file| &file.digest) == stack.source.as_ref().map(|it| &it.digest);
        }
        // It runs, and nothing says from which version of the file: the host stays as it is.
        let is_given = |(name, spec): (&Name, _)| self.workloads.get(name).is_some_and(|it| it.was_given(&spec));
        if own().next().is_some() && !stack.workloads().all(is_given) {
            tracing::warn!(
                "stack {} differs from its file in the stacks directory; `longshore reload` applies the file",
                stack.name
            );
        }
        own().next().is_some()
    }

    /// Two folders of one name would otherwise be one stack, and each would replace the other's services.
    pub(super) fn name_of_another_folder(&self, stack: &Stack) -> Option<Problem> {
        let source = stack.source.as_ref().filter(|source| !source.is_named)?;
        let owner = self.stacks.get(&stack.name)?.folder.as_ref().filter(|owner| **owner != source.folder)?;
        let name = &stack.name;
        let message = format!(
            "this file has no name, and {name}, which its path gives it, is the stack that was applied from {owner}; \
             add `name:` with another name, or `name: {name}` if this is that very stack"
        );
        self.has_members(name).then(|| Problem::new("name", message).in_file(stack.file.as_deref()))
    }

    /// Records where the stacks of a request come from. Gives the notes that are new.
    pub(super) fn record_sources(&mut self, request: &Apply, applied: &[Stack]) -> Vec<String> {
        let mut news = BTreeSet::new();
        for stack in &request.stacks {
            let Some(source) = &stack.source else { continue };
            let is_in_directory = request.source.is_stacks_directory() || self.is_in_directory(&stack.name, source);
            let record = self.stacks.entry(stack.name.clone()).or_insert_with(|| StackRecord {
                name: stack.name.clone(),
                folder: None,
                in_directory: None,
                notes: BTreeSet::new(),
            });
            if is_in_directory {
                record.in_directory = Some(FileVersion { path: source.path(), digest: source.digest.clone() });
            }
            if applied.iter().any(|it| it.name == stack.name) {
                record.folder = Some(source.folder.clone());
            }
            if request.source != ApplySource::Startup {
                news.extend(source.notes.difference(&record.notes).cloned());
                record.notes.clone_from(&source.notes);
            }
        }
        if request.source.is_stacks_directory() {
            let gone = self.stacks.values_mut().filter(|it| !request.stacks.iter().any(|stack| stack.name == it.name));
            gone.for_each(|record| record.in_directory = None);
        }
        self.forget_empty_stacks();
        news.into_iter().collect()
    }

    fn is_in_directory(&self, stack: &Name, source: &Source) -> bool {
        let (folder, known) =
            (Path::new(&source.folder), self.stacks.get(stack).and_then(|it| it.in_directory.as_ref()));
        let is_directory = |path: &Path| self.setting.stacks_dir.as_ref().is_some_and(|dir| path == Path::new(dir));
        known.map_or_else(|| folder.ancestors().take(2).any(is_directory), |file| file.path == source.path())
    }

    fn has_members(&self, stack: &Name) -> bool {
        self.workloads.values().any(|applied| applied.stack == *stack)
            || self.volume_records().any(|volume| volume.stack.as_ref() == Some(stack))
    }

    /// A stack whose file is still in the directory is remembered, so that the next start does not bring it back.
    pub(super) fn forget_empty_stacks(&mut self) {
        let mut stacks = std::mem::take(&mut self.stacks);
        let volumes = self.volume_records().filter_map(|volume| volume.stack.as_ref());
        let in_use: BTreeSet<_> = self.workloads.values().map(|applied| &applied.stack).chain(volumes).collect();
        stacks.retain(|name, record| record.in_directory.is_some() || in_use.contains(name));
        self.stacks = stacks;
    }
}
