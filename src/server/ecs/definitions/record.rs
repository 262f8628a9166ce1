//! A registered definition. It is stored as the client sent it, and is parsed like a task file each time that it is
//! used.

use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::input::{self, NoteKind};
use crate::ports::store::{Record, Store};
use crate::server::ecs::error::{ErrorKind, Result, invalid};
use crate::server::ecs::shapes::Tag;
use crate::server::ecs::{Ecs, resource_id};
use crate::spec::{Cluster, Name, TaskDefinition, VolumeSource};

/// The stored record of one revision of a task definition.
#[derive(Serialize, Deserialize)]
pub struct RegisteredDefinition {
    pub family: Name,
    pub revision: u32,
    /// The request's fields without its tags. It is null once the definition has been deleted, and the record then only
    /// keeps its number from being given again.
    pub definition: Value,
    pub tags: Value,
    pub registered_at: Timestamp,
    pub deregistered_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_requested_at: Option<Timestamp>,
    /// It is a daemon task definition. Those have families of their own.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_daemon: bool,
}

impl Record for RegisteredDefinition {
    const KIND: &str = "ecs-definition";
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DefinitionStatus {
    Active,
    Inactive,
    DeleteInProgress,
}

/// The start of the ids of a family's records, or of every family's.
fn id_prefix(is_daemon: bool, family: Option<&str>) -> String {
    format!(
        "{}{}",
        if is_daemon { "daemon:" } else { "" },
        family.map(|family| format!("{family}/")).unwrap_or_default()
    )
}

/// Reads the records of one family or of all, with those of deleted definitions.
async fn read_records(store: &dyn Store, is_daemon: bool, family: Option<&str>) -> Result<Vec<RegisteredDefinition>> {
    let mut records = Vec::new();
    for (key, json) in store.scan(RegisteredDefinition::key(id_prefix(is_daemon, family))).await? {
        records.extend(Some(RegisteredDefinition::read(&key, &json)?).filter(|it| it.is_daemon == is_daemon));
    }
    Ok(records)
}

impl RegisteredDefinition {
    /// The record that a task's definition was made from, if it was registered.
    pub async fn of(store: &dyn Store, task: &TaskDefinition) -> Result<Option<RegisteredDefinition>> {
        let records = read_records(store, false, Some(task.family.as_str())).await?;
        Ok(records.into_iter().find(|registered| registered.revision == task.revision))
    }

    /// The record's id in the store. The revision is padded, so that the ids of a family sort by revision.
    fn id(&self) -> String {
        format!("{}{:010}", id_prefix(self.is_daemon, Some(self.family.as_str())), self.revision)
    }

    /// A space sorts before every character of a name, so `web` is listed before `web-2`.
    pub fn sort_key(&self) -> String {
        self.id().replace('/', " ")
    }

    pub fn arn(&self, cluster: &Cluster) -> String {
        match self.is_daemon {
            true => cluster.arn_of("daemon-task-definition", format_args!("{}:{}", self.family, self.revision)),
            false => cluster.definition(&self.family, self.revision),
        }
    }

    pub fn status(&self) -> DefinitionStatus {
        match (self.delete_requested_at, self.deregistered_at) {
            (Some(_), _) => DefinitionStatus::DeleteInProgress,
            (None, Some(_)) => DefinitionStatus::Inactive,
            (None, None) => DefinitionStatus::Active,
        }
    }

    pub fn tags(&self) -> Vec<Value> {
        self.tags.as_array().cloned().unwrap_or_default()
    }

    /// Parses the definition into the engine's type. A daemon's gets no revision, since that would be taken for one of
    /// a task definition.
    pub fn task(&self) -> Result<Arc<TaskDefinition>> {
        let revision = if self.is_daemon { 0 } else { self.revision };
        Ok(Arc::new(TaskDefinition { revision, ..parse(&self.definition, self.is_daemon)?.value }))
    }
}

/// Parses a definition. A relative host path is refused, because there is no file that it could be relative to.
fn parse(definition: &Value, is_daemon: bool) -> Result<input::Read<TaskDefinition>> {
    let parsed =
        if is_daemon { input::task_from(&as_task(definition.clone()))? } else { input::task_from(definition)? };
    match parsed.value.volumes.iter().find(|volume| matches!(volume.source, VolumeSource::Beside { .. })) {
        Some(volume) => Err(ErrorKind::Client.because(format!("volume {}: write an absolute sourcePath", volume.name))),
        None => Ok(parsed),
    }
}

/// A daemon task definition has other words for its namespaces, and its containers need no names.
fn as_task(mut definition: Value) -> Value {
    for key in ["pidMode", "ipcMode"] {
        match definition[key].as_str() {
            Some("shared") => definition[key] = json!("host"),
            Some("none") => definition[key] = Value::Null,
            _ => {}
        }
    }
    let containers = definition["containerDefinitions"].as_array_mut().into_iter().flatten();
    for (index, container) in containers.filter_map(Value::as_object_mut).enumerate() {
        container.entry("name").or_insert(json!(format!("container-{index}")));
    }
    definition
}

impl Ecs {
    pub async fn register(&self, mut fields: Map<String, Value>, is_daemon: bool) -> Result<RegisteredDefinition> {
        let tags = Vec::<Tag>::deserialize(fields.remove("tags").unwrap_or(json!([])));
        let tags = Tag::stored(&tags.or_else(|error| invalid(format!("tags: {error}")))?)?.into();
        if !fields.contains_key("family") || !fields.contains_key("containerDefinitions") {
            return Err(ErrorKind::Client.because("give a family and containerDefinitions"));
        }
        let definition = Value::Object(fields);
        let parsed = parse(&definition, is_daemon)?;
        let family = parsed.value.family;
        let last = read_records(self.backend.store(), is_daemon, Some(family.as_str())).await?.pop();
        let registered = RegisteredDefinition {
            family,
            revision: last.map_or(0, |last| last.revision) + 1,
            definition,
            tags,
            registered_at: self.backend.now(),
            deregistered_at: None,
            delete_requested_at: None,
            is_daemon,
        };
        self.backend.store().check_free_space().await?;
        self.store_definition(&registered).await?;
        log_notes(&registered, &parsed.notes);
        Ok(registered)
    }

    pub async fn store_definition(&self, registered: &RegisteredDefinition) -> Result<()> {
        Ok(self.backend.store().commit(vec![registered.put(registered.id())]).await?)
    }

    /// Finds a definition by its ARN, by `FAMILY:REVISION`, or by a family, which means its latest active revision.
    pub async fn find_registered(&self, reference: &str, is_daemon: bool) -> Result<Option<RegisteredDefinition>> {
        let (family, revision) = split_reference(reference);
        Ok(self.load_definitions(is_daemon, Some(family)).await?.into_iter().rfind(|registered| match revision {
            Some(revision) => revision.parse() == Ok(registered.revision),
            None => registered.status() == DefinitionStatus::Active,
        }))
    }

    /// Reads the definitions of one family or of all, sorted by family and then by revision. One whose deletion was
    /// asked for is deleted here, once nothing runs it any more.
    pub async fn load_definitions(&self, is_daemon: bool, family: Option<&str>) -> Result<Vec<RegisteredDefinition>> {
        let mut records = read_records(self.backend.store(), is_daemon, family).await?;
        records.retain(|registered| !registered.definition.is_null());
        if records.iter().any(|registered| registered.delete_requested_at.is_some()) {
            let mut in_use = self.daemon_definitions_in_use().await?;
            in_use.extend(
                self.backend
                    .revisions_in_use()
                    .await?
                    .iter()
                    .map(|(family, revision)| self.cluster.definition(family, *revision)),
            );
            let is_unused = |it: &mut RegisteredDefinition| {
                it.delete_requested_at.is_some() && !in_use.contains(&it.arn(&self.cluster))
            };
            let emptied = |it| RegisteredDefinition { definition: Value::Null, tags: Value::Null, ..it };
            let writes: Vec<_> = records.extract_if(.., is_unused).map(emptied).map(|it| it.put(it.id())).collect();
            if !writes.is_empty() {
                self.backend.store().commit(writes).await?;
            }
        }
        Ok(records)
    }
}

/// Splits an ARN or `FAMILY[:REVISION]` into the family and the revision.
pub fn split_reference(reference: &str) -> (&str, Option<&str>) {
    let id = resource_id(reference);
    id.split_once(':').map_or((id, None), |(family, revision)| (family, Some(revision)))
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
