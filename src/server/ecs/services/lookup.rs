//! Finds a service by its name, whether it runs, has been deleted or belongs to a stack.

use std::collections::BTreeSet;

use serde_json::json;

use crate::model::{WorkloadState, WorkloadView};
use crate::ports::store::Record;
use crate::server::ecs::error::{ErrorKind, Result, invalid};
use crate::server::ecs::shapes::{DaemonSettings, LaunchType, SchedulingStrategy, ServiceRecord, ServiceSettings};
use crate::server::ecs::{Ecs, resource_id};
use crate::spec::{Name, Stack};

/// How many deleted services can still be described. The waiter `services-inactive` fails on one that cannot.
const MAX_DELETED_SERVICES: usize = 100;

/// What is known under a service's name.
#[derive(Default)]
pub struct ServiceLookup {
    /// A service that has been deleted has no workload.
    pub workload: Option<WorkloadView>,
    /// A service from a stack file has no record.
    pub record: Option<ServiceRecord>,
}

pub fn belongs_to_ecs(workload: &WorkloadView) -> bool {
    workload.status.stack.as_str() == Stack::OF_ECS
}

/// Fails unless the ECS API may change the workload.
pub fn check_ownership(workload: &WorkloadView) -> Result<()> {
    if belongs_to_ecs(workload) {
        return Ok(());
    }
    invalid(format!(
        "{} belongs to stack {}; change its file, and apply that",
        workload.status.name, workload.status.stack
    ))
}

impl Ecs {
    pub async fn find_service(&self, reference: &str) -> Result<ServiceLookup> {
        let Ok(name) = resource_id(reference).parse::<Name>() else { return Ok(ServiceLookup::default()) };
        let workload = self.backend.workload(name.clone()).await?.filter(|workload| {
            SchedulingStrategy::of(workload.status.kind).is_some()
                && DaemonSettings::read(workload.spec.ecs()).is_none()
        });
        let annotation = workload.as_ref().and_then(|workload| workload.annotation.as_deref());
        let mut record = ServiceRecord::in_annotation(annotation);
        // A stack's service may have taken the name of a deleted one, whose record is then not its own.
        if record.is_none() && workload.as_ref().is_none_or(belongs_to_ecs) {
            record = self.load_service_records(name.as_str()).await?.into_iter().find(|record| record.name == name);
        }
        Ok(ServiceLookup { workload, record })
    }

    /// Resolves a name or an ARN to the name of a service that exists or has been deleted.
    pub async fn service_name(&self, reference: &str) -> Result<Name> {
        match self.find_service(reference).await? {
            ServiceLookup { workload: Some(workload), .. } => Ok(workload.status.name),
            ServiceLookup { record: Some(record), .. } => Ok(record.name),
            _ => Err(ErrorKind::ServiceNotFound.because(format!("there is no service {reference}"))),
        }
    }

    /// Finds a service that the ECS API may change: one that it has created and has not deleted.
    pub async fn mutable_service(&self, reference: &str) -> Result<(WorkloadView, ServiceRecord)> {
        let name = self.service_name(reference).await?;
        let ServiceLookup { workload, record } = self.find_service(name.as_str()).await?;
        workload.iter().try_for_each(check_ownership)?;
        let Some(workload) = workload.filter(|workload| workload.status.state != WorkloadState::Removing) else {
            return Err(ErrorKind::ServiceNotActive.because(format!("service {reference} has been deleted")));
        };
        // A repair of the store brings a service back without its record.
        let record = record.unwrap_or_else(|| ServiceRecord {
            name,
            strategy: SchedulingStrategy::of(workload.status.kind).unwrap_or(SchedulingStrategy::Replica),
            task_definition: self.cluster.definition(&workload.spec.task().family, workload.spec.task().revision),
            created_at: self.backend.now(),
            client_token: None,
            grace_period: None,
            tags: Vec::new(),
        });
        Ok((workload, record))
    }

    /// The settings that a client has given the service. For one that was stored without them, or comes from a stack,
    /// they are what its definition shows.
    pub async fn settings_of(
        &self,
        workload: &WorkloadView,
        record: Option<&ServiceRecord>,
    ) -> Result<ServiceSettings> {
        let spec = &workload.spec;
        if let Some(settings) = ServiceSettings::read(spec.ecs()) {
            return Ok(settings);
        }
        let mut deployment = json!(spec.deployment_limits());
        let rolls_back = spec.rollout().rollback;
        if !rolls_back || !belongs_to_ecs(workload) {
            deployment["deploymentCircuitBreaker"] = json!({"enable": rolls_back, "rollback": rolls_back});
        }
        let mut settings = ServiceSettings {
            deployment_configuration: serde_json::from_value(deployment).ok(),
            health_check_grace_period_seconds: record.and_then(|record| record.grace_period?.try_into().ok()),
            ..ServiceSettings::default()
        };
        // Terraform would replace a service whose launch type is not the one that it has asked for.
        let reference = format!("{}:{}", spec.task().family, spec.task().revision);
        if belongs_to_ecs(workload)
            && let Some(registered) = self.find_registered(&reference, false).await?
            && registered.definition["requiresCompatibilities"] == json!(["FARGATE"])
        {
            settings.launch.launch_type = Some(LaunchType::Fargate);
        }
        Ok(settings)
    }

    /// Reads the separate records of the services whose names begin with `prefix`, and skips any that is unreadable.
    async fn load_service_records(&self, prefix: &str) -> Result<Vec<ServiceRecord>> {
        let records = self.backend.store().scan(ServiceRecord::key(prefix)).await?;
        Ok(records.iter().filter_map(|(key, json)| ServiceRecord::read(key, json).ok()).collect())
    }

    /// Stores the record of a service that is about to be deleted, and drops those beyond [`MAX_DELETED_SERVICES`].
    pub async fn store_deleted_service(&self, record: &ServiceRecord) -> Result<()> {
        let mut deleted = self.load_service_records("").await?;
        let existing: BTreeSet<_> = self.backend.workloads().await?.into_iter().map(|it| it.name).collect();
        deleted.retain(|old| !existing.contains(&old.name));
        deleted.sort_by_key(|old| old.created_at);
        let expired = deleted.iter().rev().skip(MAX_DELETED_SERVICES).map(|old| ServiceRecord::delete(&old.name));
        Ok(self.backend.store().commit(expired.chain([record.put(&record.name)]).collect()).await?)
    }
}
