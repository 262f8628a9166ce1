//! Errors in a user's input. Each says where it is, what is wrong and how to fix it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One error in the input, or the text of one warning or note about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub file: Option<String>,
    pub line: Option<usize>,
    /// The path of the field, such as `containerDefinitions[0].image`. It is empty if the problem is with the whole
    /// file.
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Problem {
        Problem { field: shortened(field.into()), message: shortened(message.into()), ..Problem::default() }
    }

    /// Puts `parent` in front of the field's path.
    pub fn under(mut self, parent: &str) -> Problem {
        self.field = Problem::path(parent, &self.field);
        self
    }

    /// Sets the file, unless the problem already names one.
    pub fn in_file(mut self, file: Option<&str>) -> Problem {
        self.file = self.file.or(file.map(str::to_owned));
        self
    }

    /// Joins two parts of a field's path. Either may be empty.
    pub fn path(parent: &str, child: &str) -> String {
        let dot = if parent.is_empty() || child.is_empty() { "" } else { "." };
        format!("{parent}{dot}{child}")
    }
}

/// Cuts the middle out of a long text. A message can quote a value of any length, and its end says how to fix it.
fn shortened(mut text: String) -> String {
    const KEPT: usize = 250;
    if text.len() > 2 * KEPT {
        text.replace_range(text.floor_char_boundary(KEPT)..text.floor_char_boundary(text.len() - KEPT), "…");
    }
    text
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}, line {line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, _) => {}
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

/// All the errors in some input, displayed one to a line. The list is never empty.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Validation stops at about this many problems, because nobody reads more.
    pub const MAX: usize = 100;

    /// Keeps the first [`Problems::MAX`] problems, and adds one that says that there are more.
    pub fn truncate(problems: &mut Vec<Problem>) {
        if problems.len() > Problems::MAX {
            let file = problems[Problems::MAX].file.clone();
            problems.truncate(Problems::MAX);
            problems.push(Problem { file, ..Problem::new("", "there are more problems; correct these first") });
        }
    }

    /// Succeeds if `found` is empty, and otherwise fails with it.
    pub fn fail_if_any(found: Vec<Problem>) -> Result<(), Problems> {
        if found.is_empty() { Ok(()) } else { Err(Problems(found)) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Problems {
        Problems(vec![problem])
    }
}
