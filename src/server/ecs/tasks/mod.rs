//! The operations on tasks. Every run is a task to ECS, whether it is a one-off or belongs to a workload.

mod overrides;
mod protection;
mod response;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::overrides::apply_overrides;
pub use self::response::tags_of_run;
use self::response::{Task, launch_of};

use super::backend::Destination;
use super::batch::{Batch, Failure, check_count};
use super::cluster::{find_instance, instance_arn};
use super::error::{ErrorKind, Result, invalid};
use super::page::Page;
use super::request::RawRequest;
use super::shapes::{Launch, LaunchType, PropagateTags, Tag, VolumeConfiguration};
use super::task_status::desired_status;
use super::{Ecs, resource_id, without_nulls};
use crate::base::text::listed;
use crate::model::{EcsTaskMetadata, HostId, Kind, RequestError, ResourceKind, RunId, RunTask, RunView};

/// The fields of `RunTask` and `StartTask` that are not among those of a [`Launch`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RunTaskRequest {
    task_definition: String,
    count: Option<u32>,
    #[serde(default)]
    container_instances: Vec<String>,
    #[serde(default)]
    overrides: Map<String, Value>,
    started_by: Option<String>,
    group: Option<String>,
    client_token: Option<String>,
    #[serde(default)]
    tags: Vec<Tag>,
    #[serde(default)]
    volume_configurations: Vec<VolumeConfiguration>,
    /// Only AWS's Step Functions sets this.
    #[serde(rename = "referenceId")]
    _reference_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StopTaskRequest {
    task: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeTasksRequest {
    #[serde(default)]
    tasks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListTasksRequest {
    family: Option<String>,
    service_name: Option<String>,
    daemon_name: Option<String>,
    started_by: Option<String>,
    container_instance: Option<String>,
    desired_status: Option<String>,
    launch_type: Option<LaunchType>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(Serialize)]
pub struct OneTask {
    task: Task,
}

impl Ecs {
    pub async fn run_task(&self, mut raw: RawRequest<'_>) -> Result<Batch<Task>> {
        let (operation, launch) = (raw.operation, raw.take::<Launch>(&Launch::FIELDS)?);
        let request: RunTaskRequest = raw.parse()?;
        launch.check()?;
        let count = request.count.unwrap_or(1);
        if !(1..=10).contains(&count) {
            return invalid("count: give between 1 and 10");
        }
        let mut hosts = Vec::new();
        for reference in &request.container_instances {
            hosts.push(Some(self.host_of(reference).await?));
        }
        if hosts.is_empty() {
            hosts = vec![None; count as usize];
        }
        let mut registered = self.active_definition(&request.task_definition).await?;
        apply_overrides(&mut registered.definition, &request.overrides)?;
        let task = registered.task().or_else(|error| invalid(format!("overrides: {}", error.message)))?;
        let volumes = self.volumes_for(&task, &registered.definition, &request.volume_configurations).await?;
        let labels = self.placement_of(&launch, &registered.definition)?.labels;
        let mut tags = match launch.propagate_tags {
            Some(PropagateTags::TaskDefinition) => registered.tags(),
            Some(PropagateTags::None) | None => Vec::new(),
            Some(_) => return invalid("propagateTags: a task without a service can only have its definition's"),
        };
        Tag::add(&mut tags, &request.tags)?;
        let mut without_effect = launch.without_effect(self.backend.is_fleet());
        without_effect.extend(
            request
                .volume_configurations
                .iter()
                .any(VolumeConfiguration::has_ebs_settings)
                .then_some("the EBS settings of volumeConfigurations"),
        );
        if !without_effect.is_empty() {
            tracing::info!("{operation}: these have no effect outside AWS: {}", listed(without_effect));
        }
        let RunTaskRequest { task_definition, overrides, started_by, group, client_token, .. } = request;
        let launch = without_nulls(json!(launch));
        let metadata =
            Arc::new(EcsTaskMetadata { started_by, group, count, overrides: overrides.into(), tags, launch });

        // For a token that it knows, the engine gives the earlier task, which must have come from the same request. A
        // family without a revision may have meant an earlier revision then, and the tags may have been changed since.
        let names_revision = resource_id(&task_definition).contains(':');
        let essence = |it: &EcsTaskMetadata| (it.started_by.clone(), it.group.clone(), it.count, it.overrides.clone());
        let matches_request = |run: &RunView| {
            run.ecs_metadata.as_deref().map(essence) == Some(essence(&metadata))
                && run.assignment.task.family == task.family
                && (run.assignment.task.revision == task.revision || !names_revision)
        };

        let mut batch = Batch::new("tasks");
        for (index, host) in hosts.into_iter().enumerate() {
            let command = RunTask {
                job: None,
                stack: None,
                task: task.clone(),
                needs: Vec::new(),
                volumes: volumes.bound.clone(),
                own_volumes: volumes.new.clone(),
                token: client_token.as_ref().map(|token| format!("ecs/{index}/{token}")),
                attach: Vec::new(),
                ecs_metadata: Some(metadata.clone()),
            };
            match self.backend.run(command, Destination { host: host.clone(), labels: labels.clone() }).await {
                Ok(id) => {
                    let Some(run) = self.find_run(RunId { task: id, attempt: 1 }).await?.filter(matches_request) else {
                        return Err(ErrorKind::Conflict.because("this clientToken has been used for another request"));
                    };
                    batch.results.push(self.task_response(&run).await?);
                }
                Err(error) => batch.failures.push(self.placement_failure(host, error).await?),
            }
        }
        Ok(batch)
    }

    pub async fn stop_task(&self, StopTaskRequest { task, reason }: StopTaskRequest) -> Result<OneTask> {
        let reason = format!("{:.255}", reason.as_deref().unwrap_or("Task stopped by user"));
        if let Some(run) = self.run_id(&task).await? {
            match self.backend.stop_run(run, reason).await {
                Ok(()) | Err(RequestError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        match self.describe_task(&task).await? {
            Some(task) => Ok(OneTask { task }),
            None => invalid("The referenced task was not found."),
        }
    }

    pub async fn describe_tasks(&self, request: DescribeTasksRequest) -> Result<Batch<Task>> {
        check_count(100, "tasks", &request.tasks)?;
        let mut batch = Batch::new("tasks");
        for reference in &request.tasks {
            batch.add(reference, self.describe_task(reference).await?, |id| self.cluster.member("task", id));
        }
        Ok(batch)
    }

    pub async fn list_tasks(&self, request: ListTasksRequest) -> Result<Value> {
        let desired = request.desired_status.as_deref().unwrap_or("RUNNING");
        if !["RUNNING", "PENDING", "STOPPED"].contains(&desired) {
            return invalid("desiredStatus: write RUNNING or STOPPED");
        }
        let host = match &request.container_instance {
            Some(reference) => Some(self.host_of(reference).await?),
            None => None,
        };
        let workload = match (&request.service_name, &request.daemon_name) {
            (Some(service), _) => Some(self.service_name(service).await?),
            (None, Some(daemon)) => Some(self.find_daemon(daemon).await?.status.name),
            (None, None) => None,
        };
        let mut arns = BTreeMap::new();
        for run in self.backend.runs(None).await? {
            let assignment = &run.assignment;
            if desired_status(&run.status) == desired
                && host.as_ref().is_none_or(|host| *host == run.host)
                && request.family.as_deref().is_none_or(|family| family == assignment.task.family.as_str())
                && workload.as_ref().is_none_or(|name| assignment.kind != Kind::Task && *name == assignment.name)
                && (request.started_by.is_none() || request.started_by == self.started_by(&run))
                && request.launch_type.is_none_or(|wanted| wanted == launch_of(&run).launch_type())
            {
                arns.insert(assignment.run.long(), self.cluster.task(&assignment.run));
            }
        }
        Page::new(request.max_results, request.next_token).into_response("taskArns", arns)
    }

    async fn host_of(&self, instance: &str) -> Result<HostId> {
        match find_instance(&self.backend.machines().await?, instance) {
            Some(machine) => Ok(machine.id.clone()),
            None => invalid("Referenced container instance not found."),
        }
    }

    /// Turns an error into an entry of the response's `failures` if ECS reports it that way, and else fails with it.
    async fn placement_failure(&self, host: Option<HostId>, error: RequestError) -> Result<Failure> {
        let reason = match error {
            RequestError::Unfit(ResourceKind::Cpu, _) => "RESOURCE:CPU",
            RequestError::Unfit(ResourceKind::Memory, _) => "RESOURCE:MEMORY",
            RequestError::Unfit(ResourceKind::Port, _) => "RESOURCE:PORTS",
            RequestError::Unfit(ResourceKind::Gpu, _) => "RESOURCE:GPU",
            RequestError::Unfit(ResourceKind::Capability, _) => "ATTRIBUTE",
            RequestError::Drained => "DRAINING",
            other => return Err(other.into()),
        };
        let only = self.backend.machines().await?.into_iter().exactly_one().ok().map(|machine| machine.id);
        let arn = host.or(only).map_or_else(|| self.cluster.arn(), |host| instance_arn(&self.cluster, &host));
        Ok(Failure { arn, reason, detail: Some(error.to_string()) })
    }

    /// Resolves a task's ARN, its ECS id or its Longshore id. The Longshore id of a daemon means its present run.
    async fn run_id(&self, reference: &str) -> Result<Option<RunId>> {
        let id = resource_id(reference);
        if let Some(run) = RunId::from_long(id) {
            return Ok(Some(run));
        }
        let runs = self.backend.runs(None).await?.into_iter().map(|run| run.assignment.run);
        Ok(runs.filter(|run| run.task.as_str() == id).max())
    }

    async fn find_run(&self, id: RunId) -> Result<Option<RunView>> {
        Ok(self.backend.runs(Some(vec![id])).await?.pop())
    }

    pub async fn find_task(&self, reference: &str) -> Result<Option<RunView>> {
        let Some(id) = self.run_id(reference).await? else { return Ok(None) };
        self.find_run(id).await
    }

    async fn describe_task(&self, reference: &str) -> Result<Option<Task>> {
        let Some(id) = self.run_id(reference).await? else { return Ok(None) };
        Ok(match self.find_run(id.clone()).await? {
            Some(run) => Some(self.task_response(&run).await?),
            None => self.removed_task_response(&id).await?,
        })
    }
}
