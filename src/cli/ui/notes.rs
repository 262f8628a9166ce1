//! Tells the user what becomes of the fields of a file.

use std::collections::BTreeSet;
use std::io;

use super::output;
use crate::base::text::listed;
use crate::input::{Note, NoteKind, Read};
use crate::spec::{Limit, Name, Stack, TaskDefinition};

/// Every field, for `check`.
pub fn print(honoured: &BTreeSet<String>, notes: &[Note], file: &str) -> io::Result<()> {
    let place = |Note { about, .. }: &Note| match about.file.as_deref().filter(|other| *other != file) {
        Some(other) => format!("{} in {other}", about.field),
        None => about.field.clone(),
    };
    let of = |kind| notes.iter().filter(move |note| note.kind == kind);
    let joined = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
    let honoured = joined(honoured.iter().cloned().collect()).map(|fields| ("honoured", fields));
    let mapped = of(NoteKind::Mapped).map(|note| ("mapped", format!("{}: {}", place(note), note.about.message)));
    let only_aws = joined(of(NoteKind::AwsOnly).map(place).collect()).map(|fields| ("AWS only", fields));
    honoured
        .into_iter()
        .chain(mapped)
        .chain(only_aws)
        .try_for_each(|(verdict, what)| output::print(format!("  {verdict:<9} {what}")))
}

pub fn warn(notes: &[Note]) {
    notes
        .iter()
        .filter(|note| note.kind == NoteKind::Warning)
        .for_each(|note| output::tell(format!("warning: {}", note.about)));
}

/// For a command that goes on to run the file.
pub fn tell(notes: &[Note]) {
    warn(notes);
    lines(notes).iter().for_each(output::tell);
}

/// Shows a stack's warnings, and hands its other notes to the agent, which gives back those that it has not seen.
pub fn attach(Read { mut value, notes, .. }: Read<Stack>) -> Stack {
    warn(&notes);
    value.source.iter_mut().for_each(|source| source.notes = lines(&notes));
    value
}

/// Warns of the limits that a task sets and the host's kernel cannot apply.
pub fn warn_of_limits(name: &Name, task: &TaskDefinition, ignored: &[Limit]) {
    for limit in ignored.iter().filter(|limit| limit.is_set_in(task)) {
        let why = match limit {
            Limit::Swappiness => "cgroup v2 has no such setting; `maxSwap: 0` keeps a container out of swap",
            _ => "the kernel lacks it; `longshore doctor` says how to mend that",
        };
        output::tell(format!("warning: {name}: {limit} has no effect on this host, as {why}"));
    }
}

/// The same for each daemon, service and job.
pub fn warn_of_stacks_limits<'a>(stacks: impl IntoIterator<Item = &'a Stack>, ignored: &[Limit]) {
    for (name, workload) in stacks.into_iter().flat_map(Stack::workloads) {
        warn_of_limits(name, workload.task(), ignored);
    }
}

/// Each thing once, however many containers it concerns.
fn lines(notes: &[Note]) -> BTreeSet<String> {
    let last_key = |note: &Note| note.about.field.rsplit('.').next().unwrap_or_default().to_owned();
    let of = |kind| notes.iter().filter(move |note| note.kind == kind);
    let mut lines: BTreeSet<_> =
        of(NoteKind::Mapped).map(|note| format!("note: {}: {}", last_key(note), note.about.message)).collect();

    let only_aws: BTreeSet<_> = of(NoteKind::AwsOnly).map(last_key).collect();
    if !only_aws.is_empty() {
        lines.insert(format!("note: these have no effect outside AWS: {}", listed(only_aws)));
    }
    lines
}
