//! The ECS agent's introspection routes. They tell of every task, so containers do not get them unasked.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ecs::{desired_status, instance_arn, last_part, without_nulls};
use super::task_endpoint::MetadataSource;
use super::task_endpoint::metadata::{containers, known_status};
use crate::model::RunView;

/// Readers take the agent's abilities from this. It is the first that had metadata v4.
const LIKE_VERSION: &str = "1.39.0";
const SHORT_ID: usize = 12;

#[derive(Deserialize)]
struct Which {
    taskarn: Option<String>,
    dockerid: Option<String>,
}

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
        "Version": format!("Amazon ECS Agent - v{LIKE_VERSION} (Longshore {})", host.version),
    }))
}

async fn tasks(
    State(source): State<MetadataSource>,
    Query(which): Query<Which>,
) -> Result<Json<Value>, (StatusCode, Json<&'static str>)> {
    let runs =
        source.engine.runs(None).await.or(Err((StatusCode::SERVICE_UNAVAILABLE, Json("the agent is stopping"))))?;
    let found = match which {
        Which { taskarn: Some(_), dockerid: Some(_) } => {
            return Err((StatusCode::BAD_REQUEST, Json("give taskarn or dockerid")));
        }
        Which { taskarn: Some(arn), .. } => runs.iter().find(|run| run.assignment.run.long() == last_part(&arn)),
        Which { dockerid: Some(id), .. } => runs.iter().filter(|_| id.len() >= SHORT_ID).find(|run| {
            run.status.containers.iter().flat_map(|it| &it.runtime_id).any(|own| own.as_str().starts_with(&id))
        }),
        Which { .. } => {
            let mut all = Vec::new();
            for some in runs.chunks(16) {
                all.extend(futures::future::join_all(some.iter().map(|run| task(&source, run))).await);
            }
            return Ok(Json(json!({"Tasks": all})));
        }
    };
    Ok(Json(task(&source, found.ok_or((StatusCode::NOT_FOUND, Json("there is no such task")))?).await))
}

async fn task(source: &MetadataSource, run: &RunView) -> Value {
    const FIELDS: [&str; 11] = [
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
    let brief = |mut whole: Value| FIELDS.into_iter().map(|field| (field, whole[field].take())).collect::<Value>();
    without_nulls(json!({
        "Arn": source.cluster.task(&run.assignment.run),
        "DesiredStatus": desired_status(&run.status),
        "KnownStatus": known_status(run),
        "Family": run.assignment.task.family,
        "Version": run.assignment.task.revision.to_string(),
        "Containers": containers(source, run).await.into_iter().map(brief).collect::<Vec<_>>(),
    }))
}
