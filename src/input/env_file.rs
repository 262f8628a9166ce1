//! Reads environment files. No message quotes such a file, because it often holds secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::document::read_text;
use super::findings::{Note, NoteKind, Read, shown};
use crate::spec::{EnvironmentFile, Problem, Problems};

/// Returns the variables in `text`, and warnings about doubtful lines. As in ECS, a value is everything after the
/// first `=`.
pub fn variables(text: &str) -> (BTreeMap<String, String>, Vec<Problem>) {
    let mut variables = BTreeMap::new();
    let mut warnings = Vec::new();
    let text = text.replace("\r\n", "\n");
    for (index, line) in text.split(['\n', '\r']).map(str::trim_start).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let mut warn = |message| warnings.push(Problem { line: Some(index + 1), ..Problem::new("", message) });
        let Some((name, value)) = split_line(line) else {
            warn("this line is not NAME=VALUE, and is skipped, as in ECS");
            continue;
        };
        if value.starts_with(['"', '\'']) || value.trim() != value {
            warn("the quotes or spaces around this value are part of it, as in ECS");
        }
        if value.contains(" #") {
            warn("what follows the # is part of this value, as in ECS; put a comment on a line of its own");
        }
        if variables.insert(name.to_owned(), value.to_owned()).is_some() {
            warn("this variable is set twice, and the last value counts");
        }
    }
    if variables.is_empty() {
        warnings.push(Problem::new("", "it sets no variable"));
    }
    (variables, warnings)
}

/// Splits `[export ]NAME=VALUE`.
fn split_line(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let name = name.trim();
    if name.is_empty() || name.contains(char::is_whitespace) { None } else { Some((name, value)) }
}

/// The digest of a file's variables, which its comments and line endings do not change.
pub fn digest(variables: &BTreeMap<String, String>) -> String {
    hex::encode(Sha256::digest(serde_json::json!(variables).to_string()))
}

/// Checks the environment file at `path`, and returns a reference to it: its path, and a digest of its variables.
pub fn beside(path: &Path) -> Result<Read<EnvironmentFile>, Problems> {
    let in_file = |problem: Problem| problem.in_file(Some(&shown(path)));
    let unusable =
        |why: &str| in_file(Problem::new("", format!("cannot use it as an environment file: {why}; check the path")));
    let canonical = path.canonicalize().map_err(|error| unusable(&error.to_string()))?;
    let stored_path = match canonical.to_str() {
        Some(text) if canonical.is_file() => text.to_owned(),
        _ => return Err(unusable("it is not a regular file with a Unicode path").into()),
    };
    let (variables, warnings) = variables(&read_text(&canonical).map_err(in_file)?);
    let sha256 = digest(&variables);
    let notes =
        warnings.into_iter().take(Problems::MAX).map(|about| Note { kind: NoteKind::Warning, about: in_file(about) });
    Ok(Read {
        named_mappings: Vec::new(),
        builds: Vec::new(),
        value: EnvironmentFile::Beside { path: stored_path, sha256 },
        honoured: BTreeSet::new(),
        notes: notes.collect(),
    })
}
