//! Builds the task and container documents of ECS task metadata, version 4.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::engine::EngineHandle;
use crate::model;
use crate::model::fleet::Orders;
use crate::model::{Kind, RunView};
use crate::ports::runtime::ContainerInfo;
use crate::ports::store::Store;
use crate::server::ecs::{container_status, desired_status, health_status, last_status, tags_of_run};
use crate::spec::Cluster;

/// How long a document waits for Docker. Clients have short timeouts, and most of a document is known without Docker.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(1);

/// Where task metadata comes from.
#[derive(Clone)]
pub struct MetadataSource {
    pub engine: EngineHandle,
    pub containers: Arc<dyn ContainerInfo>,
    pub cluster: Cluster,
    pub store: Arc<dyn Store>,
    /// What the host's fleet has told it, if it has one.
    pub orders: watch::Receiver<Arc<Orders>>,
}

/// The task's `KnownStatus`. A task counts as running from the start of its first container until it has stopped, so
/// that a container which reads its own metadata never finds itself pending.
pub fn known_status(run: &RunView) -> &'static str {
    let has_running_container = run.status.containers.iter().any(|container| container_status(container) == "RUNNING");
    match last_status(&run.status) {
        "STOPPING" => "RUNNING",
        "PENDING" if has_running_container => "RUNNING",
        status => status,
    }
}

/// Builds the document of a task, with those of its containers.
pub async fn task(source: &MetadataSource, run: &RunView) -> Value {
    let assignment = &run.assignment;
    let task = &assignment.task;
    let limits = json!({"CPU": task.cpu.map(|cpu| f64::from(cpu.0) / 1024.0), "Memory": task.memory});
    let zone = source.cluster.zone(Some(&source.orders.borrow().labels));
    json!({
        "Cluster": source.cluster.name,
        "TaskARN": source.cluster.task(&assignment.run),
        "Family": task.family,
        "Revision": assignment.revision().to_string(),
        "ServiceName": matches!(assignment.kind, Kind::Daemon | Kind::Service).then_some(&assignment.name),
        "DesiredStatus": desired_status(&run.status),
        "KnownStatus": known_status(run),
        "Limits": (task.cpu.is_some() || task.memory.is_some()).then_some(limits),
        "AvailabilityZone": zone,
        // A reader that took the task for one of Fargate's would look for fields that only Fargate has.
        "LaunchType": "EC2",
        "FaultInjectionEnabled": false,
        "Containers": containers(source, run).await,
    })
}

/// The task's tags by their keys, or `None` if the store cannot be read.
pub async fn tags(source: &MetadataSource, mut run: RunView) -> Option<Value> {
    let of_fleet = source.orders.borrow().workloads.get(&run.assignment.name).and_then(|it| it.annotation.clone());
    run.workload_annotation = run.workload_annotation.or(of_fleet);
    let tags = tags_of_run(&*source.store, &run).await.ok()?;
    Some(tags.iter().filter_map(|tag| Some((tag["key"].as_str()?, tag["value"].clone()))).collect())
}

/// Builds the document of each of a task's containers.
pub async fn containers(source: &MetadataSource, run: &RunView) -> Vec<Value> {
    join_all((0..run.status.containers.len()).map(|index| container(source, run, index))).await
}

/// Builds the document of the task's container at `index`.
pub async fn container(source: &MetadataSource, run: &RunView, index: usize) -> Value {
    let Some(status) = run.status.containers.get(index) else { return Value::Null };
    let definition = run.assignment.task.member(index);
    let details = async { source.containers.details(status.runtime_id.as_ref()?).await };
    let details = timeout(DETAILS_TIMEOUT, details).await.ok().flatten().unwrap_or_default();
    let ports = status.ports.iter().map(|port| {
        json!({
            "ContainerPort": port.container_port,
            "Protocol": port.protocol,
            "HostPort": port.host_port,
            "HostIp": port.host_address,
        })
    });
    let volumes = details
        .mounts
        .iter()
        .map(|mount| json!({"DockerName": mount.name, "Source": mount.source, "Destination": mount.destination}));
    let non_empty = |items: Vec<Value>| Some(items).filter(|items| !items.is_empty());
    json!({
        "DockerId": status.runtime_id.as_ref().map_or("", |id| id.as_str()),
        "Name": status.name,
        "DockerName": details.name,
        "Image": status.image,
        "ImageID": details.image_id,
        "ContainerARN": source.cluster.container(&run.assignment.run, &status.name),
        "Type": "NORMAL",
        "Labels": details.labels,
        "DesiredStatus": desired_status(&run.status),
        "KnownStatus": container_status(status),
        "ExitCode": status.exit_code,
        "Limits": {"CPU": definition.cpu.unwrap_or_default().0.max(2), "Memory": definition.memory.unwrap_or_default()},
        "CreatedAt": details.created_at,
        "StartedAt": details.started_at,
        "FinishedAt": if status.state == model::State::Stopped { details.finished_at } else { None },
        "LogDriver": details.log_driver,
        "LogOptions": Some(details.log_options).filter(|options| !options.is_empty()),
        "RestartCount": definition.restart_policy.as_ref().map(|_| status.restarts),
        "Health": definition.health_check.as_ref().map(|_| json!({"status": health_status(status.health)})),
        "Ports": non_empty(ports.collect()),
        "Networks": [{
            "NetworkMode": run.assignment.task.network_mode,
            "IPv4Addresses": Vec::from_iter(status.address.or(details.address)),
        }],
        "Volumes": non_empty(volumes.collect()),
    })
}
