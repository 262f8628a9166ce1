//! The releases of every stack, as they are stored.
//!
//! A release holds all that is needed to run its stack again. What it holds never changes, except that an image is
//! pinned late if it had yet to be pulled, and that it learns its outcome and the hashes of its secrets. Most
//! releases change little, so each definition is stored once, under its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{Change, ReleaseCause, ReleaseNumber, ReleaseState, RolloutOutcome};
use crate::ports::secrets::SecretHashes;
use crate::ports::store::Record;
use crate::spec::{CsiVolume, Name, Pins, Workload, digest_of};

/// How many releases of each stack are kept.
pub const RELEASES_KEPT: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The [series](super::series_of) that the release is in, which is usually a stack.
    pub stack: Name,
    pub number: ReleaseNumber,
    pub at: Timestamp,
    pub by: String,
    pub cause: ReleaseCause,
    /// For a rollback, the release that it brought back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<ReleaseNumber>,
    pub state: ReleaseState,
    /// The stack is a second copy of another.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_copy: bool,
    /// The daemons, services and jobs, by their names on the host.
    pub members: BTreeMap<Name, Member>,
    pub volumes: BTreeMap<Name, Arc<CsiVolume>>,
    /// Which of those differ from the release before. The differences themselves are worked out when asked for.
    pub changes: Vec<Change>,
}

impl Record for Release {
    const KIND: &str = "release";
}

/// One daemon, service or job of a release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The digest of its [`Definition`].
    pub definition: String,
    pub count: u32,
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Arc<Pins>,
    /// The release that last replaced its tasks, which is the one that those tasks show.
    pub since: ReleaseNumber,
    /// The hashes of the secrets that its newest task was given, while this was the stack's latest release.
    #[serde(default, skip_serializing_if = "SecretHashes::is_empty")]
    pub secrets: SecretHashes,
    /// How the rollout has ended, if this release replaced its tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<RolloutOutcome>,
}

/// A workload without its count, so that scaling stores no second one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub digest: String,
    pub spec: Workload,
}

impl Record for Definition {
    const KIND: &str = "definition";
}

impl Definition {
    pub fn of(spec: &Workload) -> Definition {
        let mut spec = spec.clone();
        spec.set_count(0);
        Definition { digest: digest_of(&spec), spec }
    }
}

/// Identifies a release. It prints as the end of the release's key in the store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReleaseId(pub Name, pub ReleaseNumber);

impl std::fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{:010}", self.0, self.1)
    }
}

/// The table of releases. It has the definition of every member, and no other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Releases {
    by_id: BTreeMap<ReleaseId, Arc<Release>>,
    definitions: BTreeMap<String, Arc<Definition>>,
}

impl Releases {
    pub fn all(&self) -> &BTreeMap<ReleaseId, Arc<Release>> {
        &self.by_id
    }

    pub fn definitions(&self) -> &BTreeMap<String, Arc<Definition>> {
        &self.definitions
    }

    /// The releases of one stack, oldest first.
    pub fn of_stack(&self, stack: &Name) -> impl DoubleEndedIterator<Item = &Release> + Clone + use<'_> {
        let id = |number| ReleaseId(stack.clone(), ReleaseNumber(number));
        self.by_id.range(id(0)..=id(u32::MAX)).map(|(_, release)| release.as_ref())
    }

    pub fn get(&self, stack: &Name, number: ReleaseNumber) -> Option<&Release> {
        self.by_id.get(&ReleaseId(stack.clone(), number)).map(Arc::as_ref)
    }

    pub fn latest(&self, stack: &Name) -> Option<&Release> {
        self.of_stack(stack).next_back()
    }

    /// The member's whole definition, with its count.
    pub fn spec_of(&self, member: &Member) -> Workload {
        let mut spec = self.definitions[&member.definition].spec.clone();
        spec.set_count(member.count);
        spec
    }

    /// Builds the table from stored records. It gives back each release of which a definition is missing.
    pub fn load(releases: Vec<Release>, definitions: Vec<Definition>) -> (Releases, Vec<ReleaseId>) {
        let mut table = Releases::default();
        table.definitions.extend(definitions.into_iter().map(|each| (each.digest.clone(), Arc::new(each))));
        let mut incomplete = Vec::new();
        for release in releases {
            let id = ReleaseId(release.stack.clone(), release.number);
            if release.members.values().all(|member| table.definitions.contains_key(&member.definition)) {
                table.by_id.insert(id, Arc::new(release));
            } else {
                incomplete.push(id);
            }
        }
        table.drop_unused_definitions();
        (table, incomplete)
    }

    /// Adds a stack's newest release with the definitions of its members, and drops the oldest beyond the limit. The
    /// last release that has succeeded is spared, so that a long series of failures leaves something to go back to.
    pub(super) fn add(&mut self, release: Release, definitions: Vec<Definition>) {
        let stack = release.stack.clone();
        for definition in definitions {
            self.definitions.entry(definition.digest.clone()).or_insert_with(|| Arc::new(definition));
        }
        self.by_id.insert(ReleaseId(stack.clone(), release.number), Arc::new(release));

        let last_success = self.of_stack(&stack).rfind(|each| each.state == ReleaseState::Succeeded);
        let surplus = self.of_stack(&stack).rev().skip(RELEASES_KEPT).filter(|each| Some(*each) != last_success);
        for number in surplus.map(|each| each.number).collect::<Vec<_>>() {
            self.by_id.remove(&ReleaseId(stack.clone(), number));
        }
        self.drop_unused_definitions();
    }

    pub(super) fn update(&mut self, stack: &Name, number: ReleaseNumber, change: impl FnOnce(&mut Release)) {
        if let Some(release) = self.by_id.get_mut(&ReleaseId(stack.clone(), number)) {
            change(Arc::make_mut(release));
        }
    }

    pub(super) fn retain_stacks(&mut self, is_kept: impl Fn(&Name) -> bool) {
        self.by_id.retain(|ReleaseId(stack, _), _| is_kept(stack));
        self.drop_unused_definitions();
    }

    fn drop_unused_definitions(&mut self) {
        let members = self.by_id.values().flat_map(|release| release.members.values());
        let used: BTreeSet<_> = members.map(|member| &member.definition).collect();
        self.definitions.retain(|digest, _| used.contains(digest));
    }
}
