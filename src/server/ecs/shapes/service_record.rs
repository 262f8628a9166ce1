//! What the ECS API stores about a service.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::clock::Timestamp;
use crate::model::Kind;
use crate::ports::store::Record;
use crate::spec::Name;

/// The fields of an ECS service or daemon that outlast its deployments, and that the engine has no use for.
///
/// While the service exists, this is stored as its workload's annotation. When the service is deleted, it becomes a
/// record of its own. A workload without an annotation may have such a record too.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServiceRecord {
    pub name: Name,
    pub strategy: SchedulingStrategy,
    /// The ARN of the task definition.
    pub task_definition: String,
    pub created_at: Timestamp,
    pub client_token: Option<String>,
    /// The service's `healthCheckGracePeriodSeconds` as it was created, which counts if its definition has none.
    #[serde(rename = "grace")]
    pub grace_period: Option<u64>,
    pub tags: Vec<Value>,
}

impl ServiceRecord {
    /// Reads a workload's annotation. Gives `None` if there is none, or if it is not such a record.
    pub fn in_annotation(annotation: Option<&Value>) -> Option<ServiceRecord> {
        ServiceRecord::deserialize(annotation?).ok()
    }
}

impl Record for ServiceRecord {
    const KIND: &str = "ecs-service";
}

/// How ECS schedules a service's tasks.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchedulingStrategy {
    Replica,
    Daemon,
}

impl SchedulingStrategy {
    /// Gives `None` for a job or a one-off task, which the ECS API does not show as a service.
    pub fn of(kind: Kind) -> Option<SchedulingStrategy> {
        match kind {
            Kind::Daemon => Some(SchedulingStrategy::Daemon),
            Kind::Service => Some(SchedulingStrategy::Replica),
            Kind::Job | Kind::Task => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_records_keep_their_bytes() {
        crate::base::golden::assert_round_trips::<super::ServiceRecord>("records/ecs-service");
    }
}
