//! What is stored in etcd. Every later release must read it, so add a field only with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::table::Table;
use crate::base::clock::Timestamp;
use crate::model::fleet::{Builds, Claim, Digest, FleetImage, HostRecord, Revision, Version};
use crate::model::{HostId, Kind, ReleaseCause, ReleaseNumber, ReleaseState, Rollback, RolloutOutcome};
use crate::ports::store::{Record, Records, StoreError, Write};
use crate::spec::{Image, Name};

const FORMAT: u32 = 1;

/// How many terms are kept. The orders of an earlier one are taken on trust.
const TERMS_MAX: usize = 200;

pub struct Stored {
    pub header: Header,
    /// The header has changed in more than its serial.
    pub is_header_changed: bool,
    pub hosts: Table<HostId, HostRecord>,
    pub revisions: Table<Digest, Arc<Revision>>,
    pub claims: Table<String, Claim>,
    pub workloads: Table<Name, WorkloadRecord>,
    pub stacks: Table<Name, StackRecord>,
    pub secrets: Table<String, SecretRecord>,
    pub tokens: Table<String, TokenRecord>,
    pub images: Table<Image, ImageRecord>,
    pub attachments: Table<Name, Attachment>,
    pub one_offs: Table<String, OneOffRecord>,
    pub ecs: Table<String, EcsRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub fleet: String,
    pub serial: u64,
    /// Each term with its first serial, oldest first.
    pub terms: Vec<(u64, u64)>,
    /// Why nothing may change until `fleet adopt`.
    pub frozen: Option<String>,
}

impl Header {
    /// Whether this state has grown out of the one that made these orders. It has not if etcd has been set back.
    pub fn descends_from(&self, version: Version) -> bool {
        let end = match self.terms.iter().position(|(term, _)| *term == version.term) {
            Some(index) => self.terms.get(index + 1),
            None => self.terms.first(),
        };
        version.serial < end.map_or(self.serial + 1, |(_, first)| *first)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadRecord {
    pub name: Name,
    pub stack: Name,
    pub kind: Kind,
    pub count: u32,
    /// The revision that every host is to have.
    pub target: Digest,
    /// The last revision that has settled everywhere, or with which a job has succeeded.
    pub stable: Option<Digest>,
    /// The release that brought the target's tasks.
    pub release: ReleaseNumber,
    /// Rises whenever a request replaces the target.
    pub definition: u32,
    pub shares: BTreeMap<HostId, Share>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_removed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
    /// Why the target has failed, if it was not rolled back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The hosts that have refused more tasks, with their reasons.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refused: BTreeMap<HostId, String>,
    /// The hosts on which replicas have left data, and to which new ones go first.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub homes: BTreeSet<HostId>,
    /// The digests of the tasks with which a job has succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub succeeded: Vec<Digest>,
    /// What the ECS API knows of the workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation: Option<Arc<Value>>,
}

impl WorkloadRecord {
    pub fn new(name: Name, stack: Name, kind: Kind, target: Digest, release: ReleaseNumber) -> WorkloadRecord {
        WorkloadRecord {
            name,
            stack,
            kind,
            count: 1,
            target,
            stable: None,
            release,
            definition: 0,
            shares: BTreeMap::new(),
            is_removed: false,
            rollback: None,
            failure: None,
            refused: BTreeMap::new(),
            homes: BTreeSet::new(),
            succeeded: Vec::new(),
            annotation: None,
        }
    }

    pub fn revisions(&self) -> impl Iterator<Item = &Digest> {
        self.shares.values().map(|share| &share.revision).chain([&self.target]).chain(&self.stable)
    }

    pub fn is_stable(&self) -> bool {
        self.stable.as_ref() == Some(&self.target)
    }

    pub fn wanted(&self) -> u32 {
        if self.is_removed { 0 } else { self.count }
    }

    pub fn label(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }
}

/// The tasks that one host runs of one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub revision: Digest,
    pub count: u32,
    /// The host is to stop them. The share stays until it has said that it has.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_leaving: bool,
    /// The share is a job's, and its run is over.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_ended: bool,
}

impl Share {
    pub fn new(revision: Digest, count: u32) -> Share {
        Share { revision, count, is_leaving: false, has_ended: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StackRecord {
    /// Only a file in this folder may apply the stack without stating its name.
    pub folder: Option<String>,
    /// The kept releases, oldest first.
    pub releases: Vec<Release>,
}

/// The revision and the count of each workload in a release.
pub type Members = BTreeMap<Name, (Digest, u32)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub number: ReleaseNumber,
    pub at: Timestamp,
    pub by: String,
    pub cause: ReleaseCause,
    pub restores: Option<ReleaseNumber>,
    pub state: ReleaseState,
    pub members: Members,
    /// The members whose tasks it has replaced, each with how that has ended.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<Name, Option<RolloutOutcome>>,
}

/// What a name stood for when it was last applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageRecord {
    pub pinned: FleetImage,
    /// What each manager had under the name when it last applied it.
    pub seen: Builds,
}

/// Where a driver's controller may have attached a volume that can move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub host: HostId,
    pub node: String,
}

/// Where a one-off was sent, under the hash of its token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OneOffRecord {
    pub host: HostId,
    pub at: Timestamp,
    pub secrets: BTreeSet<String>,
}

/// One of the ECS API's own records, such as a task definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EcsRecord(pub Value);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretRecord {
    /// The value, sealed to the managers.
    pub sealed: String,
    pub version: u32,
}

/// A token, under the hash of its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenRecord {
    pub is_manager: bool,
    pub expires_at: Timestamp,
    /// The host that has used it, which may ask again if it has missed the answer.
    pub used_by: Option<HostId>,
}

macro_rules! kinds {
    ($($record:ty => $kind:literal),* $(,)?) => {
        $(impl Record for $record {
            const KIND: &str = $kind;
        })*
    };
}

kinds! {
    Header => "fleet",
    HostRecord => "host",
    Arc<Revision> => "revision",
    Claim => "claim",
    WorkloadRecord => "workload",
    StackRecord => "stack",
    SecretRecord => "secret",
    TokenRecord => "token",
    ImageRecord => "image",
    Attachment => "attachment",
    OneOffRecord => "one-off",
    EcsRecord => "ecs",
}

impl Stored {
    /// Reads the records. If there are none, the fleet with this id is new.
    pub fn read(records: &Records, fleet: &str) -> Result<Stored, StoreError> {
        let header = match records.get_key_value(&Header::key("")) {
            Some((key, json)) => Header::read(key, json)?,
            None => Header { format: FORMAT, fleet: fleet.to_owned(), serial: 0, terms: Vec::new(), frozen: None },
        };
        if header.format > FORMAT {
            return Err(StoreError::Newer(header.format.to_string()));
        }
        Ok(Stored {
            header,
            is_header_changed: false,
            hosts: Table::read(records)?,
            revisions: Table::read(records)?,
            claims: Table::read(records)?,
            workloads: Table::read(records)?,
            stacks: Table::read(records)?,
            secrets: Table::read(records)?,
            tokens: Table::read(records)?,
            images: Table::read(records)?,
            attachments: Table::read(records)?,
            one_offs: Table::read(records)?,
            ecs: Table::read(records)?,
        })
    }

    pub fn begin_term(&mut self, term: u64) {
        let Header { terms, serial, .. } = &mut self.header;
        terms.push((term, *serial + 1));
        terms.drain(..terms.len().saturating_sub(TERMS_MAX));
        self.is_header_changed = true;
    }

    /// The writes of the next commit. A large commit takes several transactions, so they are in an order in which any
    /// first part is safe: a revision and a claim come before the workload that has them, and deletions come last.
    pub fn take_writes(&mut self) -> Vec<Write> {
        let mut writes = [
            self.revisions.take_writes(),
            self.hosts.take_writes(),
            self.claims.take_writes(),
            self.workloads.take_writes(),
            self.stacks.take_writes(),
            self.secrets.take_writes(),
            self.tokens.take_writes(),
            self.images.take_writes(),
            self.attachments.take_writes(),
            self.one_offs.take_writes(),
            self.ecs.take_writes(),
        ]
        .concat();
        if std::mem::take(&mut self.is_header_changed) || !writes.is_empty() {
            self.header.serial += 1;
            writes.insert(0, self.header.put(""));
        }
        writes.sort_by_key(|write| (write.json.is_none(), write.json.is_none() && write.key.starts_with("revision/")));
        writes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::golden::assert_round_trips;
    use crate::model::fleet::Orders;

    #[test]
    fn orders_from_a_state_that_was_lost_are_no_ancestors() {
        let header =
            Header { format: 1, fleet: String::new(), serial: 25, terms: vec![(7, 10), (8, 20)], frozen: None };
        for (term, serial, is_ancestor) in
            [(7, 19, true), (7, 20, false), (8, 25, true), (8, 26, false), (9, 21, false), (1, 9, true)]
        {
            assert_eq!(header.descends_from(Version { term, serial, edition: 0 }), is_ancestor, "{term} {serial}");
        }
    }

    #[test]
    fn what_etcd_and_the_hosts_store_reads_back_unchanged() {
        assert_round_trips::<Header>("fleet/header");
        assert_round_trips::<HostRecord>("fleet/host");
        assert_round_trips::<Revision>("fleet/revision");
        assert_round_trips::<Claim>("fleet/claim");
        assert_round_trips::<WorkloadRecord>("fleet/workload");
        assert_round_trips::<StackRecord>("fleet/stack");
        assert_round_trips::<SecretRecord>("fleet/secret");
        assert_round_trips::<TokenRecord>("fleet/token");
        assert_round_trips::<ImageRecord>("fleet/image");
        assert_round_trips::<Attachment>("fleet/attachment");
        assert_round_trips::<OneOffRecord>("fleet/one-off");
        assert_round_trips::<Orders>("records/fleet-orders");
    }
}
