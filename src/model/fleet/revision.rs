//! One version of a workload, with all that a host needs to run it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::FileCopy;
use crate::spec::{CsiVolume, Name, SecretRef, Workload, digest_of};

/// Identifies a [`Revision`] by its content.
pub type Digest = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// A service has the count 0 here, so that scaling makes no revision.
    pub spec: Workload,
    /// The CSI volumes that the workload binds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<Name, CsiVolume>,
    /// The files that it mounts or takes its environment from, by the paths that they were read from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, FileCopy>,
}

impl Revision {
    pub fn digest(&self) -> Digest {
        digest_of(self)[..24].into()
    }

    /// The names of the secrets that a host needs for this revision. One without a task needs only those of the routes.
    pub fn secrets(&self, has_tasks: bool) -> BTreeSet<String> {
        let of_volumes = self.volumes.values().flat_map(|volume| volume.secrets.values());
        let of_tasks = self.spec.task().secret_references().chain(of_volumes).filter(|_| has_tasks);
        of_tasks.chain(self.spec.route_secrets()).map(Revision::secret_name).collect()
    }

    /// The name under which `secret set` stores the secret that a reference stands for.
    pub fn secret_name(reference: &SecretRef) -> String {
        reference.locator().name.trim_start_matches('/').to_owned()
    }
}
