//! The operations on tasks. Every run is a task to ECS, whether it is a one-off or belongs to a workload.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::batch::{self, Batch};
use super::error::{ErrorKind, Result, invalid};
use super::page::Page;
use super::task_overrides::apply_overrides;
use super::task_response::{desired_status, started_by};
use super::{Ecs, resource_id};
use crate::model::{EcsTaskMetadata, Kind, RequestError, ResourceKind, RunId, RunTask, RunView};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunTaskRequest {
    task_definition: String,
    count: Option<u32>,
    #[serde(default)]
    overrides: Map<String, Value>,
    started_by: Option<String>,
    group: Option<String>,
    client_token: Option<String>,
    #[serde(default)]
    tags: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StopTaskRequest {
    task: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DescribeTasksRequest {
    #[serde(default)]
    tasks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListTasksRequest {
    family: Option<String>,
    service_name: Option<String>,
    started_by: Option<String>,
    container_instance: Option<String>,
    desired_status: Option<String>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

impl Ecs {
    pub(super) async fn run_task(&self, request: RunTaskRequest) -> Result {
        let RunTaskRequest { task_definition, count, overrides, started_by, group, client_token, tags } = request;
        let count = count.unwrap_or(1);
        if !(1..=10).contains(&count) {
            return invalid("count: give between 1 and 10");
        }
        let mut registered = self.active_definition(&task_definition).await?;
        apply_overrides(&mut registered.definition, &overrides)?;
        let task = registered.task().or_else(|error| invalid(format!("overrides: {}", error.message)))?;
        let metadata = Arc::new(EcsTaskMetadata { started_by, group, count, overrides: overrides.into(), tags });
        // For a token that it knows, the engine gives the earlier task, which must have come from the same request. A
        // family without a revision may have meant an earlier revision then.
        let names_revision = resource_id(&task_definition).contains(':');
        let matches_request = |run: &RunView| {
            run.ecs_metadata.as_ref() == Some(&metadata)
                && run.assignment.task.family == task.family
                && (run.assignment.task.revision == task.revision || !names_revision)
        };
        let mut batch = Batch::default();
        for index in 0..count {
            let command = RunTask {
                job: None,
                stack: None,
                task: task.clone(),
                needs: Vec::new(),
                volumes: Default::default(),
                token: client_token.as_ref().map(|token| format!("ecs/{index}/{token}")),
                attach: Vec::new(),
                ecs_metadata: Some(metadata.clone()),
            };
            match self.engine.run(command).await {
                Ok(id) => {
                    let Some(run) = self.find_run(RunId { task: id, attempt: 1 }).await?.filter(matches_request) else {
                        return Err(ErrorKind::Conflict.because("this clientToken has been used for another request"));
                    };
                    batch.results.push(self.task_response(&run));
                }
                Err(error) => batch.failures.push(self.placement_failure(error)?),
            }
        }
        Ok(batch.into_response("tasks"))
    }

    pub(super) async fn stop_task(&self, StopTaskRequest { task, reason }: StopTaskRequest) -> Result {
        let reason = format!("{:.255}", reason.as_deref().unwrap_or("Task stopped by user"));
        if let Some(run) = self.run_id(&task) {
            match self.engine.stop_run(run, reason).await {
                Ok(()) | Err(RequestError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        match self.describe_task(&task).await? {
            Some(task) => Ok(json!({"task": task})),
            None => invalid("The referenced task was not found."),
        }
    }

    pub(super) async fn describe_tasks(&self, request: DescribeTasksRequest) -> Result {
        batch::describe(&self.cluster, "task", 100, &request.tasks, |task| self.describe_task(task)).await
    }

    pub(super) async fn list_tasks(&self, request: ListTasksRequest) -> Result {
        let desired = request.desired_status.as_deref().unwrap_or("RUNNING");
        if !["RUNNING", "PENDING", "STOPPED"].contains(&desired) {
            return invalid("desiredStatus: write RUNNING or STOPPED");
        }
        if request.container_instance.as_deref().is_some_and(|instance| !self.is_own_instance(instance)) {
            return invalid("Referenced container instance not found.");
        }
        let service = match &request.service_name {
            Some(service) => Some(self.service_name(service).await?),
            None => None,
        };
        let mut arns = BTreeMap::new();
        for run in self.engine.runs(None).await? {
            let assignment = &run.assignment;
            if desired_status(&run.status) == desired
                && request.family.as_deref().is_none_or(|family| family == assignment.task.family.as_str())
                && service.as_ref().is_none_or(|name| assignment.kind != Kind::Task && *name == assignment.name)
                && (request.started_by.is_none() || request.started_by == started_by(&run))
            {
                arns.insert(assignment.run.long(), self.cluster.task(&assignment.run));
            }
        }
        Page::new(request.max_results, request.next_token).into_response("taskArns", arns)
    }

    /// Turns an error into an entry of the response's `failures` if ECS reports it that way, and else fails with it.
    fn placement_failure(&self, error: RequestError) -> Result {
        let reason = match error {
            RequestError::Unfit(ResourceKind::Cpu, _) => "RESOURCE:CPU",
            RequestError::Unfit(ResourceKind::Memory, _) => "RESOURCE:MEMORY",
            RequestError::Unfit(ResourceKind::Port, _) => "RESOURCE:PORTS",
            RequestError::Unfit(ResourceKind::Gpu, _) => "RESOURCE:GPU",
            RequestError::Unfit(ResourceKind::Capability, _) => "ATTRIBUTE",
            RequestError::Drained => "DRAINING",
            other => return Err(other.into()),
        };
        Ok(json!({"arn": self.instance_arn(), "reason": reason, "detail": error.to_string()}))
    }

    /// Resolves a task's ARN, its ECS id or its Longshore id. The Longshore id of a daemon means its present run.
    fn run_id(&self, reference: &str) -> Option<RunId> {
        let id = resource_id(reference);
        if let Some(run) = RunId::from_long(id) {
            return Some(run);
        }
        let attempt = self.engine.snapshot().task(&id.into())?.attempt;
        Some(RunId { task: id.into(), attempt })
    }

    async fn find_run(&self, id: RunId) -> Result<Option<RunView>> {
        Ok(self.engine.runs(Some(vec![id])).await?.pop())
    }

    async fn describe_task(&self, reference: &str) -> Result<Option<Value>> {
        let Some(id) = self.run_id(reference) else { return Ok(None) };
        Ok(match self.find_run(id.clone()).await? {
            Some(run) => Some(self.task_response(&run)),
            None => self.removed_task_response(&id).await,
        })
    }
}
