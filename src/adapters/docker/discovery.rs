//! Finds host ids, state directories and runs from the labels of containers, whichever agent created them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use bollard::query_parameters::ListContainersOptions;
use itertools::Itertools;

use super::error::{CallError, ConnectError};
use super::labels::Labels;
use super::{Connection, labels};
use crate::model::{Assignment, HostId};
use crate::ports::runtime::Result;

impl Connection {
    /// Returns the host ids of the containers that were created from this state directory.
    pub async fn hosts_of(&self, state_dir: &Path) -> Result<BTreeSet<HostId>, ConnectError> {
        let label = format!("{}={}", labels::STATE_DIR, state_dir.to_string_lossy());
        let containers =
            self.list_labels(label, true).await.map_err(|error| ConnectError::new(self.address(), &error))?;
        Ok(containers.iter().filter_map(labels::host).collect())
    }

    /// Returns the state directories from which this host id's containers were created.
    pub async fn state_dirs_of(&self, host: &HostId) -> Result<Vec<PathBuf>> {
        let containers = self.list_labels(format!("{}={host}", labels::HOST), true).await?;
        Ok(containers.iter().filter_map(|labels| labels.get(labels::STATE_DIR)).unique().map(PathBuf::from).collect())
    }

    /// Returns the assignment of each run that has a running container, without its private values.
    pub async fn running_assignments(&self) -> Result<Vec<Assignment>> {
        let containers = self.list_labels(labels::ASSIGNMENT.to_owned(), false).await?;
        Ok(containers
            .iter()
            .filter_map(labels::assignment)
            .unique_by(|assignment| assignment.run.to_string())
            .collect())
    }

    /// Returns the labels of each container that has `label`, which is either `key` or `key=value`.
    async fn list_labels(&self, label: String, include_stopped: bool) -> Result<Vec<Labels>, CallError> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![label])]));
        let options = ListContainersOptions { all: include_stopped, filters, ..Default::default() };
        let listed = self.containers(options).await?;
        Ok(listed.into_iter().filter_map(|container| container.labels).collect())
    }
}
