//! What the actors say to each other, how it travels, and the status that they publish.
//!
//! The engine gives each run an [`Order`] and its worker answers with a [`Report`]. Both state a whole situation
//! rather than a change, so either can be repeated at any time, which is all that recovery has to do.

mod abilities;
mod account;
mod arn;
mod event;
mod id;
mod mail;
mod order;
mod reason;
mod report;
mod request;
mod status;
mod trace;
mod volume;

pub use abilities::{Abilities, CapabilityStatus, Grant};
pub use account::{CheckResult, Description, Explanation, RunView, WorkloadView};
pub use event::{Event, History, Occurrence};
pub use id::{BootId, GpuId, HostId, RunId, RuntimeId, TaskId};
pub use mail::{Address, Courier, Envelope, Post, actor_span};
pub use order::{Kind, Order, Origin, Readiness, Want};
pub use reason::{StopCode, StopReason, Transfer, WaitCode, Waiting};
pub use report::{Ending, Report, Stage};
pub use request::{
    Apply, ApplyResult, Attached, Change, ChangeKind, Drain, DrainPlan, DrainStep, Lack, LogSelector, LogSource,
    LogSources, Provenance, Refusal, Restart, RunTask, Runs, Selection, Stop, Subject,
};
pub use status::{
    Capacity, ContainerStatus, DrainCause, DrainState, DrainStatus, Health, HostStatus, PortBinding, Rollback,
    Snapshot, State, TaskStatus, WorkloadState, WorkloadStatus,
};
pub use trace::{MessageId, Party, TraceEntry, Traced, Tracer};
pub use volume::{
    Binding, Instance, Presence, Usage, Use, VolumeAction, VolumeOrder, VolumeReport, VolumeState, VolumeStatus,
};
