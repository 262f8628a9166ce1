//! The operations on services.
//!
//! A `REPLICA` service becomes a Longshore service, and a `DAEMON` service becomes a managed daemon. Both belong to the
//! reserved stack [`Stack::OF_ECS`]. The services and daemons of other stacks can be described, but not changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ErrorKind, Result, invalid};
use super::page::Page;
use super::service_record::{SchedulingStrategy, ServiceRecord};
use super::service_spec::{
    DeploymentConfiguration, apply_count, apply_deployment, apply_update_tag, with_grace_period,
};
use super::{Ecs, batch, resource_id};
use crate::base::clock::{Clock, SystemClock};
use crate::model::{Apply, ApplySource, Kind, Stop, WorkloadState, WorkloadView};
use crate::ports::store::Record;
use crate::spec::{Daemon, Name, Service, Stack, Workload};

/// How many deleted services can still be described. The waiter `services-inactive` fails on one that cannot.
const MAX_DELETED_SERVICES: usize = 100;
const DEFAULT_PAGE_SIZE: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CreateServiceRequest {
    service_name: Name,
    task_definition: String,
    desired_count: Option<u32>,
    scheduling_strategy: Option<SchedulingStrategy>,
    deployment_configuration: Option<DeploymentConfiguration>,
    health_check_grace_period_seconds: Option<u64>,
    client_token: Option<String>,
    #[serde(default)]
    tags: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UpdateServiceRequest {
    service: String,
    task_definition: Option<String>,
    desired_count: Option<u32>,
    deployment_configuration: Option<DeploymentConfiguration>,
    health_check_grace_period_seconds: Option<u64>,
    #[serde(default)]
    force_new_deployment: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeleteServiceRequest {
    service: String,
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DescribeServicesRequest {
    #[serde(default)]
    services: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListServicesRequest {
    scheduling_strategy: Option<SchedulingStrategy>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

/// What is known under a service's name.
#[derive(Default)]
struct ServiceLookup {
    /// A service that has been deleted has no workload.
    workload: Option<WorkloadView>,
    /// A service from a stack file has no record.
    record: Option<ServiceRecord>,
}

fn belongs_to_ecs(workload: &WorkloadView) -> bool {
    workload.status.stack.as_str() == Stack::OF_ECS
}

impl Ecs {
    pub(super) async fn create_service(&self, request: CreateServiceRequest) -> Result {
        let CreateServiceRequest { service_name: name, desired_count, client_token, tags, .. } = request;
        let existing = self.find_service(name.as_str()).await?;
        if let Some(workload) = existing.workload.filter(belongs_to_ecs) {
            if workload.status.state == WorkloadState::Removing {
                return invalid("Unable to Start a service that is still Draining.");
            }
            let first_token = existing.record.and_then(|record| record.client_token);
            if client_token.is_none() || client_token != first_token {
                return invalid("Creation of service was not idempotent.");
            }
            return self.respond_with_service(&name).await;
        }
        let strategy = request.scheduling_strategy.unwrap_or(SchedulingStrategy::Replica);
        let grace_period = request.health_check_grace_period_seconds;
        let registered = self.active_definition(&request.task_definition).await?;
        let task = with_grace_period(registered.task()?, grace_period);
        let task_definition = self.cluster.definition(&task.family, task.revision);
        let mut spec = match (strategy, desired_count) {
            (SchedulingStrategy::Daemon, _) => Workload::Daemon(Daemon::new(task)),
            (SchedulingStrategy::Replica, Some(count)) => Workload::Service(Service::new(task, count)),
            (SchedulingStrategy::Replica, None) => return invalid("desiredCount: a REPLICA service needs one"),
        };
        apply_count(&mut spec, desired_count)?;
        apply_deployment(&mut spec, request.deployment_configuration)?;
        apply_update_tag(&mut spec, &tags, &registered.tags)?;
        let created_at = SystemClock.now().wall;
        let record = ServiceRecord {
            name: name.clone(),
            strategy,
            task_definition,
            created_at,
            client_token,
            grace_period,
            tags,
        };
        self.apply_service(&name, spec, Some(record), false).await?;
        self.respond_with_service(&name).await
    }

    pub(super) async fn update_service(&self, request: UpdateServiceRequest) -> Result {
        let (WorkloadView { status, mut spec, .. }, record) = self.mutable_service(&request.service).await?;
        let old_task = spec.task().clone();
        let old_grace_period = record.as_ref().and_then(|record| record.grace_period);
        let grace_period = request.health_check_grace_period_seconds.or(old_grace_period);
        let task = match request.task_definition {
            Some(reference) => {
                let registered = self.active_definition(&reference).await?;
                apply_update_tag(&mut spec, record.as_ref().map_or(&[], |record| &record.tags), &registered.tags)?;
                registered.task()?
            }
            None => old_task.clone(),
        };
        let task = with_grace_period(task, grace_period);
        match &mut spec {
            Workload::Daemon(daemon) => daemon.task = task.clone(),
            Workload::Service(service) => service.task = task.clone(),
            Workload::Job(_) => {}
        }
        apply_count(&mut spec, request.desired_count)?;
        apply_deployment(&mut spec, request.deployment_configuration)?;
        let task_definition = self.cluster.definition(&task.family, task.revision);
        let record = record.map(|record| ServiceRecord { task_definition, grace_period, ..record });
        // A changed definition replaces the tasks anyway.
        let restarts = request.force_new_deployment && task == old_task;
        self.apply_service(&status.name, spec, record, restarts).await?;
        self.respond_with_service(&status.name).await
    }

    pub(super) async fn delete_service(&self, DeleteServiceRequest { service, force }: DeleteServiceRequest) -> Result {
        let (workload, record) = match self.mutable_service(&service).await {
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
        if let Some(record) = &record {
            // The delete goes ahead even on a full disk. The service is then unknown afterwards, rather than inactive.
            let _ = self.store_deleted_service(record).await;
        }
        self.engine
            .stop(Stop { force, remove: true, ..Stop::of(format!("{}/{}/{}", status.kind, status.stack, status.name)) })
            .await?;
        let mut response = self.service_response(&workload, record.as_ref()).await;
        response["status"] = json!("DRAINING");
        response["desiredCount"] = json!(0);
        Ok(json!({"service": response}))
    }

    pub(super) async fn describe_services(&self, request: DescribeServicesRequest) -> Result {
        batch::describe(&self.cluster, "service", 10, &request.services, |service| self.describe_service(service)).await
    }

    pub(super) fn list_services(&self, request: ListServicesRequest) -> Result {
        let mut arns = BTreeMap::new();
        for workload in &self.engine.snapshot().host.workloads {
            if let Some(strategy) = SchedulingStrategy::of(workload.kind)
                && request.scheduling_strategy.is_none_or(|wanted| wanted == strategy)
                && workload.state != WorkloadState::Removing
// ECS knows a service by its name alone, and that leads to the first stack that had it.
&& !workload.name.is_qualified()
            {
                arns.insert(workload.name.to_string(), self.cluster.member("service", &workload.name));
            }
        }
        Page::new(request.max_results.or(Some(DEFAULT_PAGE_SIZE)), request.next_token)
            .into_response("serviceArns", arns)
    }

    /// Resolves a name or an ARN to the name of a service that exists or has been deleted.
    pub(super) async fn service_name(&self, reference: &str) -> Result<Name> {
        match self.find_service(reference).await? {
            ServiceLookup { workload: Some(workload), .. } => Ok(workload.status.name),
            ServiceLookup { record: Some(record), .. } => Ok(record.name),
            _ => Err(ErrorKind::ServiceNotFound.because(format!("there is no service {reference}"))),
        }
    }

    /// Finds a service that the ECS API may change: one that it has created and has not deleted.
    async fn mutable_service(&self, reference: &str) -> Result<(WorkloadView, Option<ServiceRecord>)> {
        let name = self.service_name(reference).await?;
        let ServiceLookup { workload, record } = self.find_service(name.as_str()).await?;
        match workload {
            Some(workload) if !belongs_to_ecs(&workload) => {
                invalid(format!("{name} belongs to stack {}; change its file, and apply that", workload.status.stack))
            }
            Some(workload) if workload.status.state != WorkloadState::Removing => Ok((workload, record)),
            _ => Err(ErrorKind::ServiceNotActive.because(format!("service {reference} has been deleted"))),
        }
    }

    async fn find_service(&self, reference: &str) -> Result<ServiceLookup> {
        let Ok(name) = resource_id(reference).parse::<Name>() else { return Ok(ServiceLookup::default()) };
        let workload = self.engine.workload(name.clone()).await?;
        let workload = workload.filter(|workload| SchedulingStrategy::of(workload.status.kind).is_some());
        let annotation = workload.as_ref().and_then(|workload| workload.annotation.as_deref());
        let mut record = annotation.and_then(|annotation| ServiceRecord::deserialize(annotation).ok());
        // A stack's service may have taken the name of a deleted one, whose record is then not its own.
        if record.is_none() && workload.as_ref().is_none_or(belongs_to_ecs) {
            record = self.load_service_records(name.as_str()).await?.into_iter().find(|record| record.name == name);
        }
        Ok(ServiceLookup { workload, record })
    }

    async fn describe_service(&self, reference: &str) -> Result<Option<Value>> {
        let ServiceLookup { workload, record } = self.find_service(reference).await?;
        Ok(match workload {
            Some(workload) => Some(self.service_response(&workload, record.as_ref()).await),
            None => record.map(|record| self.deleted_service_response(&record)),
        })
    }

    async fn respond_with_service(&self, name: &Name) -> Result {
        Ok(json!({"service": self.describe_service(name.as_str()).await?}))
    }

    /// Applies a service. Its definition, its record and a forced restart are stored in one commit, so a kill of the
    /// agent cannot keep one and lose another.
    async fn apply_service(
        &self,
        name: &Name,
        spec: Workload,
        record: Option<ServiceRecord>,
        restarts: bool,
    ) -> Result<()> {
        let mut stack = Stack::empty(Stack::OF_ECS.parse().expect("a valid name"));
        stack.insert(name.clone(), spec);
        let source = ApplySource::Ecs { annotation: record.map(|record| Arc::new(json!(record))), restarts };
        self.engine.apply(Apply { stacks: vec![stack], source, ..Apply::default() }).await?;
        Ok(())
    }

    /// Reads the separate records of the services whose names begin with `prefix`, and skips any that is unreadable.
    async fn load_service_records(&self, prefix: &str) -> Result<Vec<ServiceRecord>> {
        let records = self.store.scan(ServiceRecord::key(prefix)).await?;
        Ok(records.iter().filter_map(|(key, json)| ServiceRecord::read(key, json).ok()).collect())
    }

    /// Stores the record of a service that is about to be deleted, and drops those beyond [`MAX_DELETED_SERVICES`].
    async fn store_deleted_service(&self, record: &ServiceRecord) -> Result<()> {
        let mut deleted = self.load_service_records("").await?;
        let snapshot = self.engine.snapshot();
        deleted.retain(|old| snapshot.workload(&old.name).is_none());
        deleted.sort_by_key(|old| old.created_at);
        let expired = deleted.iter().rev().skip(MAX_DELETED_SERVICES).map(|old| ServiceRecord::delete(&old.name));
        Ok(self.store.commit(expired.chain([record.put(&record.name)]).collect()).await?)
    }
}
