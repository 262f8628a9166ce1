//! Version 1 of the native API: every request body, query and response body that the server and the client exchange.
//!
//! Other programs depend on this JSON, so add fields and change none. `tests/golden/api` pins it, and the OpenAPI
//! document is made from it. The one body that is defined elsewhere is that of `/trace`, which is `actor::TraceEntry`.

mod actions;
mod error;
mod exec;
mod queries;
mod requests;
mod responses;
#[cfg(test)]
mod tests;
pub mod token;
mod update;

pub use self::error::{ApiError, ErrorCode};
pub use self::exec::{EXEC_PROTOCOL, Frame, FrameCodec, INPUT_PROTOCOL};
pub use self::queries::{
    EventQuery, HistoryQuery, ImageQuery, LogQuery, TargetQuery, TasksQuery, TraceQuery, UsageQuery, WatchQuery,
    WhyQuery,
};
pub use self::requests::{
    ApplyRequest, AttachedRequest, CreateTokenRequest, DrainRequest, ExecRequest, OutputRequest, ReloadRequest,
    ResizeRequest, RestartRequest, RollbackRequest, RunJobRequest, RunRequest, ScaleRequest, ShutdownRequest,
    SpreadImageRequest, StopRequest,
};
pub use self::responses::{
    CallerResponse, ContainerResponse, CreatedToken, DescribeResponse, DriverResponse, ExplanationResponse,
    ImageResponse, JobResponse, LogLine, RestartResponse, ResumeResponse, RoutesResponse, RunResponse, TaskUsage,
    TokenSummary, TrafficSummary,
};
pub use self::update::StatusUpdate;
// These types of the engine hold nothing internal, so the API uses them as they are.
pub use super::{
    ApplyResult, DrainPlan, Event, HostStatus, Needs, ReleaseSummary, Selection, Snapshot, TaskStatus, VolumeAction,
    VolumeStatus,
};

/// The name of the API's Unix socket in the state directory.
pub const SOCKET_FILE: &str = "api.sock";
/// The header in which a client names its user, for the history.
pub const USER_HEADER: &str = "longshore-user";

/// The start of every route's path.
pub const PREFIX: &str = "/api/v1";

/// How long so many bytes of a request may take on a slow link.
pub fn upload_time(bytes: usize) -> std::time::Duration {
    const BYTES_PER_SECOND: u64 = 8 << 10;
    std::time::Duration::from_secs(bytes as u64 / BYTES_PER_SECOND)
}
