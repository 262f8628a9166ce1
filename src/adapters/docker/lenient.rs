//! bollard refuses a whole answer for one word that it does not know, such as a newer Docker's container state. Such
//! an answer is read again here, one field at a time, without the fields that do not fit.

use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ContainerSummary};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::error::Failure;

pub fn list(answer: Result<Vec<ContainerSummary>, Failure>) -> Result<Vec<ContainerSummary>, Failure> {
    again(answer, |list| list.as_array()?.iter().map(fitting).collect())
}

pub fn inspection(answer: Result<ContainerInspectResponse, Failure>) -> Result<ContainerInspectResponse, Failure> {
    again(answer, |whole| Some(ContainerInspectResponse { state: fitting(&whole["State"]), ..fitting(whole)? }))
}

fn again<T>(answer: Result<T, Failure>, read: impl Fn(&Value) -> Option<T>) -> Result<T, Failure> {
    answer.or_else(|failure| {
        let Failure::Client(Error::JsonDataError { contents, .. }) = &failure else { return Err(failure) };
        serde_json::from_str(contents).ok().as_ref().and_then(read).ok_or(failure)
    })
}

/// Every field of Docker's models is optional, so each can be tried alone.
fn fitting<T: DeserializeOwned>(object: &Value) -> Option<T> {
    let mut fields = object.as_object()?.clone();
    fields.retain(|key, value| serde_json::from_value::<T>(json!({key: value})).is_ok());
    serde_json::from_value(fields.into()).ok()
}
