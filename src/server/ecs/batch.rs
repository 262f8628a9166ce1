//! The response of an operation on several resources, each of which can fail by itself.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::error::{Result, invalid};

/// The results and the failures of one operation.
pub struct Batch<T> {
    /// The field of the response that has the results.
    field: &'static str,
    pub results: Vec<T>,
    pub failures: Vec<Failure>,
}

#[derive(Serialize)]
pub struct Failure {
    pub arn: String,
    pub reason: &'static str,
    pub detail: Option<String>,
}

impl<T> Batch<T> {
    pub fn new(field: &'static str) -> Batch<T> {
        Batch { field, results: Vec::new(), failures: Vec::new() }
    }

    /// Adds a result, or else records that its resource does not exist. If the client gave only its name, `arn_of`
    /// makes the ARN.
    pub fn add(&mut self, reference: &str, result: Option<T>, arn_of: impl FnOnce(&str) -> String) {
        let Some(result) = result else {
            let arn = if reference.starts_with("arn:") { reference.to_owned() } else { arn_of(reference) };
            return self.failures.push(Failure { arn, reason: "MISSING", detail: None });
        };
        self.results.push(result);
    }
}

impl<T: Serialize> Serialize for Batch<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(self.field, &self.results)?;
        map.serialize_entry("failures", &self.failures)?;
        map.end()
    }
}

/// Fails unless the request's `field` has between 1 and `limit` items.
pub fn check_count(limit: usize, field: &str, items: &[String]) -> Result<()> {
    if (1..=limit).contains(&items.len()) { Ok(()) } else { invalid(format!("{field}: give between 1 and {limit}")) }
}
