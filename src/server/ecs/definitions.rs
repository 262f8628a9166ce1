//! Registered task definitions. Each is kept as it was sent, and is read like a file whenever it is used.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::error::{Fault, Result, invalid};
use super::page::Page;
use super::{Ecs, epoch, last_part};
use crate::base::clock::{Clock, SystemClock, Timestamp};
use crate::base::text::listed;
use crate::input;
use crate::input::NoteKind;
use crate::ports::store::Record;
use crate::spec::{Name, TaskDefinition, VolumeSource};

#[derive(Serialize, Deserialize)]
pub struct Registered {
    family: Name,
    revision: u32,
    pub definition: Value,
    pub tags: Value,
    registered_at: Timestamp,
    deregistered_at: Option<Timestamp>,
}

impl Record for Registered {
    const KIND: &str = "ecs-definition";
}

impl Registered {
    fn id(&self) -> String {
        format!("{}/{:010}", self.family, self.revision)
    }

    pub fn task(&self) -> Result<Arc<TaskDefinition>> {
        Ok(Arc::new(TaskDefinition { revision: self.revision, ..parsed(&self.definition)?.value }))
    }
}

fn parsed(definition: &Value) -> Result<input::Read<TaskDefinition>> {
    let read = input::task_from(definition)?;
    match read.value.volumes.iter().find(|volume| matches!(volume.source, VolumeSource::Beside { .. })) {
        Some(volume) => Err(Fault::Client.because(format!("volume {}: write an absolute sourcePath", volume.name))),
        None => Ok(read),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Named {
    task_definition: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct List {
    family_prefix: Option<String>,
    status: Option<Status>,
    sort: Option<Sort>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Status {
    Active,
    Inactive,
    DeleteInProgress,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Sort {
    Asc,
    Desc,
}

fn status(registered: &Registered) -> Status {
    registered.deregistered_at.map_or(Status::Active, |_| Status::Inactive)
}

impl Ecs {
    /// Those whose ids begin like this, by family and then by revision.
    async fn registered(&self, prefix: &str) -> Result<Vec<Registered>> {
        let records = self.store.scan(Registered::key(prefix)).await?;
        records.iter().map(|(key, json)| Ok(Registered::read(key, json)?)).collect()
    }

    /// A bare family stands for its latest revision that is active.
    async fn find_definition(&self, reference: &str) -> Result<Registered> {
        let (family, revision) = last_part(reference).split_once(':').unzip();
        let mut all = self.registered(&format!("{}/", family.unwrap_or(last_part(reference)))).await?.into_iter();
        let is_meant =
            |it: &Registered| revision.map_or(status(it) == Status::Active, |n| n.parse() == Ok(it.revision));
        all.rfind(is_meant).ok_or_else(|| {
            let hint = if revision == Some("0") {
                "revision 0 stands for a file, which was not registered"
            } else {
                "register it"
            };
            Fault::Client.because(format!("Unable to describe task definition {reference}; {hint}"))
        })
    }

    pub(super) async fn active_definition(&self, reference: &str) -> Result<Registered> {
        match self.find_definition(reference).await? {
            found if status(&found) == Status::Active => Ok(found),
            _ => invalid(format!("TaskDefinition is inactive: {reference}")),
        }
    }

    pub(super) async fn register(&self, mut fields: Map<String, Value>) -> Result {
        let tags = fields.remove("tags").unwrap_or_default();
        if !["family", "containerDefinitions"].iter().all(|field| fields.contains_key(*field)) {
            return Err(Fault::Client.because("give a family and containerDefinitions"));
        }
        let definition = Value::Object(fields);
        let input::Read { value: TaskDefinition { family, .. }, notes, .. } = parsed(&definition)?;
        let revision = self.registered(&format!("{family}/")).await?.last().map_or(0, |last| last.revision) + 1;
        let registered_at = SystemClock.now().wall;
        let registered = Registered { family, revision, definition, tags, registered_at, deregistered_at: None };
        self.store.has_room().await?;
        self.store.commit(vec![registered.put(registered.id())]).await?;
        // A warning can quote a value, so only the fields are named.
        for (kind, what) in [
            (NoteKind::AwsOnly, "have no effect"),
            (NoteKind::Mapped, "are mapped"),
            (NoteKind::Warning, "have warnings"),
        ] {
            let fields = listed(notes.iter().filter(|note| note.kind == kind).map(|note| &note.about.field));
            if !fields.is_empty() {
                tracing::info!(
                    "in {}:{revision}, these {what}, as `longshore check` explains: {fields}",
                    registered.family
                );
            }
        }
        Ok(self.described(registered))
    }

    pub(super) async fn describe_definition(&self, Named { task_definition }: Named) -> Result {
        Ok(self.described(self.find_definition(&task_definition).await?))
    }

    pub(super) async fn deregister(&self, Named { task_definition }: Named) -> Result {
        if !last_part(&task_definition).contains(':') {
            return invalid("taskDefinition: name the revision too, as in FAMILY:1");
        }
        let mut found = self.find_definition(&task_definition).await?;
        found.deregistered_at.get_or_insert(SystemClock.now().wall);
        self.store.commit(vec![found.put(found.id())]).await?;
        Ok(json!({"taskDefinition": self.described(found)["taskDefinition"]}))
    }

    pub(super) async fn list_definitions(&self, list: List) -> Result {
        // In spite of its name, ECS takes a whole family.
        let all = self.registered(&list.family_prefix.map(|family| family + "/").unwrap_or_default()).await?;
        let wanted = all.iter().filter(|it| status(it) == list.status.unwrap_or(Status::Active));
        let arns = wanted.map(|it| (it.id().replace('/', " "), self.cluster.definition(&it.family, it.revision)));
        let page =
            Page { is_descending: list.sort == Some(Sort::Desc), ..Page::new(list.max_results, list.next_token) };
        page.of("taskDefinitionArns", arns.collect())
    }

    fn described(&self, registered: Registered) -> Value {
        let status = status(&registered);
        let Registered { family, revision, mut definition, tags, registered_at, deregistered_at } = registered;
        for (field, value) in [
            ("taskDefinitionArn", json!(self.cluster.definition(&family, revision))),
            ("revision", json!(revision)),
            ("status", json!(status)),
            ("compatibilities", json!(["EC2"])),
            ("registeredAt", json!(epoch(registered_at))),
            ("deregisteredAt", json!(deregistered_at.map(epoch))),
        ] {
            definition[field] = value;
        }
        json!({"taskDefinition": definition, "tags": if tags.is_null() { json!([]) } else { tags }})
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    crate::base::golden::assert_round_trips::<Registered>("records/ecs-definition");
}
