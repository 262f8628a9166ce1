//! Checks on CSI drivers and the calls that they get.
//!
//! A step, such as an attach, counts as maybe done from when its call is sent until its inverse has succeeded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::exemptions::is_name_of;
use super::observed::{Observed, targets_of};
use super::{Verdict, ensure};
use crate::model::{RunId, VolumeAction};
use crate::ports::csi::{Call, Code, CsiError, Rpc};
use crate::sim::fault::{Crash, Fault};
use crate::sim::journal::{DockerCall, Entry, Transition};
use crate::sim::program::FETCHED_SECRET;
use crate::sim::script::Request;
use crate::sim::world::csi::{context, id_of};
use crate::spec::{CsiVolume, Name};

#[derive(Default)]
pub struct Volumes {
    /// The volumes, by the names that the driver knows.
    by_name: BTreeMap<String, Volume>,
    /// The drivers that have answered a probe of the present agent.
    probed: BTreeSet<RunId>,
    /// The drivers whose socket folder exists.
    socket_dirs: BTreeSet<RunId>,
    /// The volumes that the user has asked to keep attached.
    pinned: BTreeSet<Name>,
    /// The volumes whose record the user has asked to drop without a delete.
    forgotten: BTreeSet<Name>,
}

#[derive(Default)]
struct Volume {
    is_being_created: bool,
    /// The creates since the last delete that may have made the volume, one for each call.
    made_by: Vec<Arc<CsiVolume>>,
    /// No attach but the one under way can have worked.
    is_first_attach: bool,
    has_call_under_way: bool,
    attached: Done,
    staged: Done,
    staging_path: Option<PathBuf>,
    targets: BTreeMap<PathBuf, Target>,
}

#[derive(Clone, Copy, PartialEq)]
struct Target {
    published: Done,
    read_only: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Done {
    #[default]
    No,
    Maybe,
    /// The step has succeeded, in this boot if it is a mount, and no inverse has been sent since.
    Yes,
}

impl Done {
    fn cast_doubt(&mut self) {
        if *self == Done::Yes {
            *self = Done::Maybe;
        }
    }
}

fn is_in_use(observed: &Observed, target: &Path) -> bool {
    observed.running.values().any(|user| targets_of(user).any(|(path, _)| path == target))
}

impl Volumes {
    pub fn check_and_follow(&mut self, observed: &Observed, entry: &Entry) -> Verdict {
        match entry {
            Entry::Happened(container, Transition::Started) if container.assignment.driver.is_some() => {
                let has_dir = self.socket_dirs.contains(container.run());
                ensure!(observed, DriverStartsWithSocketDir, has_dir, "{container} starts without its socket folder");
            }
            Entry::SocketDirRemoved(driver) => {
                let runs = observed.has_running_container(driver);
                ensure!(
                    observed,
                    SocketDirOutlivesDriver,
                    !runs,
                    "the socket of driver {driver} is removed while it runs"
                );
                self.socket_dirs.remove(driver);
            }
            Entry::CsiCalled(driver, call) => {
                let is_probed = self.probed.contains(driver);
                ensure!(
                    observed,
                    ProbeBeforeCsiCall,
                    is_probed,
                    "driver {driver} is called before it has answered a probe"
                );
                if !matches!(call.rpc, Rpc::Describe(_) | Rpc::Measure { .. }) {
                    let volume = self.by_name.entry(call.name.clone()).or_default();
                    volume.check_arguments(observed, call)?;
                    volume.check_order(observed, call)?;
                    check_commit(observed, call)?;
                    volume.follow_call(call);
                }
            }
            Entry::PathRemoved(path) => {
                let may_be_mounted = self.by_name.values().any(|volume| volume.may_be_mounted_at(path));
                ensure!(
                    observed,
                    MountedPathIsKept,
                    !may_be_mounted,
                    "{path:?} is removed while it may be staged or published"
                );
            }
            Entry::Called(DockerCall::Start, Some(container)) => {
                for (path, read_only) in targets_of(container) {
                    let target = self.by_name.values().find_map(|volume| volume.targets.get(&path));
                    let is_published = target == Some(&Target { published: Done::Yes, read_only });
                    ensure!(
                        observed,
                        PublishBeforeStart,
                        is_published,
                        "{container} is started before its volume is published as it asks"
                    );
                }
            }
            Entry::Called(DockerCall::Stop | DockerCall::Kill, Some(container))
                if container.assignment.driver.is_some()
                    && observed.is_running(container)
                    && observed.is_only_drained(container) =>
            {
                let is_needed = self.by_name.values().any(Volume::may_be_on_host);
                ensure!(
                    observed,
                    DriverOutlivesVolumes,
                    !is_needed,
                    "{container} is drained before its volumes are released"
                );
            }
            Entry::Committed(writes, _) => {
                for deletion in writes.iter().filter(|write| write.json.is_none()) {
                    if let Some(volume) = deletion.key.strip_prefix("volume/") {
                        self.check_dropped(observed, volume)?;
                    }
                }
            }
            Entry::Settled(..) => {
                for (name, volume) in &self.by_name {
                    self.check_settled(observed, name, volume)?;
                }
            }
            _ => self.follow(entry),
        }
        Ok(())
    }

    fn follow(&mut self, entry: &Entry) {
        match entry {
            Entry::Asked(Request::Attach(name)) => {
                self.pinned.insert(name.clone());
            }
            Entry::Asked(Request::Volume(name, VolumeAction::Detach)) => {
                self.pinned.remove(name);
            }
            Entry::Asked(Request::Volume(name, VolumeAction::Forget)) => {
                self.forgotten.insert(name.clone());
            }
            Entry::Probed(driver) => {
                self.probed.insert(driver.clone());
            }
            Entry::SocketDirMade(driver) => {
                self.socket_dirs.insert(driver.clone());
            }
            Entry::CsiAnswered(call, outcome) => {
                self.by_name.entry(call.name.clone()).or_default().follow_answer(call, outcome.as_ref().err());
            }
            Entry::AgentDied => {
                self.probed.clear();
                self.abandon_calls();
            }
            Entry::Fault(Fault::Crash(Crash::PanicBefore | Crash::PanicAfter)) => self.abandon_calls(),
            Entry::Rebooted => {
                for volume in self.by_name.values_mut() {
                    volume.staged.cast_doubt();
                    for target in volume.targets.values_mut() {
                        target.published.cast_doubt();
                    }
                }
            }
            _ => {}
        }
    }

    /// The successor of an actor that has died cannot know of its calls, and so may overlap with them.
    fn abandon_calls(&mut self) {
        for volume in self.by_name.values_mut() {
            volume.has_call_under_way = false;
        }
    }

    /// The agent deletes its record of a volume only when nothing is left to clean up.
    fn check_dropped(&mut self, observed: &Observed, own_name: &str) -> Verdict {
        self.pinned.remove(own_name);
        for (name, volume) in self.by_name.extract_if(.., |name, _| is_name_of(name, own_name)) {
            ensure!(
                observed,
                RecordOutlivesMounts,
                !volume.may_be_mounted(),
                "{name} is dropped while it may be mounted"
            );
            if !self.forgotten.remove(own_name) {
                let is_gone = volume.made_by.is_empty() && !volume.may_be_on_host();
                ensure!(observed, RecordOutlivesVolume, is_gone, "{name} is dropped while its driver may have it");
            }
        }
        Ok(())
    }

    fn check_settled(&self, observed: &Observed, name: &str, volume: &Volume) -> Verdict {
        let is_used = volume.targets.keys().all(|target| is_in_use(observed, target));
        ensure!(observed, NoUnusedPublish, is_used, "{name} is left published without a user");
        let is_pinned = observed.drain.is_none() && self.pinned.iter().any(|pinned| is_name_of(name, pinned.as_str()));
        if volume.targets.is_empty() && !is_pinned {
            ensure!(observed, NoUnusedAttachment, !volume.may_be_on_host(), "{name} is left attached or staged");
        }
        // A drain begins nothing, so it leaves an interrupted create for after the resume.
        if observed.drain.is_none() {
            ensure!(observed, VolumeCreateEnds, !volume.is_being_created, "the create of {name} has come to no end");
        }
        Ok(())
    }
}

/// The intent of a call that sets something up is stored before the call. Any other call needs only a record.
fn check_commit(observed: &Observed, call: &Call) -> Verdict {
    let (name, rpc) = (&call.name, <&str>::from(&call.rpc));
    let intent = match call.rpc {
        Rpc::Create { .. } => "maybe",
        Rpc::Attach { .. } => r#""attached":"doing""#,
        Rpc::Stage => r#""staged":"doing""#,
        Rpc::Publish { .. } => r#""step":"doing""#,
        _ => "",
    };
    let is_stored = observed.stored.iter().any(|(key, json)| {
        key.strip_prefix("volume-progress/").is_some_and(|volume| is_name_of(name, volume)) && json.contains(intent)
    });
    ensure!(observed, CommitBeforeCsiCall, is_stored, "{rpc} of {name} comes before its commit");
    Ok(())
}

impl Volume {
    fn may_be_mounted(&self) -> bool {
        self.staged != Done::No || !self.targets.is_empty()
    }

    fn may_be_mounted_at(&self, path: &PathBuf) -> bool {
        self.targets.contains_key(path) || (self.staged != Done::No && self.staging_path.as_ref() == Some(path))
    }

    fn may_be_on_host(&self) -> bool {
        self.attached != Done::No || self.may_be_mounted()
    }

    fn check_arguments(&self, observed: &Observed, call: &Call) -> Verdict {
        let (name, rpc) = (&call.name, <&str>::from(&call.rpc));
        if !matches!(call.rpc, Rpc::Create { .. }) {
            ensure!(observed, CsiCallHasVolumeId, call.id == id_of(name), "{rpc} of {name} has the id {:?}", call.id);
        }
        let takes_secrets = !matches!(call.rpc, Rpc::Unstage | Rpc::Unpublish { .. });
        let has_secrets = call.secrets.values().any(|secret| secret == FETCHED_SECRET);
        ensure!(observed, CsiCallHasItsSecrets, has_secrets == takes_secrets, "{rpc} of {name} has the wrong secrets");
        if matches!(call.rpc, Rpc::Stage | Rpc::Publish { .. }) {
            let has_contexts = call.volume_context == context("volume", &call.id)
                && (!call.capabilities.attaches || call.publish_context == context("publish", &call.id));
            ensure!(
                observed,
                CsiCallHasContexts,
                has_contexts,
                "{rpc} of {name} lacks the contexts that its driver gave"
            );
        }
        if let Some(path) = &call.staging {
            let is_own = path.iter().any(|part| is_name_of(name, &part.to_string_lossy()));
            let is_unchanged = self.staging_path.as_ref().is_none_or(|earlier| earlier == path);
            ensure!(observed, StagingPathIsFixed, is_own && is_unchanged, "{name} has the staging path {path:?}");
        }
        Ok(())
    }

    /// A volume is attached, staged and published one call at a time, and is torn down in the reverse order.
    fn check_order(&self, observed: &Observed, call: &Call) -> Verdict {
        let (name, rpc) = (&call.name, <&str>::from(&call.rpc));
        ensure!(observed, OneCsiCallAtATime, !self.has_call_under_way, "{rpc} overlaps another call on {name}");
        if matches!(call.rpc, Rpc::Stage | Rpc::Publish { .. }) && call.capabilities.attaches {
            ensure!(observed, AttachBeforeMount, self.attached == Done::Yes, "{rpc} of {name} comes before its attach");
        }
        match &call.rpc {
            Rpc::Publish { target, read_only } => {
                if call.capabilities.stages {
                    ensure!(
                        observed,
                        StageBeforePublish,
                        self.staged == Done::Yes,
                        "{name} is published before it is staged"
                    );
                }
                let mut others = self.targets.iter().filter(|(path, _)| *path != target);
                let may_share = others.all(|(_, other)| call.volume.access.allows_both([*read_only, other.read_only]));
                ensure!(observed, VolumeHasOneWriter, may_share, "{name} is published to two writers");
            }
            Rpc::Unpublish { target } => {
                let is_free = !is_in_use(observed, target);
                ensure!(observed, ExitBeforeUnpublish, is_free, "{name} is unpublished under a container that runs");
            }
            Rpc::Unstage => {
                ensure!(
                    observed,
                    UnpublishBeforeUnstage,
                    self.targets.is_empty(),
                    "{name} is unstaged while it may be published"
                );
            }
            Rpc::Detach { node } => {
                let may_detach = !self.may_be_mounted() && !node.is_empty();
                ensure!(observed, UnstageBeforeDetach, may_detach, "{name} is detached while it may be staged");
            }
            Rpc::Delete => {
                ensure!(
                    observed,
                    DetachBeforeDelete,
                    !self.may_be_on_host(),
                    "{name} is deleted while it may be on the host"
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn follow_call(&mut self, call: &Call) {
        self.has_call_under_way = true;
        if self.staging_path.is_none() {
            self.staging_path.clone_from(&call.staging);
        }
        match &call.rpc {
            Rpc::Create { .. } => {
                self.is_being_created = true;
                self.made_by.push(call.volume.clone());
            }
            Rpc::Attach { .. } => {
                self.is_first_attach = self.attached == Done::No;
                self.attached = Done::Maybe;
            }
            Rpc::Stage => self.staged = Done::Maybe,
            Rpc::Publish { target, read_only } => {
                self.targets.insert(target.clone(), Target { published: Done::Maybe, read_only: *read_only });
            }
            Rpc::Unpublish { target } => {
                if let Some(target) = self.targets.get_mut(target) {
                    target.published.cast_doubt();
                }
            }
            Rpc::Unstage => self.staged.cast_doubt(),
            Rpc::Detach { .. } => self.attached.cast_doubt(),
            _ => {}
        }
    }

    fn follow_answer(&mut self, call: &Call, error: Option<&CsiError>) {
        self.has_call_under_way = false;
        match (&call.rpc, error) {
            (Rpc::Create { .. }, None) => self.is_being_created = false,
            (Rpc::Create { .. }, Some(error)) if error.is_final_for_create() => {
                self.is_being_created = false;
                match error.code {
                    Code::AlreadyExists => {}
                    // A request that is invalid cannot have made the volume on an earlier try either.
                    Code::InvalidArgument => self.made_by.retain(|request| *request != call.volume),
                    _ => {
                        self.made_by.pop();
                    }
                }
            }
            (Rpc::Attach { .. }, Some(error)) if error.code == Code::NotFound && self.is_first_attach => {
                self.attached = Done::No;
            }
            (Rpc::Delete, None) => self.made_by.clear(),
            (Rpc::Attach { .. }, None) => self.attached = Done::Yes,
            (Rpc::Stage, None) => self.staged = Done::Yes,
            (Rpc::Publish { target, read_only }, None) => {
                self.targets.insert(target.clone(), Target { published: Done::Yes, read_only: *read_only });
            }
            (Rpc::Unpublish { target }, None) => {
                self.targets.remove(target);
            }
            (Rpc::Unstage, None) => self.staged = Done::No,
            (Rpc::Detach { .. }, None) => self.attached = Done::No,
            _ => {}
        }
    }
}
