//! What must hold of CSI calls. A step is *maybe done* from when its call is sent until its inverse has succeeded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::observed::Observed;
use super::{Verdict, ensure};
use crate::model::{RunId, VolumeAction};
use crate::ports::csi::{Call, Code, CsiError, Layout, NAME_MAX, Rpc};
use crate::sim::fault::{Crash, Fault};
use crate::sim::journal::{ContainerRef, DockerCall, Entry};
use crate::sim::program::FETCHED_SECRET;
use crate::sim::script::Request;
use crate::sim::world::csi::{context, id_of};
use crate::sim::world::ports::layout;
use crate::spec::{CsiVolume, Name};

#[derive(Default)]
pub struct Volumes {
    by_name: BTreeMap<String, Volume>,
    /// The drivers that have answered this agent's probe.
    probed: BTreeSet<RunId>,
    /// Whose each socket folder is.
    sockets: BTreeMap<PathBuf, RunId>,
    pinned: BTreeSet<Name>,
    forgotten: BTreeSet<Name>,
}

#[derive(Default)]
struct Volume {
    is_being_created: bool,
    /// The creates that may have made it, one for each call, since it was last deleted.
    made_by: Vec<Arc<CsiVolume>>,
    /// No attach but the one under way can have worked.
    is_first_attach: bool,
    has_a_call_under_way: bool,
    attached: Step,
    staged: Step,
    staging: Option<PathBuf>,
    /// With whether each is read-only.
    targets: BTreeMap<PathBuf, (Step, bool)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    No,
    Maybe,
    /// It has succeeded, in this boot if it is a mount, and no inverse has been sent since.
    Sure,
}

impl Volume {
    fn is_on_host(&self) -> bool {
        self.attached != Step::No || self.staged != Step::No || !self.targets.is_empty()
    }
}

pub fn targets(layout: &Layout, subject: &ContainerRef) -> Vec<(PathBuf, bool)> {
    subject
        .assignment
        .volumes
        .values()
        .map(|it| (layout.target(&it.plugin, &it.volume, subject.run()), it.read_only))
        .collect()
}

/// Whether the driver's name is that of the agent's volume. A long one ends in a digest.
fn is_name_of(name: &str, volume: &str) -> bool {
    name.ends_with(&format!("-{volume}"))
        || (name.len() == NAME_MAX && volume.get(..80).is_some_and(|it| name.contains(it)))
}

fn is_in_use(observed: &Observed, target: &Path) -> bool {
    observed.running.values().any(|user| targets(layout(), user).iter().any(|(path, _)| path == target))
}

impl Volumes {
    pub fn check_and_follow(&mut self, observed: &Observed, entry: &Entry) -> Verdict {
        match entry {
            Entry::Asked(Request::Attach(name)) => drop(self.pinned.insert(name.clone())),
            Entry::Asked(Request::Volume(name, VolumeAction::Forget)) => drop(self.forgotten.insert(name.clone())),
            Entry::Probed(driver) => drop(self.probed.insert(driver.clone())),
            Entry::Plugged(driver) => {
                let owner = self.sockets.entry(layout().socket_dir(driver)).or_insert(driver.clone());
                ensure!(owner == driver, "driver {driver} gets the socket folder of {owner}");
            }
            Entry::Unplugged(driver) => {
                ensure!(
                    !observed.running.values().any(|it| it.run() == driver),
                    "the socket of driver {driver} is removed while it runs"
                );
            }
            Entry::CsiCalled(driver, call) => {
                ensure!(self.probed.contains(driver), "driver {driver} is called before it has answered a probe");
                self.by_name.entry(call.name.clone()).or_default().called(observed, call)?;
            }
            Entry::CsiAnswered(call, outcome) => {
                self.by_name.entry(call.name.clone()).or_default().answered(call, outcome.as_ref().err())
            }
            Entry::Cleared(path) => {
                let may_hold = |it: &Volume| {
                    it.targets.contains_key(path) || (it.staged != Step::No && it.staging.as_ref() == Some(path))
                };
                ensure!(
                    !self.by_name.values().any(may_hold),
                    "{path:?} is removed while it may be staged or published"
                );
            }
            Entry::Called(DockerCall::Start, Some(subject)) => {
                for (target, read_only) in targets(layout(), subject) {
                    let published = self.by_name.values().find_map(|volume| volume.targets.get(&target));
                    ensure!(
                        published == Some(&(Step::Sure, read_only)),
                        "{subject} is started before its volume is published as it asks"
                    );
                }
            }
            Entry::Called(DockerCall::Stop | DockerCall::Kill, Some(subject))
                if subject.assignment.driver.is_some() && observed.is_only_drained(subject) =>
            {
                let is_running = subject.id.iter().any(|id| observed.running.contains_key(id));
                ensure!(
                    !is_running || !self.by_name.values().any(Volume::is_on_host),
                    "{subject} is drained before its volumes are released"
                );
            }
            Entry::Committed(writes, _) => {
                let leaks = writes
                    .iter()
                    .flat_map(|write| &write.json)
                    .any(|json| String::from_utf8_lossy(json).contains(FETCHED_SECRET));
                ensure!(!leaks, "a secret is in the store");
                let dropped = writes.iter().filter(|write| write.json.is_none());
                dropped
                    .filter_map(|write| write.key.strip_prefix("volume/"))
                    .try_for_each(|name| self.dropped(name))?;
            }
            Entry::AgentDied | Entry::Fault(Fault::Crash(Crash::PanicBefore | Crash::PanicAfter)) => {
                self.probed.retain(|_| !matches!(entry, Entry::AgentDied));
                self.by_name.values_mut().for_each(|volume| volume.has_a_call_under_way = false);
            }
            Entry::Rebooted => {
                let mounts = self
                    .by_name
                    .values_mut()
                    .flat_map(|it| it.targets.values_mut().map(|(step, _)| step).chain([&mut it.staged]));
                mounts.filter(|step| **step == Step::Sure).for_each(|step| *step = Step::Maybe);
            }
            Entry::Settled(..) => {
                self.by_name.iter().try_for_each(|(name, volume)| self.is_settled(observed, name, volume))?
            }
            _ => {}
        }
        Ok(())
    }

    /// The agent deletes its record of a volume.
    fn dropped(&mut self, own_name: &str) -> Verdict {
        for (name, volume) in self.by_name.extract_if(.., |name, _| is_name_of(name, own_name)) {
            ensure!(
                volume.targets.is_empty() && volume.staged == Step::No,
                "{name} is dropped while it may be mounted"
            );
            ensure!(
                self.forgotten.contains(own_name) || (volume.made_by.is_empty() && !volume.is_on_host()),
                "{name} is dropped while its driver may have it"
            );
        }
        Ok(())
    }

    fn is_settled(&self, observed: &Observed, name: &str, volume: &Volume) -> Verdict {
        ensure!(
            volume.targets.keys().all(|target| is_in_use(observed, target)),
            "{name} is left published without a user"
        );
        let is_pinned = observed.drain.is_none() && self.pinned.iter().any(|pinned| is_name_of(name, pinned.as_str()));
        ensure!(!volume.is_on_host() || !volume.targets.is_empty() || is_pinned, "{name} is left attached or staged");
        // A drain begins nothing, and the create is then repeated after it.
        ensure!(!volume.is_being_created || observed.drain.is_some(), "the create of {name} has come to no end");
        Ok(())
    }
}

impl Volume {
    fn called(&mut self, observed: &Observed, call: &Call) -> Verdict {
        let (name, can, rpc): (_, _, &str) = (&call.name, &call.capabilities, (&call.rpc).into());
        if matches!(call.rpc, Rpc::Describe(_) | Rpc::Measure { .. }) {
            return Ok(());
        }
        ensure!(!std::mem::replace(&mut self.has_a_call_under_way, true), "{rpc} overlaps another call on {name}");
        ensure!(
            matches!(call.rpc, Rpc::Create { .. }) || call.id == id_of(name),
            "{rpc} of {name} has the id {:?}",
            call.id
        );
        let takes_secrets = !matches!(call.rpc, Rpc::Unstage | Rpc::Unpublish { .. });
        ensure!(
            call.secrets.values().any(|it| it == FETCHED_SECRET) == takes_secrets,
            "{rpc} of {name} has the wrong secrets"
        );
        if matches!(call.rpc, Rpc::Stage | Rpc::Publish { .. }) {
            let has_contexts = call.volume_context == context("volume", &call.id)
                && (!can.attaches || call.publish_context == context("publish", &call.id));
            ensure!(has_contexts, "{rpc} of {name} lacks the contexts that its driver gave");
            ensure!(!can.attaches || self.attached == Step::Sure, "{rpc} of {name} comes before its attach");
        }
        if let Some(staging) = &call.staging {
            let is_own = staging.iter().any(|part| is_name_of(name, &part.to_string_lossy()));
            ensure!(
                is_own && self.staging.get_or_insert(staging.clone()) == staging,
                "{name} has the staging path {staging:?}"
            );
        }
        let is_recorded = |words: &str| {
            observed.stored.iter().any(|(key, json)| {
                key.strip_prefix("volume-progress/").is_some_and(|it| is_name_of(name, it)) && json.contains(words)
            })
        };
        let intent = match &call.rpc {
            Rpc::Create { .. } => {
                self.is_being_created = true;
                self.made_by.push(call.volume.clone());
                "maybe"
            }
            Rpc::Attach { .. } => {
                self.is_first_attach = self.attached == Step::No;
                self.attached = Step::Maybe;
                r#""attached":"doing""#
            }
            Rpc::Stage => {
                self.staged = Step::Maybe;
                r#""staged":"doing""#
            }
            Rpc::Publish { target, read_only } => {
                ensure!(!can.stages || self.staged == Step::Sure, "{name} is published before it is staged");
                let mut others = self.targets.iter().filter(|(other, _)| *other != target);
                ensure!(
                    others.all(|(_, (_, other))| call.volume.access.allows_both([*read_only, *other])),
                    "{name} is published to two writers"
                );
                self.targets.insert(target.clone(), (Step::Maybe, *read_only));
                r#""step":"doing""#
            }
            Rpc::Unpublish { target } => {
                ensure!(!is_in_use(observed, target), "{name} is unpublished under a container that runs");
                self.targets.entry(target.clone()).and_modify(|(step, _)| *step = Step::Maybe);
                ""
            }
            Rpc::Unstage => {
                ensure!(self.targets.is_empty(), "{name} is unstaged while it may be published");
                self.staged = if self.staged == Step::No { Step::No } else { Step::Maybe };
                ""
            }
            Rpc::Detach { node } => {
                ensure!(
                    self.targets.is_empty() && self.staged == Step::No && !node.is_empty(),
                    "{name} is detached while it may be staged"
                );
                self.attached = if self.attached == Step::No { Step::No } else { Step::Maybe };
                ""
            }
            Rpc::Delete => {
                ensure!(!self.is_on_host(), "{name} is deleted while it may be on the host");
                ""
            }
            _ => "",
        };
        ensure!(is_recorded(intent), "{rpc} of {name} comes before its commit");
        Ok(())
    }

    fn answered(&mut self, call: &Call, error: Option<&CsiError>) {
        self.has_a_call_under_way = false;
        match (&call.rpc, error) {
            (Rpc::Create { .. }, error) => {
                self.is_being_created = error.is_some_and(|error| !error.refuses_to_make());
                match error.filter(|error| error.refuses_to_make()).map(|error| error.code) {
                    None | Some(Code::AlreadyExists) => {}
                    Some(Code::InvalidArgument) => self.made_by.retain(|request| *request != call.volume),
                    Some(_) => drop(self.made_by.pop()),
                }
            }
            (Rpc::Attach { .. }, Some(error)) if error.code == Code::NotFound && self.is_first_attach => {
                self.attached = Step::No
            }
            (_, Some(_)) => {}
            (Rpc::Delete, None) => self.made_by.clear(),
            (Rpc::Attach { .. }, None) => self.attached = Step::Sure,
            (Rpc::Stage, None) => self.staged = Step::Sure,
            (Rpc::Publish { target, read_only }, None) => {
                self.targets.extend([(target.clone(), (Step::Sure, *read_only))])
            }
            (Rpc::Unpublish { target }, None) => self.targets.retain(|other, _| other != target),
            (Rpc::Unstage, None) => self.staged = Step::No,
            (Rpc::Detach { .. }, None) => self.attached = Step::No,
            (_, None) => {}
        }
    }
}
