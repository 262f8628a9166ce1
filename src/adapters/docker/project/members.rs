//! Lists the containers of a project: this agent's, and those that Compose has created.

use std::cmp::Reverse;
use std::collections::HashMap;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum, MountPoint};
use bollard::query_parameters::ListContainersOptions;

use crate::adapters::docker::Docker;
use crate::adapters::docker::labels::{self, Labels, Owner};
use crate::ports::runtime::Result;

/// Only Compose sets these. An image that it has built has the labels of a project too.
const CONFIG_HASH: &str = "com.docker.compose.config-hash";
const NUMBER: &str = "com.docker.compose.container-number";
const ONE_OFF: &str = "com.docker.compose.oneoff";

pub struct Member {
    pub id: String,
    pub name: String,
    pub service: String,
    /// The number of its slot, from 0. A one-off has none.
    pub replica: Option<u32>,
    pub is_ours: bool,
    pub is_running: bool,
    pub mounts: Vec<MountPoint>,
}

pub fn is_member(owner: &Owner, labels: &Labels, project: &str) -> bool {
    labels.get(labels::PROJECT).is_some_and(|own| own == project)
        && (owner.owns(labels) || labels.contains_key(CONFIG_HASH))
}

impl Docker {
    /// The newest container comes first.
    pub(super) async fn members(&self, project: &str) -> Result<Vec<Member>> {
        let filters = HashMap::from([("label".to_owned(), vec![format!("{}={project}", labels::PROJECT)])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let mut listed = self.client.containers(options).await?;
        listed.sort_by_key(|container| Reverse(container.created));
        Ok(listed.into_iter().filter_map(|container| member(&self.owner, project, container)).collect())
    }
}

fn member(owner: &Owner, project: &str, container: ContainerSummary) -> Option<Member> {
    use ContainerSummaryStateEnum::{CREATED, DEAD, EXITED};
    let labels = container.labels.filter(|labels| is_member(owner, labels, project))?;
    let is_ours = owner.owns(&labels);
    let replica = if is_ours {
        labels::assignment(&labels).and_then(|assignment| Some(assignment.workload_ref?.replica))
    } else {
        let is_one_off = labels.get(ONE_OFF).is_some_and(|flag| flag == "True");
        labels.get(NUMBER).filter(|_| !is_one_off).and_then(|number| number.parse::<u32>().ok()?.checked_sub(1))
    };
    // The names of legacy links are listed too, and have a second slash.
    let name = container.names?.into_iter().find(|name| name.rfind('/') == Some(0))?;
    Some(Member {
        id: container.id?,
        name: name[1..].to_owned(),
        service: labels.get(labels::SERVICE)?.clone(),
        replica,
        is_ours,
        is_running: !matches!(container.state, Some(CREATED | DEAD | EXITED)),
        mounts: container.mounts.unwrap_or_default(),
    })
}
