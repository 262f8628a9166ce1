//! The endpoint at which a container reads its ECS task metadata and stats.
//!
//! The id in the URL is a container's only credential, and it gives access only to that container's own task.

pub(super) mod metadata;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

pub use self::metadata::MetadataSource;
use self::stats::StatsCache;
use super::ecs::without_nulls;
use super::listener;
use super::listener::Limits;
use crate::engine::EngineHandle;
use crate::model;
use crate::model::{RunId, RunView};
use crate::ports::runtime::MetadataEndpoint;

/// How long a request waits for the engine to learn that its container runs. Clients have short timeouts.
const START_TIMEOUT: Duration = Duration::from_secs(1);

struct Server {
    source: MetadataSource,
    endpoint: Arc<dyn MetadataEndpoint>,
    stats_cache: StatsCache,
}

#[derive(Deserialize)]
struct PathParams {
    id: String,
    route: Option<String>,
}

/// Serves `routes` from the moment that a container needs the endpoint. Never returns, even on a host that cannot serve
/// it.
pub async fn serve(engine: EngineHandle, endpoint: Arc<dyn MetadataEndpoint>, routes: Router) {
    let has_tasks = engine.snapshot().tasks.iter().any(|task| task.state != model::State::Stopped);
    match endpoint.listener(has_tasks).await {
        Some(socket) => listener::serve(socket, routes, Limits::TCP).await,
        None => std::future::pending().await,
    }
}

/// The routes of versions 3 and 4, which give the same documents.
pub fn routes(source: MetadataSource, endpoint: Arc<dyn MetadataEndpoint>) -> Router {
    Router::new()
        .route("/v3/{id}", get(respond))
        .route("/v3/{id}/{*route}", get(respond))
        .route("/v4/{id}", get(respond))
        .route("/v4/{id}/{*route}", get(respond))
        .with_state(Arc::new(Server { source, endpoint, stats_cache: StatsCache::default() }))
}

async fn respond(
    State(server): State<Arc<Server>>,
    Path(PathParams { id, route }): Path<PathParams>,
) -> Result<Json<Value>, (StatusCode, Json<&'static str>)> {
    let Server { source, endpoint, stats_cache } = &*server;
    let unknown = (StatusCode::NOT_FOUND, Json("there is no container with this id"));
    let (run, index) = endpoint.owner(&id).ok_or(unknown)?;
    let run = wait_for_start(&source.engine, &run, index).await.ok_or(unknown)?;
    let containers = &run.status.containers;
    let stats =
        async |index: usize| stats_cache.get(&*source.containers, containers.get(index)?.runtime_id.as_ref()?).await;
    let document = match route.as_deref() {
        None => metadata::container(source, &run, index).await,
        Some("task") => metadata::task(source, &run).await,
        Some("taskWithTags") => {
            let mut task = metadata::task(source, &run).await;
            let unreadable = (StatusCode::SERVICE_UNAVAILABLE, Json("the agent cannot read its store"));
            task["TaskTags"] = metadata::tags(source, run.clone()).await.ok_or(unreadable)?;
            task
        }
        Some("stats") => {
            stats(index).await.ok_or((StatusCode::SERVICE_UNAVAILABLE, Json("Docker has no stats for it")))?
        }
        Some("task/stats") => {
            let mut by_id = Map::new();
            for (container, stats) in containers.iter().zip(join_all((0..containers.len()).map(stats)).await) {
                if let (Some(id), Some(stats)) = (&container.runtime_id, stats) {
                    by_id.insert(id.to_string(), stats);
                }
            }
            Value::Object(by_id)
        }
        Some(_) => return Err((StatusCode::NOT_FOUND, Json("there is no such route"))),
    };
    Ok(Json(without_nulls(document)))
}

/// Gives the run once the engine knows that the container at `index` has started.
///
/// A container can ask before the engine has learned that it runs, and on which ports. If the engine has not learned
/// that by [`START_TIMEOUT`], the container is reported as running all the same.
async fn wait_for_start(engine: &EngineHandle, run: &RunId, index: usize) -> Option<RunView> {
    let mut snapshots = engine.snapshots();
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        snapshots.mark_unchanged();
        let mut found = engine.runs(Some(vec![run.clone()])).await.ok()?.pop()?;
        let container = found.status.containers.get_mut(index);
        let Some(starting) = container.filter(|container| container.state == model::State::Starting) else {
            return Some(found);
        };
        if !matches!(timeout_at(deadline, snapshots.changed()).await, Ok(Ok(()))) {
            starting.state = model::State::Running;
            return Some(found);
        }
    }
}
