//! A simulated CSI driver and mount table. The driver is strict about order, and has the quirks of real ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::docker::Container;
use super::{State, World};
use crate::model::{RunId, RuntimeId};
use crate::ports::csi::{Call, Code, Context, CsiError, NAME_MAX, PluginCapabilities, Reply, Rpc};
use crate::ports::host::Mount;
use crate::sim::journal::Entry;
use crate::spec::{CsiVolume, Size};

/// The driver has no room for a larger volume.
const QUOTA: Size = Size(100 << 30);

#[derive(Clone, Copy, Debug, Default)]
pub struct DriverBehavior {
    pub skips_staging: bool,
    pub skips_attaching: bool,
    /// The first unpublish of each target does its work, and then fails.
    pub unpublish_lies: bool,
    /// Likewise an unstage.
    pub unstage_lies: bool,
    /// A stage of what is staged fails.
    pub stages_once: bool,
    /// A repeated publish takes a second unpublish before the volume can be unstaged.
    pub counts_twice: bool,
    /// Its mounts die with it, and stay in the table.
    pub is_fuse: bool,
    /// Its mounts do not reach the host. No task could ever run, so no random run has this.
    pub hides_mounts: bool,
    /// Only its node expands a volume.
    pub expands_on_node_alone: bool,
    /// How its first creates fail. A refusal takes a user to mend it, so no random run has these.
    pub creates: &'static [FailedCall],
    /// Likewise its first snapshots.
    pub snapshots: &'static [FailedCall],
    /// So many of the first detaches say that they cannot find the node, and leave the volume attached.
    pub lost_detaches: u32,
}

/// A call that fails.
#[derive(Clone, Copy, Debug)]
pub struct FailedCall {
    pub code: Code,
    pub does_its_work: bool,
}

impl DriverBehavior {
    pub fn random(rng: &mut fastrand::Rng) -> DriverBehavior {
        let [skips_staging, skips_attaching, unpublish_lies, unstage_lies, stages_once, counts_twice, is_fuse] =
            [(); 7].map(|()| rng.u8(..3) == 0);
        DriverBehavior {
            skips_staging,
            skips_attaching,
            unpublish_lies,
            unstage_lies,
            stages_once,
            counts_twice,
            is_fuse,
            ..DriverBehavior::default()
        }
    }
}

#[derive(Default)]
pub struct CsiState {
    pub driver_behavior: DriverBehavior,
    volumes: BTreeMap<String, Volume>,
    /// Each with the container that serves it, if it depends on one.
    mounts: BTreeMap<PathBuf, Option<RuntimeId>>,
    /// The volumes with a call under way.
    busy: BTreeSet<String>,
}

#[derive(Default)]
struct Volume {
    /// The request that made it.
    made_by: Option<Arc<CsiVolume>>,
    is_attached: bool,
    is_staged: bool,
    /// How often the driver believes each target to be published. That outlasts a reboot.
    published: BTreeMap<PathBuf, u32>,
    lied_about: BTreeSet<PathBuf>,
}

pub fn id_of(name: &str) -> String {
    format!("id-of-{name}")
}

/// What the driver gives out, and expects back.
pub fn context(kind: &str, id: &str) -> Context {
    Context::from([(kind.to_owned(), id.to_owned())])
}

fn refused<T>(code: Code, why: &str) -> Result<T, CsiError> {
    Err(CsiError::new(code, why))
}

impl State {
    fn driver(&self, run: &RunId) -> Option<(&RuntimeId, &Container)> {
        self.docker.running().find(|(_, container)| container.subject.run() == run && container.is_serving)
    }

    pub fn mount_at(&self, path: &Path) -> Mount {
        match self.storage.mounts.get(path) {
            None => Mount::Absent,
            Some(Some(owner)) if !self.docker.running().any(|(id, _)| id == owner) => Mount::Dead,
            Some(_) => Mount::Answers,
        }
    }

    pub fn is_mounted_under(&self, path: &Path) -> bool {
        self.storage.mounts.keys().any(|mount| mount.starts_with(path))
    }

    pub fn kill_mounts_of(&mut self, container: &RuntimeId) {
        let dead = self.storage.mounts.iter().filter(|(_, owner)| owner.as_ref() == Some(container));
        dead.map(|(path, _)| path.clone())
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|path| self.note(Entry::MountDied(path)));
    }

    pub fn drop_mounts(&mut self) {
        self.storage.mounts.clear();
        self.storage.volumes.values_mut().for_each(|volume| volume.is_staged = false);
    }

    fn serve(&mut self, driver: &RuntimeId, call: &Call) -> Result<Reply, CsiError> {
        let failed_call = match call.rpc {
            Rpc::Create { .. } => self.storage.driver_behavior.creates.split_off_first(),
            Rpc::Snapshot { .. } => self.storage.driver_behavior.snapshots.split_off_first(),
            _ => None,
        };
        match failed_call {
            Some(FailedCall { code, does_its_work: false }) => refused(*code, "it could not begin"),
            Some(FailedCall { code, does_its_work: true }) => {
                self.work(driver, call).and(refused(*code, "it could not answer"))
            }
            None => self.work(driver, call),
        }
    }

    fn work(&mut self, driver: &RuntimeId, call: &Call) -> Result<Reply, CsiError> {
        let CsiState { driver_behavior, volumes, mounts, .. } = &mut self.storage;
        match &call.rpc {
            Rpc::Describe(_) => {
                let (stages, attaches, node_id) =
                    (!driver_behavior.skips_staging, !driver_behavior.skips_attaching, Some("node".to_owned()));
                let able = PluginCapabilities {
                    has_controller: true,
                    creates: true,
                    expands: !driver_behavior.expands_on_node_alone,
                    expands_on_node: driver_behavior.expands_on_node_alone,
                    snapshots: true,
                    ..PluginCapabilities::default()
                };
                return Ok(Reply::Described(PluginCapabilities { stages, attaches, node_id, ..able }));
            }
            Rpc::Create { .. } if !call.volume.parameters.is_empty() => {
                return refused(Code::InvalidArgument, "no such parameter");
            }
            Rpc::Create { .. } if call.name.len() > NAME_MAX => return refused(Code::InvalidArgument, "a long name"),
            Rpc::Snapshot { name } if name.len() > NAME_MAX => return refused(Code::InvalidArgument, "a long name"),
            Rpc::Create { .. } => {
                let id = id_of(&call.name);
                if !volumes.contains_key(&id) && call.volume.size > Some(QUOTA) {
                    return refused(Code::ResourceExhausted, "it is over the quota");
                }
                let made = volumes.entry(id.clone()).or_default().made_by.get_or_insert(call.volume.clone());
                if made.size < call.volume.size || made.fs_type != call.volume.fs_type {
                    return refused(Code::AlreadyExists, "it exists, and is not like that");
                }
                return Ok(Reply::Created { context: context("volume", &id), id, size: made.size });
            }
            // It does not look whether the volume is in use.
            Rpc::Delete => return Ok(volumes.remove(&call.id).map_or(Reply::Done, |_| Reply::Done)),
            _ => {}
        }
        let Some(volume) = volumes.get_mut(&call.id) else { return refused(Code::NotFound, "no such volume") };
        let (staging, owner) =
            (call.staging.clone().unwrap_or_default(), driver_behavior.is_fuse.then(|| driver.clone()));
        match &call.rpc {
            Rpc::Attach { .. } => {
                volume.is_attached = true;
                return Ok(Reply::Attached(context("publish", &call.id)));
            }
            Rpc::Detach { .. } if driver_behavior.lost_detaches > 0 => {
                driver_behavior.lost_detaches -= 1;
                return refused(Code::NotFound, "no such node");
            }
            Rpc::Detach { .. } => volume.is_attached = false,
            Rpc::Stage if !volume.is_attached && !driver_behavior.skips_attaching => {
                return refused(Code::Internal, "it is not attached");
            }
            Rpc::Stage if volume.is_staged && driver_behavior.stages_once => {
                return refused(Code::Internal, "it is staged already");
            }
            Rpc::Stage => {
                volume.is_staged = true;
                mounts.entry(staging).or_insert(owner);
            }
            Rpc::Unstage if !volume.published.is_empty() => return refused(Code::Internal, "it is still published"),
            Rpc::Unstage => {
                volume.is_staged = false;
                if mounts.remove(&staging).is_some() && driver_behavior.unstage_lies {
                    return refused(Code::Internal, "something went wrong afterwards");
                }
            }
            Rpc::Publish { .. } if !volume.is_staged && !driver_behavior.skips_staging => {
                return refused(Code::FailedPrecondition, "it is not staged");
            }
            Rpc::Publish { target, .. } => {
                let count = volume.published.entry(target.clone()).or_default();
                *count = (*count + 1).min(if driver_behavior.counts_twice { 2 } else { 1 });
                // A bind of a dead mount is dead too.
                let owner = mounts.get(&staging).cloned().unwrap_or(owner);
                if driver_behavior.hides_mounts {
                    self.note(Entry::MountDied(target.clone()));
                } else {
                    mounts.entry(target.clone()).or_insert(owner);
                }
            }
            Rpc::Unpublish { target } => {
                mounts.remove(target);
                volume.published.entry(target.clone()).and_modify(|count| *count -= 1);
                volume.published.retain(|_, count| *count > 0);
                if driver_behavior.unpublish_lies && volume.lied_about.insert(target.clone()) {
                    return refused(Code::Unknown, "a type error");
                }
            }
            Rpc::ExpandOnNode { path } if !mounts.contains_key(path) => {
                return refused(Code::NotFound, "no such mount");
            }
            Rpc::Expand if driver_behavior.expands_on_node_alone => {
                return refused(Code::Unimplemented, "ask the node");
            }
            Rpc::Expand => {
                return Ok(Reply::Expanded { size: call.volume.size.unwrap_or_default(), also_on_node: false });
            }
            Rpc::Snapshot { name } => return Ok(Reply::Cut { id: id_of(name), is_ready: self.rng.bool() }),
            _ => {}
        }
        Ok(Reply::Done)
    }
}

impl World {
    /// Returns once the driver would read a request, which a hung one never does.
    async fn reach(&self, run: &RunId) -> Result<RuntimeId, CsiError> {
        let reached = self.until(|state| match state.driver(run) {
            Some((_, driver)) if driver.is_hung => None,
            found => Some(found.map(|(id, _)| id.clone())),
        });
        reached.await.map_or_else(|| refused(Code::Unavailable, "it does not listen"), Ok)
    }

    pub async fn probe_driver(&self, run: &RunId) -> Result<Option<bool>, CsiError> {
        self.reach(run).await.map(|_| Some(true))
    }

    pub async fn call_driver(&self, run: &RunId, call: &Call) -> Result<Reply, CsiError> {
        let extra_delay = std::mem::take(&mut self.state().docker.extra_delay);
        let driver = self.reach(run).await?;
        let is_exclusive = !matches!(call.rpc, Rpc::Describe(_));
        if is_exclusive && !self.state().storage.busy.insert(call.name.clone()) {
            return refused(Code::Aborted, "another call on this volume is under way");
        }
        tokio::time::sleep(extra_delay).await;
        self.random_delay(5..=400).await;
        let reply = self.reach(run).await.and_then(|_| self.change(|state| state.serve(&driver, call)));
        self.state().storage.busy.retain(|name| !is_exclusive || *name != call.name);
        self.random_delay(0..=20).await;
        self.reach(run).await.and(reply)
    }
}
