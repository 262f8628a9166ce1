//! Collects what is found while one file is read: its problems, its warnings, and how each field is treated.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::document::STDIN;
use crate::spec::{Build, Name, PortMapping, Problem, Problems};

/// The result of reading a valid file.
#[derive(Debug, Serialize)]
pub struct Read<T> {
    #[serde(flatten)]
    pub value: T,
    /// The fields of tasks and containers that the file sets, and that do here what they do in ECS.
    pub honoured: BTreeSet<String>,
    pub notes: Vec<Note>,
    /// The images to build before the definition is applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<Build>,
    #[serde(skip)]
    pub(super) named_mappings: Vec<NamedMapping>,
}

impl<T> Read<T> {
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Read<U> {
        let Read { value, honoured, notes, builds, named_mappings } = self;
        Read { value: convert(value), honoured, notes, builds, named_mappings }
    }
}

/// A port mapping that has a `name`. A definition does not keep the name, so the reader of a stack looks it up here.
#[derive(Debug)]
pub struct NamedMapping {
    pub name: String,
    pub container: Name,
    pub mapping: PortMapping,
}

/// A remark about a field that is not an error.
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
    /// The field has an effect only in AWS, and is ignored.
    AwsOnly,
    /// The field is accepted, but may not be what the user meant.
    Warning,
}

/// Everything that has been found so far in one document.
#[derive(Default)]
pub(super) struct Findings {
    /// The files that the document is merged from. There is at least one.
    pub files: Vec<PathBuf>,
    /// The document is a Compose project. Its variables have been filled in, and it can have `x-` keys anywhere.
    pub is_compose: bool,
    pub problems: Vec<Problem>,
    pub notes: Vec<Note>,
    pub honoured: BTreeSet<String>,
    pub named_mappings: Vec<NamedMapping>,
    /// The index of the file and the line of each field that was visited. Validation runs on the finished definition
    /// and knows only the paths of fields, so its problems get their lines from here.
    pub lines: BTreeMap<String, (usize, usize)>,
}

/// Returns the name by which messages refer to a file.
pub fn shown(path: &Path) -> String {
    if path == STDIN { "standard input".to_owned() } else { path.to_string_lossy().into_owned() }
}

impl Findings {
    /// Adds the file to a problem that has none, and the line of its field or else of the nearest field around that.
    pub fn locate(&self, problem: Problem) -> Problem {
        if problem.file.is_some() {
            return problem;
        }
        let path = problem.field.as_str();
        let parents = path.rmatch_indices(['.', '[']).map(|(end, _)| &path[..end]);
        let (file, line) = [path].into_iter().chain(parents).find_map(|path| self.lines.get(path).copied()).unzip();
        Problem { line: problem.line.or(line), ..problem.in_file(Some(&shown(&self.files[file.unwrap_or(0)]))) }
    }

    pub fn add_note(&mut self, kind: NoteKind, about: Problem) {
        let about = self.locate(about);
        self.notes.push(Note { kind, about });
    }

    /// Adds the parser's problems about placeholders in the order of their lines, except those that the reader of a
    /// field has reported already.
    pub fn add_placeholders(&mut self, placeholders: Vec<Problem>) {
        for problem in placeholders {
            let problem = self.locate(problem);
            if self.problems.iter().any(|other| other.line == problem.line && other.message == problem.message) {
                continue;
            }
            let index = self.problems.iter().position(|other| other.line > problem.line);
            self.problems.insert(index.unwrap_or(self.problems.len()), problem);
        }
    }

    /// Returns the value with its notes, or the problems if there are any.
    pub fn finish<T>(mut self, value: Option<T>) -> Result<Read<T>, Problems> {
        Problems::truncate(&mut self.problems);
        let Findings { problems, honoured, notes, named_mappings, .. } = self;
        match value {
            Some(value) if problems.is_empty() => {
                Ok(Read { value, honoured, notes, builds: Vec::new(), named_mappings })
            }
            _ => Err(Problems(problems)),
        }
    }
}
