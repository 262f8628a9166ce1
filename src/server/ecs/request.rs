//! Parses the body of a request.
//!
//! A field is either supported, or ignored because it has a meaning only in AWS, or refused by its name.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::error::{ErrorKind, Result, invalid};
use super::resource_id;
use crate::base::text::listed;
use crate::spec::Cluster;

/// The fields that are accepted and ignored. On a single host, a client relies on nothing that they would do.
const AWS_ONLY_FIELDS: [&str; 15] = [
    "availabilityZoneRebalancing",
    "capacityProviderStrategy",
    "enableECSManagedTags",
    "enableExecuteCommand",
    "executionRoleArn",
    "launchType",
    "networkConfiguration",
    "placementConstraints",
    "placementStrategy",
    "platformVersion",
    "propagateTags",
    "referenceId",
    "role",
    "taskRoleArn",
    "ephemeralStorage",
];

/// The body of a request, before it is parsed into the type that its operation takes.
pub struct RawRequest<'a> {
    operation: &'a str,
    fields: Map<String, Value>,
    cluster: &'a Cluster,
}

impl<'a> RawRequest<'a> {
    pub fn new(operation: &'a str, body: &[u8], cluster: &'a Cluster) -> Result<RawRequest<'a>> {
        match serde_json::from_slice(if body.is_empty() { b"{}" } else { body }) {
            Ok(fields) => Ok(RawRequest { operation, fields, cluster }),
            Err(error) => Err(ErrorKind::Serialization.because(format!("the request is not a JSON object: {error}"))),
        }
    }

    /// Gives all the fields as they were sent.
    pub fn into_fields(self) -> Map<String, Value> {
        self.fields
    }

    /// Checks the cluster, drops the fields that have no effect here, and parses the rest.
    pub fn parse<T: DeserializeOwned>(mut self) -> Result<T> {
        self.check_cluster()?;
        self.remove_ignored_fields();
        let error = match serde_json::from_value(self.fields.into()) {
            Ok(request) => return Ok(request),
            Err(error) => error.to_string(),
        };
        match error.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`')) {
            Some((field, _)) => Err(ErrorKind::UnsupportedFeature
                .because(format!("Longshore does not support {field} in {}; leave it out", self.operation))),
            None => invalid(format!("{}: {error}", self.operation)),
        }
    }

    /// Removes the field `cluster`, and fails if it names another cluster than this host's.
    fn check_cluster(&mut self) -> Result<()> {
        let Some(Value::String(named)) = self.fields.remove("cluster") else { return Ok(()) };
        let own = self.cluster.name.as_str();
        if ["", own].contains(&resource_id(&named)) {
            return Ok(());
        }
        let message = format!("there is no cluster {named}; this host is cluster {own}, as [ecs] cluster says");
        Err(ErrorKind::ClusterNotFound.because(message))
    }

    fn remove_ignored_fields(&mut self) {
        // A description always includes everything that the agent knows.
        self.fields.remove("include");
        if self.fields.get("deploymentController") == Some(&json!({"type": "ECS"})) {
            self.fields.remove("deploymentController");
        }
        let mut aws_only = remove_empty_and_aws_only(&mut self.fields);
        if let Some(Value::Object(overrides)) = self.fields.get_mut("overrides") {
            aws_only.extend(remove_empty_and_aws_only(overrides));
        }
        if !aws_only.is_empty() && !self.operation.starts_with("List") {
            tracing::info!("{}: these have no effect outside AWS: {}", self.operation, listed(aws_only));
        }
    }
}

/// Removes the fields that are empty or turned off, and those in [`AWS_ONLY_FIELDS`]. Gives the names of the latter.
fn remove_empty_and_aws_only(fields: &mut Map<String, Value>) -> Vec<&'static str> {
    fields.retain(|_, value| ![json!(null), json!([]), json!({}), json!({"enabled": false})].contains(value));
    let mut removed = Vec::new();
    for key in AWS_ONLY_FIELDS {
        if fields.remove(key).is_some() {
            removed.push(key);
        }
    }
    removed
}
