//! Reads the agent's configuration.
//!
//! The configuration comes in layers: a TOML file, environment variables and `--set`. Each layer is read over the
//! result of those before it, and a setting that it leaves out keeps its value.

mod print;
mod sections;
mod target_groups;
mod values;

use std::path::Path;

pub use self::print::serialize;
pub use self::sections::SECTIONS;
pub use self::values::listen_address;
use super::document;
use super::findings::Read;
use super::read::read_document;
use crate::spec::{Config, Problems};

/// Returns `base` with the settings of the file at `path` applied.
pub fn config(path: &Path, base: Config) -> Result<Config, Problems> {
    Ok(read_file(path, base)?.value)
}

/// Does the same as [`config`], and also returns the warnings.
pub fn read_file(path: &Path, base: Config) -> Result<Read<Config>, Problems> {
    read_document(path, document::load_toml(path), |root| sections::read(root, base))
}

/// Returns `base` with one setting applied. Messages give `source`, such as a variable's name, in place of a file.
pub fn setting(source: &str, section: &str, key: &str, value: &str, base: Config) -> Result<Config, Problems> {
    let loaded = document::load_setting(section, key, value);
    Ok(read_document(Path::new(source), loaded, |root| sections::read(root, base))?.value)
}
