//! Parses the body of a request. A field that its operation does not know is refused by its name, unless it is empty.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::error::{ErrorKind, Result, invalid};
use super::resource_id;
use crate::spec::Cluster;

/// The body of a request, before it is parsed into the types that its operation takes.
pub struct RawRequest<'a> {
    pub operation: &'a str,
    fields: Map<String, Value>,
    cluster: &'a Cluster,
}

impl<'a> RawRequest<'a> {
    /// Fails if the request names another cluster than this host's.
    pub fn new(operation: &'a str, body: &[u8], cluster: &'a Cluster) -> Result<RawRequest<'a>> {
        let fields = serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
            .map_err(|error| ErrorKind::Serialization.because(format!("the request is not a JSON object: {error}")))?;
        let mut request = RawRequest { operation, fields, cluster };
        request.fields.retain(|_, value| !value.is_null());
        // A description always includes everything that the agent knows.
        request.fields.remove("include");
        request.check_cluster("cluster")?;
        request.check_cluster("clusterArn")?;
        Ok(request)
    }

    /// Removes this field, and fails if it names another cluster than this host's.
    fn check_cluster(&mut self, field: &str) -> Result<()> {
        let Some(Value::String(named)) = self.fields.remove(field) else { return Ok(()) };
        let own = self.cluster.name.as_str();
        if ["", own].contains(&resource_id(&named)) {
            return Ok(());
        }
        let message = format!("there is no cluster {named}; this host is cluster {own}, as ecs.cluster says");
        Err(ErrorKind::ClusterNotFound.because(message))
    }

    /// Gives all the fields as they were sent.
    pub fn into_fields(self) -> Map<String, Value> {
        self.fields
    }

    /// Takes these fields out of the request, and parses them.
    pub fn take<T: DeserializeOwned>(&mut self, keys: &[&str]) -> Result<T> {
        let fields = keys.iter().filter_map(|key| self.fields.remove_entry(*key)).collect();
        RawRequest { fields, ..*self }.parse()
    }

    /// Parses all the fields that are left.
    pub fn parse<T: DeserializeOwned>(mut self) -> Result<T> {
        // No operation has more fields than this that Longshore does not know.
        const EMPTY_FIELDS_MAX: usize = 8;
        let mut dropped = 0;
        loop {
            let error = match T::deserialize(&self.fields) {
                Ok(request) => return Ok(request),
                Err(error) => error.to_string(),
            };
            let Some((field, _)) = error.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`')) else {
                return invalid(format!("{}: {error}", self.operation));
            };
            let is_empty = self.fields.remove(field).is_some_and(|value| [json!([]), json!({})].contains(&value));
            dropped += 1;
            if !is_empty || dropped > EMPTY_FIELDS_MAX {
                let message = format!("Longshore does not support {field} in {}; leave it out", self.operation);
                return Err(ErrorKind::UnsupportedFeature.because(message));
            }
        }
    }
}
