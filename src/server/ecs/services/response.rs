//! Describes a daemon or a service as an ECS service.
//!
//! Waiters take a service with one deployment, and with as many running tasks as are desired, for one whose deployment
//! has succeeded. So it shows in that way only if that is true.

use std::time::Duration;

use serde::Serialize;

use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::model::{Event, EventKind, ReleaseState, Subject, WorkloadState, WorkloadView};
use crate::server::ecs::Ecs;
use crate::server::ecs::backend::Topic;
use crate::server::ecs::deployments::{DeploymentStatus, Rollout, count, desired_count};
use crate::server::ecs::error::Result;
use crate::server::ecs::shapes::{
    DeploymentConfiguration, DeploymentController, LoadBalancer, Placement, PlacementConstraint, PlacementStrategy,
    PropagateTags, SchedulingStrategy, ServiceConnect, ServiceRecord, ServiceRegistry, ServiceSettings, Switch, Tag,
    Time, VolumeConfiguration,
};
use crate::spec::Name;

/// A rollback can be over at once, and a client that polls must still get to see the deployment that has failed.
const FAILURE_SHOWN_FOR: Duration = Duration::from_secs(20);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceResponse {
    pub service_arn: String,
    pub service_name: Name,
    pub cluster_arn: String,
    pub status: &'static str,
    pub task_definition: String,
    pub scheduling_strategy: Option<SchedulingStrategy>,
    pub desired_count: u32,
    pub running_count: usize,
    pub pending_count: usize,
    pub deployments: Vec<Deployment>,
    pub current_service_deployment: Option<String>,
    pub events: Vec<ServiceEvent>,
    pub created_at: Option<Time>,
    pub tags: Vec<Tag>,
    #[serde(flatten)]
    pub settings: ShownSettings,
}

/// What the client has asked for, with ECS's defaults.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownSettings {
    #[serde(flatten)]
    placement: Placement,
    load_balancers: Vec<LoadBalancer>,
    service_registries: Vec<ServiceRegistry>,
    deployment_configuration: DeploymentConfiguration,
    deployment_controller: DeploymentController,
    placement_constraints: Vec<PlacementConstraint>,
    placement_strategy: Vec<PlacementStrategy>,
    health_check_grace_period_seconds: u32,
    role_arn: Option<String>,
    #[serde(rename = "enableECSManagedTags")]
    enable_managed_tags: bool,
    propagate_tags: PropagateTags,
    enable_execute_command: bool,
    availability_zone_rebalancing: Switch,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deployment {
    id: String,
    status: &'static str,
    task_definition: String,
    desired_count: u32,
    running_count: usize,
    pending_count: usize,
    failed_tasks: u32,
    created_at: Time,
    updated_at: Time,
    rollout_state: RolloutState,
    rollout_state_reason: String,
    #[serde(flatten)]
    placement: Placement,
    service_connect_configuration: Option<ServiceConnect>,
    volume_configurations: Option<Vec<VolumeConfiguration>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum RolloutState {
    InProgress,
    Completed,
    Failed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceEvent {
    id: String,
    created_at: Time,
    message: String,
}

/// A service's `deploymentConfiguration`, with ECS's defaults.
pub fn deployment_configuration(
    settings: &ServiceSettings,
    strategy: Option<SchedulingStrategy>,
) -> DeploymentConfiguration {
    let (minimum, maximum) = if strategy == Some(SchedulingStrategy::Daemon) { (0, 100) } else { (100, 200) };
    let mut configuration = settings.deployment_configuration.clone().unwrap_or_default().with_defaults();
    configuration.minimum_healthy_percent.get_or_insert(minimum);
    configuration.maximum_percent.get_or_insert(maximum);
    configuration
}

fn shown(settings: ServiceSettings, strategy: Option<SchedulingStrategy>) -> ShownSettings {
    ShownSettings {
        placement: settings.launch.placement(),
        deployment_configuration: deployment_configuration(&settings, strategy),
        deployment_controller: DeploymentController { r#type: "ECS".to_owned() },
        load_balancers: settings.load_balancers.unwrap_or_default(),
        service_registries: settings.service_registries.unwrap_or_default(),
        placement_constraints: settings.launch.placement_constraints.unwrap_or_default(),
        placement_strategy: settings.launch.placement_strategy.unwrap_or_default(),
        health_check_grace_period_seconds: settings.health_check_grace_period_seconds.unwrap_or_default(),
        role_arn: settings.role,
        enable_managed_tags: settings.launch.enable_managed_tags.unwrap_or_default(),
        propagate_tags: settings.launch.propagate_tags.unwrap_or(PropagateTags::None),
        enable_execute_command: settings.launch.enable_execute_command.unwrap_or_default(),
        availability_zone_rebalancing: settings.availability_zone_rebalancing.unwrap_or(Switch::Disabled),
    }
}

impl Ecs {
    pub async fn service_response(
        &self,
        workload: &WorkloadView,
        record: Option<&ServiceRecord>,
    ) -> Result<ServiceResponse> {
        let WorkloadView { status, spec, runs, .. } = workload;
        let settings = self.settings_of(workload, record).await?;
        let mut deployments = self.deployments(workload, &settings);
        let (mut running_count, mut pending_count) =
            (count(runs, "RUNNING") + count(runs, "STOPPING"), count(runs, "PENDING"));
        // A first deployment has no other beside it, so its tasks count as pending until they have proved themselves.
        if let [first] = &mut deployments[..]
            && first.rollout_state != RolloutState::Completed
        {
            running_count = runs.iter().filter(|run| run.is_settled).count();
            pending_count = runs.len() - running_count;
            (first.running_count, first.pending_count) = (running_count, pending_count);
        }
        let task = spec.task();
        let strategy = SchedulingStrategy::of(status.kind);
        let latest = Rollout::all_of(workload).next_back();
        Ok(ServiceResponse {
            service_arn: self.cluster.member("service", &status.name),
            service_name: status.name.clone(),
            cluster_arn: self.cluster.arn(),
            status: if status.state == WorkloadState::Removing { "DRAINING" } else { "ACTIVE" },
            task_definition: self.cluster.definition_of(
                task,
                task.revision_in(status.release.unwrap_or_default()),
                status.name.as_str(),
            ),
            scheduling_strategy: strategy,
            desired_count: desired_count(workload),
            running_count,
            pending_count,
            deployments,
            current_service_deployment: latest.map(|latest| self.rollout_arn("service-deployment", latest)),
            events: self.events(workload, &settings).await?,
            created_at: record
                .map(|record| record.created_at)
                .or(workload.rollouts.first().map(|first| first.at))
                .map(Time),
            tags: Tag::all_in(record.iter().flat_map(|record| &record.tags)),
            settings: shown(settings, strategy),
        })
    }

    pub fn deleted_service_response(&self, record: &ServiceRecord) -> ServiceResponse {
        ServiceResponse {
            service_arn: self.cluster.member("service", &record.name),
            service_name: record.name.clone(),
            cluster_arn: self.cluster.arn(),
            status: "INACTIVE",
            task_definition: record.task_definition.clone(),
            scheduling_strategy: Some(record.strategy),
            desired_count: 0,
            running_count: 0,
            pending_count: 0,
            deployments: Vec::new(),
            current_service_deployment: None,
            events: Vec::new(),
            created_at: Some(Time(record.created_at)),
            tags: Vec::new(),
            settings: shown(ServiceSettings::default(), Some(record.strategy)),
        }
    }

    /// Gives the `PRIMARY` deployment, and then each that is still `ACTIVE`.
    fn deployments(&self, workload: &WorkloadView, settings: &ServiceSettings) -> Vec<Deployment> {
        let Some(in_force) = Rollout::in_force(workload) else { return Vec::new() };
        let mut primary = Deployment {
            status: "PRIMARY",
            failed_tasks: workload.status.failures,
            ..self.deployment(in_force, settings)
        };
        let mut shown_without_tasks = None;
        if let Some((failed, outcome)) = Rollout::undone(workload) {
            let id = self.cluster.deployment_id(&workload.status.name, failed.view.release, true);
            (primary.id, primary.created_at, primary.updated_at) =
                (format!("ecs-svc/{id}"), Time(outcome.at), Time(outcome.at));
            primary.rollout_state = match failed.progress().status {
                DeploymentStatus::RollbackInProgress => RolloutState::InProgress,
                DeploymentStatus::RollbackFailed => RolloutState::Failed,
                _ => RolloutState::Completed,
            };
            primary.rollout_state_reason = format!("rolled back: {}", outcome.reason.as_deref().unwrap_or_default());
            // ECS rolls back only if it is asked to. A client that has not asked expects to wait in vain.
            let failed_settings = ServiceSettings::read(failed.view.spec.ecs());
            let is_unasked = failed_settings
                .is_some_and(|it| it.deployment_configuration.unwrap_or_default().rolls_back().is_none());
            let is_recent = self.backend.now().since(outcome.at) < FAILURE_SHOWN_FOR;
            if (is_unasked && workload.status.rollback.is_some())
                || is_recent
                || primary.rollout_state != RolloutState::Completed
            {
                shown_without_tasks = Some(failed.view.release);
            }
        } else if primary.rollout_state != RolloutState::Completed {
            shown_without_tasks = in_force.source().map(|source| source.view.release);
        }
        let is_active = |it: &Rollout<'_>| {
            !it.is_in_force() && (it.runs().next().is_some() || Some(it.view.release) == shown_without_tasks)
        };
        let others = Rollout::all_of(workload).rev().filter(is_active).map(|other| self.deployment(other, settings));
        [primary].into_iter().chain(others).collect()
    }

    /// `in_force` has the settings of the service as it is now.
    fn deployment(&self, rollout: Rollout<'_>, in_force: &ServiceSettings) -> Deployment {
        let Rollout { workload, view } = rollout;
        let own = ServiceSettings::read(view.spec.ecs()).filter(|_| !rollout.is_in_force());
        let settings = own.unwrap_or_else(|| in_force.clone());
        let id = format!("ecs-svc/{}", self.cluster.deployment_id(&workload.status.name, view.release, false));
        let progress = rollout.progress();
        let (rollout_state, words) = match progress.status {
            DeploymentStatus::InProgress => (RolloutState::InProgress, "in progress".to_owned()),
            DeploymentStatus::Successful => (RolloutState::Completed, "completed".to_owned()),
            _ => (RolloutState::Failed, format!("failed: {}", progress.status_reason.unwrap_or_default())),
        };
        Deployment {
            rollout_state_reason: format!("ECS deployment {id} {words}."),
            id,
            status: "ACTIVE",
            task_definition: self.definition_arn(rollout),
            desired_count: rollout.desired_count(),
            running_count: count(rollout.runs(), "RUNNING"),
            pending_count: count(rollout.runs(), "PENDING"),
            failed_tasks: rollout.outcome(ReleaseState::RolledBack).is_some().into(),
            created_at: Time(view.at),
            updated_at: Time(view.outcome.as_ref().map_or(view.at, |outcome| outcome.at)),
            rollout_state,
            placement: settings.launch.placement(),
            service_connect_configuration: settings.service_connect_configuration,
            volume_configurations: settings.volume_configurations,
        }
    }

    /// The service's events, newest first.
    async fn events(&self, workload: &WorkloadView, settings: &ServiceSettings) -> Result<Vec<ServiceEvent>> {
        let status = &workload.status;
        let event = |id: String, at: Timestamp, words: String| ServiceEvent {
            id,
            created_at: Time(at),
            message: format!("({} {}) {words}", Subject::Service, status.name),
        };
        let mut events = Vec::new();
        let topic = Topic::Workload(status.kind.into(), status.name.clone());
        for Event { cursor, at, task, event: kind, message, host, .. } in &self.backend.events(topic).await? {
            let id = host.as_ref().map_or(cursor.to_string(), |host| format!("{host}-{cursor}"));
            let task = task.as_ref().map(|id| format!("(task {id}) ")).unwrap_or_default();
            events.push(event(id, *at, format!("{task}{kind}: {message}")));
            if *kind == EventKind::Removed && host.is_none() {
                break;
            }
        }
        // ecs-deploy takes an event with the word "unable" for an error, if it is later than the primary deployment.
        if let Some((failed, outcome)) = Rollout::undone(workload) {
            let words = format!(
                "was unable to deploy {}, and has rolled back: {}",
                self.definition_arn(failed),
                outcome.reason.as_deref().unwrap_or_default()
            );
            events.push(event(
                format!("failed-{}", failed.view.release),
                Timestamp(outcome.at.0 + Duration::from_millis(1)),
                words,
            ));
        }
        if let (Some(rollout), fields @ [_, ..]) =
            (Rollout::in_force(workload), &settings.without_effect(self.backend.is_fleet())[..])
        {
            let words = format!("has settings with no effect outside AWS: {}", listed(fields));
            events.push(event(format!("settings-{}", rollout.view.release), rollout.view.at, words));
        }
        events.sort_by_key(|event| std::cmp::Reverse(event.created_at.0));
        events.truncate(Topic::EVENTS_MAX);
        Ok(events)
    }
}
