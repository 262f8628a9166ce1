//! A simulated CSI driver and mount table. The driver is strict about the order of calls, and can have the flaws of
//! real drivers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::docker::Container;
use super::{State, World};
use crate::model::{RunId, RuntimeId};
use crate::ports::csi::{Call, Code, Context, CsiError, NAME_MAX, PluginCapabilities, Reply, Rpc};
use crate::ports::host::MountState;
use crate::sim::journal::Entry;
use crate::spec::{CsiVolume, Size};

/// The driver has no room for a larger volume.
const QUOTA: Size = Size(100 << 30);

/// The ways in which the driver differs from a plain and correct one.
#[derive(Clone, Copy, Debug, Default)]
pub struct DriverBehavior {
    pub skips_staging: bool,
    pub skips_attaching: bool,
    /// The first unpublish of each target does its work, and then fails.
    pub unpublish_fails_once: bool,
    /// An unstage that removes a mount does its work, and then fails.
    pub unstage_fails_once: bool,
    /// A stage of what is staged fails.
    pub stages_once: bool,
    /// A repeated publish takes a second unpublish before the volume can be unstaged.
    pub counts_publishes: bool,
    /// The driver's mounts die with it, and stay in the mount table.
    pub is_fuse: bool,
    /// The driver's mounts do not reach the host. No task could ever run, so no random run has this.
    pub hides_mounts: bool,
    /// Only the node service expands a volume.
    pub expands_on_node_alone: bool,
    /// How the first creates fail. Only a user can fix a refusal, so no random run has these.
    pub creates: &'static [FailedCall],
    /// How the first snapshots fail.
    pub snapshots: &'static [FailedCall],
    /// This many of the first detaches say that they cannot find the node, and leave the volume attached.
    pub lost_detaches: u32,
}

/// How one call fails, and whether it does its work first.
#[derive(Clone, Copy, Debug)]
pub struct FailedCall {
    pub code: Code,
    pub takes_effect: bool,
}

impl DriverBehavior {
    pub fn random(rng: &mut fastrand::Rng) -> DriverBehavior {
        let mut one_in_three = || rng.u8(..3) == 0;
        DriverBehavior {
            skips_staging: one_in_three(),
            skips_attaching: one_in_three(),
            unpublish_fails_once: one_in_three(),
            unstage_fails_once: one_in_three(),
            stages_once: one_in_three(),
            counts_publishes: one_in_three(),
            is_fuse: one_in_three(),
            ..DriverBehavior::default()
        }
    }
}

#[derive(Default)]
pub struct CsiState {
    pub behavior: DriverBehavior,
    volumes: BTreeMap<String, Volume>,
    /// The mount table. A mount that depends on its driver's process has the id of that container.
    mounts: BTreeMap<PathBuf, Option<RuntimeId>>,
    /// The volumes with a call under way.
    busy: BTreeSet<String>,
}

#[cfg(test)]
impl CsiState {
    /// Adds a volume that was made elsewhere.
    pub fn add_volume(&mut self, id: &str) {
        self.volumes.entry(id.to_owned()).or_default();
    }
}

#[derive(Default)]
struct Volume {
    /// The request that made the volume.
    made_by: Option<Arc<CsiVolume>>,
    is_attached: bool,
    is_staged: bool,
    /// How often the driver believes each target to be published. The driver remembers this across a reboot.
    published: BTreeMap<PathBuf, u32>,
    /// The targets whose first unpublish has failed.
    failed_unpublishes: BTreeSet<PathBuf>,
}

/// The id that the driver gives to the volume or snapshot of this name.
pub fn id_of(name: &str) -> String {
    format!("id-of-{name}")
}

/// A context that the driver gives out, and expects back in later calls.
pub fn context(kind: &str, id: &str) -> Context {
    Context::from([(kind.to_owned(), id.to_owned())])
}

fn refused<T>(code: Code, why: &str) -> Result<T, CsiError> {
    Err(CsiError::new(code, why))
}

impl State {
    /// The container of this run, if it listens.
    fn driver(&self, run: &RunId) -> Option<(&RuntimeId, &Container)> {
        self.docker.running().find(|(_, container)| container.info.run() == run && container.is_serving)
    }

    pub fn mount_at(&self, path: &Path) -> MountState {
        match self.csi.mounts.get(path) {
            None => MountState::NotMounted,
            Some(Some(owner)) if !self.docker.running().any(|(id, _)| id == owner) => MountState::Broken,
            Some(_) => MountState::Healthy,
        }
    }

    pub fn is_mounted_under(&self, path: &Path) -> bool {
        self.csi.mounts.keys().any(|mount| mount.starts_with(path))
    }

    pub fn kill_mounts_of(&mut self, container: &RuntimeId) {
        let dead = self.csi.mounts.iter().filter(|(_, owner)| owner.as_ref() == Some(container));
        for path in dead.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.note(Entry::MountDied(path));
        }
    }

    pub fn drop_mounts(&mut self) {
        self.csi.mounts.clear();
        for volume in self.csi.volumes.values_mut() {
            volume.is_staged = false;
        }
    }

    /// Answers a call, or fails it if the behaviour says so.
    fn serve(&mut self, driver: &RuntimeId, call: &Call) -> Result<Reply, CsiError> {
        let failed_call = match call.rpc {
            Rpc::Create { .. } => self.csi.behavior.creates.split_off_first(),
            Rpc::Snapshot { .. } => self.csi.behavior.snapshots.split_off_first(),
            _ => None,
        };
        match failed_call {
            Some(FailedCall { code, takes_effect: false }) => refused(*code, "it could not begin"),
            Some(FailedCall { code, takes_effect: true }) => {
                self.perform(driver, call).and(refused(*code, "it could not answer"))
            }
            None => self.perform(driver, call),
        }
    }

    fn perform(&mut self, driver: &RuntimeId, call: &Call) -> Result<Reply, CsiError> {
        let CsiState { behavior, volumes, mounts, .. } = &mut self.csi;
        match &call.rpc {
            Rpc::Describe(_) => {
                let capabilities = PluginCapabilities {
                    stages: !behavior.skips_staging,
                    attaches: !behavior.skips_attaching,
                    node_id: Some("node".to_owned()),
                    has_controller: true,
                    creates: true,
                    expands: !behavior.expands_on_node_alone,
                    expands_on_node: behavior.expands_on_node_alone,
                    snapshots: true,
                    ..PluginCapabilities::default()
                };
                return Ok(Reply::Described(capabilities));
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
            // The driver does not check whether the volume is in use.
            Rpc::Delete => {
                volumes.remove(&call.id);
                return Ok(Reply::Done);
            }
            _ => {}
        }
        let Some(volume) = volumes.get_mut(&call.id) else { return refused(Code::NotFound, "no such volume") };
        let staging = call.staging.clone().unwrap_or_default();
        let owner = behavior.is_fuse.then(|| driver.clone());
        match &call.rpc {
            Rpc::Attach { .. } => {
                volume.is_attached = true;
                return Ok(Reply::Attached(context("publish", &call.id)));
            }
            Rpc::Detach { .. } if behavior.lost_detaches > 0 => {
                behavior.lost_detaches -= 1;
                return refused(Code::NotFound, "no such node");
            }
            Rpc::Detach { .. } => volume.is_attached = false,
            Rpc::Stage if !volume.is_attached && !behavior.skips_attaching => {
                return refused(Code::Internal, "it is not attached");
            }
            Rpc::Stage if volume.is_staged && behavior.stages_once => {
                return refused(Code::Internal, "it is staged already");
            }
            Rpc::Stage => {
                volume.is_staged = true;
                mounts.entry(staging).or_insert(owner);
            }
            Rpc::Unstage if !volume.published.is_empty() => return refused(Code::Internal, "it is still published"),
            Rpc::Unstage => {
                volume.is_staged = false;
                if mounts.remove(&staging).is_some() && behavior.unstage_fails_once {
                    return refused(Code::Internal, "something went wrong afterwards");
                }
            }
            Rpc::Publish { .. } if !volume.is_staged && !behavior.skips_staging => {
                return refused(Code::FailedPrecondition, "it is not staged");
            }
            Rpc::Publish { target, .. } => {
                let count = volume.published.entry(target.clone()).or_default();
                *count = (*count + 1).min(if behavior.counts_publishes { 2 } else { 1 });
                // A bind of a dead mount is dead too.
                let owner = mounts.get(&staging).cloned().unwrap_or(owner);
                if behavior.hides_mounts {
                    self.note(Entry::MountDied(target.clone()));
                } else {
                    mounts.entry(target.clone()).or_insert(owner);
                }
            }
            Rpc::Unpublish { target } => {
                mounts.remove(target);
                volume.published.entry(target.clone()).and_modify(|count| *count -= 1);
                volume.published.retain(|_, count| *count > 0);
                if behavior.unpublish_fails_once && volume.failed_unpublishes.insert(target.clone()) {
                    return refused(Code::Unknown, "a type error");
                }
            }
            Rpc::ExpandOnNode { path } if !mounts.contains_key(path) => {
                return refused(Code::NotFound, "no such mount");
            }
            Rpc::Expand if behavior.expands_on_node_alone => {
                return refused(Code::Unimplemented, "ask the node");
            }
            Rpc::Expand => {
                return Ok(Reply::Expanded { size: call.volume.size.unwrap_or_default(), also_on_node: false });
            }
            Rpc::Snapshot { name } => return Ok(Reply::SnapshotCreated { id: id_of(name), is_ready: self.rng.bool() }),
            _ => {}
        }
        Ok(Reply::Done)
    }
}

impl World {
    /// Returns once the driver would read a request, which a hung one never does.
    async fn connect(&self, run: &RunId) -> Result<RuntimeId, CsiError> {
        let connected = self.until(|state| match state.driver(run) {
            Some((_, driver)) if driver.is_hung => None,
            found => Some(found.map(|(id, _)| id.clone())),
        });
        connected.await.ok_or_else(|| CsiError::new(Code::Unavailable, "it does not listen"))
    }

    pub async fn probe_driver(&self, run: &RunId) -> Result<Option<bool>, CsiError> {
        self.connect(run).await.map(|_| Some(true))
    }

    pub async fn call_driver(&self, run: &RunId, call: &Call) -> Result<Reply, CsiError> {
        let extra_delay = std::mem::take(&mut self.state().docker.extra_delay);
        let driver = self.connect(run).await?;
        let is_exclusive = !matches!(call.rpc, Rpc::Describe(_));
        if is_exclusive && !self.state().csi.busy.insert(call.name.clone()) {
            return refused(Code::Aborted, "another call on this volume is under way");
        }
        tokio::time::sleep(extra_delay).await;
        self.random_delay(5..=400).await;
        let reply = self.connect(run).await.and_then(|_| self.change(|state| state.serve(&driver, call)));
        if is_exclusive {
            self.state().csi.busy.remove(&call.name);
        }
        self.random_delay(0..=20).await;
        self.connect(run).await.and(reply)
    }
}
