//! Helpers for listing and removing files.

use std::path::Path;
use std::{fs, io};

use crate::model::RunId;

/// Treats the removal of something that does not exist as a success.
pub fn ignore_not_found(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Lists a directory. One that cannot be read counts as empty.
pub fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// Lists the runs that have an entry in `dir`, named with the run's id between `prefix` and `suffix`.
pub fn runs_in(dir: &Path, prefix: &str, suffix: &str) -> Vec<RunId> {
    let names = entries(dir).map(|entry| entry.file_name());
    names.filter_map(|name| RunId::from_flat(name.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?)).collect()
}
