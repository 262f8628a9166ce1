//! Tells the user which fields of a file are honoured, mapped to something else or ignored.

use std::collections::BTreeSet;
use std::io;

use itertools::Itertools;

use super::output;
use crate::base::text::listed;
use crate::input::{Note, NoteKind, Read};
use crate::spec::{Limit, Name, Stack, TaskDefinition};

/// Prints what becomes of every field of `file`, for `check`.
pub fn print(honoured: &BTreeSet<String>, notes: &[Note], file: &str) -> io::Result<()> {
    let print_row = |label: &str, text: String| output::print(format!("  {label:<9} {text}"));
    let location = |Note { about, .. }: &Note| match about.file.as_deref() {
        Some(other) if other != file => format!("{} in {other}", about.field),
        _ => about.field.clone(),
    };
    if !honoured.is_empty() {
        print_row("honoured", honoured.iter().join(", "))?;
    }
    for note in of_kind(notes, NoteKind::Mapped) {
        print_row("mapped", format!("{}: {}", location(note), note.about.message))?;
    }
    let aws_only: Vec<_> = of_kind(notes, NoteKind::AwsOnly).map(location).collect();
    if !aws_only.is_empty() {
        print_row("AWS only", aws_only.join(", "))?;
    }
    Ok(())
}

/// Prints the notes that are warnings.
pub fn warn(notes: &[Note]) {
    for note in of_kind(notes, NoteKind::Warning) {
        output::eprint(format!("warning: {}", note.about));
    }
}

/// Prints the warnings and a summary of the other notes, for a command that goes on to run the file.
pub fn report(notes: &[Note]) {
    warn(notes);
    for line in summarize(notes) {
        output::eprint(line);
    }
}

/// Prints a stack's warnings, and puts its other notes in the stack. The agent returns those that it has not seen.
pub fn attach(Read { value: mut stack, notes, .. }: Read<Stack>) -> Stack {
    warn(&notes);
    if let Some(source) = &mut stack.source {
        source.notes = summarize(&notes);
    }
    stack
}

/// Warns of the limits that a task sets and the host's kernel cannot apply.
pub fn warn_of_ignored_limits(name: &Name, task: &TaskDefinition, ignored: &[Limit]) {
    for limit in ignored.iter().filter(|limit| limit.is_set_in(task)) {
        let why = match limit {
            Limit::Swappiness => "cgroup v2 has no such setting; `maxSwap: 0` keeps a container out of swap",
            _ => "the kernel lacks it; `longshore doctor` says how to fix that",
        };
        output::eprint(format!("warning: {name}: {limit} has no effect on this host, as {why}"));
    }
}

/// Calls [`warn_of_ignored_limits`] for each daemon, service and job.
pub fn warn_of_ignored_limits_in_stacks<'a>(stacks: impl IntoIterator<Item = &'a Stack>, ignored: &[Limit]) {
    for (name, workload) in stacks.into_iter().flat_map(Stack::workloads) {
        warn_of_ignored_limits(name, workload.task(), ignored);
    }
}

fn of_kind(notes: &[Note], kind: NoteKind) -> impl Iterator<Item = &Note> {
    notes.iter().filter(move |note| note.kind == kind)
}

/// Gives the notes that are not warnings as lines. A note that concerns several containers appears once.
fn summarize(notes: &[Note]) -> BTreeSet<String> {
    let last_key = |note: &Note| note.about.field.rsplit('.').next().unwrap_or_default().to_owned();
    let mut lines = BTreeSet::new();
    for note in of_kind(notes, NoteKind::Mapped) {
        lines.insert(format!("note: {}: {}", last_key(note), note.about.message));
    }
    let aws_only: BTreeSet<_> = of_kind(notes, NoteKind::AwsOnly).map(last_key).collect();
    if !aws_only.is_empty() {
        lines.insert(format!("note: these have no effect outside AWS: {}", listed(aws_only)));
    }
    lines
}
