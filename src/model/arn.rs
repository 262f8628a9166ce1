//! The ARNs and ids that ECS clients see. Clients take these apart, so each has the shape that it has in ECS.

use std::collections::BTreeMap;
use std::fmt::Display;

use sha2::{Digest, Sha256};

use super::{Assignment, ReleaseNumber, RunId};
use crate::spec::{Cluster, Name, Placement, TaskDefinition};

impl Cluster {
    /// The availability zone of a host with these labels, which is the region's first if they name none.
    pub fn zone(&self, labels: Option<&BTreeMap<String, String>>) -> String {
        labels.and_then(|labels| labels.get(Placement::ZONE)).cloned().unwrap_or_else(|| format!("{}a", self.region))
    }

    pub fn arn_of(&self, kind: &str, path: impl Display) -> String {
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

    /// The ARN of a definition that was registered.
    pub fn definition(&self, family: &Name, revision: u32) -> String {
        self.arn_of("task-definition", format_args!("{family}:{revision}"))
    }

    /// The ARN of any definition. Two files can have one family and one revision, and so can a file and a registered
    /// definition. So the ARN of one from a file has an account that is made from its `owner`.
    pub fn definition_of(&self, task: &TaskDefinition, revision: u32, owner: &str) -> String {
        if task.revision > 0 {
            return self.definition(&task.family, task.revision);
        }
        format!("arn:aws:ecs:{}:{:012}:task-definition/{}:{revision}", self.region, digits_of(owner, 12), task.family)
    }

    pub fn definition_of_run(&self, run: &Assignment) -> String {
        self.definition_of(&run.task, run.revision(), &run.definition_owner())
    }

    /// The id of the deployment that a release has brought, or of the one that has rolled that back. It has 19 digits.
    pub fn deployment_id(&self, workload: &Name, release: ReleaseNumber, is_rollback: bool) -> String {
        format!("{:09}{:09}{}", digits_of(workload.as_str(), 9), release.0, u8::from(is_rollback))
    }
}

/// A number of at most so many digits that stands for the text.
fn digits_of(text: &str, digits: u32) -> u64 {
    let hash = Sha256::digest(text);
    hash[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte)) % 10_u64.pow(digits)
}

impl TaskDefinition {
    /// The definition's revision if it was registered, and otherwise the number of the release that brought it.
    pub fn revision_in(&self, release: ReleaseNumber) -> u32 {
        if self.revision > 0 { self.revision } else { self.fleet_release().unwrap_or(release).0 }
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
