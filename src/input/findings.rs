//! What is found out about one file while it is read: its problems, and what becomes of each field.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::document::STDIN;
use crate::spec::{Problem, Problems};

/// What a file means.
#[derive(Debug, Serialize)]
pub struct Read<T> {
    #[serde(flatten)]
    pub value: T,
    /// The fields of tasks and containers that were given, and do what they do in ECS.
    pub honoured: BTreeSet<String>,
    pub notes: Vec<Note>,
}

#[derive(Debug, Serialize)]
pub struct Note {
    pub kind: NoteKind,
    #[serde(flatten)]
    pub about: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    /// The field has a local equivalent, which the message states.
    Mapped,
    AwsOnly,
    /// It may not be what the user meant.
    Warning,
}

#[derive(Default)]
pub(super) struct Findings {
    pub file: PathBuf,
    pub problems: Vec<Problem>,
    pub notes: Vec<Note>,
    pub honoured: BTreeSet<String>,
    /// The line of each path that was walked, for problems that are found later, in the model.
    pub lines: BTreeMap<String, usize>,
}

/// What messages call a file.
pub fn shown(path: &Path) -> String {
    if path == STDIN { "standard input".to_owned() } else { path.to_string_lossy().into_owned() }
}

impl Findings {
    /// Adds the file, and the line of the field or else of the nearest field around it.
    pub fn place(&self, problem: Problem) -> Problem {
        if problem.file.is_some() {
            return problem;
        }
        let path = problem.field.as_str();
        let around = path.rmatch_indices(['.', '[']).map(|(end, _)| &path[..end]);
        let line = [path].into_iter().chain(around).find_map(|path| self.lines.get(path).copied());
        Problem { line: problem.line.or(line), ..problem.in_file(Some(&shown(&self.file))) }
    }

    /// Adds the placeholders that no field has been refused for.
    pub fn add_unfilled(&mut self, unfilled: Vec<Problem>) {
        for problem in unfilled.into_iter().map(|problem| self.place(problem)).collect::<Vec<_>>() {
            let is_same = |other: &Problem| (other.line, &other.message) == (problem.line, &problem.message);
            if !self.problems.iter().any(is_same) {
                let place = self.problems.iter().position(|other| other.line > problem.line);
                self.problems.insert(place.unwrap_or(self.problems.len()), problem);
            }
        }
    }

    pub fn finish<T>(mut self, value: Option<T>) -> Result<Read<T>, Problems> {
        Problems::cut_short(&mut self.problems);
        match value {
            Some(value) if self.problems.is_empty() => Ok(Read { value, honoured: self.honoured, notes: self.notes }),
            _ => Err(Problems(self.problems)),
        }
    }
}
