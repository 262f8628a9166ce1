//! Resolves paths as Compose does, which is by their text and without following symbolic links.

use std::env;
use std::path::{Component, Path, PathBuf};

/// Makes a path absolute. The working directory is the one that the shell shows, because a project is named after that.
pub fn absolute(path: &Path) -> PathBuf {
    let real = env::current_dir().unwrap_or_default();
    let shown = env::var_os("PWD").map(PathBuf::from).filter(|shown| shown.is_absolute());
    clean(&shown.filter(|shown| shown.canonicalize().is_ok_and(|it| it == real)).unwrap_or(real).join(path))
}

/// Resolves a path that a file has, which may begin with `~`.
pub fn resolve(folder: &Path, written: &str) -> PathBuf {
    match written.strip_prefix('~').zip(env::home_dir()) {
        Some((rest, home)) => clean(&home.join(rest.trim_start_matches('/'))),
        None => clean(&folder.join(written)),
    }
}

/// Removes each `.`, `..` and needless slash.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(cleaned.pop()),
            other => cleaned.push(other),
        }
    }
    cleaned
}

/// The folder's `.env`, if that is a file. Python's users often have a folder of that name.
pub fn default_env_file(folder: &Path) -> Vec<PathBuf> {
    Vec::from_iter(Some(folder.join(".env")).filter(|file| file.exists() && !file.is_dir()))
}
