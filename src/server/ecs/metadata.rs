//! Task metadata, version 4. The id in the URL is all that a container has to show, and it leads only to its own task.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use super::stats::Samples;
use super::task_view::{LAUNCH_TYPE, container_status, desired_status, health_status, last_status};
use super::{View, without_nulls};
use crate::adapters::docker::Details;
use crate::model;
use crate::model::{Kind, RunId, RunView};
use crate::server::v1;
use crate::server::v1::Limits;

/// Readers give up soon, and most of the answer is known without Docker.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Place {
    id: String,
    route: Option<String>,
}

pub async fn serve(view: View) {
    let has_tasks = view.engine.snapshot().tasks.iter().any(|task| task.state != model::State::Stopped);
    let Some(listener) = view.docker.metadata.listener(has_tasks).await else { return std::future::pending().await };
    let routes = ["/v3/{id}", "/v3/{id}/{*route}", "/v4/{id}", "/v4/{id}/{*route}"];
    let routes = routes.into_iter().fold(Router::new(), |routes, path| routes.route(path, get(answer)));
    v1::serve(listener, routes.with_state((view, Arc::default())), Limits::TCP).await;
}

async fn answer(
    State((view, samples)): State<(View, Arc<Samples>)>,
    Path(Place { id, route }): Path<Place>,
) -> Result<Json<Value>, (StatusCode, Json<&'static str>)> {
    let unknown = (StatusCode::NOT_FOUND, Json("there is no container with this id"));
    let (run, index) = view.docker.metadata.owner(&id).ok_or(unknown)?;
    let run = once_started(&view, &run, index).await.ok_or(unknown)?;
    let containers = &run.status.containers;
    let stats = async |index: usize| samples.take(&view.docker, containers.get(index)?.runtime_id.as_ref()?).await;
    Ok(Json(without_nulls(match route.as_deref() {
        None => container(&view, &run, index).await,
        Some("task") => task(&view, &run).await,
        Some("taskWithTags") => {
            let mut task = task(&view, &run).await;
            let tags = run.ecs_metadata.iter().flat_map(|it| &it.tags);
            task["TaskTags"] = tags.filter_map(|tag| Some((tag["key"].as_str()?, tag["value"].clone()))).collect();
            task
        }
        Some("stats") => {
            stats(index).await.ok_or((StatusCode::SERVICE_UNAVAILABLE, Json("Docker has no stats for it")))?
        }
        Some("task/stats") => {
            let each = join_all((0..containers.len()).map(stats)).await.into_iter().zip(containers);
            Value::Object(
                each.filter_map(|(stats, it)| Some((it.runtime_id.as_ref()?.to_string(), stats?)))
                    .collect::<Map<_, _>>(),
            )
        }
        Some(_) => return Err((StatusCode::NOT_FOUND, Json("there is no such route"))),
    })))
}

/// A container can ask before the engine has heard that it runs, and with which ports.
async fn once_started(view: &View, run: &RunId, index: usize) -> Option<RunView> {
    let (mut snapshots, deadline) = (view.engine.snapshots(), Instant::now() + PATIENCE);
    loop {
        snapshots.mark_unchanged();
        let mut found = view.engine.runs(Some(vec![run.clone()])).await.ok()?.pop()?;
        let Some(asker) = found.status.containers.get_mut(index).filter(|it| it.state == model::State::Starting) else {
            return Some(found);
        };
        if !matches!(timeout_at(deadline, snapshots.changed()).await, Ok(Ok(()))) {
            asker.state = model::State::Running;
            return Some(found);
        }
    }
}

/// A task that can ask is running as far as it is concerned, even if others of its containers are not yet.
pub fn known_status(run: &RunView) -> &'static str {
    let has_a_process = run.status.containers.iter().any(|container| container_status(container) == "RUNNING");
    match last_status(&run.status) {
        "STOPPING" => "RUNNING",
        "PENDING" if has_a_process => "RUNNING",
        status => status,
    }
}

async fn task(view: &View, run: &RunView) -> Value {
    let (assignment, task) = (&run.assignment, &run.assignment.task);
    let limits = json!({"CPU": task.cpu.map(|cpu| f64::from(cpu.0) / 1024.0), "Memory": task.memory});
    json!({
        "Cluster": view.cluster.name,
        "TaskARN": view.cluster.task(&assignment.run),
        "Family": task.family,
        "Revision": task.revision.to_string(),
        "ServiceName": matches!(assignment.kind, Kind::Daemon | Kind::Service).then_some(&assignment.name),
        "DesiredStatus": desired_status(&run.status),
        "KnownStatus": known_status(run),
        "Limits": (task.cpu.is_some() || task.memory.is_some()).then_some(limits),
        "AvailabilityZone": format!("{}a", view.cluster.region),
        "LaunchType": LAUNCH_TYPE,
        "FaultInjectionEnabled": false,
        "Containers": containers(view, run).await,
    })
}

pub async fn containers(view: &View, run: &RunView) -> Vec<Value> {
    join_all((0..run.status.containers.len()).map(|index| container(view, run, index))).await
}

async fn container(view: &View, run: &RunView, index: usize) -> Value {
    let (Some(status), definition) = (run.status.containers.get(index), run.assignment.task.member(index)) else {
        return Value::Null;
    };
    let details = async { view.docker.details(status.runtime_id.as_ref()?).await };
    let Details {
        name,
        image_id,
        labels,
        times: [created, started, finished],
        log_driver,
        log_options,
        mounts,
        address,
    } = timeout(PATIENCE, details).await.ok().flatten().unwrap_or_default();
    let ports = status.ports.iter().map(|port| {
        json!({"ContainerPort": port.container_port, "Protocol": port.protocol, "HostPort": port.host_port, "HostIp": port.host_address})
    });
    let volumes =
        mounts.iter().map(|[name, source, to]| json!({"DockerName": name, "Source": source, "Destination": to}));
    let unless_empty = |items: Vec<Value>| Some(items).filter(|items| !items.is_empty());
    json!({
        "DockerId": status.runtime_id.as_ref().map_or("", |id| id.as_str()),
        "Name": status.name,
        "DockerName": name,
        "Image": status.image,
        "ImageID": image_id,
        "ContainerARN": view.cluster.container(&run.assignment.run, &status.name),
        "Type": "NORMAL",
        "Labels": labels,
        "DesiredStatus": desired_status(&run.status),
        "KnownStatus": container_status(status),
        "ExitCode": status.exit_code,
        "Limits": {"CPU": definition.cpu.unwrap_or_default().0.max(2), "Memory": definition.memory.unwrap_or_default()},
        "CreatedAt": created,
        "StartedAt": started,
        "FinishedAt": finished.filter(|_| status.state == model::State::Stopped),
        "LogDriver": log_driver,
        "LogOptions": Some(log_options).filter(|options| !options.is_empty()),
        "RestartCount": definition.restart_policy.as_ref().map(|_| status.restarts),
        "Health": definition.health_check.as_ref().map(|_| json!({"status": health_status(status.health)})),
        "Ports": unless_empty(ports.collect()),
        "Networks": [{"NetworkMode": run.assignment.task.network_mode, "IPv4Addresses": Vec::from_iter(status.address.or(address))}],
        "Volumes": unless_empty(volumes.collect()),
    })
}
