//! The operations on services.
//!
//! A `REPLICA` service becomes a Longshore service, and a `DAEMON` service becomes a managed daemon. Both belong to the
//! reserved stack [`Stack::OF_ECS`]. The services and daemons of other stacks can be described, but not changed.

mod deployments;
mod ingress;
mod lookup;
mod response;
mod spec;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::lookup::check_ownership;
use self::lookup::{ServiceLookup, belongs_to_ecs};
use self::response::ServiceResponse;
use super::batch::{Batch, check_count};
use super::error::{ErrorKind, Result, invalid};
use super::page::Page;
use super::request::RawRequest;
use super::shapes::{Launch, LaunchType, SchedulingStrategy, ServiceRecord, ServiceSettings, Tag, overlay};
use super::{Ecs, resource_id};
use crate::base::text::listed;
use crate::model::{Kind, WorkloadState};
use crate::spec::{Name, Stack};

const DEFAULT_PAGE_SIZE: usize = 10;

/// The fields of `CreateService` that are not among the [`ServiceSettings`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Creation {
    service_name: Name,
    task_definition: String,
    desired_count: Option<u32>,
    scheduling_strategy: Option<SchedulingStrategy>,
    client_token: Option<String>,
    #[serde(default)]
    tags: Vec<Tag>,
}

/// The fields of `UpdateService` that are not among the [`ServiceSettings`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Change {
    service: String,
    task_definition: Option<String>,
    desired_count: Option<u32>,
    #[serde(default)]
    force_new_deployment: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeleteServiceRequest {
    service: String,
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescribeServicesRequest {
    #[serde(default)]
    services: Vec<String>,
}

/// The request of `ListServices` and `ListServicesByNamespace`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListServicesRequest {
    namespace: Option<String>,
    scheduling_strategy: Option<SchedulingStrategy>,
    launch_type: Option<LaunchType>,
    resource_management_type: Option<String>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(Serialize)]
pub struct OneService {
    service: Option<ServiceResponse>,
}

impl Ecs {
    /// Parses what is left of a request once its own fields have been taken.
    async fn given_settings(&self, mut raw: RawRequest<'_>) -> Result<ServiceSettings> {
        let operation = raw.operation;
        let mut settings = ServiceSettings { launch: raw.take(&Launch::FIELDS)?, ..raw.parse()? };
        if let Some(connect) = settings.service_connect_configuration.as_mut().filter(|it| it.namespace.is_none()) {
            connect.namespace = self.default_namespace().await?;
        }
        if let fields @ [_, ..] = &settings.without_effect(self.backend.is_fleet())[..] {
            tracing::info!("{operation}: these have no effect outside AWS: {}", listed(fields));
        }
        Ok(settings)
    }

    pub async fn create_service(&self, mut raw: RawRequest<'_>) -> Result<OneService> {
        let own = ["serviceName", "taskDefinition", "desiredCount", "schedulingStrategy", "clientToken", "tags"];
        let Creation { service_name: name, task_definition, desired_count, scheduling_strategy, client_token, tags } =
            raw.take(&own)?;
        let settings = self.given_settings(raw).await?;
        if self.is_created_already(&name, &client_token).await? {
            return self.respond_with_service(&name).await;
        }
        let strategy = scheduling_strategy.unwrap_or(SchedulingStrategy::Replica);
        let Some(count) = desired_count.or((strategy == SchedulingStrategy::Daemon).then_some(1)) else {
            return invalid("desiredCount: a REPLICA service needs one");
        };
        let registered = self.active_definition(&task_definition).await?;
        let record = ServiceRecord {
            name: name.clone(),
            strategy,
            task_definition: registered.arn(&self.cluster),
            created_at: self.backend.now(),
            client_token,
            grace_period: None,
            tags: Tag::stored(&tags)?,
        };
        let stack = self.service_stack(&record, &registered, count, settings).await?;
        self.apply_workload(stack, &record, false).await?;
        self.respond_with_service(&name).await
    }

    /// Whether an earlier request with this token has made the service or daemon. It is an error if another has.
    pub async fn is_created_already(&self, name: &Name, client_token: &Option<String>) -> Result<bool> {
        let Some(workload) = self.backend.workload(name.clone()).await?.filter(belongs_to_ecs) else {
            return Ok(false);
        };
        if workload.status.state == WorkloadState::Removing {
            return invalid("Unable to Start a service that is still Draining.");
        }
        let record = ServiceRecord::in_annotation(workload.annotation.as_deref());
        if client_token.is_none() || *client_token != record.and_then(|record| record.client_token) {
            return invalid("Creation of service was not idempotent.");
        }
        Ok(true)
    }

    pub async fn update_service(&self, mut raw: RawRequest<'_>) -> Result<OneService> {
        let change: Change = raw.take(&["service", "taskDefinition", "desiredCount", "forceNewDeployment"])?;
        let given = self.given_settings(raw).await?;
        let (workload, mut record) = self.mutable_service(&change.service).await?;
        let old = self.settings_of(&workload, Some(&record)).await?;
        let settings = updated(&old, &given);
        let count = change.desired_count.unwrap_or(workload.spec.count());

        // A count that is given by itself holds even if the deployment under way is rolled back.
        let is_scaling =
            change.task_definition.is_none() && !change.force_new_deployment && json!(settings) == json!(old);
        if is_scaling && count != workload.status.count && workload.status.kind == Kind::Service && !workload.is_stopped
        {
            self.backend.scale(&workload.status, count).await?;
            return self.respond_with_service(&record.name).await;
        }

        let old_task = workload.spec.task();
        let in_force = format!("{}:{}", old_task.family, old_task.revision);
        let registered = match change.task_definition {
            // Tools send the definition that runs already, which may have been deregistered since.
            Some(reference) if resource_id(&reference) != in_force => self.active_definition(&reference).await?,
            _ => self.registered_definition(&in_force).await?,
        };
        record.task_definition = registered.arn(&self.cluster);
        let stack = self.service_stack(&record, &registered, count, settings).await?;
        // A changed definition replaces the tasks anyway.
        let restarts = change.force_new_deployment
            && registered.revision == old_task.revision
            && registered.family == old_task.family;
        self.apply_workload(stack, &record, restarts).await?;
        self.respond_with_service(&record.name).await
    }

    pub async fn delete_service(
        &self,
        DeleteServiceRequest { service, force }: DeleteServiceRequest,
    ) -> Result<OneService> {
        let (workload, mut record) = match self.mutable_service(&service).await {
            Ok(found) => found,
            // A second delete succeeds, and describes what is left.
            Err(error) if error.kind == ErrorKind::ServiceNotActive => {
                return self.respond_with_service(&self.service_name(&service).await?).await;
            }
            Err(error) => return Err(error),
        };
        let status = &workload.status;
        if status.kind == Kind::Service && status.count > 0 && !workload.is_stopped && !force {
            return invalid("The service cannot be stopped while it is scaled above 0.");
        }
        record.task_definition = self.cluster.definition(&workload.spec.task().family, workload.spec.task().revision);
        // The delete goes ahead even on a full disk. The service is then unknown afterwards, rather than inactive.
        let _ = self.store_deleted_service(&record).await;
        self.backend.remove(status, force).await?;
        let response = self.service_response(&workload, Some(&record)).await?;
        Ok(OneService { service: Some(ServiceResponse { status: "DRAINING", desired_count: 0, ..response }) })
    }

    pub async fn describe_services(&self, request: DescribeServicesRequest) -> Result<Batch<ServiceResponse>> {
        check_count(10, "services", &request.services)?;
        let mut batch = Batch::new("services");
        for reference in &request.services {
            batch.add(reference, self.describe_service(reference).await?, |name| self.cluster.member("service", name));
        }
        Ok(batch)
    }

    pub async fn list_services(&self, request: ListServicesRequest) -> Result<Value> {
        let mut arns = BTreeMap::new();
        // ECS manages the resources of its Express services alone.
        let has_any = request.resource_management_type.as_deref() != Some("ECS");
        for status in self.backend.workloads().await?.iter().filter(|_| has_any) {
            // ECS knows a service by its name alone, and that leads to the first stack that had it.
            let ServiceLookup { workload: Some(workload), record } = self.find_service(status.name.as_str()).await?
            else {
                continue;
            };
            let settings = self.settings_of(&workload, record.as_ref()).await?;
            let namespace = settings.service_connect().and_then(|connect| connect.namespace.as_ref());
            if workload.status.state != WorkloadState::Removing
                && request
                    .scheduling_strategy
                    .is_none_or(|wanted| Some(wanted) == SchedulingStrategy::of(workload.status.kind))
                && request.launch_type.is_none_or(|wanted| wanted == settings.launch.launch_type())
                && request.namespace.as_ref().is_none_or(|wanted| Some(wanted) == namespace)
            {
                arns.insert(workload.status.name.to_string(), self.cluster.member("service", &workload.status.name));
            }
        }
        Page::new(request.max_results.or(Some(DEFAULT_PAGE_SIZE)), request.next_token)
            .into_response("serviceArns", arns)
    }

    async fn describe_service(&self, reference: &str) -> Result<Option<ServiceResponse>> {
        let ServiceLookup { workload, record } = self.find_service(reference).await?;
        Ok(match workload {
            Some(workload) => Some(self.service_response(&workload, record.as_ref()).await?),
            None => record.map(|record| self.deleted_service_response(&record)),
        })
    }

    async fn respond_with_service(&self, name: &Name) -> Result<OneService> {
        Ok(OneService { service: self.describe_service(name.as_str()).await? })
    }

    pub async fn apply_workload(&self, stack: Stack, record: &ServiceRecord, restarts: bool) -> Result<()> {
        Ok(self.backend.apply(stack, Arc::new(json!(record)), restarts).await?)
    }
}

/// The settings after an update, which keeps what it leaves out.
fn updated(old: &ServiceSettings, given: &ServiceSettings) -> ServiceSettings {
    let mut launch = overlay(&old.launch, &given.launch);
    if given.launch.capacity_provider().is_some() {
        launch.launch_type = None;
    }
    let deployment_configuration = match (&old.deployment_configuration, &given.deployment_configuration) {
        (Some(old), Some(given)) => Some(overlay(old, given)),
        (old, given) => given.clone().or(old.clone()),
    };
    ServiceSettings { launch, deployment_configuration, ..overlay(old, given) }
}
