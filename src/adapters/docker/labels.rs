//! The names and labels by which we know what is ours. A later release finds containers by these: change none.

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
/// The order as JSON. Labels travel into events and metrics, so it is without its private values.
pub const ORDER: &str = "longshore.order";

pub type Labels = HashMap<String, String>;

/// The agent that things are made for.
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
        format!("longshore-{}", self.host)
    }

    pub fn container_name(&self, container: &Container) -> String {
        self.member_name(&container.assignment, container.index)
    }

    pub fn member_name(&self, assignment: &Assignment, index: usize) -> String {
        self.part_name(assignment, &assignment.task.member(index).name)
    }

    /// That of one of the run's containers or volumes.
    pub fn part_name(&self, assignment: &Assignment, part: &Name) -> String {
        // The run's name is only for people, and is cut short so that a volume's name fits in a file name.
        format!(
            "longshore-{}-{:.40}-{}-{}-{part}",
            self.host, assignment.name, assignment.run.task, assignment.run.attempt
        )
    }

    /// That of the container from which Docker's defaults are read.
    pub fn sample_name(&self) -> String {
        format!("longshore-{}-sample", self.host)
    }

    /// The sample is part of no run, and no evidence of a state directory's use.
    pub fn sample_labels(&self) -> Labels {
        Labels::from([(HOST.to_owned(), self.host.to_string())])
    }

    /// The label on everything that is ours, as `key=value`.
    pub fn label(&self) -> String {
        format!("{HOST}={}", self.host)
    }

    /// The filter that shows only what is ours.
    pub fn filter(&self) -> HashMap<String, Vec<String>> {
        HashMap::from([("label".to_owned(), vec![self.label()])])
    }

    pub fn owns(&self, labels: &Labels) -> bool {
        labels.get(HOST).is_some_and(|host| host == self.host.as_str())
    }

    pub fn labels(&self) -> Labels {
        Labels::from([(HOST.to_owned(), self.host.to_string()), (STATE_DIR.to_owned(), self.state_dir.clone())])
    }

    pub fn container_labels(&self, container: &Container) -> Labels {
        let Assignment { run, kind, name, task, .. } = &container.assignment;
        let own = [
            (TASK, run.task.to_string()),
            (KIND, kind.to_string()),
            (NAME, name.to_string()),
            (CONTAINER, container.definition().name.to_string()),
            (ATTEMPT, run.attempt.to_string()),
            (ORDER, serde_json::to_string(&container.assignment.without_private_values()).unwrap_or_default()),
            // Log and metric agents read these.
            ("com.amazonaws.ecs.cluster", self.cluster.name.to_string()),
            ("com.amazonaws.ecs.task-arn", self.cluster.task(run)),
            ("com.amazonaws.ecs.container-name", container.definition().name.to_string()),
            ("com.amazonaws.ecs.task-definition-family", task.family.to_string()),
            ("com.amazonaws.ecs.task-definition-version", task.revision.to_string()),
        ];
        own.into_iter().map(|(label, value)| (label.to_owned(), value)).chain(self.labels()).collect()
    }
}

/// The filter that shows what was made from a state directory, under any host id.
pub fn made_from(state_dir: &Path) -> HashMap<String, Vec<String>> {
    HashMap::from([("label".to_owned(), vec![format!("{STATE_DIR}={}", state_dir.to_string_lossy())])])
}

pub fn host(labels: &Labels) -> Option<HostId> {
    HostId::parse(labels.get(HOST)?)
}

pub fn assignment(labels: &Labels) -> Option<Assignment> {
    serde_json::from_str(labels.get(ORDER)?).ok()
}

pub fn identity(id: &str, labels: &Labels) -> Option<Identity> {
    let run = RunId { task: labels.get(TASK)?.as_str().into(), attempt: labels.get(ATTEMPT)?.parse().ok()? };
    Some(Identity { run, container: labels.get(CONTAINER)?.parse().ok()?, id: id.into() })
}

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
