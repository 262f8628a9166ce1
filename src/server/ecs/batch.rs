//! Builds the response of an operation on several resources, each of which can fail by itself.

use serde_json::{Value, json};

use super::error::{Result, invalid};
use crate::spec::Cluster;

/// The results and the failures of one operation.
#[derive(Default)]
pub struct Batch {
    pub results: Vec<Value>,
    pub failures: Vec<Value>,
}

impl Batch {
    /// Records that a resource does not exist. If the client gave only its name, `arn_of` makes the ARN.
    pub fn add_missing(&mut self, reference: &str, arn_of: impl FnOnce(&str) -> String) {
        let arn = if reference.starts_with("arn:") { reference.to_owned() } else { arn_of(reference) };
        self.failures.push(json!({"arn": arn, "reason": "MISSING"}));
    }

    /// Makes the response, with the results under `field`.
    pub fn into_response(self, field: &str) -> Value {
        json!({field: self.results, "failures": self.failures})
    }
}

/// Fails unless the request's `field` has between 1 and `limit` items.
pub fn check_count(limit: usize, field: &str, items: &[String]) -> Result<()> {
    if (1..=limit).contains(&items.len()) { Ok(()) } else { invalid(format!("{field}: give between 1 and {limit}")) }
}

/// Serves `DescribeTasks` or `DescribeServices`. `resource_type` is `task` or `service`, and `find` describes one of
/// them.
pub async fn describe<'a, F: Future<Output = Result<Option<Value>>>>(
    cluster: &Cluster,
    resource_type: &str,
    limit: usize,
    references: &'a [String],
    find: impl Fn(&'a String) -> F,
) -> Result {
    let field = format!("{resource_type}s");
    check_count(limit, &field, references)?;
    let descriptions = futures::future::try_join_all(references.iter().map(find)).await?;
    let mut batch = Batch::default();
    for (reference, description) in references.iter().zip(descriptions) {
        match description {
            Some(description) => batch.results.push(description),
            None => batch.add_missing(reference, |name| cluster.member(resource_type, name)),
        }
    }
    Ok(batch.into_response(&field))
}
