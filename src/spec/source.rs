//! The record of which file a stack was read from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Identifies a stack's file, and the version of it that was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    /// The file's folder, as an absolute path without symbolic links.
    pub folder: String,
    pub file_name: String,
    /// Whether the file has a `name`. Otherwise the stack's name was taken from its path.
    pub is_named: bool,
    /// The digest of the stack as it was read, before any `--image` was applied.
    pub digest: String,
    /// The reader's notes about the file's fields. The agent stores them so that each is shown only once.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub notes: BTreeSet<String>,
}

impl Source {
    pub fn path(&self) -> PathBuf {
        Path::new(&self.folder).join(&self.file_name)
    }
}
