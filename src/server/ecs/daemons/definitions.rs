//! The operations on daemon task definitions, which are task definitions with fewer fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::server::ecs::Ecs;
use crate::server::ecs::definitions::{DefinitionStatus, RegisteredDefinition};
use crate::server::ecs::error::{ErrorKind, Result};
use crate::server::ecs::page::Page;
use crate::server::ecs::shapes::{SortOrder, Time};

/// The fields of a task definition that a daemon's has too.
const TASK_FIELDS: [&str; 6] = ["family", "taskRoleArn", "executionRoleArn", "containerDefinitions", "cpu", "memory"];
/// The fields of a container that a daemon's does not have.
const OTHER_CONTAINER_FIELDS: [&str; 13] = [
    "portMappings",
    "links",
    "volumesFrom",
    "hostname",
    "disableNetworking",
    "dnsServers",
    "dnsSearchDomains",
    "extraHosts",
    "dockerSecurityOptions",
    "dockerLabels",
    "resourceRequirements",
    "versionConsistency",
    "credentialSpecs",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DefinitionRequest {
    daemon_task_definition: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListRequest {
    family: Option<String>,
    #[serde(default)]
    family_prefix: String,
    revision: Option<RevisionFilter>,
    status: Option<StatusFilter>,
    sort: Option<SortOrder>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum RevisionFilter {
    LastRegistered,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum StatusFilter {
    Active,
    DeleteInProgress,
    All,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DefinitionArn {
    daemon_task_definition_arn: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OneDefinition {
    daemon_task_definition: Described,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    #[serde(flatten)]
    fields: Value,
    daemon_task_definition_arn: String,
    revision: u32,
    #[serde(flatten)]
    life: Life,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    arn: String,
    #[serde(flatten)]
    life: Life,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Life {
    status: DefinitionStatus,
    registered_at: Time,
    delete_requested_at: Option<Time>,
}

fn life(registered: &RegisteredDefinition) -> Life {
    Life {
        status: registered.status(),
        registered_at: Time(registered.registered_at),
        delete_requested_at: registered.delete_requested_at.map(Time),
    }
}

/// Keeps what the model of a daemon task definition has fields for.
fn as_daemon(task: &Value) -> Value {
    let mut daemon: Value = TASK_FIELDS.into_iter().map(|key| (key, task[key].clone())).collect();
    for key in ["pidMode", "ipcMode"] {
        daemon[key] = json!(if task[key] == "host" { "shared" } else { "none" });
    }
    let volumes = task["volumes"].as_array().into_iter().flatten();
    daemon["volumes"] = volumes.map(|volume| json!({"name": volume["name"], "host": volume["host"]})).collect();
    for container in
        daemon["containerDefinitions"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut)
    {
        container.retain(|key, _| !OTHER_CONTAINER_FIELDS.contains(&key.as_str()));
        if let Some(Value::Object(linux)) = container.get_mut("linuxParameters") {
            linux.retain(|key, _| !["sharedMemorySize", "maxSwap", "swappiness"].contains(&key.as_str()));
        }
    }
    daemon
}

impl Ecs {
    pub async fn register_daemon_definition(&self, fields: Map<String, Value>) -> Result<DefinitionArn> {
        Ok(DefinitionArn { daemon_task_definition_arn: self.register(fields, true).await?.arn(&self.cluster) })
    }

    pub async fn describe_daemon_definition(
        &self,
        DefinitionRequest { daemon_task_definition: reference }: DefinitionRequest,
    ) -> Result<OneDefinition> {
        // The revisions of a stack's daemon, and of a `DAEMON` service, name a task definition.
        let described = if reference.contains(":task-definition/") {
            let task = self.definition_response(self.find_definition(&reference).await?).task_definition;
            let life =
                Life { status: DefinitionStatus::Active, registered_at: task.registered_at, delete_requested_at: None };
            Described {
                fields: as_daemon(&task.fields),
                daemon_task_definition_arn: reference,
                revision: task.revision,
                life,
            }
        } else {
            let registered = self.daemon_definition(&reference).await?;
            let (arn, life) = (registered.arn(&self.cluster), life(&registered));
            Described {
                daemon_task_definition_arn: arn,
                revision: registered.revision,
                life,
                fields: registered.definition,
            }
        };
        Ok(OneDefinition { daemon_task_definition: described })
    }

    pub async fn delete_daemon_definition(&self, request: DefinitionRequest) -> Result<DefinitionArn> {
        let deleted = self.delete_registered(self.daemon_definition(&request.daemon_task_definition).await?).await?;
        Ok(DefinitionArn { daemon_task_definition_arn: deleted.arn(&self.cluster) })
    }

    pub async fn list_daemon_definitions(&self, request: ListRequest) -> Result<Value> {
        let mut summaries = BTreeMap::new();
        for registered in self.load_definitions(true, request.family.as_deref()).await? {
            let has_status = match request.status.unwrap_or(StatusFilter::Active) {
                StatusFilter::All => true,
                wanted => (wanted == StatusFilter::Active) == (registered.status() == DefinitionStatus::Active),
            };
            if has_status && registered.family.as_str().starts_with(&request.family_prefix) {
                // With one key for a whole family, its last revision takes the place of the others.
                let key =
                    if request.revision.is_some() { registered.family.to_string() } else { registered.sort_key() };
                summaries.insert(key, Summary { arn: registered.arn(&self.cluster), life: life(&registered) });
            }
        }
        let is_descending = request.sort == Some(SortOrder::Desc);
        Page { size: request.max_results, token: request.next_token, is_descending }
            .into_response("daemonTaskDefinitions", summaries)
    }

    pub async fn daemon_definition(&self, reference: &str) -> Result<RegisteredDefinition> {
        let message = || format!("Unable to describe daemon task definition {reference}; register it");
        self.find_registered(reference, true).await?.ok_or_else(|| ErrorKind::Client.because(message()))
    }
}
