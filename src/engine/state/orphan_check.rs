//! Compares the store with Docker's first list of containers, before anything is admitted.
//!
//! An orphan is a container that runs and has no record. It means that the store is older than the host, as a store
//! from a backup is. Acting on such a store would start a second daemon beside the one that runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::text::listed;
use crate::model::{RunId, RuntimeId};
use crate::ports::runtime::ListedContainer;

#[derive(Clone, Debug, PartialEq)]
pub enum OrphanCheck {
    /// No list has come yet.
    Pending {
        restored_runs: Arc<BTreeSet<RunId>>,
    },
    Done {
        orphans: BTreeSet<RuntimeId>,
    },
}

impl OrphanCheck {
    /// The outcome after one more list. Only the first list finds orphans; later ones show which of them still run.
    pub fn after(&self, containers: &[ListedContainer]) -> OrphanCheck {
        let mut remaining = BTreeSet::new();
        for ListedContainer { identity, .. } in containers.iter().filter(|container| container.seen.has_process()) {
            let is_orphan = match self {
                OrphanCheck::Pending { restored_runs } => !restored_runs.contains(&identity.run),
                OrphanCheck::Done { orphans } => orphans.contains(&identity.id),
            };
            if is_orphan {
                remaining.insert(identity.id.clone());
            }
        }
        OrphanCheck::Done { orphans: remaining }
    }

    pub fn has_passed(&self) -> bool {
        matches!(self, OrphanCheck::Done { orphans } if orphans.is_empty())
    }

    /// Tells the operator which containers are orphans and what to do, if there are any.
    pub fn error(&self) -> Option<String> {
        let OrphanCheck::Done { orphans } = self else { return None };
        if orphans.is_empty() {
            return None;
        }
        let ids = listed(orphans.iter().map(|id| format!("{id:.12}")));
        Some(format!(
            "the store does not know the running containers {ids}, so nothing is started; stop the agent and run \
             `longshore store repair`"
        ))
    }
}
