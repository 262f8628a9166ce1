//! The operations on clusters and container instances.
//!
//! To an ECS client, the host is a cluster with one container instance, which is `DRAINING` while the host is drained.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::batch::{Batch, check_count};
use super::error::{Result, invalid};
use super::page::Page;
use super::service_record::SchedulingStrategy;
use super::task_response::last_status;
use super::{Ecs, resource_id};
use crate::model::{Drain, DrainCause, HostId, HostStatus, Snapshot};
use crate::spec::{Cluster, Protocol};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum InstanceStatus {
    Active,
    Draining,
    Registering,
    Deregistering,
    RegistrationFailed,
}

impl InstanceStatus {
    fn of(host: &HostStatus) -> InstanceStatus {
        if host.drain.is_some() { InstanceStatus::Draining } else { InstanceStatus::Active }
    }
}

/// The request of `ListContainerInstances` and `ListClusters`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListRequest {
    status: Option<InstanceStatus>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

/// The request of `DescribeContainerInstances` and `UpdateContainerInstancesState`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InstancesRequest {
    #[serde(default)]
    container_instances: Vec<String>,
    status: Option<InstanceStatus>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DescribeClustersRequest {
    clusters: Option<Vec<String>>,
}

/// The ARN of the host's container instance. Its id is the host id, padded to the 32 digits that ECS uses.
pub fn instance_arn(cluster: &Cluster, host: &HostId) -> String {
    cluster.member("container-instance", format_args!("{:0<32}", host.as_str()))
}

fn running_tasks(snapshot: &Snapshot) -> usize {
    snapshot.tasks.iter().filter(|task| matches!(last_status(task), "RUNNING" | "STOPPING")).count()
}

fn pending_tasks(snapshot: &Snapshot) -> usize {
    snapshot.tasks.iter().filter(|task| last_status(task) == "PENDING").count()
}

/// Builds ECS's list of an instance's resources.
fn resources(cpu: u32, memory: u32, tcp_ports: &[String], udp_ports: &[String]) -> Value {
    json!([
        {"name": "CPU", "type": "INTEGER", "integerValue": cpu.min(i32::MAX as u32)},
        {"name": "MEMORY", "type": "INTEGER", "integerValue": memory.min(i32::MAX as u32)},
        {"name": "PORTS", "type": "STRINGSET", "stringSetValue": tcp_ports},
        {"name": "PORTS_UDP", "type": "STRINGSET", "stringSetValue": udp_ports},
    ])
}

impl Ecs {
    pub(super) fn instance_arn(&self) -> String {
        instance_arn(&self.cluster, &self.engine.snapshot().host.host_id)
    }

    /// Says whether an id or an ARN is that of the host's container instance.
    pub(super) fn is_own_instance(&self, reference: &str) -> bool {
        resource_id(reference) == resource_id(&self.instance_arn())
    }

    pub(super) fn list_instances(&self, request: ListRequest) -> Result {
        let mut arns = BTreeMap::new();
        if request.status.is_none_or(|status| status == InstanceStatus::of(&self.engine.snapshot().host)) {
            arns.insert(self.instance_arn(), self.instance_arn());
        }
        Page::new(request.max_results, request.next_token).into_response("containerInstanceArns", arns)
    }

    pub(super) fn describe_instances(&self, request: InstancesRequest) -> Result {
        check_count(100, "containerInstances", &request.container_instances)?;
        let mut batch = Batch::default();
        for reference in &request.container_instances {
            if self.is_own_instance(reference) {
                batch.results.push(self.instance_response());
            } else {
                batch.add_missing(reference, |id| self.cluster.member("container-instance", id));
            }
        }
        Ok(batch.into_response("containerInstances"))
    }

    /// Drains or resumes the host, as the commands `drain` and `resume` do.
    pub(super) async fn update_instances(&self, request: InstancesRequest) -> Result {
        check_count(10, "containerInstances", &request.container_instances)?;
        let Some(status @ (InstanceStatus::Active | InstanceStatus::Draining)) = request.status else {
            return invalid("status: write ACTIVE or DRAINING");
        };
        if request.container_instances.iter().any(|reference| self.is_own_instance(reference)) {
            if status == InstanceStatus::Draining {
                self.engine.drain(Drain { cause: DrainCause::Operator, deadline: None, keep_daemons: false }).await?;
            } else {
                self.engine.resume(DrainCause::Operator).await?;
            }
        }
        self.describe_instances(request)
    }

    fn instance_response(&self) -> Value {
        let snapshot = self.engine.snapshot();
        let HostStatus { capacity, reserved, .. } = &snapshot.host;
        // ECS lists the ports that are taken, and not those that are free, among the remaining resources.
        let taken_ports = |protocol| -> Vec<String> {
            reserved.ports.iter().filter(|port| port.protocol == protocol).map(|port| port.number.to_string()).collect()
        };
        let remaining = resources(
            capacity.cpu.0.saturating_sub(reserved.cpu.0),
            capacity.memory.0.saturating_sub(reserved.memory.0),
            &taken_ports(Protocol::Tcp),
            &taken_ports(Protocol::Udp),
        );
        json!({
            "containerInstanceArn": self.instance_arn(),
            "status": InstanceStatus::of(&snapshot.host),
            "agentConnected": true,
            "runningTasksCount": running_tasks(&snapshot),
            "pendingTasksCount": pending_tasks(&snapshot),
            "versionInfo": {"agentVersion": snapshot.host.version},
            "registeredResources": resources(capacity.cpu.0, capacity.memory.0, &[], &[]),
            "remainingResources": remaining,
        })
    }

    pub(super) fn list_clusters(&self, request: ListRequest) -> Result {
        let arns = BTreeMap::from([(self.cluster.arn(), self.cluster.arn())]);
        Page::new(request.max_results, request.next_token).into_response("clusterArns", arns)
    }

    pub(super) fn describe_clusters(&self, request: DescribeClustersRequest) -> Result {
        let own = self.cluster.name.as_str();
        let mut batch = Batch::default();
        for reference in request.clusters.unwrap_or_else(|| vec![own.to_owned()]) {
            if resource_id(&reference) == own {
                batch.results.push(self.cluster_response());
            } else {
                batch.add_missing(&reference, |name| format!("{}{name}", self.cluster.arn().trim_end_matches(own)));
            }
        }
        Ok(batch.into_response("clusters"))
    }

    fn cluster_response(&self) -> Value {
        let snapshot = self.engine.snapshot();
        let services = snapshot.host.workloads.iter().filter_map(|workload| SchedulingStrategy::of(workload.kind));
        json!({
            "clusterArn": self.cluster.arn(),
            "clusterName": self.cluster.name,
            "status": "ACTIVE",
            "registeredContainerInstancesCount": 1,
            "runningTasksCount": running_tasks(&snapshot),
            "pendingTasksCount": pending_tasks(&snapshot),
            "activeServicesCount": services.count(),
        })
    }
}
