//! Builds the request for a batch, and reads the values from a successful response.

use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Builder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_v4::Profile;
use reqsign_core::hash::hex_sha256;
use serde_json::{Value, json};

use super::batch::{Batch, parameter_name};
use super::error::AwsError;
use crate::spec::{AwsService, SecretRef};

/// The characters that are percent-encoded in the path of an S3 object.
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub const STS: &str = "sts";

/// The service's name in host names and signatures.
pub fn service_name(service: AwsService) -> &'static str {
    match service {
        AwsService::SecretsManager => "secretsmanager",
        AwsService::Ssm => "ssm",
        AwsService::S3 => "s3",
    }
}

/// The service's URL, without a trailing slash. The environment or the profile may override it.
fn endpoint(service: &str, region: &str, profile: &Profile) -> Result<String, AwsError> {
    // The region becomes part of a host name, and a task definition must not choose who receives a signed request.
    if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(AwsError::InvalidRegion(region.to_owned()));
    }
    let variable = format!("AWS_ENDPOINT_URL_{}", service.replace("manager", "_manager").to_uppercase());
    if let Some(url) = std::env::var(variable).ok().as_deref().or(profile.endpoint_url())
        && !url.is_empty()
    {
        return Ok(url.trim_end_matches('/').to_owned());
    }
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    Ok(format!("https://{service}.{region}.{domain}"))
}

/// Builds the unsigned request that assumes a role.
pub fn assume_role(
    role: &str,
    session: &str,
    duration: Duration,
    region: &str,
    profile: &Profile,
) -> Result<Request<Bytes>, AwsError> {
    let seconds = duration.as_secs().to_string();
    let form = [
        ("Action", "AssumeRole"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", session),
        ("DurationSeconds", &seconds),
    ];
    let request = Request::post(format!("{}/", endpoint(STS, region, profile)?));
    with_body(
        request.header(CONTENT_TYPE, "application/x-www-form-urlencoded"),
        serde_urlencoded::to_string(form).unwrap_or_default(),
    )
}

/// Builds the unsigned request that reads `batch`.
pub fn build_request(batch: &Batch<'_>, region: &str, profile: &Profile) -> Result<Request<Bytes>, AwsError> {
    let endpoint = endpoint(service_name(batch.service), region, profile)?;
    let json_call = |target: &str| {
        Request::post(format!("{endpoint}/"))
            .header(CONTENT_TYPE, "application/x-amz-json-1.1")
            .header("x-amz-target", target)
    };
    let first = batch.references[0].locator();
    let (request, body) = match batch.service {
        AwsService::SecretsManager => {
            let mut body = json!({"SecretId": first.id});
            if let Some(stage) = first.version_stage {
                body["VersionStage"] = json!(stage);
            }
            if let Some(id) = first.version_id {
                body["VersionId"] = json!(id);
            }
            (json_call("secretsmanager.GetSecretValue"), body.to_string())
        }
        AwsService::Ssm => {
            let names: Vec<_> = batch.references.iter().map(|reference| reference.locator().id).collect();
            (json_call("AmazonSSM.GetParameters"), json!({"Names": names, "WithDecryption": true}).to_string())
        }
        AwsService::S3 => {
            let path = utf8_percent_encode(first.name, ESCAPED_IN_PATH);
            (Request::get(format!("{endpoint}/{path}")), String::new())
        }
    };
    with_body(request, body)
}

fn with_body(request: Builder, body: String) -> Result<Request<Bytes>, AwsError> {
    let request = request.header("x-amz-content-sha256", hex_sha256(body.as_bytes()));
    request.body(body.into()).map_err(AwsError::InvalidEndpoint)
}

/// Returns a value or an error for each of the batch's references, in their order.
pub fn read_values(batch: &Batch<'_>, body: &[u8]) -> Vec<Result<Vec<u8>, AwsError>> {
    let parse = || serde_json::from_slice::<Value>(body).unwrap_or_default();
    match batch.service {
        AwsService::S3 => vec![Ok(body.to_vec())],
        AwsService::SecretsManager => {
            vec![parse()["SecretString"].as_str().map(Vec::from).ok_or(AwsError::BinarySecret)]
        }
        AwsService::Ssm => {
            let response = parse();
            let values = batch.references.iter().map(|reference| find_parameter(&response, reference));
            values.map(|value| value.map(Vec::from).ok_or(AwsError::NoSuchParameter)).collect()
        }
    }
}

/// Finds a parameter's value. `GetParameters` succeeds even if a parameter does not exist, and leaves it out.
fn find_parameter<'a>(response: &'a Value, reference: &SecretRef) -> Option<&'a str> {
    let wanted = Some(parameter_name(reference.locator().id));
    let mut parameters = response["Parameters"].as_array()?.iter();
    parameters.find(|parameter| parameter["Name"].as_str().map(parameter_name) == wanted)?["Value"].as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_found_by_its_name_or_its_arn() {
        let shared = "arn:aws:ssm:r:2:parameter/team/key";
        let response = json!({"Parameters": [
            {"Name": "/prod/db", "Value": "db"}, {"Name": "top", "Value": "top"}, {"Name": shared, "Value": "shared"},
        ]});
        let cases = [
            ("/prod/db:3", Some("db")),
            ("arn:aws:ssm:r:1:parameter/prod/db:live", Some("db")),
            ("arn:aws:ssm:r:1:parameter/top", Some("top")),
            (shared, Some("shared")),
            ("/prod", None),
        ];
        for (reference, expected) in cases {
            assert_eq!(find_parameter(&response, &reference.parse().unwrap()), expected, "{reference}");
        }
    }
}
