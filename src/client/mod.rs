//! The client of the native API, with one method for each route.
//!
//! The methods that follow a stream continue through a restart of the agent, unless they say otherwise.

mod attach;
mod endpoint;
mod error;
mod event_position;
mod fleet;
mod log_position;
mod remote;
mod transport;

use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use hyper::Method;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio_util::codec::Framed;

pub use self::endpoint::{Endpoint, serve_tunnel};
pub use self::error::ClientError;
use self::error::Result;
use self::event_position::EventPosition;
use self::log_position::LogPosition;
pub use self::transport::user_name;
use self::transport::{Items, Transport, retry_through_restart};
use crate::actor::TraceEntry;
use crate::base::clock::Timestamp;
use crate::model::api_v1::{
    ApplyRequest, ApplyResult, AttachedRequest, DescribeResponse, DrainPlan, DrainRequest, DriverResponse,
    EXEC_PROTOCOL, Event, EventQuery, ExecRequest, ExplanationResponse, FrameCodec, HistoryQuery, HostStatus,
    JobResponse, LogLine, LogQuery, ReleaseSummary, RestartRequest, RestartResponse, ResumeResponse, RollbackRequest,
    RoutesResponse, RunJobRequest, RunRequest, RunResponse, ScaleRequest, Selection, ShutdownRequest, Snapshot,
    StopRequest, TargetQuery, TaskStatus, TaskUsage, TasksQuery, TraceQuery, VolumeAction, VolumeStatus, WatchQuery,
    WhyQuery,
};
use crate::model::{Presence, TaskId};
use crate::spec::Name;

/// The connection of an `exec`, which carries frames in both directions.
pub type ExecChannel = Framed<TokioIo<Upgraded>, FrameCodec>;

/// A client of one agent. It connects anew for each call.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
}

impl Client {
    /// A client of the agent that runs on this machine, in this state directory.
    pub fn new(state_dir: &Path) -> Client {
        Client::at(Endpoint::Socket(state_dir.to_owned()))
    }

    pub fn at(endpoint: Endpoint) -> Client {
        Client { transport: Transport::new(endpoint) }
    }

    /// Whether the agent may be on another machine, and so sees neither this one's files nor its Docker.
    pub fn is_remote(&self) -> bool {
        !matches!(self.transport.endpoint, Endpoint::Socket(_))
    }

    pub async fn status(&self) -> Result<HostStatus> {
        self.transport.get("status", ()).await
    }

    /// Lists the tasks and daemons. With `all`, the list includes those that have stopped.
    pub async fn tasks(&self, all: bool) -> Result<Vec<TaskStatus>> {
        self.transport.get("tasks", TasksQuery { all }).await
    }

    pub async fn apply(&self, request: &ApplyRequest) -> Result<ApplyResult> {
        self.transport.pulling_if(request.pull).post("apply", request).await
    }

    pub async fn roll_back(&self, request: &RollbackRequest) -> Result<ApplyResult> {
        self.transport.post("rollback", request).await
    }

    pub async fn scale(&self, request: &ScaleRequest) -> Result<ApplyResult> {
        self.transport.post("scale", request).await
    }

    pub async fn history(&self, query: HistoryQuery) -> Result<Vec<ReleaseSummary>> {
        self.transport.get("history", query).await
    }

    pub async fn run(&self, request: &RunRequest) -> Result<RunResponse> {
        self.start_task("tasks", request, request.token.is_some()).await
    }

    pub async fn job(&self, target: String) -> Result<JobResponse> {
        self.transport.get("job", TargetQuery { target }).await
    }

    pub async fn run_job(&self, request: &RunJobRequest) -> Result<RunResponse> {
        self.start_task("job", request, request.token.is_some()).await
    }

    /// Starts a task. If the response is lost, a request with a token is sent again, as it cannot start a second task.
    async fn start_task(&self, route: &str, request: &impl Serialize, has_token: bool) -> Result<RunResponse> {
        let send = || self.transport.post(route, request);
        match send().await {
            Err(ClientError::Lost(_)) if has_token => retry_through_restart(send).await,
            result => result,
        }
    }

    /// Tells the agent that a container which waits for its client may start.
    pub async fn attached(&self, request: &AttachedRequest) -> Result<()> {
        self.transport.post("attached", request).await
    }

    pub async fn stop(&self, request: &StopRequest) -> Result<Selection> {
        self.transport.post("stop", request).await
    }

    /// Stops one task. If the agent is restarting, this waits for it.
    pub async fn stop_task(&self, id: &TaskId) -> Result<()> {
        let request = StopRequest { target: id.to_string(), others: Vec::new(), force: false, remove: false };
        retry_through_restart(|| self.stop(&request)).await?;
        Ok(())
    }

    pub async fn restart(&self, request: &RestartRequest) -> Result<RestartResponse> {
        self.transport.pulling_if(request.pull).post("restart", request).await
    }

    pub async fn drain(&self, request: &DrainRequest) -> Result<HostStatus> {
        self.transport.post("drain", request).await
    }

    pub async fn drain_plan(&self) -> Result<DrainPlan> {
        self.transport.get("drain", ()).await
    }

    /// Ends an operator's drain, and says whether there was one to end.
    pub async fn resume(&self) -> Result<bool> {
        let response: ResumeResponse = self.transport.post("resume", &()).await?;
        Ok(response.resumed)
    }

    /// Begins the drain of a host that is going down, which must be over within `budget`, or else the host's own.
    pub async fn shut_down(&self, budget: Option<Duration>) -> Result<HostStatus> {
        self.transport.post("shutdown", &ShutdownRequest { budget }).await
    }

    /// Ends the drain of a shutdown, and says whether there was one to end.
    pub async fn cancel_shutdown(&self) -> Result<bool> {
        let response: ResumeResponse = self.transport.call(Method::DELETE, "shutdown").await?;
        Ok(response.resumed)
    }

    /// Finds the workloads and tasks that a target names.
    pub async fn resolve(&self, target: String) -> Result<Selection> {
        self.transport.get("resolve", TargetQuery { target }).await
    }

    pub async fn why(&self, target: Option<String>) -> Result<Vec<ExplanationResponse>> {
        self.transport.get("why", WhyQuery { target }).await
    }

    pub async fn describe(&self, target: String) -> Result<DescribeResponse> {
        self.transport.get("describe", TargetQuery { target }).await
    }

    pub async fn routes(&self) -> Result<RoutesResponse> {
        self.transport.get("routes", ()).await
    }

    pub async fn usage(&self) -> Result<Vec<TaskUsage>> {
        self.transport.get("usage", ()).await
    }

    /// Asks whether a CSI driver is present. With `ensure`, the agent starts the driver if it is not.
    pub async fn driver(&self, name: &Name, ensure: bool) -> Result<Presence> {
        let method = if ensure { Method::POST } else { Method::GET };
        let response: DriverResponse = self.transport.call(method, &format!("drivers/{name}")).await?;
        Ok(response.state)
    }

    pub async fn volumes(&self) -> Result<Vec<VolumeStatus>> {
        self.transport.get("volumes", ()).await
    }

    /// Gives the volume's status after the agent has accepted the action, or `None` if the volume is gone by then.
    pub async fn act_on_volume(&self, name: &Name, action: &VolumeAction) -> Result<Option<VolumeStatus>> {
        self.transport.post(&format!("volumes/{name}"), action).await
    }

    /// Starts a command in a running container. The channel ends if the agent does.
    pub async fn exec(&self, request: &ExecRequest) -> Result<ExecChannel> {
        let connection = self.transport.upgrade("exec", EXEC_PROTOCOL, request).await?;
        Ok(Framed::new(connection, FrameCodec::default()))
    }

    /// Reads the messages between the agent's actors. A trace is kept in memory, so the stream ends if the agent does.
    pub async fn trace(&self, follow: bool) -> Result<Items<TraceEntry>> {
        self.transport.get_lines("trace", TraceQuery { follow }).await
    }

    /// Gives the present snapshot and each later one. The stream ends only with an error.
    pub fn watch(&self, task: Option<TaskId>) -> Items<Snapshot> {
        let connections = stream::repeat((self.transport.clone(), task)).then(async |(transport, task)| {
            let query = WatchQuery { task };
            let snapshots = retry_through_restart(|| transport.get_lines("watch", &query)).await?;
            Ok::<_, ClientError>(
                snapshots.take_while(|item| std::future::ready(!matches!(item, Err(ClientError::Lost(_))))),
            )
        });
        connections.try_flatten().boxed()
    }

    /// Reads events. After a restart of the agent, a follower continues from the cursor of its last event.
    pub async fn events(&self, query: EventQuery) -> Result<Items<Event>> {
        let events = self.transport.get_lines("events", &query).await?;
        let reader = EventReader { transport: self.transport.clone(), query, events, position: Default::default() };
        Ok(stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|event| (event, reader)))).boxed())
    }

    /// Reads logs. After a restart of the agent, a follower reads them again and skips the lines that it has had.
    pub async fn logs(&self, query: LogQuery) -> Result<Items<LogLine>> {
        let mut since = query.since;
        if query.follow && query.tail.is_some() {
            // A request after a reconnect must not bring the older lines that `tail` leaves out of the first.
            since = since.max(self.end_of_logs(&query).await?);
        }
        let lines = self.transport.get_lines("logs", &query).await?;
        let query = LogQuery { tail: None, since, ..query };
        let reader = LogReader { transport: self.transport.clone(), query, lines, position: LogPosition::default() };
        Ok(stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|line| (line, reader)))).boxed())
    }

    /// The time of the last line so far. It is by the host's clock, which may differ from this machine's.
    async fn end_of_logs(&self, query: &LogQuery) -> Result<Option<Timestamp>> {
        let query = LogQuery { tail: Some(1), follow: false, all: true, ..query.clone() };
        let last_lines: Vec<LogLine> = self.transport.get_lines("logs", &query).await?.try_collect().await?;
        Ok(last_lines.iter().filter_map(|line| line.at).max())
    }
}

/// Reads events, and reconnects if the agent goes away while they are followed.
struct EventReader {
    transport: Transport,
    /// The query with which to reconnect.
    query: EventQuery,
    events: Items<Event>,
    /// A fleet has no cursor of its own, so its events are read again, and those that the reader has had are skipped.
    position: EventPosition,
}

impl EventReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            match self.events.try_next().await {
                Ok(Some(event)) if !self.transport.is_for_fleet => {
                    self.query.after = Some(event.cursor);
                    return Ok(Some(event));
                }
                Ok(Some(event)) => {
                    if self.position.advance(&event) {
                        return Ok(Some(event));
                    }
                }
                Ok(None) | Err(ClientError::Lost(_)) if self.query.follow => {
                    self.events = retry_through_restart(|| self.transport.get_lines("events", &self.query)).await?;
                    self.position.rewind();
                }
                ended => return ended,
            }
        }
    }
}

/// Reads log lines, and reconnects if the agent goes away while they are followed.
struct LogReader {
    transport: Transport,
    /// The query with which to reconnect.
    query: LogQuery,
    lines: Items<LogLine>,
    position: LogPosition,
}

impl LogReader {
    async fn next(&mut self) -> Result<Option<LogLine>> {
        loop {
            match self.lines.try_next().await {
                Ok(Some(line)) => {
                    if self.position.advance(&line) {
                        return Ok(Some(line));
                    }
                }
                Err(ClientError::Lost(_)) if self.query.follow => {
                    self.lines = retry_through_restart(|| self.transport.get_lines("logs", &self.query)).await?;
                    self.position.rewind();
                }
                ended => return ended,
            }
        }
    }
}
