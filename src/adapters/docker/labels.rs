//! The names and labels that mark what the agent has created in Docker.
//!
//! A later release finds existing containers by these names and labels, so none of them may change.

use std::collections::HashMap;
use std::path::Path;

use crate::model::{Assignment, HostId, RunId};
use crate::ports::runtime::{Container, Identity};
use crate::spec::{Cluster, Name};

pub const HOST: &str = "longshore.host";
pub const STATE_DIR: &str = "longshore.state-dir";
const TASK: &str = "longshore.task";
const KIND: &str = "longshore.kind";
const NAME: &str = "longshore.name";
const CONTAINER: &str = "longshore.container";
const ATTEMPT: &str = "longshore.attempt";
/// The run's assignment as JSON. Private values are left out, because labels are copied into events and metrics.
pub const ASSIGNMENT: &str = "longshore.order";

/// This is on a container whose anonymous volumes pass to its replacement.
pub const ANONYMOUS_VOLUMES: &str = "longshore.anonymous-volumes";
/// Compose's own labels, which proxies and log collectors read. Compose does not take a container for its own by these.
pub const PROJECT: &str = "com.docker.compose.project";
pub const SERVICE: &str = "com.docker.compose.service";
pub const NETWORK_PREFIX: &str = "longshore-";

pub type Labels = HashMap<String, String>;

/// The agent that owns a set of containers, volumes, networks and images. It provides their names and labels.
#[derive(Clone)]
pub struct Owner {
    pub host: HostId,
    state_dir: String,
    cluster: Cluster,
}

impl Owner {
    pub fn new(host: HostId, state_dir: &Path, cluster: &Cluster) -> Owner {
        Owner { host, state_dir: state_dir.to_string_lossy().into_owned(), cluster: cluster.clone() }
    }

    pub fn network_name(&self) -> String {
        format!("{NETWORK_PREFIX}{}", self.host)
    }

    pub fn container_name(&self, container: &Container) -> String {
        self.member_name(&container.assignment, container.index)
    }

    /// Returns the name of the run's container with this index.
    pub fn member_name(&self, assignment: &Assignment, index: usize) -> String {
        self.resource_name(assignment, &assignment.task.member(index).name)
    }

    /// Returns Docker's name for a container or a volume of the run, given its name in the task definition.
    pub fn resource_name(&self, assignment: &Assignment, name: &Name) -> String {
        // The workload's name is there only for people. It is truncated so that a volume's name fits in a file name.
        format!(
            "longshore-{}-{:.40}-{}-{}-{name}",
            self.host,
            assignment.name.as_str().replace('/', "-"),
            assignment.run.task,
            assignment.run.attempt
        )
    }

    /// Returns the name of the sample container, from which `defaults` reads Docker's defaults.
    pub fn sample_name(&self) -> String {
        format!("longshore-{}-sample", self.host)
    }

    /// The sample has only the host label. It is part of no run, and must not count as a sign that the state directory
    /// has been used.
    pub fn sample_labels(&self) -> Labels {
        Labels::from([(HOST.to_owned(), self.host.to_string())])
    }

    /// Returns the label that is on everything this agent creates, as `key=value`.
    pub fn label(&self) -> String {
        format!("{HOST}={}", self.host)
    }

    /// Returns the filter that limits a list or an event stream to what this agent created.
    pub fn filter(&self) -> HashMap<String, Vec<String>> {
        HashMap::from([("label".to_owned(), vec![self.label()])])
    }

    pub fn owns(&self, labels: &Labels) -> bool {
        labels.get(HOST).is_some_and(|host| host == self.host.as_str())
    }

    /// Returns the labels of a network or a volume.
    pub fn labels(&self) -> Labels {
        Labels::from([(HOST.to_owned(), self.host.to_string()), (STATE_DIR.to_owned(), self.state_dir.clone())])
    }

    /// Returns a container's labels, from which its run can be identified and its record rebuilt.
    pub fn container_labels(&self, container: &Container) -> Labels {
        let Assignment { run, kind, name, task, .. } = &container.assignment;
        let own = [
            (TASK, run.task.to_string()),
            (KIND, kind.to_string()),
            (NAME, name.to_string()),
            (CONTAINER, container.definition().name.to_string()),
            (ATTEMPT, run.attempt.to_string()),
            (ASSIGNMENT, serde_json::to_string(&container.assignment.without_private_values()).unwrap_or_default()),
            // Agents that collect logs and metrics on ECS read these labels.
            ("com.amazonaws.ecs.cluster", self.cluster.name.to_string()),
            ("com.amazonaws.ecs.task-arn", self.cluster.task(run)),
            ("com.amazonaws.ecs.container-name", container.definition().name.to_string()),
            ("com.amazonaws.ecs.task-definition-family", task.family.to_string()),
            ("com.amazonaws.ecs.task-definition-version", container.assignment.revision().to_string()),
        ];
        let options = container.definition().docker.iter();
        let of_project = options.flat_map(|it| [(PROJECT, it.project.clone()), (SERVICE, it.service.clone())]);
        own.into_iter().chain(of_project).map(|(label, value)| (label.to_owned(), value)).chain(self.labels()).collect()
    }
}

/// Reads the host id from the labels of a container.
pub fn host(labels: &Labels) -> Option<HostId> {
    HostId::parse(labels.get(HOST)?)
}

/// Reads the run's assignment, which has no private values.
pub fn assignment(labels: &Labels) -> Option<Assignment> {
    serde_json::from_str(labels.get(ASSIGNMENT)?).ok()
}

/// Reads which run and container the labels belong to. `id` is Docker's id for the container.
pub fn identity(id: &str, labels: &Labels) -> Option<Identity> {
    let run = RunId { task: labels.get(TASK)?.as_str().into(), attempt: labels.get(ATTEMPT)?.parse().ok()? };
    Some(Identity { run, container: labels.get(CONTAINER)?.parse().ok()?, id: id.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_labels_keep_their_text() {
        #[derive(serde::Deserialize)]
        struct Golden {
            name: String,
            labels: Labels,
        }
        let owner = Owner::new("5171a7ed0000".into(), Path::new("/var/lib/longshore"), &Cluster::default());
        for line in crate::base::golden::read("containers.jsonl").lines() {
            let golden: Golden = serde_json::from_str(line).unwrap();
            let assignment = assignment(&golden.labels).unwrap();
            let container = Container { assignment, index: 0, id: None, resolved: Default::default(), cgroup: None };
            assert_eq!(owner.container_name(&container), golden.name);
            assert_eq!(owner.container_labels(&container), golden.labels);
        }
    }
}
