//! Recovers the responses that bollard cannot parse.
//!
//! bollard's enums are closed, so it rejects a whole response for one unknown value, such as a container state from a
//! newer Docker or from Podman (<https://github.com/fussybeaver/bollard/issues/701>). This module parses such a
//! response again, and leaves out the fields that do not parse.

use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ContainerSummary};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::error::CallError;

/// Recovers the result of listing containers.
pub fn list(result: Result<Vec<ContainerSummary>, CallError>) -> Result<Vec<ContainerSummary>, CallError> {
    reparse(result, |list| list.as_array()?.iter().map(parse_valid_fields).collect())
}

/// Recovers the result of inspecting a container. `State` is parsed separately, so that an unknown status does not lose
/// the state's other fields.
pub fn inspection(result: Result<ContainerInspectResponse, CallError>) -> Result<ContainerInspectResponse, CallError> {
    reparse(result, |body| {
        Some(ContainerInspectResponse { state: parse_valid_fields(&body["State"]), ..parse_valid_fields(body)? })
    })
}

fn reparse<T>(result: Result<T, CallError>, parse: impl Fn(&Value) -> Option<T>) -> Result<T, CallError> {
    if let Err(CallError::Client(Error::JsonDataError { contents, .. })) = &result
        && let Ok(body) = serde_json::from_str(contents)
        && let Some(parsed) = parse(&body)
    {
        return Ok(parsed);
    }
    result
}

/// Parses an object without its invalid fields. Every field of Docker's models is optional, so each can be tried alone.
fn parse_valid_fields<T: DeserializeOwned>(object: &Value) -> Option<T> {
    let mut fields = object.as_object()?.clone();
    fields.retain(|key, value| serde_json::from_value::<T>(json!({key: value})).is_ok());
    serde_json::from_value(fields.into()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rejected<T>(body: Value) -> Result<T, CallError> {
        Err(CallError::Client(Error::JsonDataError { message: String::new(), contents: body.to_string(), column: 0 }))
    }

    #[test]
    fn an_unknown_state_loses_only_its_own_field() {
        let listed = list(rejected(json!([{"Id": "a", "State": "new"}, {"Id": "b", "State": "running"}]))).ok();
        assert_eq!(json!(listed), json!([{"Id": "a"}, {"Id": "b", "State": "running"}]));

        let inspected = inspection(rejected(json!({"Id": "a", "State": {"Status": "new", "Running": true}}))).ok();
        assert_eq!(json!(inspected), json!({"Id": "a", "State": {"Running": true}}));
    }

    #[test]
    fn a_response_of_the_wrong_shape_stays_an_error() {
        assert!(list(rejected(json!({"Id": "a"}))).is_err());
        assert!(list(rejected(json!([{"Id": "a"}, 7]))).is_err());
    }
}
