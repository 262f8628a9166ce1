//! The operations on container instances. The host is the only one, and is `DRAINING` while it is drained.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Drain, DrainCause, HostId, HostStatus, Snapshot};
use crate::server::ecs::batch::{Batch, check_count};
use crate::server::ecs::error::{Result, invalid};
use crate::server::ecs::page::Page;
use crate::server::ecs::shapes::Tag;
use crate::server::ecs::tasks::last_status;
use crate::server::ecs::{Ecs, resource_id};
use crate::spec::{Cluster, Port, Protocol};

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
    pub max_results: Option<usize>,
    pub next_token: Option<String>,
}

/// The request of `DescribeContainerInstances` and `UpdateContainerInstancesState`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InstancesRequest {
    #[serde(default)]
    container_instances: Vec<String>,
    status: Option<InstanceStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    container_instance_arn: String,
    ec2_instance_id: String,
    status: InstanceStatus,
    agent_connected: bool,
    #[serde(flatten)]
    tasks: TaskCounts,
    version_info: VersionInfo,
    registered_resources: [Resource; 4],
    remaining_resources: [Resource; 4],
    attributes: [(); 0],
    tags: Vec<Tag>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VersionInfo {
    agent_version: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskCounts {
    running_tasks_count: usize,
    pending_tasks_count: usize,
}

impl TaskCounts {
    pub fn of(snapshot: &Snapshot) -> TaskCounts {
        let count =
            |statuses: &[&str]| snapshot.tasks.iter().filter(|task| statuses.contains(&last_status(task))).count();
        TaskCounts { running_tasks_count: count(&["RUNNING", "STOPPING"]), pending_tasks_count: count(&["PENDING"]) }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "UPPERCASE", rename_all_fields = "camelCase")]
enum Resource {
    Integer { name: &'static str, integer_value: u32 },
    StringSet { name: &'static str, string_set_value: Vec<String> },
}

/// ECS lists the ports that are taken, and not those that are free.
fn resources(cpu: u32, memory: u32, taken: &[Port]) -> [Resource; 4] {
    let amount = |name, amount: u32| Resource::Integer { name, integer_value: amount.min(i32::MAX as u32) };
    let ports = |name, protocol| {
        let numbers = taken.iter().filter(|port| port.protocol == protocol).map(|port| port.number.to_string());
        Resource::StringSet { name, string_set_value: numbers.collect() }
    };
    [amount("CPU", cpu), amount("MEMORY", memory), ports("PORTS", Protocol::Tcp), ports("PORTS_UDP", Protocol::Udp)]
}

/// The ARN of the host's container instance. Its id is the host id, padded to the 32 digits that ECS uses.
pub fn instance_arn(cluster: &Cluster, host: &HostId) -> String {
    cluster.member("container-instance", format_args!("{:0<32}", host.as_str()))
}

impl Ecs {
    pub fn instance_arn(&self) -> String {
        instance_arn(&self.cluster, &self.engine.snapshot().host.host_id)
    }

    /// Says whether an id or an ARN is that of the host's container instance.
    pub fn is_own_instance(&self, reference: &str) -> bool {
        resource_id(reference) == resource_id(&self.instance_arn())
    }

    pub fn list_instances(&self, request: ListRequest) -> Result<Value> {
        let mut arns = BTreeMap::new();
        if request.status.is_none_or(|status| status == InstanceStatus::of(&self.engine.snapshot().host)) {
            arns.insert(self.instance_arn(), self.instance_arn());
        }
        Page::new(request.max_results, request.next_token).into_response("containerInstanceArns", arns)
    }

    pub async fn describe_instances(&self, request: InstancesRequest) -> Result<Batch<Instance>> {
        check_count(100, "containerInstances", &request.container_instances)?;
        let tags = self.cluster_record().await?.instance_tags;
        let mut batch = Batch::new("containerInstances");
        for reference in &request.container_instances {
            let instance = self.is_own_instance(reference).then(|| self.instance(&tags));
            batch.add(reference, instance, |id| self.cluster.member("container-instance", id));
        }
        Ok(batch)
    }

    /// Drains or resumes the host, as the commands `drain` and `resume` do.
    pub async fn update_instances(&self, request: InstancesRequest) -> Result<Batch<Instance>> {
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
        self.describe_instances(request).await
    }

    fn instance(&self, tags: &[Value]) -> Instance {
        let snapshot = self.engine.snapshot();
        let HostStatus { capacity, reserved, host_id, version, .. } = &snapshot.host;
        let (cpu, memory) = (capacity.cpu.0, capacity.memory.0);
        let taken = Vec::from_iter(reserved.ports.iter().copied());
        Instance {
            container_instance_arn: self.instance_arn(),
            // A machine outside AWS has such an id, from which tools know not to ask EC2 about it.
            ec2_instance_id: format!("mi-{:0>17}", host_id.as_str()),
            status: InstanceStatus::of(&snapshot.host),
            agent_connected: true,
            tasks: TaskCounts::of(&snapshot),
            version_info: VersionInfo { agent_version: version.clone() },
            registered_resources: resources(cpu, memory, &[]),
            remaining_resources: resources(
                cpu.saturating_sub(reserved.cpu.0),
                memory.saturating_sub(reserved.memory.0),
                &taken,
            ),
            attributes: [],
            tags: Tag::all_in(tags),
        }
    }
}
