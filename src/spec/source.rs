//! The file that a stack was read from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Stack;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    /// The file's folder, as an absolute path without links.
    pub folder: String,
    pub file_name: String,
    /// Whether the file has a `name`. Otherwise the stack's name was taken from its path.
    pub is_named: bool,
    /// The digest of the stack as its files have it, before any `--image`.
    pub digest: String,
    /// What the reader has to say about its fields. The agent remembers these, so that each is shown once.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub notes: BTreeSet<String>,
}

impl Source {
    pub fn path(&self) -> PathBuf {
        Path::new(&self.folder).join(&self.file_name)
    }
}

impl Stack {
    /// The digest of what the stack defines. It is stored, so it must not change from one release to the next: a new
    /// field has to be left out, or be null, unless the file sets it.
    pub fn digest(&self) -> String {
        let mut defined = json!([self.daemons, self.services, self.jobs, self.volumes]);
        remove_nulls(&mut defined);
        defined.sort_all_objects();
        hex::encode(Sha256::digest(defined.to_string()))
    }
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use crate::input;

    /// If it changed, the first start after an upgrade would take every file of the stacks directory for an edited one.
    #[test]
    fn the_digest_of_a_stack_is_the_same_in_every_release() {
        let folder = tempfile::tempdir().unwrap();
        let task = "{containerDefinitions: [{name: main, image: app, portMappings: [{containerPort: 80}]}]}";
        let text = format!(
            "{{daemons: {{disks: {{task: {task}, csi: both}}}}, services: {{web: {{task: {task}}}}}, \
             jobs: {{migrate: {{task: {task}}}}}, volumes: {{data: {{driver: disks}}}}}}"
        );
        std::fs::write(folder.path().join("longshore.yaml"), text).unwrap();
        assert_eq!(
            input::stack(folder.path()).unwrap().value.digest(),
            "38fb06c7f520343b706ef6a9a7411c9d7165d664821904acb61f51f69855f5b7"
        );
    }
}
