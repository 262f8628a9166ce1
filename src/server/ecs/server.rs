//! The API's single route, which verifies a request's signature and has its operation carried out.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::backend::Backend;
use super::error::{Error, ErrorKind, Result};
use super::request::RawRequest;
use super::{Ecs, auth, operations, other_services, without_nulls};

use crate::model::hide_values;

use crate::server::v1;
use crate::spec::Config;

const TARGET_PREFIX: &str = "AmazonEC2ContainerServiceV20141113.";
/// The limit is small because a body is read before its sender is authenticated. ECS allows a task definition 64 KiB.
const MAX_BODY_BYTES: usize = 1 << 20;

struct Server {
    keys: auth::Keys,
    /// Gives the backend for one operation, because the host can become a manager at any time.
    backend: Box<dyn Fn() -> Arc<dyn Backend> + Send + Sync>,
    /// Operations run one at a time, because many read some state and then write it.
    ecs: Mutex<Ecs>,
}

/// The router of the ECS API. If the configuration has no keys, it refuses every request.
pub fn routes(backend: impl Fn() -> Arc<dyn Backend> + Send + Sync + 'static, config: &Config) -> Router {
    let (cluster, volume_driver) = (config.ecs.cluster.clone(), config.ecs.volume_driver.clone());
    let ecs = Mutex::new(Ecs { backend: backend(), cluster, ingress: config.ingress.clone(), volume_driver });
    let server = Server { keys: config.ecs.all_keys(), backend: Box::new(backend), ecs };
    Router::new().fallback(respond).with_state(Arc::new(server))
}

async fn respond(State(server): State<Arc<Server>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let body = v1::read_body(body, MAX_BODY_BYTES).await.map_err(|error| ErrorKind::Client.because(error.message));
    if let Some(service) = auth::signed_service(&request).filter(|service| *service != "ecs") {
        return other_services::refuse(service, &request);
    }
    // The operation runs in its own task, so that a client that disconnects cannot leave it half done.
    let result = tokio::spawn(async move { server.serve(&request, &body?).await }).await;
    let (status, body) = match result.unwrap_or_else(|_| Err(ErrorKind::Server.because("the operation has met a bug")))
    {
        Ok(body) => (StatusCode::OK, without_nulls(body)),
        Err(Error { kind, message }) => {
            (kind.status(), json!({"__type": format!("{kind}Exception"), "message": message}))
        }
    };
    let id = [("x-amzn-requestid", format!("{:032x}", fastrand::u128(..)))];
    (status, [(header::CONTENT_TYPE, "application/x-amz-json-1.1")], id, body.to_string()).into_response()
}

impl Server {
    async fn serve(&self, request: &Parts, body: &[u8]) -> Result<Value> {
        if self.keys.is_empty() {
            return Err(ErrorKind::UnrecognizedClient.because("there are no keys under [ecs]"));
        }
        let key = auth::verify(&self.keys, SystemTime::now(), request, body)?;
        let target = request.headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
        let operation = target.strip_prefix(TARGET_PREFIX).unwrap_or(target);
        if key.is_read_only && !operations::only_reads(operation) {
            return Err(ErrorKind::AccessDenied.because(format!("this key is read-only, and may not call {operation}")));
        }
        let mut ecs = self.ecs.lock().await;
        ecs.backend = (self.backend)();
        let mut response = operations::call(&ecs, RawRequest::new(operation, body, &ecs.cluster)?).await?;
        if key.is_read_only {
            hide_values(&mut response);
        }
        Ok(response)
    }
}
