//! Asks every host of the fleet, and joins the answers. The leader keeps no tasks, logs or events of the hosts.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use reqwest::{Method, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::host_calls::HostCall;
use super::running::Running;
use crate::adapters::fleet::{CallError, Peers};
use crate::model::api_v1::{ApiError, PREFIX, TasksQuery};
use crate::model::fleet::{Command, HostRow, Liveness, Overview};
use crate::model::{Capacity, HostStatus, RequestError, SystemStatus, TaskStatus};
use crate::spec::{Cpu, Memory, Resources};

const CALLS_AT_ONCE: usize = 64;
const HOST_TIMEOUT: Duration = Duration::from_secs(3);

/// The hosts of the fleet as of one moment, as a manager reaches them.
pub struct Gather {
    pub running: Arc<Running>,
    pub overview: Overview,
}

impl Gather {
    pub async fn new(running: Arc<Running>) -> Result<Gather, ApiError> {
        Ok(Gather { overview: running.command(Command::Overview, None).await?, running })
    }

    /// Sends a `GET` to each host that is up, and reads its answer with `read`.
    async fn ask<T, F>(
        &self,
        route: &str,
        query: impl Serialize,
        read: impl Fn(Response) -> F + Copy,
    ) -> Vec<(HostRow, Result<T, CallError>)>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let path = format!("{PREFIX}/{route}?{}", serde_urlencoded::to_string(query).unwrap_or_default());
        let mut calls = Vec::new();
        for host in self.overview.hosts.iter().filter(|host| host.liveness == Liveness::Up).cloned() {
            let request = self.running.peers.to_host(host.address, Method::GET, &path);
            calls.push(async move {
                let answer = timeout(HOST_TIMEOUT, async { read(Peers::send(request?).await?).await }).await;
                (host, answer.unwrap_or_else(|_| Err(CallError::Lost("it does not answer".to_owned()))))
            });
        }
        let answers: Vec<_> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
        let silent =
            answers.iter().filter(|(_, answer)| matches!(answer, Err(CallError::NoLeader(_) | CallError::Lost(_))));
        *self.running.silent.lock().unwrap_or_else(PoisonError::into_inner) =
            silent.map(|(host, _)| host.id.clone()).collect();
        answers
    }

    pub async fn call<T: DeserializeOwned>(&self, host: &HostRow, call: &HostCall) -> Result<T, RequestError> {
        let answer = async {
            let request = self.running.peers.to_host(host.address, Method::POST, "/fleet/v1/call")?;
            Peers::json(Peers::send(request.body(json!(call).to_string()).timeout(call.timeout())).await?).await
        };
        answer.await.map_err(|why| RequestError::Unreachable(format!("host {} does not answer: {why}", host.name)))?
    }

    /// Calls each host that is up, and gives the answers of those that have succeeded.
    pub async fn call_all<T: DeserializeOwned>(&self, call: &HostCall) -> Vec<(HostRow, T)> {
        let mut calls = Vec::new();
        for host in self.overview.hosts.iter().filter(|host| host.liveness == Liveness::Up) {
            calls.push(async move { Some((host.clone(), self.call(host, call).await.ok()?)) });
        }
        stream::iter(calls).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    /// The answers of the hosts that have given one. A host that does not know a target gives none.
    pub async fn json<T: DeserializeOwned>(&self, route: &str, query: impl Serialize) -> Vec<(HostRow, T)> {
        self.ask(route, query, Peers::json)
            .await
            .into_iter()
            .filter_map(|(host, answer)| Some((host, answer.ok()?)))
            .collect()
    }

    /// The answers for a route that streams lines. It is an error if every host refuses.
    pub async fn lines<T>(
        &self,
        route: &str,
        query: impl Serialize,
    ) -> Result<Vec<(HostRow, BoxStream<'static, T>)>, ApiError>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (mut streams, mut refusal) = (Vec::new(), None);
        for (host, answer) in self.ask(route, query, |response| std::future::ready(Ok(response))).await {
            match answer {
                Ok(response) => streams.push((host, parse_lines(response))),
                Err(CallError::Refused(error)) => refusal = Some(error),
                Err(_) => {}
            }
        }
        refusal.filter(|_| streams.is_empty()).map_or(Ok(streams), Err)
    }

    pub async fn tasks(&self, query: TasksQuery) -> Vec<TaskStatus> {
        let mut all = Vec::new();
        for (host, tasks) in self.json::<Vec<TaskStatus>>("tasks", query).await {
            all.extend(tasks.into_iter().map(|task| TaskStatus { host: Some(host.name.clone()), ..task }));
        }
        all.sort_by(|one, other| (one.kind, &one.name).cmp(&(other.kind, &other.name)));
        all
    }

    /// The fleet in the form of one large host.
    pub fn status(&self) -> HostStatus {
        let (mut all, mut reserved) = (Resources::default(), Resources::default());
        for host in self.overview.hosts.iter().filter(|host| host.liveness != Liveness::Lost) {
            let Capacity { cpu, memory, gpus } =
                host.capacity.unwrap_or(Capacity { cpu: Cpu(0), memory: Memory(0), gpus: 0 });
            all.add(&Resources { cpu, memory, gpus, ..Resources::default() });
            reserved.add(&Resources { ports: Default::default(), interfaces: Default::default(), ..host.reserved });
        }
        HostStatus {
            host_id: self.overview.leader.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            docker_error: None,
            store_error: self.overview.frozen.clone(),
            durable: true,
            capacity: Capacity { cpu: all.cpu, memory: all.memory, gpus: all.gpus },
            reserved,
            capabilities: Vec::new(),
            ignored_limits: Vec::new(),
            stacks_dir: None,
            drain: None,
            workloads: self.overview.workloads.clone(),
            volumes: Vec::new(),
            system: SystemStatus::default(),
        }
    }
}

/// The stream ends if the host goes away.
fn parse_lines<T: DeserializeOwned + Send + 'static>(response: Response) -> BoxStream<'static, T> {
    let bytes = TryStreamExt::map_err(reqwest::Body::from(response).into_data_stream(), std::io::Error::other);
    let lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new());
    lines.scan((), |(), line| std::future::ready(line.ok().and_then(|line| serde_json::from_str(&line).ok()))).boxed()
}
