//! A daemon or a service as ECS describes a service. Its waiter `services-stable` asks for exactly one deployment,
//! with as many tasks running as are desired.

use serde_json::{Value, json};

use super::services::{Note, Strategy};
use super::task_view::{LAUNCH_TYPE, last_status};
use super::{Ecs, epoch};
use crate::model::{Event, EventKind, RunView, Subject, WorkloadState, WorkloadView};
use crate::spec::{DeploymentLimits, TaskDefinition};

const EVENTS_MAX: usize = 100;

fn count<'a>(runs: impl IntoIterator<Item = &'a RunView>, status: &str) -> usize {
    runs.into_iter().filter(|run| last_status(&run.status) == status).count()
}

impl Ecs {
    pub(super) async fn service(&self, view: &WorkloadView, note: Option<&Note>) -> Value {
        let WorkloadView { status, spec, runs, .. } = view;
        let history = self.engine.history().await;
        let history = history.borrow();
        let own = history
            .events
            .iter()
            .rev()
            .filter(|it| it.kind == status.kind.into() && it.name.as_ref() == Some(&status.name));
        let mut applied = own.clone().filter(|event| event.event == EventKind::Applied).map(|event| event.at);
        let created_at = note.map(|note| note.created_at).or_else(|| applied.clone().next_back());
        let applied_at = applied.next().or(created_at).map(epoch);
        let desired = if view.is_held { 0 } else { status.count };
        let bounds = match spec.daemon() {
            Some(_) => DeploymentLimits { minimum_healthy_percent: Some(0), maximum_percent: Some(100) },
            None => spec.bounds(),
        };
        let deployment = |name: &str, revision: u32, task: &TaskDefinition, desired: u32, runs: Vec<&RunView>| {
            json!({
                "id": format!("ecs-svc/{}/{revision}", status.name),
                "status": name,
                "taskDefinition": self.cluster.definition(&task.family, task.revision),
                "desiredCount": desired,
                "runningCount": count(runs.clone(), "RUNNING"),
                "pendingCount": count(runs, "PENDING"),
                "failedTasks": 0,
                "launchType": LAUNCH_TYPE,
                "createdAt": applied_at,
                "updatedAt": applied_at,
            })
        };
        let (current, outdated): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.is_current);
        let mut primary = deployment("PRIMARY", view.revision, spec.task(), desired, current);
        let is_over = status.state != WorkloadState::Converging && !status.settling;
        primary["rolloutState"] = json!(if is_over { "COMPLETED" } else { "IN_PROGRESS" });
        primary["rolloutStateReason"] = json!(status.rollback.as_ref().map(|it| format!("rolled back: {}", it.reason)));
        primary["failedTasks"] = json!(status.failures);
        let earlier = outdated.first().map(|run| &run.assignment.task).or(view
            .fallback
            .as_ref()
            .filter(|_| !is_over)
            .map(|it| it.task()));
        let earlier =
            earlier.map(|task| deployment("ACTIVE", view.revision.saturating_sub(1), task, 0, outdated.clone()));
        let rollback = spec.rollout().rollback;
        json!({
            "serviceArn": self.cluster.member("service", &status.name),
            "serviceName": status.name,
            "clusterArn": self.cluster.arn(),
            "status": if status.state == WorkloadState::Removing { "DRAINING" } else { "ACTIVE" },
            "taskDefinition": primary["taskDefinition"],
            "schedulingStrategy": Strategy::of(status.kind),
            "launchType": LAUNCH_TYPE,
            "desiredCount": desired,
            "runningCount": count(runs, "RUNNING") + count(runs, "STOPPING"),
            "pendingCount": count(runs, "PENDING"),
            "deploymentConfiguration": {
                "minimumHealthyPercent": bounds.minimum_healthy_percent.unwrap_or(100),
                "maximumPercent": bounds.maximum_percent.unwrap_or(200),
                "deploymentCircuitBreaker": {"enable": rollback, "rollback": rollback},
            },
            "deploymentController": {"type": "ECS"},
            "deployments": Vec::from_iter([primary].into_iter().chain(earlier)),
            "events": own.take(EVENTS_MAX).map(|it| event(it)).collect::<Vec<_>>(),
            "loadBalancers": [],
            "createdAt": created_at.map(epoch),
            "healthCheckGracePeriodSeconds": note.and_then(|note| note.grace),
            "tags": note.map(|note| &note.tags),
        })
    }

    pub(super) fn deleted_service(&self, note: &Note) -> Value {
        json!({
            "serviceArn": self.cluster.member("service", &note.name),
            "serviceName": note.name,
            "clusterArn": self.cluster.arn(),
            "status": "INACTIVE",
            "taskDefinition": note.task_definition,
            "schedulingStrategy": note.strategy,
            "desiredCount": 0,
            "runningCount": 0,
            "pendingCount": 0,
            "deployments": [],
            "events": [],
            "createdAt": epoch(note.created_at),
        })
    }
}

fn event(event: &Event) -> Value {
    let task = event.task.as_ref().map(|id| format!(" (task {id})")).unwrap_or_default();
    let name = event.name.as_ref().map_or("", |name| name.as_str());
    let message = format!("({} {name}){task} {}: {}", Subject::Service, event.event, event.message);
    json!({"id": event.cursor.to_string(), "createdAt": epoch(event.at), "message": message})
}
