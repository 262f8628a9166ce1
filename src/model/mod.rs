//! The types that the parts of the agent exchange: commands, assignments, reports, events and the published status.
//!
//! The engine gives each run an [`Assignment`], and the run's task actor answers with a [`RunReport`]. Both state a
//! whole situation rather than a change, so either can be sent again at any time. Recovery from a crash needs nothing
//! more.

pub mod api_v1;
mod arn;
mod assignment;
mod capabilities;
mod certificate;
mod event;
mod exec;
mod file_copy;
pub mod fleet;
mod hidden;
mod id;
mod image;
pub mod ingress;
mod output;
mod reason;
mod reason_text;
mod release;
mod report;
mod request;
mod routes;
mod schedule;
mod status;
mod views;
mod volume;
mod workload_name;

pub use self::assignment::{Assignment, DesiredState, HostNames, Kind, Readiness, Resolver, WorkloadRef};
pub use self::capabilities::{AllocatedResources, CapabilityStatus, HostCapabilities};
pub use self::certificate::{CertificateSource, CertificateStatus};
pub use self::event::{Event, EventKind, History};
pub use self::exec::{ContainerPhase, ExecCommand};
pub use self::file_copy::{FileCopy, SentFiles};
pub use self::hidden::hide_values;
pub use self::id::{BootId, GpuId, HostId, ReleaseNumber, RunId, RuntimeId, TaskId};
pub use self::image::ImageSummary;
pub use self::output::{Output, Stream, Text};
pub use self::reason::{StopCode, StopReason, Transfer, WaitCode, Waiting};
pub use self::reason_text::{Quote, ReasonText};
pub use self::release::{ReleaseCause, ReleaseState, ReleaseSummary, RolloutOutcome};
pub use self::report::{Ending, RunReport, Stage};
pub use self::request::{
    Annotation, Apply, ApplyResult, ApplySource, Attached, Change, ChangeKind, Drain, DrainPlan, DrainStep,
    EcsTaskMetadata, LogSelector, LogSource, LogSources, RequestError, ResourceKind, Restart, RollBack, RunTask, Runs,
    Scale, Selection, Stop, Subject, TaskVolume,
};
pub use self::routes::{PortStatus, RouteStatus, TargetState, TargetStatus};
pub use self::schedule::{JobOutcome, JobResult, ScheduleStatus};
pub use self::status::{
    Capacity, ContainerNote, ContainerStatus, DrainCause, DrainState, DrainStatus, Health, HostStatus, IngressStatus,
    PortBinding, PortProblem, Rollback, Snapshot, State, SystemStatus, TaskStatus, WorkloadState, WorkloadStatus,
};
pub use self::views::{
    CheckResult, DefinitionView, Description, Explanation, Needs, RolloutView, RunView, WorkloadView,
};
pub use self::volume::{
    Binding, Instance, Presence, Usage, Use, VolumeAction, VolumeAssignment, VolumeReport, VolumeState, VolumeStatus,
};
