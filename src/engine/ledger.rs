//! The engine's records as they are in the store.
//!
//! What to write is found by comparing the core with this, so no change can be forgotten, and a settled host
//! writes nothing.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::core::{Applied, Core, HostRecord, Run};
use crate::lifecycle::Progress;
use crate::protocol::RunId;
use crate::spec::Name;
use crate::store::{self, Record, Store, StoreError, Write};

#[derive(Clone, Default)]
pub struct Ledger {
    pub host: Option<HostRecord>,
    pub workloads: BTreeMap<Name, Applied>,
    pub runs: BTreeMap<RunId, Run>,
}

impl Ledger {
    pub async fn load(store: &dyn Store) -> Result<Ledger, StoreError> {
        let workloads: Vec<Applied> = store::load(store, "").await?;
        let runs: Vec<Run> = store::load(store, "").await?;
        Ok(Ledger {
            host: store::load(store, "").await?.pop(),
            workloads: workloads.into_iter().map(|applied| (applied.name.clone(), applied)).collect(),
            runs: runs.into_iter().map(|run| (run.order.run.clone(), run)).collect(),
        })
    }

    pub fn of(core: &Core) -> Ledger {
        Ledger {
            host: Some(core.host_record().clone()),
            workloads: core.workloads().clone(),
            runs: core.runs().map(|run| (run.order.run.clone(), run.clone())).collect(),
        }
    }

    /// The writes that turn this ledger into `next`.
    pub fn writes_to(&self, next: &Ledger) -> Vec<Write> {
        let host = next.host.iter().filter(|_| next.host != self.host).map(|host| host.put(""));
        // A run's progress is its worker's to write, but it goes in the same commit as the run.
        let progress = self.runs.keys().filter(|run| !next.runs.contains_key(run)).map(Progress::delete);
        host.chain(changes(&self.workloads, &next.workloads))
            .chain(changes(&self.runs, &next.runs))
            .chain(progress)
            .collect()
    }
}

fn changes<K: Ord + Display, R: Record + PartialEq>(old: &BTreeMap<K, R>, new: &BTreeMap<K, R>) -> Vec<Write> {
    let put = new.iter().filter(|(id, record)| old.get(id) != Some(record)).map(|(id, record)| record.put(id));
    put.chain(old.keys().filter(|id| !new.contains_key(id)).map(R::delete)).collect()
}
