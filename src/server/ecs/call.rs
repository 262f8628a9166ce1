//! A request's fields. Each is honoured, or is known to mean something only in AWS, or is refused by name.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::error::{Fault, Result, invalid};
use super::last_part;
use crate::base::text::listed;
use crate::spec::Cluster;

/// On one host, a client loses nothing that it relies on if these have no effect.
const ONLY_IN_AWS: [&str; 15] = [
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

pub struct Call<'a> {
    operation: &'a str,
    fields: Map<String, Value>,
    cluster: &'a Cluster,
}

impl<'a> Call<'a> {
    pub fn new(operation: &'a str, body: &[u8], cluster: &'a Cluster) -> Result<Call<'a>> {
        let fields = serde_json::from_slice(if body.is_empty() { b"{}" } else { body });
        let garbled = |error| Fault::Serialization.because(format!("the request is not a JSON object: {error}"));
        Ok(Call { operation, fields: fields.map_err(garbled)?, cluster })
    }

    pub fn whole(self) -> Map<String, Value> {
        self.fields
    }

    pub fn read<T: DeserializeOwned>(mut self) -> Result<T> {
        let (own, named) = (&self.cluster.name, self.fields.remove("cluster"));
        if let Some(other) =
            named.as_ref().and_then(Value::as_str).filter(|it| !["", own.as_str()].contains(&last_part(it)))
        {
            let message = format!("there is no cluster {other}; this host is cluster {own}, as [ecs] cluster says");
            return Err(Fault::ClusterNotFound.because(message));
        }
        // What is described always has all that we know.
        self.fields.remove("include");
        self.fields.retain(|key, value| key != "deploymentController" || *value != json!({"type": "ECS"}));
        let mut idle = take_idle(&mut self.fields);
        idle.extend(self.fields.get_mut("overrides").and_then(Value::as_object_mut).into_iter().flat_map(take_idle));
        if !idle.is_empty() && !self.operation.starts_with("List") {
            tracing::info!("{}: these have no effect outside AWS: {}", self.operation, listed(idle));
        }
        serde_json::from_value(self.fields.into()).or_else(|error| {
            match error.to_string().strip_prefix("unknown field `").and_then(|rest| rest.split_once('`')) {
                Some((field, _)) => Err(Fault::UnsupportedFeature
                    .because(format!("Longshore does not support {field} in {}; leave it out", self.operation))),
                None => invalid(format!("{}: {error}", self.operation)),
            }
        })
    }
}

/// Takes out the fields that say nothing, and those that are only for AWS. Gives the names of the latter.
fn take_idle(fields: &mut Map<String, Value>) -> Vec<&'static str> {
    fields.retain(|_, value| ![json!(null), json!([]), json!({}), json!({"enabled": false})].contains(value));
    ONLY_IN_AWS.into_iter().filter(|key| fields.remove(*key).is_some()).collect()
}

pub fn at_most<T>(limit: usize, field: &str, items: &[T]) -> Result<()> {
    if (1..=limit).contains(&items.len()) { Ok(()) } else { invalid(format!("{field}: give between 1 and {limit}")) }
}

/// The answer of a call that describes up to `limit` tasks or services. `found` looks up each of `references`.
pub async fn describe(
    cluster: &Cluster,
    noun: &str,
    limit: usize,
    references: &[String],
    found: Vec<impl Future<Output = Result<Option<Value>>>>,
) -> Result {
    let field = format!("{noun}s");
    at_most(limit, &field, references)?;
    let absent = |reference| missing(reference, |name| cluster.member(noun, name));
    let found = futures::future::try_join_all(found).await?;
    Ok(batch(&field, found.into_iter().zip(references).map(|(it, reference)| it.ok_or_else(|| absent(reference)))))
}

/// The answer of a call that takes several, each of which is found or is a failure.
pub fn batch(field: &str, outcomes: impl IntoIterator<Item = std::result::Result<Value, Value>>) -> Value {
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        outcome.map_or_else(|failure| failures.push(failure), |one| found.push(one));
    }
    json!({field: found, "failures": failures})
}

/// `arn` makes an ARN of what was given as a name.
pub fn missing(given: &str, arn: impl FnOnce(&str) -> String) -> Value {
    json!({"arn": if given.starts_with("arn:") { given.to_owned() } else { arn(given) }, "reason": "MISSING"})
}
