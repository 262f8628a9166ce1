//! The built-in driver behind a gRPC proxy, which fails the calls that a test names, or answers them itself.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Runtime;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::kit::*;

// The specification's numbers for what a controller can do, and then a node.
pub const CREATES: u8 = 1;
pub const ATTACHES: u8 = 2;
pub const SNAPSHOTS: u8 = 5;
pub const STAGES: u8 = 1;
pub const EXPANDS_ON_NODE: u8 = 3;

/// Before each message, gRPC has a flag and a length.
const PREFIX: usize = 5;

#[derive(Clone, Copy)]
pub enum Reply {
    Fail(Code),
    WorkAndFail(Code),
    Done,
    Capabilities(&'static [u8]),
}

#[derive(Default)]
struct Method {
    next: VecDeque<Reply>,
    always: Option<Reply>,
    requests: Vec<Bytes>,
}

type Methods = Arc<Mutex<BTreeMap<String, Method>>>;

pub struct Faulty {
    /// The daemon `disks`, which has been applied.
    pub daemon: Value,
    methods: Methods,
    _runtime: Runtime,
}

impl Faulty {
    pub fn start(host: &Host) -> Faulty {
        let driver = builtin("driver", &["csi-local", "--dir", "/shared", "--endpoint", "unix:///csi/real.sock"]);
        let daemon = json!({"task": host.sharing([driver.with(json!({"startTimeout": 120}))]), "csi": "both"});
        host.apply_detached(&json!({"daemons": {"disks": daemon}}));
        let real = eventually("the driver listens", || {
            Some(fs::read_dir(host.path("state/csi")).ok()?.next()?.ok()?.path().join("real.sock"))
                .filter(|it| it.exists())
        });
        let (runtime, methods) = (Runtime::new().unwrap(), Methods::default());
        let listener = runtime.block_on(async { UnixListener::bind(real.with_file_name("csi.sock")) }).unwrap();
        let known = methods.clone();
        let routes = axum::Router::new().fallback(move |request| answer(known, real, request));
        runtime.spawn(axum::serve(listener, routes).into_future());
        Faulty { daemon, methods, _runtime: runtime }
    }

    /// Sets the replies to the next calls of a method.
    pub fn on(&self, method: &str, replies: impl IntoIterator<Item = Reply>) {
        self.methods.lock().unwrap().entry(method.to_owned()).or_default().next.extend(replies);
    }

    pub fn always(&self, method: &str, reply: Reply) {
        self.methods.lock().unwrap().entry(method.to_owned()).or_default().always = Some(reply);
    }

    pub fn requests(&self, method: &str) -> Vec<Bytes> {
        self.methods.lock().unwrap().entry(method.to_owned()).or_default().requests.clone()
    }
}

async fn answer(methods: Methods, real: PathBuf, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let reply = {
        let mut methods = methods.lock().unwrap();
        let method = methods.entry(head.uri.path().rsplit('/').next().unwrap().to_owned()).or_default();
        method.requests.push(body.slice(PREFIX..));
        method.next.pop_front().or(method.always)
    };
    let passed_on = async {
        let connect = tower::service_fn(move |_| {
            let real = real.clone();
            async move { UnixStream::connect(real).await.map(TokioIo::new) }
        });
        let driver = tonic::transport::Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
        driver.oneshot(Request::from_parts(head, tonic::body::Body::new(Full::new(body)))).await.unwrap().map(Body::new)
    };
    let failure = |code| Status::new(code, "the test says so").into_http();
    match reply {
        None => passed_on.await,
        Some(Reply::Fail(code)) => failure(code),
        Some(Reply::WorkAndFail(code)) => {
            passed_on.await.collect().await.unwrap();
            failure(code)
        }
        Some(Reply::Done) => success(Vec::new()),
        // Each is a number in field 1 of field 1 of field 1.
        Some(Reply::Capabilities(all)) => success(all.iter().flat_map(|number| [10, 4, 10, 2, 8, *number]).collect()),
    }
}

fn success(message: Vec<u8>) -> Response {
    let framed = [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), &message].concat();
    let trailers = [("grpc-status".parse().unwrap(), 0.into())].into_iter().collect();
    let body = Full::new(Bytes::from(framed)).with_trailers(std::future::ready(Some(Ok(trailers))));
    Response::builder().header("content-type", "application/grpc").body(Body::new(body)).unwrap()
}

#[derive(Message)]
pub struct CreateVolume {
    #[prost(string, tag = 1)]
    pub name: String,
}

#[derive(Message)]
pub struct CreateSnapshot {
    #[prost(string, tag = 2)]
    pub name: String,
}
