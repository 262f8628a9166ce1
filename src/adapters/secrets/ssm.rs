//! Parameter Store's `GetParameters`, which reads ten parameters in one call.

use serde_json::Value;

use crate::spec::Locator;

const BATCH_MAX: usize = 10;

/// A parameter's name without its version or label. An ARN has no slash before a name that is in no folder.
fn bare(name: &str) -> &str {
    let name = name.strip_prefix("arn:").and_then(|arn| arn.split_once(":parameter/")).map_or(name, |(_, name)| name);
    name.split(':').next().unwrap_or_default().trim_start_matches('/')
}

/// Whether one call can read it too. An answer is told by its name, so two versions of one parameter take two calls.
pub fn has_room(batch: &[&Locator<'_>], locator: &Locator<'_>) -> bool {
    batch.len() < BATCH_MAX
        && batch.iter().all(|other| other.region == locator.region && bare(other.id) != bare(locator.id))
}

/// A name that is not known is left out of an answer that succeeds.
pub fn value<'a>(answer: &'a Value, locator: &Locator<'_>) -> Option<&'a str> {
    let is_meant = |found: &&Value| found["Name"].as_str().is_some_and(|name| bare(name) == bare(locator.id));
    answer["Parameters"].as_array()?.iter().find(is_meant)?["Value"].as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::SecretRef;

    #[test]
    fn an_answer_is_found_however_its_parameter_was_named() {
        let shared = "arn:aws:ssm:r:2:parameter/team/key";
        let answer = json!({"Parameters": [
            {"Name": "/prod/db", "Value": "db"}, {"Name": "top", "Value": "top"}, {"Name": shared, "Value": "shared"},
        ]});
        let cases = [
            ("/prod/db:3", Some("db")),
            ("arn:aws:ssm:r:1:parameter/prod/db:live", Some("db")),
            ("arn:aws:ssm:r:1:parameter/top", Some("top")),
            (shared, Some("shared")),
            ("/prod", None),
        ];
        for (from, expected) in cases {
            assert_eq!(value(&answer, &from.parse::<SecretRef>().unwrap().locator()), expected, "{from}");
        }
    }
}
