//! The ARNs and ids that ECS clients see. Clients take these apart, so each has the shape that it has in ECS.

use std::fmt::Display;

use super::RunId;
use crate::spec::{Cluster, Name};

impl Cluster {
    fn arn_of(&self, kind: &str, path: impl Display) -> String {
        format!("arn:aws:ecs:{}:000000000000:{kind}/{path}", self.region)
    }

    pub fn arn(&self) -> String {
        self.arn_of("cluster", &self.name)
    }

    /// The ARN of a task, a container, a service or the container instance.
    pub fn member(&self, kind: &str, id: impl Display) -> String {
        self.arn_of(kind, format_args!("{}/{id}", self.name))
    }

    pub fn task(&self, run: &RunId) -> String {
        self.member("task", run.long())
    }

    pub fn container(&self, run: &RunId, name: &Name) -> String {
        self.member("container", format_args!("{}/{name}", run.long()))
    }

    pub fn definition(&self, family: &Name, revision: u32) -> String {
        self.arn_of("task-definition", format_args!("{family}:{revision}"))
    }
}

impl RunId {
    /// The 32 hex digits of an ECS task. They begin with our own id, and each start of a daemon has others.
    pub fn long(&self) -> String {
        format!("{}{:020x}", self.task, self.attempt)
    }

    pub fn from_long(text: &str) -> Option<RunId> {
        let (task, attempt) = text.split_at_checked(12).filter(|_| text.len() == 32)?;
        Some(RunId { task: task.into(), attempt: u32::from_str_radix(attempt, 16).ok()? })
    }
}
