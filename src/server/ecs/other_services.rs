//! Answers a call to another AWS service, which a tool makes if it has one endpoint for all of AWS.
//!
//! A client shows an error's message only if it is in the format of the service that it has called.

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

const CODE: &str = "UnsupportedOperation";

pub fn refuse(service: &str, request: &Parts) -> Response {
    let name: String = service.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
    let message = format!("Longshore serves only ECS, and this call is for {name}; give {name} its own endpoint");
    let error = format!("<Error><Code>{CODE}</Code><Message>{message}</Message></Error>");
    let is_form = request
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form"));
    let (kind, body) = match service {
        "ec2" => ("text/xml", format!("<Response><Errors>{error}</Errors></Response>")),
        "s3" => ("text/xml", error),
        _ if is_form || ["route53", "cloudfront"].contains(&service) => {
            ("text/xml", format!("<ErrorResponse>{error}</ErrorResponse>"))
        }
        _ => ("application/x-amz-json-1.1", json!({"__type": CODE, "message": message}).to_string()),
    };
    (StatusCode::BAD_REQUEST, [(header::CONTENT_TYPE, kind)], body).into_response()
}
