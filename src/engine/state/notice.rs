//! What the pure parts of the engine want written to the agent's log. The engine's actor writes it.

use super::Label;
use crate::model::{ReasonText, StopReason};
use crate::spec::Name;

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    RunIsReady(Label),
    RunHasStopped(Label, StopReason),
    RolledBack(Label, ReasonText),
    /// A stack differs from its file in the stacks directory, and no digest says which of the two is newer.
    StackDiffersFromFile(Name),
}
