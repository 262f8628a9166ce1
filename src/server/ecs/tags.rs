//! The operations on tags. Each resource keeps its own, so they go when it does.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cluster::{ClusterRecord, find_instance};
use super::definitions::Definition;
use super::error::{ErrorKind, Result, invalid};
use super::shapes::{ServiceRecord, Tag};
use super::tasks::tags_of_run;
use super::{Ecs, resource_id};
use crate::model::{Annotation, EcsTaskMetadata};

/// The request of all three operations.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TagsRequest {
    resource_arn: String,
    #[serde(default)]
    tags: Vec<Tag>,
    #[serde(default)]
    tag_keys: Vec<String>,
}

#[derive(Serialize)]
pub struct Tags {
    tags: Option<Vec<Tag>>,
}

impl TagsRequest {
    fn edit(&self, tags: &mut Vec<Value>) -> Result<()> {
        tags.retain(|tag| !self.tag_keys.iter().any(|key| tag["key"] == **key));
        Tag::add(tags, &self.tags)
    }

    /// The kind of resource that the ARN names, such as `service`.
    fn kind(&self) -> &str {
        self.resource_arn.splitn(6, ':').nth(5).and_then(|resource| resource.split('/').next()).unwrap_or_default()
    }

    fn found<T>(&self, resource: Option<T>) -> Result<T> {
        resource.ok_or_else(|| ErrorKind::ResourceNotFound.because(format!("there is no {}", self.resource_arn)))
    }
}

impl Ecs {
    pub async fn list_tags(&self, request: TagsRequest) -> Result<Tags> {
        let arn = &request.resource_arn;
        let tags = match request.kind() {
            "service" | "daemon" => {
                let workload = self.backend.workload(request.found(resource_id(arn).parse().ok())?).await?;
                let record = ServiceRecord::in_annotation(request.found(workload)?.annotation.as_deref());
                record.map(|record| record.tags).unwrap_or_default()
            }
            "task" => tags_of_run(self.backend.store(), &request.found(self.find_task(arn).await?)?).await?,
            "task-definition" => match self.find_definition(arn).await? {
                Definition::Registered(registered) => registered.tags(),
                Definition::FromFile(_) => Vec::new(),
            },
            "daemon-task-definition" => request.found(self.find_registered(arn, true).await?)?.tags(),
            _ => self.tags_in_cluster(&request, &mut self.cluster_record().await?).await?.clone(),
        };
        Ok(Tags { tags: Some(Tag::all_in(&tags)) })
    }

    /// Serves `TagResource` and `UntagResource`. Neither replaces a task.
    pub async fn edit_tags(&self, request: TagsRequest) -> Result<Tags> {
        let arn = &request.resource_arn;
        match request.kind() {
            kind @ ("service" | "daemon") => {
                let (_, mut record) =
                    if kind == "service" { self.mutable_service(arn).await? } else { self.mutable_daemon(arn).await? };
                request.edit(&mut record.tags)?;
                self.backend.annotate(Annotation::OfWorkload(record.name.clone(), Arc::new(json!(record)))).await?;
            }
            "task" => {
                let run = request.found(self.find_task(arn).await?)?;
                let mut tags = tags_of_run(self.backend.store(), &run).await?;
                request.edit(&mut tags)?;
                let metadata =
                    EcsTaskMetadata { tags, ..run.ecs_metadata.map(Arc::unwrap_or_clone).unwrap_or_default() };
                self.backend.annotate(Annotation::OfRun(run.assignment.run, Arc::new(metadata))).await?;
            }
            kind @ ("task-definition" | "daemon-task-definition") => {
                let mut registered = match kind {
                    "task-definition" => self.registered_definition(arn).await?,
                    _ => request.found(self.find_registered(arn, true).await?)?,
                };
                let mut tags = registered.tags();
                request.edit(&mut tags)?;
                registered.tags = tags.into();
                self.store_definition(&registered).await?;
            }
            _ => {
                let mut record = self.cluster_record().await?;
                request.edit(self.tags_in_cluster(&request, &mut record).await?)?;
                self.store_cluster(&record).await?;
            }
        }
        Ok(Tags { tags: None })
    }

    async fn tags_in_cluster<'a>(
        &self,
        request: &TagsRequest,
        record: &'a mut ClusterRecord,
    ) -> Result<&'a mut Vec<Value>> {
        let id = resource_id(&request.resource_arn);
        request.found(match request.kind() {
            "cluster" => (id == self.cluster.name.as_str()).then_some(&mut record.tags),
            "container-instance" => find_instance(&self.backend.machines().await?, id).map(|it| record.tags_of(it)),
            "capacity-provider" => record.providers.get_mut(id).map(|provider| &mut provider.tags),
            _ => return invalid("resourceArn: this kind of resource has no tags; give the whole ARN of one that has"),
        })
    }
}
