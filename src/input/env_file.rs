//! Environment files. No message about one quotes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::document::text_of;
use super::findings::{Note, NoteKind, Read, shown};
use crate::spec::{EnvironmentFile, Problem, Problems};

/// The variables, and remarks on doubtful lines. As in ECS, a value is all that follows the first `=`.
pub fn variables(text: &str) -> (BTreeMap<String, String>, Vec<Problem>) {
    let (mut variables, mut remarks) = (BTreeMap::new(), Vec::new());
    let text = text.replace("\r\n", "\n");
    for (index, line) in text.split(['\n', '\r']).map(str::trim_start).enumerate() {
        let mut remark = |message| remarks.push(Problem { line: Some(index + 1), ..Problem::new("", message) });
        let assignment =
            line.strip_prefix("export ").unwrap_or(line).split_once('=').map(|(name, value)| (name.trim(), value));
        match assignment {
            _ if line.is_empty() || line.starts_with('#') => {}
            Some((name, value)) if !name.is_empty() && !name.contains(char::is_whitespace) => {
                if value.starts_with(['"', '\'']) || value.trim() != value {
                    remark("the quotes or spaces around this value are part of it, as in ECS");
                }
                if value.contains(" #") {
                    remark("what follows the # is part of this value, as in ECS; put a comment on a line of its own");
                }
                if variables.insert(name.to_owned(), value.to_owned()).is_some() {
                    remark("this variable is set twice, and the last value counts");
                }
            }
            _ => remark("this line is not NAME=VALUE, and is skipped, as in ECS"),
        }
    }
    if variables.is_empty() {
        remarks.push(Problem::new("", "it sets no variable"));
    }
    (variables, remarks)
}

/// The agent reads the file again at each start. Only its path and a digest go to the store.
pub fn beside(path: &Path) -> Result<Read<EnvironmentFile>, Problems> {
    let in_file = |problem: Problem| problem.in_file(Some(&shown(path)));
    let unusable =
        |why: &str| in_file(Problem::new("", format!("cannot use it as an environment file: {why}; check the path")));
    let full = path.canonicalize().map_err(|error| unusable(&error.to_string()))?;
    let text = full
        .to_str()
        .filter(|_| full.is_file())
        .ok_or_else(|| unusable("it is not a regular file with a Unicode path"))?;
    let (variables, remarks) = variables(&text_of(&full).map_err(in_file)?);
    let sha256 = hex::encode(Sha256::digest(serde_json::json!(variables).to_string()));
    let notes =
        remarks.into_iter().take(Problems::MAX).map(|about| Note { kind: NoteKind::Warning, about: in_file(about) });
    Ok(Read {
        value: EnvironmentFile::Beside { path: text.to_owned(), sha256 },
        honoured: BTreeSet::new(),
        notes: notes.collect(),
    })
}
