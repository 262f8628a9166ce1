//! What is wrong with some input, where, and how to mend it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One fault in the input, or one remark about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub file: Option<String>,
    pub line: Option<usize>,
    /// The path of the field, such as `containerDefinitions[0].image`. Empty for the whole file.
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Problem {
        Problem { field: shortened(field.into()), message: shortened(message.into()), ..Problem::default() }
    }

    /// The same problem, seen from a document that holds this one at `parent`.
    pub fn under(mut self, parent: &str) -> Problem {
        self.field = Problem::path(parent, &self.field);
        self
    }

    /// Names the file, unless the problem already knows a more exact one.
    pub fn in_file(mut self, file: Option<&str>) -> Problem {
        self.file = self.file.or(file.map(str::to_owned));
        self
    }

    pub fn path(parent: &str, child: &str) -> String {
        let dot = if parent.is_empty() || child.is_empty() { "" } else { "." };
        format!("{parent}{dot}{child}")
    }
}

/// A message can quote a value of any length. Its end says what to do, so the middle goes.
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

/// Everything that is wrong with some input, one problem to a line. Never empty.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Nobody reads more, so nothing looks for more.
    pub const MAX: usize = 100;

    /// Keeps the first of them, and says that there are more.
    pub fn cut_short(found: &mut Vec<Problem>) {
        if let Some(file) = found.get(Problems::MAX).map(|next| next.file.clone()) {
            found.truncate(Problems::MAX);
            found.push(Problem { file, ..Problem::new("", "there are more problems; mend these first") });
        }
    }

    /// Succeeds if nothing was found.
    pub fn none(found: Vec<Problem>) -> Result<(), Problems> {
        if found.is_empty() { Ok(()) } else { Err(Problems(found)) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Problems {
        Problems(vec![problem])
    }
}
