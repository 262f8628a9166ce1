//! The API's one route: it verifies a request, and hands it to its operation.

use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde_json::json;
use tokio::sync::Mutex;

use super::call::Call;
use super::error::{Error, Fault, Result};
use super::{Ecs, auth, without_nulls};
use crate::engine::EngineHandle;
use crate::ports::store::Store;
use crate::server::v1;
use crate::spec::EcsConfig;

const TARGET_PREFIX: &str = "AmazonEC2ContainerServiceV20141113.";
/// It is read before anything is known of its sender. ECS allows a task definition 64 KiB.
const BODY_MAX: usize = 1 << 20;

struct Server {
    keys: Option<Credentials>,
    /// An operation reads and then writes, so they take turns.
    ecs: Mutex<Ecs>,
}

pub fn routes(engine: EngineHandle, store: Arc<dyn Store>, config: &EcsConfig) -> Router {
    let cluster = config.cluster.clone();
    let keys = config.access_key_id.as_ref().zip(config.secret_access_key.as_ref());
    let keys = keys.map(|(id, secret)| Credentials::new(id, secret, None, None, "config"));
    Router::new()
        .fallback(answer)
        .with_state(Arc::new(Server { keys, ecs: Mutex::new(Ecs { engine, cluster, store }) }))
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> impl IntoResponse {
    // On a task of its own, an operation is not left half done by a client that hangs up.
    let served = tokio::spawn(serve(server, request)).await;
    let (status, body) = match served.unwrap_or_else(|_| Err(Fault::Server.because("the operation has met a bug"))) {
        Ok(body) => (StatusCode::OK, without_nulls(body)),
        Err(Error { fault, message }) => {
            (fault.status(), json!({"__type": format!("{fault}Exception"), "message": message}))
        }
    };
    let id = [("x-amzn-requestid", format!("{:032x}", fastrand::u128(..)))];
    (status, [(header::CONTENT_TYPE, "application/x-amz-json-1.1")], id, body.to_string())
}

async fn serve(server: Arc<Server>, request: Request) -> Result {
    let (request, body) = request.into_parts();
    let body = v1::read_body(body, BODY_MAX).await.map_err(|error| Fault::Client.because(error.message))?;
    let keys =
        server.keys.as_ref().ok_or_else(|| Fault::UnrecognizedClient.because("there are no keys under [ecs]"))?;
    auth::verify(keys, SystemTime::now(), &request, &body)?;
    let target = request.headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
    let (operation, ecs) = (target.strip_prefix(TARGET_PREFIX).unwrap_or(target), server.ecs.lock().await);
    let call = Call::new(operation, &body, &ecs.cluster)?;
    match operation {
        "RegisterTaskDefinition" => ecs.register(call.whole()).await,
        "DescribeTaskDefinition" => ecs.describe_definition(call.read()?).await,
        "ListTaskDefinitions" => ecs.list_definitions(call.read()?).await,
        "DeregisterTaskDefinition" => ecs.deregister(call.read()?).await,
        "RunTask" => ecs.run_task(call.read()?).await,
        "StopTask" => ecs.stop_task(call.read()?).await,
        "DescribeTasks" => ecs.describe_tasks(call.read()?).await,
        "ListTasks" => ecs.list_tasks(call.read()?).await,
        "CreateService" => ecs.create_service(call.read()?).await,
        "UpdateService" => ecs.update_service(call.read()?).await,
        "DeleteService" => ecs.delete_service(call.read()?).await,
        "DescribeServices" => ecs.describe_services(call.read()?).await,
        "ListServices" => ecs.list_services(call.read()?),
        "ListContainerInstances" => ecs.list_instances(call.read()?),
        "DescribeContainerInstances" => ecs.describe_instances(call.read()?),
        "UpdateContainerInstancesState" => ecs.update_instances(call.read()?).await,
        "ListClusters" => ecs.list_clusters(call.read()?),
        "DescribeClusters" => ecs.describe_clusters(call.read()?),
        _ => Err(Fault::UnknownOperation.because(format!("Longshore does not support the operation {operation}"))),
    }
}
