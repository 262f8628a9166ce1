//! An agent's routers on a simulated host, and the pieces of definitions that the tests apply to it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::{Value, json};
use tokio::time::timeout;
use tower::ServiceExt;

use super::fake_docker::FakeDocker;
use crate::archive::{Archive, ArchivingRuntime};
use crate::engine::{EngineHandle, Options};
use crate::input;
use crate::model::State;
use crate::ports::Ports;
use crate::server::task_endpoint::MetadataSource;
use crate::server::v1::Api;
use crate::server::{introspection, v1};
use crate::sim::log_files::SimLogFiles;
use crate::sim::testing::{Program, TestHost};
use crate::spec::{Cluster, Config};
use crate::telemetry::trace::TraceBuffer;

/// Longer than any fault that a test waits out. It is simulated time, so it costs nothing.
pub const LONG: Duration = Duration::from_secs(600);

pub struct Agent {
    pub host: TestHost,
    pub docker: Arc<FakeDocker>,
    pub cluster: Cluster,
    pub certificates: v1::Certificates,
    runtime: Arc<ArchivingRuntime>,
    ring: Arc<TraceBuffer>,
    /// Holds the stack file.
    dir: tempfile::TempDir,
}

impl Agent {
    pub async fn start() -> Agent {
        let host = TestHost::start().await;
        let dir = tempfile::tempdir().unwrap();
        let archive = Archive::new(Arc::new(SimLogFiles::default()), host.ports.clock.clone(), &Config::default());
        let runtime = ArchivingRuntime::wrap(host.ports.runtime.clone(), archive);
        let (cluster, certificates) = Default::default();
        Agent { host, docker: Arc::default(), cluster, certificates, runtime, ring: Arc::default(), dir }
    }

    /// Starts an agent whose host runs the system daemons.
    pub async fn with_ingress() -> Agent {
        let mut agent = Agent::start().await;
        agent.host.turn_on_ingress().await;
        agent
    }

    /// Starts an agent whose engine records its messages for `GET /trace`.
    pub async fn traced() -> Agent {
        let mut agent = Agent::start().await;
        agent.restart_engine(Ports { tracer: agent.ring.clone(), ..agent.host.ports.clone() }).await;
        agent
    }

    /// Starts an agent that keeps the output of the containers that it removes.
    pub async fn archiving(files: &SimLogFiles, config: &Config) -> Agent {
        let mut agent = Agent::start().await;
        let archive = Archive::new(Arc::new(files.clone()), agent.host.ports.clock.clone(), config);
        tokio::spawn(archive.clone().sweep_forever());
        agent.runtime = ArchivingRuntime::wrap(agent.host.ports.runtime.clone(), archive);
        agent.restart_engine(Ports { runtime: agent.runtime.clone(), ..agent.host.ports.clone() }).await;
        agent
    }

    pub async fn restart_engine(&mut self, ports: Ports) {
        let host_id = self.host.engine.snapshot().host.host_id.clone();
        self.host.engine.kill();
        self.host.engine = EngineHandle::start(ports, host_id, Options::of(&Config::default())).await.unwrap().0;
    }

    /// Starts an agent, applies a stack, and waits until it is ready.
    pub async fn with_stack(stack: Value) -> Agent {
        let agent = Agent::start().await;
        agent.deploy(stack).await;
        agent
    }

    pub fn metadata_source(&self) -> MetadataSource {
        MetadataSource {
            engine: self.host.engine.clone(),
            containers: self.docker.clone(),
            cluster: self.cluster.clone(),
            store: self.host.ports.store.clone(),
            orders: tokio::sync::watch::channel(Arc::default()).1,
        }
    }

    /// The routes that the agent serves on its socket.
    pub fn socket_routes(&self) -> Router {
        let api = Api {
            engine: self.host.engine.clone(),
            runtime: self.runtime.clone(),
            exec: self.docker.clone(),
            containers: self.docker.clone(),
            docker_address: "unix:///docker.sock".into(),
            ring: self.ring.clone(),
            certificates: self.certificates.clone(),
            shutdown_budget: Config::default().shutdown_budget(),
        };
        v1::routes(api).merge(introspection::routes(self.metadata_source()))
    }

    /// Sends a request to the socket. A `route` that does not begin with a slash is under `/api/v1`.
    pub async fn send(&self, method: &str, route: &str, body: impl Into<Body>) -> Reply {
        call(self.socket_routes(), request(method, route, body.into())).await
    }

    pub async fn get(&self, route: &str) -> Reply {
        self.send("GET", route, ()).await
    }

    pub async fn post(&self, route: &str, body: Value) -> Reply {
        self.send("POST", route, body.to_string()).await
    }

    /// Opens a route that streams lines of JSON.
    pub async fn follow(&self, route: &str) -> Follower {
        let response = self.socket_routes().oneshot(request("GET", route, Body::empty())).await.unwrap();
        assert_eq!(response.headers()["content-type"], "application/x-ndjson");
        let chunks = response.into_body().into_data_stream();
        Follower(chunks.map(|line| serde_json::from_slice(&line.unwrap()).unwrap()).boxed())
    }

    /// Parses the content of a stack file as `apply` does, and sends it with more fields for the request. The stack's
    /// default name is `test`.
    pub async fn apply(&self, stack: Value, fields: Value) -> Reply {
        let file = self.dir.path().join("stack.json");
        std::fs::write(&file, json!({"name": "test"}).with(stack).to_string()).unwrap();
        let stack = input::stack(&file).unwrap().value;
        self.post("apply", json!({"stacks": [stack]}).with(fields)).await
    }

    /// Applies a stack, and waits until the host is ready and every rollout has ended.
    pub async fn deploy(&self, stack: Value) {
        self.apply(stack, json!({})).await.ok();
        self.settle().await;
    }

    /// Waits until the host is ready, every rollout has ended, and no task is still stopping.
    pub async fn settle(&self) {
        self.host.wait_until_ready().await;
        self.host
            .wait_until(|snapshot| {
                snapshot.host.workloads.iter().all(|workload| !workload.rolling_out && !workload.settling)
                    && snapshot.tasks.iter().all(|task| task.state != State::Stopping)
            })
            .await;
    }

    /// Runs a one-off task, and gives its id.
    pub async fn run(&self, family: &str, task: Value) -> String {
        text(&self.post("tasks", run_request(family, task)).await.ok()["id"])
    }

    /// The rows of `GET /tasks?all=true` that have this name.
    pub async fn rows(&self, name: &str) -> Vec<Value> {
        let mut rows = items(self.get("tasks?all=true").await.ok());
        rows.retain(|row| row["name"] == name);
        rows
    }

    /// Waits until a task with this name is in `state`, and gives its row.
    pub async fn wait_for(&self, name: &str, state: State) -> Value {
        self.host
            .wait_until(|snapshot| snapshot.tasks.iter().any(|task| task.name.as_str() == name && task.state == state))
            .await;
        self.rows(name).await.into_iter().find(|row| row["state"] == state.to_string()).unwrap()
    }

    /// The kinds of a target's events, oldest first, without those that are not among `kinds`.
    pub async fn events(&self, target: &str, kinds: &[&str]) -> Vec<String> {
        let mut events = column(&self.get(&format!("events?target={target}")).await.lines(), "event");
        events.retain(|event| kinds.contains(&event.as_str()));
        events
    }
}

pub fn request(method: &str, route: &str, body: Body) -> Request {
    let path = if route.starts_with('/') { route.to_owned() } else { format!("/api/v1/{route}") };
    Request::builder().method(method).uri(path).body(body).unwrap()
}

/// Calls a router, and reads the whole response.
pub async fn call(routes: Router, request: Request) -> Reply {
    let exchange = async {
        let (head, body) = routes.oneshot(request).await.unwrap().into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text: String::from_utf8(body.into()).unwrap() }
    };
    timeout(LONG, exchange).await.expect("the response ends")
}

/// A whole response.
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    /// Checks that the status is 200, and gives the JSON body.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// Checks that the status is 200, and gives the JSON of each line.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{}", self.text);
        self.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that this is an error of the native API whose message contains `words`, and gives its body.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str, words: &str) -> Value {
        let body: Value = serde_json::from_str(&self.text).unwrap();
        assert!(
            self.status == status && body["code"] == code && text(&body["message"]).contains(words),
            "{} {body}",
            self.status
        );
        body
    }

    /// Checks that this is an error of the ECS API whose message contains `words`. `kind` has no suffix `Exception`.
    #[track_caller]
    pub fn throws(&self, status: u16, kind: &str, words: &str) {
        let body: Value = serde_json::from_str(&self.text).unwrap();
        let is_of_kind = body["__type"] == format!("{kind}Exception");
        assert!(
            self.status == status && is_of_kind && text(&body["message"]).contains(words),
            "{} {body}",
            self.status
        );
    }
}

/// A response that is read line by line.
pub struct Follower(BoxStream<'static, Value>);

impl Follower {
    /// Gives the next line, or `None` if the response has ended. Panics if nothing comes.
    pub async fn next(&mut self) -> Option<Value> {
        timeout(LONG, self.0.next()).await.expect("a line or the end of the response")
    }

    /// Skips lines up to the first that meets `condition`, and gives that one.
    pub async fn find(&mut self, condition: impl Fn(&Value) -> bool) -> Value {
        loop {
            let line = self.next().await.expect("the response goes on");
            if condition(&line) {
                return line;
            }
        }
    }

    /// Says whether the response stays open for a minute without a line.
    pub async fn is_quiet(&mut self) -> bool {
        timeout(Duration::from_secs(60), self.0.next()).await.is_err()
    }
}

pub trait With {
    /// Gives the same object with more fields.
    fn with(self, more: Value) -> Value;
}

impl With for Value {
    fn with(mut self, more: Value) -> Value {
        self.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self
    }
}

/// Gives the string, or an empty one for any other value.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

#[track_caller]
pub fn items(array: Value) -> Vec<Value> {
    serde_json::from_value(array).unwrap()
}

/// Gives one string field of each row.
pub fn column(rows: &[Value], field: &str) -> Vec<String> {
    rows.iter().map(|row| text(&row[field])).collect()
}

/// A container that runs until it is stopped.
pub fn container(name: &str) -> Value {
    json!({"name": name, "image": "app:1"})
}

/// A container named `main` that behaves as `program` says.
pub fn running(program: Program) -> Value {
    container("main").with(json!({"environment": [{"name": "PROGRAM", "value": json!(program).to_string()}]}))
}

pub fn task(containers: impl IntoIterator<Item = Value>) -> Value {
    json!({"containerDefinitions": containers.into_iter().collect::<Value>()})
}

/// A daemon, a service or a job with one container.
pub fn workload(container: Value) -> Value {
    json!({"task": task([container])})
}

/// A daemon or a service that runs until it is stopped.
pub fn idle() -> Value {
    workload(container("main"))
}

/// A daemon `logs` and a service `web`.
pub fn small_stack() -> Value {
    json!({"daemons": {"logs": idle()}, "services": {"web": idle()}})
}

/// Parses a task definition as `run` does, and makes the body of `POST /tasks`.
pub fn run_request(family: &str, task: Value) -> Value {
    json!({"task": input::task_from(&task.with(json!({"family": family}))).unwrap().value})
}
