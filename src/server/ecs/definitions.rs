//! The operations on task definitions.
//!
//! A definition is stored as the client sent it, and is parsed like a task file each time that it is used.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::error::{ErrorKind, Result, invalid};
use super::page::Page;
use super::{Ecs, epoch_seconds, resource_id};
use crate::base::clock::{Clock, SystemClock, Timestamp};
use crate::base::text::listed;
use crate::input;
use crate::input::NoteKind;
use crate::ports::store::Record;
use crate::spec::{Name, TaskDefinition, VolumeSource};

/// The stored record of one revision of a task definition.
#[derive(Serialize, Deserialize)]
pub struct RegisteredDefinition {
    family: Name,
    revision: u32,
    /// The request's fields without its tags.
    pub definition: Value,
    pub tags: Value,
    registered_at: Timestamp,
    deregistered_at: Option<Timestamp>,
}

impl Record for RegisteredDefinition {
    const KIND: &str = "ecs-definition";
}

impl RegisteredDefinition {
    /// The record's id in the store. The revision is padded, so that the ids of a family sort by revision.
    fn id(&self) -> String {
        format!("{}/{:010}", self.family, self.revision)
    }

    fn status(&self) -> DefinitionStatus {
        if self.deregistered_at.is_some() { DefinitionStatus::Inactive } else { DefinitionStatus::Active }
    }

    /// Parses the definition into the engine's type.
    pub fn task(&self) -> Result<Arc<TaskDefinition>> {
        Ok(Arc::new(TaskDefinition { revision: self.revision, ..parse(&self.definition)?.value }))
    }
}

/// Parses a definition. A relative host path is refused, because there is no file that it could be relative to.
fn parse(definition: &Value) -> Result<input::Read<TaskDefinition>> {
    let parsed = input::task_from(definition)?;
    match parsed.value.volumes.iter().find(|volume| matches!(volume.source, VolumeSource::Beside { .. })) {
        Some(volume) => Err(ErrorKind::Client.because(format!("volume {}: write an absolute sourcePath", volume.name))),
        None => Ok(parsed),
    }
}

/// The request of `DescribeTaskDefinition` and `DeregisterTaskDefinition`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DefinitionRequest {
    task_definition: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListDefinitionsRequest {
    /// In spite of its name, ECS takes this as the whole name of a family.
    family_prefix: Option<String>,
    status: Option<DefinitionStatus>,
    sort: Option<SortOrder>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum DefinitionStatus {
    Active,
    Inactive,
    DeleteInProgress,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum SortOrder {
    Asc,
    Desc,
}

impl Ecs {
    pub(super) async fn register_definition(&self, mut fields: Map<String, Value>) -> Result {
        let tags = fields.remove("tags").unwrap_or_default();
        if !fields.contains_key("family") || !fields.contains_key("containerDefinitions") {
            return Err(ErrorKind::Client.because("give a family and containerDefinitions"));
        }
        let definition = Value::Object(fields);
        let parsed = parse(&definition)?;
        let family = parsed.value.family;
        let revision = self.load_definitions(Some(family.as_str())).await?.last().map_or(0, |last| last.revision) + 1;
        let registered_at = SystemClock.now().wall;
        let registered =
            RegisteredDefinition { family, revision, definition, tags, registered_at, deregistered_at: None };
        self.store.check_free_space().await?;
        self.store.commit(vec![registered.put(registered.id())]).await?;
        log_notes(&registered, &parsed.notes);
        Ok(self.definition_response(registered))
    }

    pub(super) async fn describe_definition(&self, request: DefinitionRequest) -> Result {
        Ok(self.definition_response(self.find_definition(&request.task_definition).await?))
    }

    pub(super) async fn deregister_definition(&self, request: DefinitionRequest) -> Result {
        if !resource_id(&request.task_definition).contains(':') {
            return invalid("taskDefinition: name the revision too, as in FAMILY:1");
        }
        let mut registered = self.find_definition(&request.task_definition).await?;
        registered.deregistered_at.get_or_insert(SystemClock.now().wall);
        self.store.commit(vec![registered.put(registered.id())]).await?;
        Ok(json!({"taskDefinition": self.definition_response(registered)["taskDefinition"]}))
    }

    pub(super) async fn list_definitions(&self, request: ListDefinitionsRequest) -> Result {
        let mut arns = BTreeMap::new();
        for registered in self.load_definitions(request.family_prefix.as_deref()).await? {
            if registered.status() == request.status.unwrap_or(DefinitionStatus::Active) {
                // A space sorts before every character of a name, so `web` is listed before `web-2`.
                let sort_key = registered.id().replace('/', " ");
                arns.insert(sort_key, self.cluster.definition(&registered.family, registered.revision));
            }
        }
        let is_descending = request.sort == Some(SortOrder::Desc);
        Page { size: request.max_results, token: request.next_token, is_descending }
            .into_response("taskDefinitionArns", arns)
    }

    /// Finds a definition from which a task or a service may be started.
    pub(super) async fn active_definition(&self, reference: &str) -> Result<RegisteredDefinition> {
        let registered = self.find_definition(reference).await?;
        if registered.status() != DefinitionStatus::Active {
            return invalid(format!("TaskDefinition is inactive: {reference}"));
        }
        Ok(registered)
    }

    /// Finds a definition by its ARN, by `FAMILY:REVISION`, or by a family, which means its latest active revision.
    async fn find_definition(&self, reference: &str) -> Result<RegisteredDefinition> {
        let (family, revision) = match resource_id(reference).split_once(':') {
            Some((family, revision)) => (family, Some(revision)),
            None => (resource_id(reference), None),
        };
        let found = self.load_definitions(Some(family)).await?.into_iter().rfind(|registered| match revision {
            Some(revision) => revision.parse() == Ok(registered.revision),
            None => registered.status() == DefinitionStatus::Active,
        });
        let hint = match revision {
            Some("0") => "revision 0 stands for a file, which was not registered",
            _ => "register it",
        };
        found
            .ok_or_else(|| ErrorKind::Client.because(format!("Unable to describe task definition {reference}; {hint}")))
    }

    /// Reads the definitions of one family or of all, sorted by family and then by revision.
    async fn load_definitions(&self, family: Option<&str>) -> Result<Vec<RegisteredDefinition>> {
        let prefix = family.map(|family| format!("{family}/")).unwrap_or_default();
        let records = self.store.scan(RegisteredDefinition::key(&prefix)).await?;
        records.iter().map(|(key, json)| Ok(RegisteredDefinition::read(key, json)?)).collect()
    }

    fn definition_response(&self, registered: RegisteredDefinition) -> Value {
        let status = registered.status();
        let RegisteredDefinition { family, revision, mut definition, tags, registered_at, deregistered_at } =
            registered;
        definition["taskDefinitionArn"] = json!(self.cluster.definition(&family, revision));
        definition["revision"] = json!(revision);
        definition["status"] = json!(status);
        definition["compatibilities"] = json!(["EC2"]);
        definition["registeredAt"] = json!(epoch_seconds(registered_at));
        definition["deregisteredAt"] = json!(deregistered_at.map(epoch_seconds));
        json!({"taskDefinition": definition, "tags": if tags.is_null() { json!([]) } else { tags }})
    }
}

/// Logs which fields of a definition do not work as in ECS. Only their names are logged, as a note can quote a value.
fn log_notes(RegisteredDefinition { family, revision, .. }: &RegisteredDefinition, notes: &[input::Note]) {
    for (kind, what) in
        [(NoteKind::AwsOnly, "have no effect"), (NoteKind::Mapped, "are mapped"), (NoteKind::Warning, "have warnings")]
    {
        let fields = listed(notes.iter().filter(|note| note.kind == kind).map(|note| &note.about.field));
        if !fields.is_empty() {
            tracing::info!("in {family}:{revision}, these {what}, as `longshore check` explains: {fields}");
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_records_keep_their_bytes() {
        crate::base::golden::assert_round_trips::<super::RegisteredDefinition>("records/ecs-definition");
    }
}
