//! The operations on tasks. To ECS, every run is a task, be it of a service, a daemon or a job.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::{batch, describe};
use super::error::{Fault, Result, invalid};
use super::page::Page;
use super::task_view::{desired_status, started_by};
use super::{Ecs, last_part};
use crate::model::{EcsTaskMetadata, Kind, RequestError, ResourceKind, RunId, RunTask, RunView};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Run {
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
pub struct Stop {
    task: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Describe {
    #[serde(default)]
    tasks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct List {
    family: Option<String>,
    service_name: Option<String>,
    started_by: Option<String>,
    container_instance: Option<String>,
    desired_status: Option<String>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

impl Ecs {
    pub(super) async fn run_task(&self, run: Run) -> Result {
        let Run { task_definition, count, overrides, started_by, group, client_token, tags } = run;
        let count @ 1..=10 = count.unwrap_or(1) else { return invalid("count: give between 1 and 10") };
        let mut registered = self.active_definition(&task_definition).await?;
        override_task(&mut registered.definition, &overrides)?;
        let task = registered.task().or_else(|error| invalid(format!("overrides: {}", error.message)))?;
        let ecs_metadata = Arc::new(EcsTaskMetadata { started_by, group, count, overrides: overrides.into(), tags });
        let mut outcomes = Vec::new();
        for index in 0..count {
            let (token, (needs, volumes)) =
                (client_token.as_ref().map(|it| format!("ecs/{index}/{it}")), Default::default());
            let request = RunTask {
                task: task.clone(),
                needs,
                volumes,
                token,
                attach: Vec::new(),
                ecs_metadata: Some(ecs_metadata.clone()),
            };
            let started = match self.engine.run(request).await {
                Ok(task) => self.engine.runs(Some(vec![RunId { task, attempt: 1 }])).await?.pop(),
                Err(refusal) => {
                    outcomes.push(Err(self.unplaced(refusal)?));
                    continue;
                }
            };
            // A bare family may have come to mean a later revision since the token was first sent.
            let is_the_same = |it: &RunView| {
                let has_its_revision =
                    it.assignment.task.revision == task.revision || !last_part(&task_definition).contains(':');
                it.ecs_metadata.as_ref() == Some(&ecs_metadata)
                    && it.assignment.task.family == task.family
                    && has_its_revision
            };
            let reused = || Fault::Conflict.because("this clientToken has been used for another request");
            outcomes.push(Ok(self.task(&started.filter(is_the_same).ok_or_else(reused)?)));
        }
        Ok(batch("tasks", outcomes))
    }

    /// The failure that a refusal is to ECS, unless it is an error.
    fn unplaced(&self, refusal: RequestError) -> Result {
        let reason = match refusal {
            RequestError::Unfit(ResourceKind::Cpu, _) => "RESOURCE:CPU",
            RequestError::Unfit(ResourceKind::Memory, _) => "RESOURCE:MEMORY",
            RequestError::Unfit(ResourceKind::Port, _) => "RESOURCE:PORTS",
            RequestError::Unfit(ResourceKind::Gpu, _) => "RESOURCE:GPU",
            RequestError::Unfit(ResourceKind::Capability, _) => "ATTRIBUTE",
            RequestError::Drained => "DRAINING",
            other => return Err(other.into()),
        };
        Ok(json!({"arn": self.instance_arn(), "reason": reason, "detail": refusal.to_string()}))
    }

    /// It also takes our own id, which for a daemon stands for its present run.
    fn run_id(&self, reference: &str) -> Option<RunId> {
        let id = last_part(reference);
        RunId::from_long(id)
            .or_else(|| Some(RunId { attempt: self.engine.snapshot().task(&id.into())?.attempt, task: id.into() }))
    }

    async fn find_task(&self, reference: &str) -> Result<Option<Value>> {
        let Some(id) = self.run_id(reference) else { return Ok(None) };
        Ok(match self.engine.runs(Some(vec![id.clone()])).await?.pop() {
            Some(run) => Some(self.task(&run)),
            None => self.forgotten_task(&id).await,
        })
    }

    pub(super) async fn stop_task(&self, Stop { task, reason }: Stop) -> Result {
        let reason = format!("{:.255}", reason.as_deref().unwrap_or("Task stopped by user"));
        if let Some(run) = self.run_id(&task) {
            match self.engine.stop_run(run, reason).await {
                Ok(()) | Err(RequestError::NotFound(_)) => {}
                Err(refusal) => return Err(refusal.into()),
            }
        }
        let found = self.find_task(&task).await?;
        found.map_or_else(|| invalid("The referenced task was not found."), |task| Ok(json!({"task": task})))
    }

    pub(super) async fn describe_tasks(&self, Describe { tasks }: Describe) -> Result {
        describe(&self.cluster, "task", 100, &tasks, tasks.iter().map(|task| self.find_task(task)).collect()).await
    }

    pub(super) async fn list_tasks(&self, list: List) -> Result {
        let desired = list.desired_status.as_deref().unwrap_or("RUNNING");
        if !["RUNNING", "PENDING", "STOPPED"].contains(&desired) {
            return invalid("desiredStatus: write RUNNING or STOPPED");
        } else if list.container_instance.as_deref().is_some_and(|instance| !self.is_the_instance(instance)) {
            return invalid("Referenced container instance not found.");
        }
        let service = match &list.service_name {
            Some(service) => Some(self.known_service(service).await?),
            None => None,
        };
        let is_wanted = |run: &&RunView| {
            desired_status(&run.status) == desired
                && list.family.as_deref().is_none_or(|family| family == run.assignment.task.family.as_str())
                && service.as_ref().is_none_or(|name| run.assignment.kind != Kind::Task && *name == run.assignment.name)
                && (list.started_by.is_none() || list.started_by == started_by(run))
        };
        let runs = self.engine.runs(None).await?;
        let arns = runs
            .iter()
            .filter(is_wanted)
            .map(|run| (run.assignment.run.long(), self.cluster.task(&run.assignment.run)));
        Page::new(list.max_results, list.next_token.clone()).of("taskArns", arns.collect())
    }
}

fn override_task(definition: &mut Value, overrides: &Map<String, Value>) -> Result<()> {
    for (field, value) in overrides {
        match (field.as_str(), value) {
            ("cpu" | "memory", _) => definition[field] = value.clone(),
            ("containerOverrides", Value::Array(changes)) => {
                for change in changes {
                    let mut containers = definition["containerDefinitions"].as_array_mut().into_iter().flatten();
                    match (containers.find(|it| it["name"] == change["name"]), change.as_object()) {
                        (Some(container), Some(change)) => override_container(container, change)?,
                        _ => return invalid(format!("overrides: the task has no container {}", change["name"])),
                    }
                }
            }
            _ => return invalid(format!("overrides: Longshore does not support {field}; leave it out")),
        }
    }
    Ok(())
}

fn override_container(container: &mut Value, change: &Map<String, Value>) -> Result<()> {
    for (field, value) in change.iter().filter(|(_, value)| **value != json!([])) {
        match (field.as_str(), value) {
            ("environment", Value::Array(variables)) => {
                for list in ["secrets", "environment"] {
                    let kept = |old: &Value| !variables.iter().any(|new| new["name"] == old["name"]);
                    container[list].as_array_mut().into_iter().for_each(|list| list.retain(kept));
                }
                let earlier = container[field].as_array().cloned().unwrap_or_default();
                container[field] = [earlier, variables.clone()].concat().into();
            }
            (
                "name"
                | "command"
                | "environmentFiles"
                | "cpu"
                | "memory"
                | "memoryReservation"
                | "resourceRequirements",
                _,
            ) => {
                container[field] = value.clone();
            }
            _ => return invalid(format!("overrides: {field} of a container cannot be overridden so")),
        }
    }
    Ok(())
}
