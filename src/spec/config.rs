//! The agent's configuration. Every setting is optional.

use std::path::PathBuf;

use super::{Cpu, Memory};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The CPU that tasks may reserve. The default is all that the host has.
    pub cpu: Option<Cpu>,
    /// The memory that tasks may reserve. The default is all that the host has.
    pub memory: Option<Memory>,
    /// Where secrets are, a file each. The default is `secrets` in the state directory.
    pub secrets: Option<PathBuf>,
}
