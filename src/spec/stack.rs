//! A stack: the daemons, services, jobs and volumes that are applied together and have one owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{CsiVolume, Daemon, Job, Name, Service, Source, TaskDefinition, Workload};

/// What one stack file defines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub name: Name,
    /// The file that the stack was read from, as messages name it.
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<Source>>,
    /// The stack is applied under another name than its file gives it, with `--name`.
    #[serde(default, rename = "isCopy", skip_serializing_if = "super::is_default")]
    pub is_copy: bool,
    #[serde(default)]
    pub daemons: BTreeMap<Name, Daemon>,
    #[serde(default)]
    pub services: BTreeMap<Name, Service>,
    #[serde(default)]
    pub jobs: BTreeMap<Name, Job>,
    #[serde(default)]
    pub volumes: BTreeMap<Name, CsiVolume>,
}

impl Stack {
    /// The name of the stack that owns what was created through the ECS API. No stack file may use it.
    pub const OF_ECS: &str = "ecs-api";

    pub fn empty(name: Name) -> Stack {
        Stack {
            name,
            file: None,
            source: None,
            is_copy: false,
            daemons: BTreeMap::new(),
            services: BTreeMap::new(),
            jobs: BTreeMap::new(),
            volumes: BTreeMap::new(),
        }
    }

    /// Returns the daemons, then the services, then the jobs.
    pub fn workloads(&self) -> impl Iterator<Item = (&Name, Workload)> {
        let daemons = self.daemons.iter().map(|(name, daemon)| (name, Workload::Daemon(daemon.clone())));
        let services = self.services.iter().map(|(name, service)| (name, Workload::Service(service.clone())));
        daemons.chain(services).chain(self.jobs.iter().map(|(name, job)| (name, Workload::Job(job.clone()))))
    }

    pub fn insert(&mut self, name: Name, workload: Workload) {
        match workload {
            Workload::Daemon(daemon) => self.daemons.extend([(name, daemon)]),
            Workload::Service(service) => self.services.extend([(name, service)]),
            Workload::Job(job) => self.jobs.extend([(name, job)]),
        }
    }

    /// Returns the name and task definition of each workload.
    pub fn tasks_mut(&mut self) -> impl Iterator<Item = (&Name, &mut Arc<TaskDefinition>)> {
        let daemons = self.daemons.iter_mut().map(|(name, daemon)| (name, &mut daemon.task));
        let services = self.services.iter_mut().map(|(name, service)| (name, &mut service.task));
        daemons.chain(services).chain(self.jobs.iter_mut().map(|(name, job)| (name, &mut job.task)))
    }

    /// Returns the digest of what the stack defines. The digest is stored, so it must not change from one release to
    /// the next: a new field has to be left out, or be null, unless the file sets it.
    pub fn digest(&self) -> String {
        digest_of(&(&self.daemons, &self.services, &self.jobs, &self.volumes))
    }
}

/// Returns the digest of a value's JSON, in which neither null fields nor the order of the fields count.
pub fn digest_of(value: &impl Serialize) -> String {
    let mut json = json!(value);
    remove_nulls(&mut json);
    json.sort_all_objects();
    hex::encode(Sha256::digest(json.to_string()))
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                remove_nulls(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_nulls(item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use crate::input;

    /// If the digest changed, the first start after an upgrade would treat every file in the stacks directory as
    /// edited.
    #[test]
    fn the_digest_of_a_stack_is_the_same_in_every_release() {
        let folder = tempfile::tempdir().unwrap();
        let task = "{containerDefinitions: [{name: main, image: app, portMappings: [{containerPort: 80}]}]}";
        let text = format!(
            "{{daemons: {{disks: {{task: {task}, csi: both}}}}, services: {{web: {{task: {task}}}}}, \
             jobs: {{migrate: {{task: {task}}}}}, volumes: {{data: {{driver: disks}}}}}}"
        );
        std::fs::write(folder.path().join("longshore.yaml"), text).unwrap();
        assert_eq!(
            input::stack(folder.path()).unwrap().value.digest(),
            "38fb06c7f520343b706ef6a9a7411c9d7165d664821904acb61f51f69855f5b7"
        );
    }
}
