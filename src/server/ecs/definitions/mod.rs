//! The operations on task definitions: those that were registered, and those that came from files.

mod defaults;
mod record;
mod render;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::record::split_reference;
pub use self::record::{DefinitionStatus, RegisteredDefinition};
use super::Ecs;
use super::batch::{Batch, Failure, check_count};
use super::error::{Error, ErrorKind, Result, invalid};
use super::page::Page;
use super::shapes::{SortOrder, Tag, Time};
use crate::base::text::listed;
use crate::model::DefinitionView;

/// The request of `DescribeTaskDefinition` and `DeregisterTaskDefinition`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DefinitionRequest {
    task_definition: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeleteDefinitionsRequest {
    task_definitions: Vec<String>,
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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListFamiliesRequest {
    #[serde(default)]
    family_prefix: String,
    status: Option<FamilyStatus>,
    max_results: Option<usize>,
    next_token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum FamilyStatus {
    Active,
    Inactive,
    All,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DefinitionResponse {
    pub task_definition: Described,
    tags: Option<Vec<Tag>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Described {
    /// The fields that were sent, with ECS's defaults.
    #[serde(flatten)]
    pub fields: Value,
    task_definition_arn: String,
    pub revision: u32,
    status: DefinitionStatus,
    pub registered_at: Time,
    deregistered_at: Option<Time>,
    delete_requested_at: Option<Time>,
}

/// What a reference to a task definition can stand for.
pub enum Definition {
    Registered(RegisteredDefinition),
    FromFile(DefinitionView),
}

fn not_found(reference: &str, hint: &str) -> Error {
    ErrorKind::Client.because(format!("Unable to describe task definition {reference}; {hint}"))
}

impl Ecs {
    pub async fn register_definition(&self, fields: Map<String, Value>) -> Result<DefinitionResponse> {
        Ok(self.definition_response(Definition::Registered(self.register(fields, false).await?)))
    }

    pub async fn describe_definition(&self, request: DefinitionRequest) -> Result<DefinitionResponse> {
        Ok(self.definition_response(self.find_definition(&request.task_definition).await?))
    }

    pub async fn deregister_definition(&self, request: DefinitionRequest) -> Result<DefinitionResponse> {
        if split_reference(&request.task_definition).1.is_none() {
            return invalid("taskDefinition: name the revision too, as in FAMILY:1");
        }
        let mut registered = self.registered_definition(&request.task_definition).await?;
        registered.deregistered_at.get_or_insert(self.backend.now());
        self.store_definition(&registered).await?;
        Ok(DefinitionResponse { tags: None, ..self.definition_response(Definition::Registered(registered)) })
    }

    pub async fn delete_definitions(&self, request: DeleteDefinitionsRequest) -> Result<Batch<Described>> {
        check_count(10, "taskDefinitions", &request.task_definitions)?;
        let mut batch = Batch::new("taskDefinitions");
        for reference in request.task_definitions {
            let detail = match self.registered_definition(&reference).await {
                Ok(registered) if registered.status() == DefinitionStatus::Active => "deregister it first".to_owned(),
                Ok(registered) => {
                    let deleted = Definition::Registered(self.delete_registered(registered).await?);
                    batch.results.push(self.definition_response(deleted).task_definition);
                    continue;
                }
                Err(error) if error.kind == ErrorKind::Server => return Err(error),
                Err(error) => error.message,
            };
            batch.failures.push(Failure {
                arn: reference,
                reason: "The task definition cannot be deleted.",
                detail: Some(detail),
            });
        }
        Ok(batch)
    }

    /// Deletes a definition now if nothing runs it, and otherwise later.
    pub async fn delete_registered(&self, mut registered: RegisteredDefinition) -> Result<RegisteredDefinition> {
        registered.delete_requested_at.get_or_insert(self.backend.now());
        self.store_definition(&registered).await?;
        self.load_definitions(registered.is_daemon, Some(registered.family.as_str())).await?;
        Ok(registered)
    }

    pub async fn list_definitions(&self, request: ListDefinitionsRequest) -> Result<Value> {
        let mut definitions = self.load_definitions(false, request.family_prefix.as_deref()).await?;
        definitions.retain(|registered| registered.status() == request.status.unwrap_or(DefinitionStatus::Active));
        let arns =
            definitions.iter().map(|registered| (registered.sort_key(), registered.arn(&self.cluster))).collect();
        let is_descending = request.sort == Some(SortOrder::Desc);
        Page { size: request.max_results, token: request.next_token, is_descending }
            .into_response("taskDefinitionArns", arns)
    }

    pub async fn list_families(&self, request: ListFamiliesRequest) -> Result<Value> {
        let mut has_active = BTreeMap::<String, bool>::new();
        for registered in self.load_definitions(false, None).await? {
            *has_active.entry(registered.family.to_string()).or_default() |=
                registered.status() == DefinitionStatus::Active;
        }
        let unwanted = |has_active| if has_active { FamilyStatus::Inactive } else { FamilyStatus::Active };
        has_active
            .retain(|family, has| family.starts_with(&request.family_prefix) && request.status != Some(unwanted(*has)));
        let families = has_active.into_keys().map(|family| (family.clone(), family)).collect();
        Page::new(request.max_results, request.next_token).into_response("families", families)
    }

    /// Finds a definition from which a task or a service may be started.
    pub async fn active_definition(&self, reference: &str) -> Result<RegisteredDefinition> {
        let registered = self.registered_definition(reference).await?;
        if registered.status() != DefinitionStatus::Active {
            return invalid(format!("TaskDefinition is inactive: {reference}"));
        }
        Ok(registered)
    }

    pub async fn registered_definition(&self, reference: &str) -> Result<RegisteredDefinition> {
        match self.find_definition(reference).await? {
            Definition::Registered(registered) => Ok(registered),
            Definition::FromFile(_) => {
                invalid(format!("{reference} comes from a file, and can only be described; register a copy of it"))
            }
        }
    }

    /// A family and a revision mean a registered definition if there is one, and otherwise one from a file.
    pub async fn find_definition(&self, reference: &str) -> Result<Definition> {
        let (family, revision) = split_reference(reference);
        let mut from_files = self.backend.definitions(family).await?;
        from_files.retain(|view| view.task.revision == 0);
        let arn_of = |view: &DefinitionView| self.cluster.definition_of(&view.task, view.revision, &view.owner);
        if let Some(index) = from_files.iter().position(|view| arn_of(view) == reference) {
            return Ok(Definition::FromFile(from_files.swap_remove(index)));
        }
        if let Some(registered) = self.find_registered(reference, false).await? {
            return Ok(Definition::Registered(registered));
        }
        from_files.retain(|view| revision.map_or(view.is_in_force, |revision| revision.parse() == Ok(view.revision)));
        match from_files.len() {
            1 if !reference.starts_with("arn:") => Ok(Definition::FromFile(from_files.remove(0))),
            2.. if !reference.starts_with("arn:") => Err(not_found(
                reference,
                &format!("several files have it, so choose among {}", listed(from_files.iter().map(arn_of))),
            )),
            _ => Err(not_found(reference, "register it")),
        }
    }

    pub fn definition_response(&self, definition: Definition) -> DefinitionResponse {
        let (mut described, tags) = match definition {
            Definition::Registered(registered) => {
                let tags = Tag::all_in(&registered.tags());
                let described = Described {
                    task_definition_arn: registered.arn(&self.cluster),
                    revision: registered.revision,
                    status: registered.status(),
                    registered_at: Time(registered.registered_at),
                    deregistered_at: registered.deregistered_at.map(Time),
                    delete_requested_at: registered.delete_requested_at.map(Time),
                    fields: registered.definition,
                };
                (described, tags)
            }
            Definition::FromFile(DefinitionView { owner, revision, at, task, .. }) => {
                let described = Described {
                    task_definition_arn: self.cluster.definition_of(&task, revision, &owner),
                    revision,
                    status: DefinitionStatus::Active,
                    registered_at: Time(at),
                    deregistered_at: None,
                    delete_requested_at: None,
                    fields: render::definition(&task),
                };
                (described, Vec::new())
            }
        };
        defaults::fill(&mut described.fields);
        DefinitionResponse { task_definition: described, tags: Some(tags) }
    }
}
