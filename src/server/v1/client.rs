//! The API's client. Whatever waits or follows through it rides out a restart of the agent.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::exec;
use super::exec::Channel;
use super::follow::Position;
use super::wire::{
    ApiError, ApplyRequest, DriverState, EventQuery, Exec, LogLine, LogQuery, PREFIX, Resumed, Shutdown, Started,
    Target, TaskUsage, TasksQuery, TraceQuery, WatchQuery, WhyQuery,
};
use crate::actor::TraceEntry;
use crate::adapters::linux::StateDir;
use crate::base::clock::Timestamp;
use crate::model::{
    Apply, ApplyResult, Attached, Description, Drain, DrainPlan, Event, Explanation, HostStatus, Presence, Restart,
    RunTask, Selection, Snapshot, Stop, TaskId, TaskStatus, VolumeAction, VolumeStatus,
};
use crate::spec::Name;

/// The agent answers as soon as a request is on disk, so this passes only if it is frozen.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an agent that has gone away is waited for.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no agent is running on {0:?}; start one with `longshore agent`, or name its --state-dir")]
    NoAgent(PathBuf),
    #[error("this user may not reach the agent on {0:?}; run the command as the user that runs the agent")]
    Forbidden(PathBuf),
    #[error("lost the agent ({0}); its containers run on, and `longshore ps` shows them once it is back")]
    Lost(String),
    #[error("cannot understand the agent's answer ({0}); use the same version of Longshore for both")]
    Garbled(#[from] serde_json::Error),
    #[error(transparent)]
    Refused(#[from] ApiError),
}

type Result<T> = std::result::Result<T, ClientError>;
type Items<T> = BoxStream<'static, Result<T>>;

fn lost(error: impl ToString) -> ClientError {
    ClientError::Lost(error.to_string())
}

#[derive(Clone)]
pub struct Client(StateDir);

impl Client {
    pub fn new(dir: &StateDir) -> Client {
        Client(dir.clone())
    }

    pub async fn status(&self) -> Result<HostStatus> {
        json(self.get("status", ()).await?).await
    }

    pub async fn tasks(&self, all: bool) -> Result<Vec<TaskStatus>> {
        json(self.get("tasks", TasksQuery { all }).await?).await
    }

    pub async fn apply(&self, request: &Apply) -> Result<ApplyResult> {
        self.post("apply", &ApplyRequest::from(request.clone())).await
    }

    /// If the answer is lost and the request has a token, it is sent again: that cannot start a second task.
    pub async fn run(&self, request: &RunTask) -> Result<Started> {
        match self.post("tasks", request).await {
            Err(ClientError::Lost(_)) if request.token.is_some() => patiently(|| self.post("tasks", request)).await,
            answer => answer,
        }
    }

    pub async fn attached(&self, request: &Attached) -> Result<()> {
        self.post("attached", request).await
    }

    pub async fn stop(&self, request: &Stop) -> Result<Selection> {
        self.post("stop", request).await
    }

    /// Waits for an agent that is restarting.
    pub async fn stop_task(&self, id: &TaskId) -> Result<()> {
        let request = Stop::of(id);
        patiently(|| self.stop(&request)).await.map(drop)
    }

    pub async fn drain(&self, request: &Drain) -> Result<HostStatus> {
        self.post("drain", request).await
    }

    pub async fn drain_plan(&self) -> Result<DrainPlan> {
        json(self.get("drain", ()).await?).await
    }

    pub async fn shut_down(&self, budget: Duration) -> Result<HostStatus> {
        self.post("shutdown", &Shutdown { budget }).await
    }

    pub async fn cancel_shutdown(&self) -> Result<bool> {
        json(self.send(Method::DELETE, "shutdown", Vec::new()).await?).await.map(|Resumed { resumed }| resumed)
    }

    pub async fn restart(&self, request: &Restart) -> Result<Selection> {
        self.post("restart", request).await
    }

    pub async fn resolve(&self, target: String) -> Result<Selection> {
        json(self.get("resolve", Target { target }).await?).await
    }

    pub async fn why(&self, target: Option<String>) -> Result<Vec<Explanation>> {
        json(self.get("why", WhyQuery { target }).await?).await
    }

    pub async fn describe(&self, target: String) -> Result<Description> {
        json(self.get("describe", Target { target }).await?).await
    }

    pub async fn usage(&self) -> Result<Vec<TaskUsage>> {
        json(self.get("usage", ()).await?).await
    }

    /// A follower goes on from its last event after a restart of the agent.
    pub async fn events(&self, query: EventQuery) -> Result<Items<Event>> {
        let events = json_lines::<Event>(self.get("events", &query).await?);
        let events = stream::try_unfold((self.clone(), query, events), async |(client, mut query, mut events)| {
            loop {
                match events.try_next().await {
                    Ok(Some(event)) => {
                        query.after = Some(event.cursor);
                        return Ok(Some((event, (client, query, events))));
                    }
                    Ok(None) | Err(ClientError::Lost(_)) if query.follow => {
                        events = json_lines(patiently(|| client.get("events", &query)).await?);
                    }
                    ended => return ended.map(|_| None),
                }
            }
        });
        Ok(events.boxed())
    }

    pub async fn exec(&self, request: &Exec) -> Result<Channel> {
        let upgrade = Request::builder()
            .method(Method::POST)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, exec::PROTOCOL);
        let answer = self.exchange(upgrade, "exec", serde_json::to_vec(request)?).await?;
        hyper::upgrade::on(answer).await.map(exec::channel).map_err(lost)
    }

    /// Says whether there was a drain to end.
    pub async fn resume(&self) -> Result<bool> {
        self.post("resume", &()).await.map(|Resumed { resumed }| resumed)
    }

    /// With `ensure`, it is started unless it is present.
    pub async fn driver(&self, name: &Name, ensure: bool) -> Result<Presence> {
        let method = if ensure { Method::POST } else { Method::GET };
        json(self.send(method, &format!("drivers/{name}"), Vec::new()).await?)
            .await
            .map(|DriverState { state, .. }| state)
    }

    pub async fn volumes(&self) -> Result<Vec<VolumeStatus>> {
        json(self.get("volumes", ()).await?).await
    }

    pub async fn act_on_volume(&self, name: &Name, action: &VolumeAction) -> Result<Option<VolumeStatus>> {
        self.post(&format!("volumes/{name}"), action).await
    }

    /// The present snapshot and each later one. It ends only with an error.
    pub fn watch(&self, task: Option<TaskId>) -> Items<Snapshot> {
        let connections = stream::repeat((self.clone(), task)).then(async |(client, task)| {
            let query = WatchQuery { task };
            let snapshots = json_lines(patiently(|| client.get("watch", &query)).await?);
            Ok::<_, ClientError>(
                snapshots.take_while(|item| std::future::ready(!matches!(item, Err(ClientError::Lost(_))))),
            )
        });
        connections.try_flatten().boxed()
    }

    /// After a restart of the agent it goes on where it was.
    pub async fn logs(&self, query: LogQuery) -> Result<Items<LogLine>> {
        // What a tail has left out is not for a later reading either.
        let since = query.since.max(query.tail.map(|_| Timestamp(SystemTime::now())));
        let lines = json_lines(self.get("logs", &query).await?);
        let query = LogQuery { tail: None, since, ..query };
        let reader = LogReader { client: self.clone(), query, lines, position: Position::default() };
        Ok(stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|line| (line, reader)))).boxed())
    }

    /// A trace is of one life of the agent, and ends with it.
    pub async fn trace(&self, follow: bool) -> Result<Items<TraceEntry>> {
        Ok(json_lines(self.get("trace", TraceQuery { follow }).await?))
    }

    async fn get(&self, route: &str, query: impl Serialize) -> Result<Incoming> {
        let query = serde_urlencoded::to_string(query).map_err(lost)?;
        self.send(Method::GET, &format!("{route}?{query}"), Vec::new()).await
    }

    async fn post<T: DeserializeOwned>(&self, route: &str, request: &impl Serialize) -> Result<T> {
        json(self.send(Method::POST, route, serde_json::to_vec(request)?).await?).await
    }

    async fn send(&self, method: Method, route: &str, body: Vec<u8>) -> Result<Incoming> {
        self.exchange(Request::builder().method(method), route, body).await.map(Response::into_body)
    }

    async fn exchange(&self, request: Builder, route: &str, body: Vec<u8>) -> Result<Response<Incoming>> {
        let socket = self.0.connect().await.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => ClientError::Forbidden(self.0.path().to_owned()),
            _ => ClientError::NoAgent(self.0.path().to_owned()),
        })?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.map_err(lost)?;
        tokio::spawn(connection.with_upgrades());
        let request = request.uri(format!("{PREFIX}/{route}")).header(header::HOST, "longshore");
        let answer = sender.send_request(request.body(Full::new(Bytes::from(body))).map_err(lost)?);
        let answer = timeout(ANSWER_TIMEOUT, answer).await.map_err(|_| lost("it does not answer"))?.map_err(lost)?;
        if answer.status().is_success() || answer.status().is_informational() {
            Ok(answer)
        } else {
            Err(ClientError::Refused(json(answer.into_body()).await?))
        }
    }
}

struct LogReader {
    client: Client,
    query: LogQuery,
    lines: Items<LogLine>,
    position: Position,
}

impl LogReader {
    async fn next(&mut self) -> Result<Option<LogLine>> {
        loop {
            match self.lines.try_next().await {
                Ok(Some(line)) if !self.position.advance(&line) => {}
                Err(ClientError::Lost(_)) if self.query.follow => {
                    self.lines = json_lines(patiently(|| self.client.get("logs", &self.query)).await?);
                    self.position.rewind();
                }
                other => return other,
            }
        }
    }
}

/// Repeats a call to an agent that was there a moment ago, until it is back.
async fn patiently<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match call().await {
            Err(ClientError::NoAgent(_) | ClientError::Lost(_)) if Instant::now() < deadline => sleep(RETRY).await,
            Err(ClientError::NoAgent(_)) => return Err(lost("it has stopped")),
            answer => return answer,
        }
    }
}

async fn json<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    Ok(serde_json::from_slice(&body.collect().await.map_err(lost)?.to_bytes())?)
}

fn json_lines<T: DeserializeOwned + Send + 'static>(body: Incoming) -> Items<T> {
    let bytes = StreamReader::new(TryStreamExt::map_err(body.into_data_stream(), io::Error::other));
    FramedRead::new(bytes, LinesCodec::new()).map(|line| Ok(serde_json::from_str(&line.map_err(lost)?)?)).boxed()
}
