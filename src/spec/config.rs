//! The agent's configuration. Every setting is optional.

use super::{Cpu, Memory};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The CPU that tasks may reserve. The default is all that the host has.
    pub cpu: Option<Cpu>,
    /// The memory that tasks may reserve. The default is all that the host has.
    pub memory: Option<Memory>,
}
