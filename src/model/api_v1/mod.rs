//! Version 1 of the native API: every request body, query and response body that the server and the client exchange.
//!
//! Other programs depend on this JSON, so add fields and change none. `tests/golden/api` pins it, and `docs/api.md`
//! lists the routes. The one body that is defined elsewhere is that of `/trace`, which is `actor::TraceEntry`.

mod error;
mod exec;
mod queries;
mod requests;
mod responses;
#[cfg(test)]
mod tests;

pub use self::error::{ApiError, ErrorCode};
pub use self::exec::{EXEC_PROTOCOL, Frame, FrameCodec};
pub use self::queries::{
    EventQuery, HistoryQuery, LogQuery, TargetQuery, TasksQuery, TraceQuery, WatchQuery, WhyQuery,
};
pub use self::requests::{
    ApplyRequest, AttachedRequest, DrainRequest, ExecRequest, RestartRequest, RollbackRequest, RunJobRequest,
    RunRequest, ScaleRequest, ShutdownRequest, StopRequest,
};
pub use self::responses::{
    DescribeResponse, DriverResponse, ExplanationResponse, JobResponse, LogLine, ResumeResponse, RoutesResponse,
    RunResponse, TaskUsage,
};
// These types of the engine hold nothing internal, so the API uses them as they are.
pub use super::{
    ApplyResult, DrainPlan, Event, HostStatus, ReleaseSummary, Selection, Snapshot, TaskStatus, VolumeAction,
    VolumeStatus,
};

/// The name of the API's Unix socket in the state directory.
pub const SOCKET_FILE: &str = "api.sock";
/// The header in which a client names its user, for the history.
pub const USER_HEADER: &str = "longshore-user";

/// The start of every route's path.
pub const PREFIX: &str = "/api/v1";
