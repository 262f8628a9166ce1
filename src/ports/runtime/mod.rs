//! The container runtime port. [`docker`] is its real side.
//!
//! A runtime is bound to one host id and shows nothing that another has made. Every call has a deadline, and every
//! call but `start` may be repeated without harm.

mod exec;
mod images;
mod info;
mod lines;
mod metadata;

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

pub use self::exec::{Exec, ExecSession};
pub use self::images::{ImageStore, Pull};
pub use self::info::{ContainerDetails, ContainerInfo, MountDetails, ResourceUsage};
pub use self::lines::Lines;
pub use self::metadata::MetadataEndpoint;
use super::csi::Layout;
use super::sandbox::CgroupDriver;
use super::secrets::{Redactor, ResolvedSecrets};
use crate::base::clock::Timestamp;
use crate::model::{Assignment, Binding, Health, PortBinding, RunId, RuntimeId, Transfer};
pub use crate::model::{Output, Stream};
use crate::spec::{ContainerDefinition, DockerVolume, Image, MountPoint, Name, PrivateValues};

/// The deadline of calls that only read.
pub const QUICK: Duration = Duration::from_secs(15);
/// The deadline of calls that change something, which take long on a busy host.
pub const SLOW: Duration = Duration::from_secs(180);

pub type Result<T, E = RuntimeError> = std::result::Result<T, E>;

/// Sorted by what the caller can do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RuntimeError {
    /// No answer came, so the call may or may not have taken effect. Look, then try again.
    #[error("{0}")]
    Unavailable(String),
    /// An earlier create of this very container got there first. Adopt it.
    #[error("a container of this name exists already")]
    NameTaken,
    #[error("the image is not on this host")]
    NoSuchImage,
    /// The log collector is not there. It may well be in a moment.
    #[error("{0}")]
    LogDriver(String),
    /// The runtime said no, and would again.
    #[error("{0}")]
    Refused(String),
}

impl RuntimeError {
    pub fn redacted(self, redactor: &Redactor) -> RuntimeError {
        match self {
            RuntimeError::Unavailable(why) => RuntimeError::Unavailable(redactor.redact(&why)),
            RuntimeError::LogDriver(why) => RuntimeError::LogDriver(redactor.redact(&why)),
            RuntimeError::Refused(why) => RuntimeError::Refused(redactor.redact(&why)),
            RuntimeError::NameTaken | RuntimeError::NoSuchImage => self,
        }
    }
}

#[async_trait]
pub trait Runtime: Send + Sync {
    /// Gets the container's image onto the host, as its pull policy says.
    async fn ensure_image(&self, container: &Container) -> Result<()>;

    /// How far a pull of the image has come, now and then, for as long as anyone listens.
    fn pull_progress(&self, _: &Image) -> BoxStream<'static, Transfer> {
        Box::pin(futures::stream::empty())
    }

    async fn cgroup_driver(&self) -> Result<CgroupDriver> {
        Ok(CgroupDriver::Cgroupfs)
    }

    /// Creates the container, and the network and volumes that it uses. Its name derives from what it is, so a second
    /// create gives [`RuntimeError::NameTaken`] rather than a twin.
    async fn create(&self, container: &Container) -> Result<RuntimeId>;

    /// Only for a container that has never run: an exited one would run again.
    async fn start(&self, id: &RuntimeId, assignment: &Assignment) -> Result<()>;

    /// `None` means that the container certainly does not exist.
    async fn inspect(&self, container: &Container) -> Result<Option<Inspection>>;

    /// Sends the stop signal, and kills after `grace`, even if the caller has gone by then.
    async fn stop(&self, id: &RuntimeId, grace: Duration) -> Result<()>;

    async fn kill(&self, id: &RuntimeId) -> Result<()>;

    /// Refuses a container that runs.
    async fn remove(&self, container: &Container) -> Result<()>;

    /// Removes a container that no run accounts for. Refuses one that runs.
    async fn remove_stray(&self, id: &RuntimeId) -> Result<()>;

    /// Runs a command in the container, and says whether it exited with 0 in time.
    async fn succeeds(&self, id: &RuntimeId, argv: Vec<String>, timeout: Duration) -> Result<bool>;

    /// Removes the secret files and the log router's files of a run that has ended.
    fn release(&self, _: &RunId) {}

    /// Takes the container's secrets out of something that it has said.
    async fn redact(&self, _: &RuntimeId, text: String) -> String {
        text
    }

    /// Removes the volumes that were made for this run alone.
    async fn remove_volumes(&self, assignment: &Assignment) -> Result<()>;

    async fn remove_network(&self) -> Result<()>;

    /// The shared volume of this name as it really is, or `None` if there is none.
    async fn shared_volume(&self, _: &Name) -> Result<Option<DockerVolume>> {
        Err(RuntimeError::Unavailable("this runtime does not describe volumes".to_owned()))
    }

    /// Every container of this host. It can lag behind the events.
    async fn list(&self) -> Result<Vec<ListedContainer>>;

    /// Every container of this host, with what it can tell of the run that it is part of.
    async fn recovered_containers(&self) -> Result<Vec<RecoveredContainer>>;

    /// Events from `since` on. They can be lost, late or repeated, and the stream can end at any time.
    fn events(&self, since: Timestamp) -> BoxStream<'static, Result<Event>>;

    fn logs(&self, id: &RuntimeId, reading: LogOptions) -> BoxStream<'static, Result<Output>>;
}

/// The streams of a container, for a client that holds them itself. They close at its exit, and if its start fails.
#[async_trait]
pub trait Attach: Send + Sync {
    /// All that it prints from now on. It is held up while this is not read.
    async fn output(&self, id: &RuntimeId, is_terminal: bool) -> Result<BoxStream<'static, Result<(Stream, Bytes)>>>;

    /// Shutting this down ends the container's input, unless it has a terminal.
    async fn input(&self, id: &RuntimeId) -> Result<Pin<Box<dyn AsyncWrite + Send>>>;

    /// `None` if it does not exist.
    async fn status(&self, id: &RuntimeId) -> Result<Option<Status>>;

    /// Gives its terminal so many rows and columns.
    async fn resize(&self, id: &RuntimeId, size: [u16; 2]) -> Result<()>;
}

/// Which part of a container's output to read. The default is all that there is so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogOptions {
    /// Only the last so many lines.
    pub tail: Option<u32>,
    /// Also whatever comes until it exits.
    pub follow: bool,
    /// Only what was written later.
    pub after: Option<Timestamp>,
    /// Only what was written earlier.
    pub before: Option<Timestamp>,
}

/// One container of a run, which may or may not exist.
#[derive(Clone, Debug)]
pub struct Container {
    pub assignment: Assignment,
    pub index: usize,
    /// If it is known. It outlasts a rename.
    pub id: Option<RuntimeId>,
    /// Empty, except to get its image and to create it.
    pub resolved: Arc<ResolvedSecrets>,
    /// To create it in.
    pub cgroup: Option<String>,
}

impl Container {
    pub fn definition(&self) -> &ContainerDefinition {
        self.assignment.task.member(self.index)
    }

    /// Each of its mount points that is a CSI volume, with where that is published.
    pub fn csi_mounts(&self, layout: &Layout) -> Vec<(&MountPoint, &Binding, PathBuf)> {
        let bound = self
            .definition()
            .mount_points
            .iter()
            .filter_map(|mount| Some((mount, self.assignment.volumes.get(&mount.source_volume)?)));
        bound.map(|(mount, it)| (mount, it, layout.target(&it.plugin, &it.volume, &self.assignment.run))).collect()
    }
}

/// What a container holds of its run: enough to rebuild a lost record.
#[derive(Clone, Debug)]
pub struct RecoveredContainer {
    /// Without its private values. Each container has only its own, in `values`.
    pub assignment: Assignment,
    pub values: PrivateValues,
    pub container: Name,
    pub id: RuntimeId,
    pub is_running: bool,
    pub created_at: Timestamp,
}

/// Which container an event or a list entry is about, by its labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub run: RunId,
    pub container: Name,
    pub id: RuntimeId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub id: RuntimeId,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// It has never run. `failure` is why its last start failed.
    Created {
        failure: Option<RuntimeError>,
    },
    Running(RunningInfo),
    /// `oom` says that the kernel killed some process in it, not necessarily the main one.
    Exited {
        code: i32,
        oom: bool,
        at: Option<Timestamp>,
        ran_for: Duration,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunningInfo {
    pub is_paused: bool,
    pub pid: Option<u32>,
    /// What its health checks have concluded, if anything yet.
    pub health: Option<Health>,
    /// Whether it has a health check, be it that of its image.
    pub is_checked: bool,
    /// When the latest check ended, and what it printed.
    pub checked_at: Option<Timestamp>,
    pub health_output: String,
    /// Its own address, unless it shares the host's network or has none.
    pub address: Option<IpAddr>,
    pub ports: Vec<PortBinding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedContainer {
    pub identity: Identity,
    pub seen: ListedState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListedState {
    Created,
    Running(Option<Health>),
    Paused,
    Exited,
}

impl ListedState {
    pub fn has_a_process(self) -> bool {
        matches!(self, ListedState::Running(_) | ListedState::Paused)
    }
}

impl RunningInfo {
    /// How a list would show it.
    pub fn seen(&self) -> ListedState {
        if self.is_paused { ListedState::Paused } else { ListedState::Running(self.health) }
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    Signalled,
    Died {
        code: Option<i32>,
    },
    /// It started, its health changed, or it was paused, unpaused or removed.
    #[strum(to_string = "changed")]
    Other,
}
