//! The ECS agent's introspection routes.
//!
//! These routes describe every task on the host, so they are served on a TCP port only if the configuration asks for
//! it.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ecs::{desired_status, instance_arn, resource_id, without_nulls};
use super::task_endpoint::MetadataSource;
use super::task_endpoint::metadata::{containers, known_status};
use crate::model::RunView;

/// The version of the ECS agent that Longshore claims to be. Clients infer the agent's features from it, and this is
/// the first version that had task metadata v4.
const ECS_AGENT_VERSION: &str = "1.39.0";
/// The length of the shortest Docker id by which a task can be found.
const SHORT_ID_LENGTH: usize = 12;
/// How many tasks are described at once. Each container of a task costs one call to Docker.
const CONCURRENT_TASKS: usize = 16;
/// The fields of a container's task metadata that introspection shows.
const CONTAINER_FIELDS: [&str; 11] = [
    "DockerId",
    "DockerName",
    "Name",
    "Image",
    "ImageID",
    "CreatedAt",
    "StartedAt",
    "Ports",
    "Networks",
    "Volumes",
    "RestartCount",
];

#[derive(Deserialize)]
struct TasksQuery {
    taskarn: Option<String>,
    dockerid: Option<String>,
}

/// The routes `/`, `/v1/metadata` and `/v1/tasks`.
pub fn routes(source: MetadataSource) -> Router {
    let index = async || Json(json!({"AvailableCommands": ["/v1/metadata", "/v1/tasks"]}));
    Router::new()
        .route("/", get(index))
        .route("/v1/metadata", get(metadata))
        .route("/v1/tasks", get(tasks))
        .with_state(source)
}

async fn metadata(State(source): State<MetadataSource>) -> Json<Value> {
    let host = &source.engine.snapshot().host;
    Json(json!({
        "Cluster": source.cluster.name,
        "ContainerInstanceArn": instance_arn(&source.cluster, &host.host_id),
        "Version": format!("Amazon ECS Agent - v{ECS_AGENT_VERSION} (Longshore {})", host.version),
    }))
}

async fn tasks(
    State(source): State<MetadataSource>,
    Query(query): Query<TasksQuery>,
) -> Result<Json<Value>, (StatusCode, Json<&'static str>)> {
    let Ok(runs) = source.engine.runs(None).await else {
        return Err((StatusCode::SERVICE_UNAVAILABLE, Json("the agent is stopping")));
    };
    let found = match (query.taskarn, query.dockerid) {
        (Some(_), Some(_)) => return Err((StatusCode::BAD_REQUEST, Json("give taskarn or dockerid"))),
        (Some(arn), None) => runs.iter().find(|run| run.assignment.run.long() == resource_id(&arn)),
        (None, Some(id)) => runs.iter().find(|run| has_container(run, &id)),
        (None, None) => {
            let mut all = Vec::new();
            for chunk in runs.chunks(CONCURRENT_TASKS) {
                all.extend(futures::future::join_all(chunk.iter().map(|run| task(&source, run))).await);
            }
            return Ok(Json(json!({"Tasks": all})));
        }
    };
    match found {
        Some(run) => Ok(Json(task(&source, run).await)),
        None => Err((StatusCode::NOT_FOUND, Json("there is no such task"))),
    }
}

/// Says whether the Docker id of one of the run's containers begins with `prefix`.
fn has_container(run: &RunView, prefix: &str) -> bool {
    let mut ids = run.status.containers.iter().flat_map(|container| &container.runtime_id);
    prefix.len() >= SHORT_ID_LENGTH && ids.any(|id| id.as_str().starts_with(prefix))
}

async fn task(source: &MetadataSource, run: &RunView) -> Value {
    let summary = |mut metadata: Value| {
        CONTAINER_FIELDS.into_iter().map(|field| (field, metadata[field].take())).collect::<Value>()
    };
    without_nulls(json!({
        "Arn": source.cluster.task(&run.assignment.run),
        "DesiredStatus": desired_status(&run.status),
        "KnownStatus": known_status(run),
        "Family": run.assignment.task.family,
        "Version": run.assignment.revision().to_string(),
        "Containers": containers(source, run).await.into_iter().map(summary).collect::<Vec<_>>(),
    }))
}
