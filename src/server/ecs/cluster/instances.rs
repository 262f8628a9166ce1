//! The operations on container instances. Each host is one, and is `DRAINING` while it is drained.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{HostId, RunView};
use crate::server::ecs::backend::Machine;
use crate::server::ecs::batch::{Batch, check_count};
use crate::server::ecs::error::{Result, invalid};
use crate::server::ecs::page::Page;
use crate::server::ecs::placement::ZONE_ATTRIBUTE;
use crate::server::ecs::shapes::Tag;
use crate::server::ecs::task_status::last_status;
use crate::server::ecs::{Ecs, resource_id};
use crate::spec::{Cluster, Placement, Port, Protocol};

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
    fn of(machine: &Machine) -> InstanceStatus {
        if machine.is_draining { InstanceStatus::Draining } else { InstanceStatus::Active }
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
    attributes: Vec<Attribute>,
    tags: Vec<Tag>,
}

#[derive(Serialize)]
struct Attribute {
    name: String,
    value: String,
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
    pub fn of<'a>(runs: impl Iterator<Item = &'a RunView> + Clone) -> TaskCounts {
        let count = |statuses: &[&str]| runs.clone().filter(|run| statuses.contains(&last_status(&run.status))).count();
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

/// The id of the host's container instance, which is the host id padded to the 32 digits that ECS uses.
fn instance_id(host: &HostId) -> String {
    format!("{:0<32}", host.as_str())
}

/// The ARN of the host's container instance.
pub fn instance_arn(cluster: &Cluster, host: &HostId) -> String {
    cluster.member("container-instance", instance_id(host))
}

/// Finds the host whose container instance has this id or ARN.
pub fn find_instance<'a>(machines: &'a [Machine], reference: &str) -> Option<&'a Machine> {
    machines.iter().find(|machine| resource_id(reference) == instance_id(&machine.id))
}

impl Ecs {
    pub async fn list_instances(&self, request: ListRequest) -> Result<Value> {
        let mut machines = self.backend.machines().await?;
        machines.retain(|machine| request.status.is_none_or(|status| status == InstanceStatus::of(machine)));
        let arns = machines.iter().map(|machine| instance_arn(&self.cluster, &machine.id));
        let arns: BTreeMap<_, _> = arns.map(|arn| (arn.clone(), arn)).collect();
        Page::new(request.max_results, request.next_token).into_response("containerInstanceArns", arns)
    }

    pub async fn describe_instances(&self, request: InstancesRequest) -> Result<Batch<Instance>> {
        check_count(100, "containerInstances", &request.container_instances)?;
        let (machines, runs) = (self.backend.machines().await?, self.backend.runs(None).await?);
        let mut record = self.cluster_record().await?;
        let mut batch = Batch::new("containerInstances");
        for reference in &request.container_instances {
            let instance = find_instance(&machines, reference).map(|it| self.instance(it, &runs, record.tags_of(it)));
            batch.add(reference, instance, |id| self.cluster.member("container-instance", id));
        }
        Ok(batch)
    }

    /// Drains or resumes hosts, as the commands `drain` and `resume` do, or `host drain` and `host resume` in a fleet.
    pub async fn update_instances(&self, request: InstancesRequest) -> Result<Batch<Instance>> {
        check_count(10, "containerInstances", &request.container_instances)?;
        let Some(status @ (InstanceStatus::Active | InstanceStatus::Draining)) = request.status else {
            return invalid("status: write ACTIVE or DRAINING");
        };
        let machines = self.backend.machines().await?;
        for machine in request.container_instances.iter().filter_map(|reference| find_instance(&machines, reference)) {
            self.backend.set_draining(&machine.id, status == InstanceStatus::Draining).await?;
        }
        self.describe_instances(request).await
    }

    fn instance(&self, machine: &Machine, runs: &[RunView], tags: &[Value]) -> Instance {
        let Machine { id: host_id, labels, capacity, reserved, .. } = machine;
        let zone = labels.get(Placement::ZONE).map(|zone| (ZONE_ATTRIBUTE, zone));
        let attributes = labels.iter().map(|(key, value)| (key.as_str(), value)).chain(zone);
        let (cpu, memory) = (capacity.cpu.0, capacity.memory.0);
        let taken = Vec::from_iter(reserved.ports.iter().copied());
        Instance {
            container_instance_arn: instance_arn(&self.cluster, host_id),
            // A machine outside AWS has such an id, from which tools know not to ask EC2 about it.
            ec2_instance_id: format!("mi-{:0>17}", host_id.as_str()),
            status: InstanceStatus::of(machine),
            agent_connected: machine.is_connected,
            tasks: TaskCounts::of(runs.iter().filter(|run| run.host == *host_id)),
            version_info: VersionInfo { agent_version: env!("CARGO_PKG_VERSION").to_owned() },
            registered_resources: resources(cpu, memory, &[]),
            remaining_resources: resources(
                cpu.saturating_sub(reserved.cpu.0),
                memory.saturating_sub(reserved.memory.0),
                &taken,
            ),
            attributes: attributes
                .map(|(name, value)| Attribute { name: name.to_owned(), value: value.clone() })
                .collect(),
            tags: Tag::all_in(tags),
        }
    }
}
