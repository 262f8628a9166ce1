//! What each request asks for, in the words that the events record after "asks to". They hold no value that may be
//! private.

use super::requests::{ApplyRequest, ExecRequest, RestartRequest, RollbackRequest, ScaleRequest, StopRequest};
use crate::base::text::listed;
use crate::model::VolumeAction;
use crate::spec::Name;

impl ApplyRequest {
    pub fn action(&self) -> String {
        match self.from_directory {
            true => "reload the stacks directory".to_owned(),
            false => format!("apply {}", listed(self.stacks.iter().map(|stack| &stack.name))),
        }
    }
}

impl RollbackRequest {
    pub fn action(&self) -> String {
        format!("roll back {}{}", self.stack, self.to.map(|to| format!(" to release {to}")).unwrap_or_default())
    }
}

impl ScaleRequest {
    pub fn action(&self) -> String {
        format!("scale {}", listed(self.counts.iter().map(|(name, count)| format!("{name} to {count}"))))
    }
}

impl StopRequest {
    pub fn action(&self) -> String {
        let verb = if self.remove { "remove" } else { "stop" };
        format!("{verb} {}", listed(self.targets()))
    }
}

impl RestartRequest {
    pub fn action(&self) -> String {
        format!("restart {}", listed(self.targets()))
    }
}

impl ExecRequest {
    /// Names only the program, because an argument can be a password.
    pub fn action(&self) -> String {
        format!("run {} in {}", self.command.argv.first().map_or("", String::as_str), self.target)
    }
}

impl VolumeAction {
    pub fn action(&self, volume: &Name) -> String {
        let verb = match self {
            VolumeAction::Attach { .. } => "attach",
            VolumeAction::Detach => "detach",
            VolumeAction::Expand(_) => "expand",
            VolumeAction::Snapshot(_) => "take a snapshot of",
            VolumeAction::RemoveSnapshot(_) => "remove a snapshot of",
            VolumeAction::ForgetSnapshot(_) => "forget a snapshot of",
            VolumeAction::Remove => "remove",
            VolumeAction::Forget => "forget",
        };
        format!("{verb} volume {volume}")
    }
}
