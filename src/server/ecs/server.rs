//! The API's single route, which verifies a request's signature and dispatches it to its operation.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde_json::json;
use tokio::sync::Mutex;

use super::error::{Error, ErrorKind, Result};
use super::request::RawRequest;
use super::{Ecs, auth, without_nulls};
use crate::engine::EngineHandle;
use crate::ports::store::Store;
use crate::server::v1;
use crate::spec::EcsConfig;

const TARGET_PREFIX: &str = "AmazonEC2ContainerServiceV20141113.";
/// The limit is small because a body is read before its sender is authenticated. ECS allows a task definition 64 KiB.
const MAX_BODY_BYTES: usize = 1 << 20;

struct Server {
    keys: Option<auth::Keys>,
    /// Operations run one at a time, because many read some state and then write it.
    ecs: Mutex<Ecs>,
}

/// The router of the ECS API. If the configuration has no keys, it refuses every request.
pub fn routes(engine: EngineHandle, store: Arc<dyn Store>, config: &EcsConfig) -> Router {
    let cluster = config.cluster.clone();
    let keys = config.access_key_id.as_ref().zip(config.secret_access_key.as_ref());
    let keys = keys.map(|(id, secret)| auth::Keys { id: id.clone(), secret: secret.clone() });
    Router::new()
        .fallback(respond)
        .with_state(Arc::new(Server { keys, ecs: Mutex::new(Ecs { engine, cluster, store }) }))
}

async fn respond(State(server): State<Arc<Server>>, request: Request) -> impl IntoResponse {
    // The operation runs in its own task, so that a client that disconnects cannot leave it half done.
    let result = tokio::spawn(dispatch(server, request)).await;
    let (status, body) = match result.unwrap_or_else(|_| Err(ErrorKind::Server.because("the operation has met a bug")))
    {
        Ok(body) => (StatusCode::OK, without_nulls(body)),
        Err(Error { kind, message }) => {
            (kind.status(), json!({"__type": format!("{kind}Exception"), "message": message}))
        }
    };
    let id = [("x-amzn-requestid", format!("{:032x}", fastrand::u128(..)))];
    (status, [(header::CONTENT_TYPE, "application/x-amz-json-1.1")], id, body.to_string())
}

async fn dispatch(server: Arc<Server>, request: Request) -> Result {
    let (request, body) = request.into_parts();
    let body = v1::read_body(body, MAX_BODY_BYTES).await.map_err(|error| ErrorKind::Client.because(error.message))?;
    let keys =
        server.keys.as_ref().ok_or_else(|| ErrorKind::UnrecognizedClient.because("there are no keys under [ecs]"))?;
    auth::verify(keys, SystemTime::now(), &request, &body)?;
    let target = request.headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
    let operation = target.strip_prefix(TARGET_PREFIX).unwrap_or(target);
    let ecs = server.ecs.lock().await;
    let raw = RawRequest::new(operation, &body, &ecs.cluster)?;
    match operation {
        "RegisterTaskDefinition" => ecs.register_definition(raw.into_fields()).await,
        "DescribeTaskDefinition" => ecs.describe_definition(raw.parse()?).await,
        "ListTaskDefinitions" => ecs.list_definitions(raw.parse()?).await,
        "DeregisterTaskDefinition" => ecs.deregister_definition(raw.parse()?).await,
        "RunTask" => ecs.run_task(raw.parse()?).await,
        "StopTask" => ecs.stop_task(raw.parse()?).await,
        "DescribeTasks" => ecs.describe_tasks(raw.parse()?).await,
        "ListTasks" => ecs.list_tasks(raw.parse()?).await,
        "CreateService" => ecs.create_service(raw.parse()?).await,
        "UpdateService" => ecs.update_service(raw.parse()?).await,
        "DeleteService" => ecs.delete_service(raw.parse()?).await,
        "DescribeServices" => ecs.describe_services(raw.parse()?).await,
        "ListServices" => ecs.list_services(raw.parse()?),
        "ListContainerInstances" => ecs.list_instances(raw.parse()?),
        "DescribeContainerInstances" => ecs.describe_instances(raw.parse()?),
        "UpdateContainerInstancesState" => ecs.update_instances(raw.parse()?).await,
        "ListClusters" => ecs.list_clusters(raw.parse()?),
        "DescribeClusters" => ecs.describe_clusters(raw.parse()?),
        _ => Err(ErrorKind::UnknownOperation.because(format!("Longshore does not support the operation {operation}"))),
    }
}
