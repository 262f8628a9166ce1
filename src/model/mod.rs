//! What the actors say to each other, how it travels, and the status that they publish.
//!
//! The engine gives each run an [`Assignment`] and its worker answers with a [`RunReport`]. Both state a whole situation
//! rather than a change, so either can be repeated at any time, which is all that recovery has to do.

pub mod api_v1;
mod arn;
mod assignment;
mod capabilities;
mod event;
mod exec;
mod id;
mod output;
mod reason;
mod report;
mod request;
mod status;
mod views;
mod volume;

pub use assignment::{Assignment, DesiredState, Kind, Readiness, WorkloadRef};
pub use capabilities::{AllocatedResources, CapabilityStatus, HostCapabilities};
pub use event::{Event, EventKind, History};
pub use exec::ExecCommand;
pub use id::{BootId, GpuId, HostId, RunId, RuntimeId, TaskId};
pub use output::{Output, Stream, Text};
pub use reason::{StopCode, StopReason, Transfer, WaitCode, Waiting};
pub use report::{Ending, RunReport, Stage};
pub use request::{
    Apply, ApplyResult, ApplySource, Attached, Change, ChangeKind, Drain, DrainPlan, DrainStep, EcsTaskMetadata,
    LogSelector, LogSource, LogSources, RequestError, ResourceKind, Restart, RunTask, Runs, Selection, Stop, Subject,
};
pub use status::{
    Capacity, ContainerStatus, DrainCause, DrainState, DrainStatus, Health, HostStatus, PortBinding, Rollback,
    Snapshot, State, TaskStatus, WorkloadState, WorkloadStatus,
};
pub use views::{CheckResult, Description, Explanation, RunView, WorkloadView};
pub use volume::{
    Binding, Instance, Presence, Usage, Use, VolumeAction, VolumeAssignment, VolumeReport, VolumeState, VolumeStatus,
};
