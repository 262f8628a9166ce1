//! What the labels of containers say about state directories and runs, whichever agent made them.

use std::collections::HashMap;
use std::path::PathBuf;

use bollard::query_parameters::ListContainersOptions;
use itertools::Itertools;

use super::error::{QUICK, within};
use super::labels::Labels;
use super::{Connection, labels, lenient};
use crate::model::{Assignment, HostId};
use crate::ports::runtime::Result;

impl Connection {
    /// The state directories from which this host's containers were made.
    pub async fn state_dirs_of(&self, host: &HostId) -> Result<Vec<PathBuf>> {
        let all = self.labels_of(format!("{}={host}", labels::HOST), true).await?;
        Ok(all.iter().filter_map(|labels| labels.get(labels::STATE_DIR)).unique().map(PathBuf::from).collect())
    }

    /// The order of each run that has a running container, without its private values.
    pub async fn running_orders(&self) -> Result<Vec<Assignment>> {
        let all = self.labels_of(labels::ORDER.to_owned(), false).await?;
        Ok(all.iter().filter_map(labels::assignment).unique_by(|assignment| assignment.run.to_string()).collect())
    }

    async fn labels_of(&self, label: String, with_stopped: bool) -> Result<Vec<Labels>> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![label])]));
        let options = ListContainersOptions { all: with_stopped, filters, ..Default::default() };
        let listed = lenient::list(within(QUICK, self.get()?.list_containers(Some(options))).await)?;
        Ok(listed.into_iter().filter_map(|container| container.labels).collect())
    }
}
