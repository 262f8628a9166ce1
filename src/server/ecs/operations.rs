//! The table of operations. `docs/ecs.md` has a verdict on each, and a test holds the two to botocore's model.

use serde::Serialize;
use serde_json::{Value, json};

use super::Ecs;
use super::error::{ErrorKind, Result};
use super::request::RawRequest;

/// Whether a read-only key may call the operation.
pub fn only_reads(operation: &str) -> bool {
    ["Describe", "List", "Get"].iter().any(|verb| operation.starts_with(verb))
}

pub async fn call(ecs: &Ecs, raw: RawRequest<'_>) -> Result<Value> {
    match raw.operation {
        "RegisterTaskDefinition" => to_json(ecs.register_definition(raw.into_fields()).await),
        "DescribeTaskDefinition" => to_json(ecs.describe_definition(raw.parse()?).await),
        "ListTaskDefinitions" => to_json(ecs.list_definitions(raw.parse()?).await),
        "ListTaskDefinitionFamilies" => to_json(ecs.list_families(raw.parse()?).await),
        "DeregisterTaskDefinition" => to_json(ecs.deregister_definition(raw.parse()?).await),
        "DeleteTaskDefinitions" => to_json(ecs.delete_definitions(raw.parse()?).await),
        "RunTask" | "StartTask" => to_json(ecs.run_task(raw).await),
        "StopTask" => to_json(ecs.stop_task(raw.parse()?).await),
        "DescribeTasks" => to_json(ecs.describe_tasks(raw.parse()?).await),
        "ListTasks" => to_json(ecs.list_tasks(raw.parse()?).await),
        "GetTaskProtection" => to_json(ecs.get_protection(raw.parse()?).await),
        "UpdateTaskProtection" => to_json(ecs.update_protection(raw.parse()?).await),
        "CreateService" => to_json(ecs.create_service(raw).await),
        "UpdateService" => to_json(ecs.update_service(raw).await),
        "DeleteService" => to_json(ecs.delete_service(raw.parse()?).await),
        "DescribeServices" => to_json(ecs.describe_services(raw.parse()?).await),
        "ListServices" | "ListServicesByNamespace" => to_json(ecs.list_services(raw.parse()?).await),
        "ListServiceDeployments" => to_json(ecs.list_service_deployments(raw.parse()?).await),
        "DescribeServiceDeployments" => to_json(ecs.describe_service_deployments(raw.parse()?).await),
        "DescribeServiceRevisions" => to_json(ecs.describe_service_revisions(raw.parse()?).await),
        "StopServiceDeployment" => to_json(ecs.stop_service_deployment(raw.parse()?).await),
        "RegisterDaemonTaskDefinition" => to_json(ecs.register_daemon_definition(raw.into_fields()).await),
        "DescribeDaemonTaskDefinition" => to_json(ecs.describe_daemon_definition(raw.parse()?).await),
        "ListDaemonTaskDefinitions" => to_json(ecs.list_daemon_definitions(raw.parse()?).await),
        "DeleteDaemonTaskDefinition" => to_json(ecs.delete_daemon_definition(raw.parse()?).await),
        "CreateDaemon" => to_json(ecs.create_daemon(raw).await),
        "UpdateDaemon" => to_json(ecs.update_daemon(raw).await),
        "DeleteDaemon" => to_json(ecs.delete_daemon(raw.parse()?).await),
        "DescribeDaemon" => to_json(ecs.describe_daemon(raw.parse()?).await),
        "ListDaemons" => to_json(ecs.list_daemons(raw.parse()?).await),
        "ListDaemonDeployments" => to_json(ecs.list_daemon_deployments(raw.parse()?).await),
        "DescribeDaemonDeployments" => to_json(ecs.describe_daemon_deployments(raw.parse()?).await),
        "DescribeDaemonRevisions" => to_json(ecs.describe_daemon_revisions(raw.parse()?).await),
        "CreateCluster" => to_json(ecs.create_cluster(raw).await),
        "UpdateCluster" | "UpdateClusterSettings" | "PutClusterCapacityProviders" => {
            to_json(ecs.update_cluster(raw.parse()?).await)
        }
        "DeleteCluster" => to_json(ecs.delete_cluster(raw.parse()?).await),
        "DescribeClusters" => to_json(ecs.describe_clusters(raw.parse()?).await),
        "ListClusters" => to_json(ecs.list_clusters(raw.parse()?)),
        "CreateCapacityProvider" => to_json(ecs.create_provider(raw.parse()?).await),
        "UpdateCapacityProvider" => to_json(ecs.update_provider(raw.parse()?).await),
        "DeleteCapacityProvider" => to_json(ecs.delete_provider(raw.parse()?).await),
        "DescribeCapacityProviders" => to_json(ecs.describe_providers(raw.parse()?).await),
        "ListContainerInstances" => to_json(ecs.list_instances(raw.parse()?).await),
        "DescribeContainerInstances" => to_json(ecs.describe_instances(raw.parse()?).await),
        "UpdateContainerInstancesState" => to_json(ecs.update_instances(raw.parse()?).await),
        "TagResource" | "UntagResource" => to_json(ecs.edit_tags(raw.parse()?).await),
        "ListTagsForResource" => to_json(ecs.list_tags(raw.parse()?).await),
        "ExecuteCommand" => Err(ErrorKind::UnknownOperation.because(
            "Longshore does not support ExecuteCommand, which needs AWS's Session Manager; use `longshore exec`",
        )),
        other => Err(ErrorKind::UnknownOperation.because(format!("Longshore does not support the operation {other}"))),
    }
}

fn to_json(response: Result<impl Serialize>) -> Result<Value> {
    Ok(json!(response?))
}
