//! The container runtime port: [`Runtime`], and the data that it takes and returns.
//!
//! `adapters::docker` implements it on Docker, and `sim` implements it in memory. The tests in `sim/contract.rs` run
//! against both, and a new implementation should pass them too. The submodules hold smaller ports, which the servers,
//! the CLI and the image garbage collector use.

mod attach;
mod attached_output;
mod exec;
mod images;
mod info;
mod lines;
mod metadata;

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use self::attach::Attach;
pub use self::attached_output::{Backlog, read_output};
pub use self::exec::{Exec, ExecSession};
pub use self::images::{ImageArchive, ImageStore, ImageTransfer, Pull};
pub use self::info::{ContainerDetails, ContainerInfo, MountDetails, ResourceUsage};
pub use self::lines::Lines;
pub use self::metadata::MetadataEndpoint;
use super::csi::Layout;
use super::sandbox::CgroupDriver;
use super::secrets::{Login, Redactor, ResolvedSecrets};
use crate::base::clock::Timestamp;
use crate::model::{Assignment, Binding, Health, PortBinding, RunId, RuntimeId, Transfer};
pub use crate::model::{Output, Stream};
use crate::spec::{
    ContainerDefinition, DockerVolume, HealthCheck, Image, MountPoint, Name, PinnedImage, PrivateValues, TaskDefinition,
};

/// The timeout of a call that only reads.
pub const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout of a call that changes something. Such calls take a long time on a busy host.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(180);

pub type Result<T, E = RuntimeError> = std::result::Result<T, E>;

/// Why a call to the runtime failed. The variants are sorted by what the caller can do next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RuntimeError {
    /// The runtime did not answer, so the call may or may not have taken effect. The caller should inspect the
    /// container, and then retry.
    #[error("{0}")]
    Unavailable(String),
    /// An earlier call has already created this container. The caller should adopt it.
    #[error("a container of this name exists already")]
    NameTaken,
    /// The container cannot be created until its image has been pulled.
    #[error("the image is not on this host")]
    NoSuchImage,
    /// The log driver could not reach its collector. The collector may be starting, so a retry can succeed.
    #[error("{0}")]
    LogDriver(String),
    /// The runtime rejected the call, and would reject a retry too.
    #[error("{0}")]
    Refused(String),
}

impl RuntimeError {
    /// Returns the same error with secrets removed from its message.
    pub fn redacted(self, redactor: &Redactor) -> RuntimeError {
        match self {
            RuntimeError::Unavailable(message) => RuntimeError::Unavailable(redactor.redact(&message)),
            RuntimeError::LogDriver(message) => RuntimeError::LogDriver(redactor.redact(&message)),
            RuntimeError::Refused(message) => RuntimeError::Refused(redactor.redact(&message)),
            RuntimeError::NameTaken | RuntimeError::NoSuchImage => self,
        }
    }
}

/// Runs the containers of one host. Every implementation must follow these rules:
///
/// - A runtime is bound to one host id, and never reports a container that was created under another.
/// - Every call has a timeout, after which it fails with [`RuntimeError::Unavailable`].
/// - Every call except [`start`](Runtime::start) is safe to repeat, because a caller that crashed or timed out cannot
///   know whether its call took effect. Stopping, killing or removing something that is already gone succeeds.
/// - No error message contains a container's secrets.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Makes sure that the container's image is on the host. That is the image which its assignment pins, unless the
    /// pull policy is `always`. The call may take any length of time while a pull makes progress. Dropping the future
    /// cancels the pull, unless another caller waits for it too.
    async fn ensure_image(&self, container: &Container) -> Result<FetchedImage>;

    /// Returns the image that a name stands for on the host now, or `None` if there is none for that platform.
    async fn find_image(&self, image: &Image, platform: Option<&str>) -> Result<Option<PinnedImage>>;

    /// Whether the image with this id is on the host.
    async fn has_image(&self, id: &str) -> Result<bool>;

    /// Asks the registry what the definition's image is now, and pulls that, unless the pull policy is `never`. Unlike
    /// [`ensure_image`](Runtime::ensure_image), this does not fall back on the host's image.
    async fn pull_image(&self, definition: &ContainerDefinition, login: Option<Login>) -> Result<()>;

    /// Reports from time to time how many bytes of the image have been transferred, until the stream is dropped. The
    /// default reports nothing.
    fn pull_progress(&self, _image: &Image) -> BoxStream<'static, Transfer> {
        Box::pin(futures::stream::empty())
    }

    /// Returns the way in which the runtime manages cgroups, which decides the format of [`Container::cgroup`].
    async fn cgroup_driver(&self) -> Result<CgroupDriver> {
        Ok(CgroupDriver::Cgroupfs)
    }

    /// Creates the container, and the network and volumes that it uses, without starting it.
    ///
    /// The container's name must be derived from its run and its definition, so that a second call fails with
    /// [`RuntimeError::NameTaken`] and makes no duplicate.
    async fn create(&self, container: &Container) -> Result<RuntimeId>;

    /// Starts a created container. A container that has exited would run again, so the caller must not repeat this
    /// call without inspecting first. The runtime may use `assignment` to decide which starts go first.
    async fn start(&self, id: &RuntimeId, assignment: &Assignment) -> Result<()>;

    /// Returns the container's current state. The container is found by its id if that is known, and otherwise by its
    /// name. `None` means that it certainly does not exist, so any doubt must be reported as an error.
    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>>;

    /// Sends the container its stop signal, and returns when it has exited. The runtime kills it after `grace`, even
    /// if the agent has died by then.
    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()>;

    /// Sends the container SIGKILL. The call succeeds if the container is not running.
    async fn kill(&self, id: &RuntimeId) -> Result<()>;

    /// Removes the container and its anonymous volumes. A running container gives [`RuntimeError::Refused`].
    async fn remove(&self, container: &Container) -> Result<()>;

    /// Does the same as [`remove`](Runtime::remove), for a container that belongs to no known run.
    async fn remove_orphan(&self, id: &RuntimeId) -> Result<()>;

    /// Runs a health check's command in the container, and returns whether it exited with 0. A command that outlasts
    /// `timeout` gives [`RuntimeError::Unavailable`], and a container that is not running gives
    /// [`RuntimeError::Refused`].
    async fn run_health_check(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool>;

    /// Removes the secret files and the log router's files that [`create`](Runtime::create) wrote for a run. The
    /// caller does this once the run has ended.
    fn release(&self, _run: &RunId) {}

    /// Removes the container's secrets from text that it printed. This must also work for a container that an earlier
    /// agent process created.
    async fn redact(&self, _id: &RuntimeId, text: String) -> String {
        text
    }

    /// Removes the run's task-scoped volumes, and those of its networks that nothing uses any more. Shared volumes are
    /// kept.
    async fn remove_volumes(&self, assignment: &Assignment) -> Result<()>;

    /// Removes the network that this host's containers share. A later [`create`](Runtime::create) makes it again.
    async fn remove_network(&self) -> Result<()>;

    /// Returns the actual driver, options and labels of a shared volume, or `None` if no volume has this name.
    async fn shared_volume(&self, _name: &Name) -> Result<Option<DockerVolume>> {
        Err(RuntimeError::Unavailable("this runtime does not describe volumes".to_owned()))
    }

    /// Describes each container, network or volume that the agent does not manage, and that keeps these tasks from
    /// running as they are defined. Each message has the fix.
    async fn find_conflicts(&self, _tasks: &[Arc<TaskDefinition>]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Lists every container of this host, whether or not it is running. The list may be older than the latest event.
    async fn list(&self) -> Result<Vec<ListedContainer>>;

    /// Reads back what each container of this host records about its run, so that a lost store can be rebuilt. The
    /// call fails if any container's record is unreadable.
    async fn recovered_containers(&self) -> Result<Vec<RecoveredContainer>>;

    /// Streams the events of this host's containers, from `since` on. Events may be lost, late or repeated, and the
    /// stream may end at any time, so an event is only a reason to inspect.
    fn events(&self, since: Timestamp) -> BoxStream<'static, Result<Event>>;

    /// Streams the container's output. A long line may come in several pieces, which [`Lines`] joins.
    fn logs(&self, id: &RuntimeId, options: LogOptions) -> BoxStream<'static, Result<Output>>;

    /// Returns the time of the oldest line in the container's log, if rotation may have dropped earlier lines. The
    /// result is `None` if it has not, or if that cannot be known.
    async fn log_rotated_before(&self, _id: &RuntimeId) -> Option<Timestamp> {
        None
    }
}

/// The result of [`Runtime::ensure_image`].
#[derive(Clone, Debug, Default)]
pub struct FetchedImage {
    /// This is `None` for the built-in image, which is never pinned.
    pub image: Option<PinnedImage>,
    /// Why the pull failed, if the image that the host had is used in its place.
    pub pull_failure: Option<String>,
}

/// Which part of a container's output to read. The default is everything that has been written so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogOptions {
    /// Reads only this many of the latest lines.
    pub tail: Option<u32>,
    /// Keeps reading until the container exits.
    pub follow: bool,
    /// Reads only what was written after this time.
    pub after: Option<Timestamp>,
    /// Reads only what was written before this time.
    pub before: Option<Timestamp>,
}

/// One container of a run. It may or may not exist in the runtime.
#[derive(Clone, Debug)]
pub struct Container {
    pub assignment: Assignment,
    /// The container's position among the task's members. The pause container, if there is one, is the last.
    pub index: usize,
    /// The runtime's id, if it is known. Unlike the name, the id still finds a container that someone has renamed.
    pub id: Option<RuntimeId>,
    /// The values of the container's secrets. They are filled in only for `ensure_image` and `create`.
    pub resolved: Arc<ResolvedSecrets>,
    /// The parent cgroup in which `create` puts the container.
    pub cgroup: Option<String>,
}

impl Container {
    pub fn definition(&self) -> &ContainerDefinition {
        self.assignment.task.member(self.index)
    }

    /// The number of the run's slot, from 0.
    pub fn replica(&self) -> u32 {
        self.assignment.workload_ref.as_ref().map_or(0, |workload| workload.replica)
    }

    /// The image that the run's release has fixed for this container.
    pub fn pinned_image(&self) -> Option<&PinnedImage> {
        self.assignment.pins.images.get(&self.definition().image)
    }

    /// Returns each mount point that is bound to a CSI volume, with the host path at which the volume is published.
    pub fn csi_mounts(&self, layout: &Layout) -> Vec<(&MountPoint, &Binding, PathBuf)> {
        let mut mounts = Vec::new();
        for mount_point in &self.definition().mount_points {
            if let Some(binding) = self.assignment.volumes.get(&mount_point.source_volume) {
                let target = layout.target(&binding.plugin, &binding.volume, &self.assignment.run);
                mounts.push((mount_point, binding, target));
            }
        }
        mounts
    }
}

/// What an existing container records about its run. This is enough to rebuild a lost record.
#[derive(Clone, Debug)]
pub struct RecoveredContainer {
    /// The run's assignment, with its private values (such as those of environment variables) left empty.
    pub assignment: Assignment,
    /// This container's own private values. The other containers of the run have the rest.
    pub values: PrivateValues,
    /// The container's name in the task definition.
    pub container: Name,
    pub id: RuntimeId,
    pub is_running: bool,
    pub created_at: Timestamp,
}

/// Identifies the container that an event or a list entry is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub run: RunId,
    /// The container's name in the task definition.
    pub container: Name,
    pub id: RuntimeId,
}

/// The result of [`Runtime::inspect`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub id: RuntimeId,
    pub status: Status,
    /// The container's image, unless it is the built-in one. It has its digest only if the run's release has yet to
    /// pin it.
    pub image: Option<PinnedImage>,
}

/// The exit code of a container that SIGKILL has ended: 128 plus the signal's number.
pub const KILLED: i32 = 137;

/// The state of a container that exists.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// The container has never run.
    Created {
        /// Why the latest start failed, if one was tried.
        failure: Option<RuntimeError>,
    },
    /// The container has a process, which may be paused.
    Running(RunningInfo),
    /// The container's main process has ended.
    Exited {
        code: i32,
        /// Whether the kernel killed a process in the container for lack of memory. It need not be the main process.
        oom: bool,
        at: Option<Timestamp>,
        ran_for: Duration,
    },
}

/// The details of a running container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunningInfo {
    pub is_paused: bool,
    pub pid: Option<u32>,
    /// The verdict of the health checks, or `None` until there is one.
    pub health: Option<Health>,
    /// The health check that the runtime runs, which comes from the definition, from the image or from both.
    pub health_check: Option<Box<HealthCheck>>,
    /// The container has anonymous volumes that its replacement will get.
    pub has_anonymous_volumes: bool,
    /// When the latest health check ended.
    pub checked_at: Option<Timestamp>,
    /// What the latest health check printed, with secrets removed.
    pub health_output: String,
    /// The container's own address. It has none if it shares the host's network or has no network.
    pub address: Option<IpAddr>,
    /// The host ports on which the container's ports are published.
    pub ports: Vec<PortBinding>,
}

impl RunningInfo {
    /// Returns the state that [`Runtime::list`] would report for this container.
    pub fn seen(&self) -> ListedState {
        if self.is_paused { ListedState::Paused } else { ListedState::Running(self.health) }
    }
}

/// One entry of [`Runtime::list`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedContainer {
    pub identity: Identity,
    pub seen: ListedState,
}

/// A container's state in a list, which has less detail than a [`Status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListedState {
    Created,
    Running(Option<Health>),
    Paused,
    Exited,
}

impl ListedState {
    pub fn has_process(self) -> bool {
        matches!(self, ListedState::Running(_) | ListedState::Paused)
    }
}

/// One item of [`Runtime::events`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub identity: Identity,
    pub change: Change,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.identity.run, self.identity.container, self.change)
    }
}

/// What happened to a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    /// The runtime sent the container a signal, at the request of the agent or of anyone else.
    Signalled,
    /// The container's main process exited.
    Died { code: Option<i32> },
    /// The container started, its health changed, or it was paused, unpaused or removed.
    #[strum(to_string = "changed")]
    Other,
}
