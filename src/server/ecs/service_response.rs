//! Describes a daemon or a service in the JSON of an ECS service.
//!
//! The waiter `services-stable` waits for exactly one deployment with as many running tasks as are desired. So a second
//! deployment is shown for as long as a rollout is under way.

use std::sync::Arc;

use serde_json::{Value, json};

use super::service_record::{SchedulingStrategy, ServiceRecord};
use super::task_response::{LAUNCH_TYPE, last_status};
use super::{Ecs, epoch_seconds};
use crate::base::clock::Timestamp;
use crate::model::{Event, EventKind, RunView, Subject, WorkloadState, WorkloadView};
use crate::spec::{DeploymentLimits, TaskDefinition};

const MAX_EVENTS: usize = 100;

/// Counts the runs whose `lastStatus` is `status`.
fn count<'a>(runs: impl IntoIterator<Item = &'a RunView>, status: &str) -> usize {
    runs.into_iter().filter(|run| last_status(&run.status) == status).count()
}

fn desired_count(workload: &WorkloadView) -> u32 {
    if workload.is_stopped { 0 } else { workload.status.count }
}

impl Ecs {
    pub(super) async fn service_response(&self, workload: &WorkloadView, record: Option<&ServiceRecord>) -> Value {
        let WorkloadView { status, spec, runs, .. } = workload;
        let history = self.engine.history().await;
        let history = history.borrow();
        let is_own =
            |event: &&Arc<Event>| event.kind == status.kind.into() && event.name.as_ref() == Some(&status.name);
        let newest_first: Vec<_> = history.events.iter().rev().filter(is_own).collect();
        let applies: Vec<_> =
            newest_first.iter().filter(|event| event.event == EventKind::Applied).map(|event| event.at).collect();
        let created_at = record.map(|record| record.created_at).or(applies.last().copied());
        let applied_at = applies.first().copied().or(created_at);
        let limits = match spec.daemon() {
            Some(_) => DeploymentLimits { minimum_healthy_percent: Some(0), maximum_percent: Some(100) },
            None => spec.deployment_limits(),
        };
        let rollback = spec.rollout().rollback;
        json!({
            "serviceArn": self.cluster.member("service", &status.name),
            "serviceName": status.name,
            "clusterArn": self.cluster.arn(),
            "status": if status.state == WorkloadState::Removing { "DRAINING" } else { "ACTIVE" },
            "taskDefinition": self.cluster.definition(&spec.task().family, spec.task().revision),
            "schedulingStrategy": SchedulingStrategy::of(status.kind),
            "launchType": LAUNCH_TYPE,
            "desiredCount": desired_count(workload),
            "runningCount": count(runs, "RUNNING") + count(runs, "STOPPING"),
            "pendingCount": count(runs, "PENDING"),
            "deploymentConfiguration": {
                "minimumHealthyPercent": limits.minimum_healthy_percent.unwrap_or(100),
                "maximumPercent": limits.maximum_percent.unwrap_or(200),
                "deploymentCircuitBreaker": {"enable": rollback, "rollback": rollback},
            },
            "deploymentController": {"type": "ECS"},
            "deployments": self.deployments(workload, applied_at),
            "events": newest_first.iter().take(MAX_EVENTS).map(|event| event_response(event)).collect::<Vec<_>>(),
            "loadBalancers": [],
            "createdAt": created_at.map(epoch_seconds),
            "healthCheckGracePeriodSeconds": record.and_then(|record| record.grace_period),
            "tags": record.map(|record| &record.tags),
        })
    }

    /// Gives the `PRIMARY` deployment of the present definition, and during a rollout the `ACTIVE` one that it
    /// replaces.
    fn deployments(&self, workload: &WorkloadView, applied_at: Option<Timestamp>) -> Vec<Value> {
        let status = &workload.status;
        let deployment = |role: &str, revision: u32, task: &TaskDefinition, desired: u32, runs: &[&RunView]| {
            json!({
                "id": format!("ecs-svc/{}/{revision}", status.name),
                "status": role,
                "taskDefinition": self.cluster.definition(&task.family, task.revision),
                "desiredCount": desired,
                "runningCount": count(runs.iter().copied(), "RUNNING"),
                "pendingCount": count(runs.iter().copied(), "PENDING"),
                "failedTasks": 0,
                "launchType": LAUNCH_TYPE,
                "createdAt": applied_at.map(epoch_seconds),
                "updatedAt": applied_at.map(epoch_seconds),
            })
        };
        let (current, outdated): (Vec<_>, Vec<_>) = workload.runs.iter().partition(|run| run.is_current);
        let is_rolling_out = status.state == WorkloadState::Converging || status.settling;
        let mut primary =
            deployment("PRIMARY", workload.revision, workload.spec.task(), desired_count(workload), &current);
        primary["rolloutState"] = json!(if is_rolling_out { "IN_PROGRESS" } else { "COMPLETED" });
        primary["failedTasks"] = json!(status.failures);
        if let Some(rollback) = &status.rollback {
            primary["rolloutStateReason"] = json!(format!("rolled back: {}", rollback.reason));
        }
        let previous_task = match (outdated.first(), &workload.last_stable) {
            (Some(run), _) => &run.assignment.task,
            (None, Some(last_stable)) if is_rolling_out => last_stable.task(),
            (None, _) => return vec![primary],
        };
        vec![primary, deployment("ACTIVE", workload.revision.saturating_sub(1), previous_task, 0, &outdated)]
    }

    pub(super) fn deleted_service_response(&self, record: &ServiceRecord) -> Value {
        json!({
            "serviceArn": self.cluster.member("service", &record.name),
            "serviceName": record.name,
            "clusterArn": self.cluster.arn(),
            "status": "INACTIVE",
            "taskDefinition": record.task_definition,
            "schedulingStrategy": record.strategy,
            "desiredCount": 0,
            "runningCount": 0,
            "pendingCount": 0,
            "deployments": [],
            "events": [],
            "createdAt": epoch_seconds(record.created_at),
        })
    }
}

fn event_response(event: &Event) -> Value {
    let task = event.task.as_ref().map(|id| format!(" (task {id})")).unwrap_or_default();
    let name = event.name.as_ref().map_or("", |name| name.as_str());
    let message = format!("({} {name}){task} {}: {}", Subject::Service, event.event, event.message);
    json!({"id": event.cursor.to_string(), "createdAt": epoch_seconds(event.at), "message": message})
}
