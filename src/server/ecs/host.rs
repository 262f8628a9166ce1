//! The host as ECS sees it: a cluster with one container instance, which is `DRAINING` while it is drained.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{at_most, batch, missing};
use super::error::{Result, invalid};
use super::page::Page;
use super::services::Strategy;
use super::task_view::last_status;
use super::{Ecs, last_part};
use crate::model::{Drain, DrainCause, HostId, HostStatus, Snapshot};
use crate::spec::{Cluster, Protocol};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Status {
    Active,
    Draining,
    Registering,
    Deregistering,
    RegistrationFailed,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct List {
    status: Option<Status>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Instances {
    #[serde(default)]
    container_instances: Vec<String>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clusters {
    clusters: Option<Vec<String>>,
}

pub fn instance_arn(cluster: &Cluster, host: &HostId) -> String {
    cluster.member("container-instance", format_args!("{:0<32}", host.as_str()))
}

fn status(host: &HostStatus) -> Status {
    if host.drain.is_some() { Status::Draining } else { Status::Active }
}

fn tasks(snapshot: &Snapshot, statuses: &[&str]) -> usize {
    snapshot.tasks.iter().filter(|task| statuses.contains(&last_status(task))).count()
}

impl Ecs {
    pub(super) fn instance_arn(&self) -> String {
        instance_arn(&self.cluster, &self.engine.snapshot().host.host_id)
    }

    pub(super) fn is_the_instance(&self, reference: &str) -> bool {
        last_part(reference) == last_part(&self.instance_arn())
    }

    pub(super) fn list_instances(&self, list: List) -> Result {
        let is_wanted = list.status.is_none_or(|wanted| wanted == status(&self.engine.snapshot().host));
        let arns = is_wanted.then(|| (self.instance_arn(), self.instance_arn()));
        Page::new(list.max_results, list.next_token).of("containerInstanceArns", arns.into_iter().collect())
    }

    pub(super) fn describe_instances(&self, Instances { container_instances, .. }: Instances) -> Result {
        at_most(100, "containerInstances", &container_instances)?;
        let each = container_instances.iter().map(|given| match self.is_the_instance(given) {
            true => Ok(self.instance()),
            false => Err(missing(given, |id| self.cluster.member("container-instance", id))),
        });
        Ok(batch("containerInstances", each))
    }

    pub(super) async fn update_instances(&self, request: Instances) -> Result {
        at_most(10, "containerInstances", &request.container_instances)?;
        match (request.status, request.container_instances.iter().any(|given| self.is_the_instance(given))) {
            (Some(Status::Active), true) => drop(self.engine.resume(DrainCause::Operator).await?),
            (Some(Status::Draining), true) => {
                self.engine.drain(Drain { cause: DrainCause::Operator, deadline: None, keep_daemons: false }).await?;
            }
            (Some(Status::Active | Status::Draining), false) => {}
            _ => return invalid("status: write ACTIVE or DRAINING"),
        }
        self.describe_instances(request)
    }

    fn instance(&self) -> Value {
        let snapshot = self.engine.snapshot();
        let HostStatus { capacity, reserved, .. } = &snapshot.host;
        let resources = |cpu: u32, memory: u32, ports: bool| {
            let number =
                |name, value: u32| json!({"name": name, "type": "INTEGER", "integerValue": value.min(i32::MAX as u32)});
            let taken = |name, protocol| {
                let numbers =
                    reserved.ports.iter().filter(|it| ports && it.protocol == protocol).map(|it| it.number.to_string());
                json!({"name": name, "type": "STRINGSET", "stringSetValue": numbers.collect::<Vec<_>>()})
            };
            [
                number("CPU", cpu),
                number("MEMORY", memory),
                taken("PORTS", Protocol::Tcp),
                taken("PORTS_UDP", Protocol::Udp),
            ]
        };
        let (cpu, memory) = (capacity.cpu.0, capacity.memory.0);
        json!({
            "containerInstanceArn": self.instance_arn(),
            "status": status(&snapshot.host),
            "agentConnected": true,
            "runningTasksCount": tasks(&snapshot, &["RUNNING", "STOPPING"]),
            "pendingTasksCount": tasks(&snapshot, &["PENDING"]),
            "versionInfo": {"agentVersion": snapshot.host.version},
            "registeredResources": resources(cpu, memory, false),
            "remainingResources": resources(cpu.saturating_sub(reserved.cpu.0), memory.saturating_sub(reserved.memory.0), true),
        })
    }

    pub(super) fn list_clusters(&self, list: List) -> Result {
        Page::new(list.max_results, list.next_token)
            .of("clusterArns", [(self.cluster.arn(), self.cluster.arn())].into())
    }

    pub(super) fn describe_clusters(&self, Clusters { clusters }: Clusters) -> Result {
        let (snapshot, own) = (self.engine.snapshot(), self.cluster.name.as_str());
        let cluster = json!({
            "clusterArn": self.cluster.arn(),
            "clusterName": own,
            "status": "ACTIVE",
            "registeredContainerInstancesCount": 1,
            "runningTasksCount": tasks(&snapshot, &["RUNNING", "STOPPING"]),
            "pendingTasksCount": tasks(&snapshot, &["PENDING"]),
            "activeServicesCount": snapshot.host.workloads.iter().filter_map(|it| Strategy::of(it.kind)).count(),
        });
        let other = |name: &str| format!("{}{name}", self.cluster.arn().trim_end_matches(own));
        let given = clusters.unwrap_or_else(|| vec![own.to_owned()]);
        let each =
            given.iter().map(|it| if last_part(it) == own { Ok(cluster.clone()) } else { Err(missing(it, other)) });
        Ok(batch("clusters", each))
    }
}
