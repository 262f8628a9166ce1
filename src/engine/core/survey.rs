//! Holds the store against the runtime's first list, before anything is admitted.
//!
//! A container that runs and is on no record means that the store is older than the host, as one from a backup is.
//! Acting on such a store would start a second daemon beside it.

use std::collections::BTreeSet;

use super::Core;
use crate::base::text::listed;
use crate::model::{RunId, RuntimeId};
use crate::ports::runtime::ListedContainer;

#[derive(Clone, PartialEq)]
pub(super) enum OrphanCheck {
    /// With the runs that were restored.
    Pending(BTreeSet<RunId>),
    Done {
        strangers: BTreeSet<RuntimeId>,
    },
}

impl OrphanCheck {
    pub fn is_clear(&self) -> bool {
        matches!(self, OrphanCheck::Done { strangers } if strangers.is_empty())
    }

    pub fn complaint(&self) -> Option<String> {
        let OrphanCheck::Done { strangers } = self else { return None };
        let ids = listed(strangers.iter().map(|id| format!("{id:.12}")));
        (!strangers.is_empty()).then(|| {
            format!("the store does not know the running containers {ids}, so nothing is started; stop the agent and run `longshore store repair`")
        })
    }
}

impl Core {
    /// Says whether the list changes anything.
    pub fn survey(&mut self, listed_containers: &[ListedContainer]) -> bool {
        let running = listed_containers.iter().filter(|found| found.seen.has_a_process()).map(|found| &found.identity);
        let strangers = running.filter(|identity| match &self.survey {
            OrphanCheck::Pending(restored) => !restored.contains(&identity.run),
            OrphanCheck::Done { strangers } => strangers.contains(&identity.id),
        });
        let next = OrphanCheck::Done { strangers: strangers.map(|identity| identity.id.clone()).collect() };
        std::mem::replace(&mut self.survey, next) != self.survey
    }
}
