//! The errors of a call to AWS. None of them quotes a secret or a credential.

use std::error::Error;
use std::fmt;

use bytes::Bytes;
use hyper::{Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use crate::adapters::secrets::READ_TIMEOUT;
use crate::base::text::root_cause;

pub type BoxError = Box<dyn Error + Send + Sync>;

/// Each message continues the sentence "there is no file …, and".
#[derive(Debug, thiserror::Error)]
pub enum AwsError {
    #[error("AWS cannot be asked: {}", root_cause(.0))]
    HttpClient(#[source] reqwest::Error),
    /// The cause is dropped, because it could quote a key in the file.
    #[error("the AWS config file cannot be read")]
    ConfigFile,
    /// The cause is dropped, because it could quote what a credential process printed.
    #[error("the agent has no AWS credentials that it can use")]
    NoCredentials,
    #[error("AWS is not asked, as the agent has no AWS_REGION")]
    NoRegion,
    #[error("{0:?} is not an AWS region")]
    InvalidRegion(String),
    #[error("the AWS endpoint is not a URL")]
    InvalidEndpoint(#[source] hyper::http::Error),
    #[error("AWS cannot be reached at {host}: {}", root_cause(.source.as_ref()))]
    Unreachable { host: String, source: BoxError },
    #[error("no answer came within {} s", READ_TIMEOUT.as_secs())]
    TimedOut,
    #[error("AWS says {0:.300}")]
    Rejected(ErrorResponse),
    #[error("AWS has no such parameter")]
    NoSuchParameter,
    #[error("AWS gives no text for it; as in ECS, a binary secret cannot be used")]
    BinarySecret,
}

/// The parts of an error response that are safe to show. The rest of its body can quote the request's session token.
#[derive(Debug)]
pub struct ErrorResponse {
    pub status: StatusCode,
    /// The region that S3 says the bucket is in.
    pub bucket_region: Option<String>,
    /// AWS's name for the error, or else the HTTP status.
    code: String,
    /// The first line of AWS's message.
    message: Option<String>,
}

/// An error in XML. S3 puts the code and the message at the top level, and STS and moto, the AWS emulator, nest them.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct XmlBody {
    code: Option<String>,
    message: Option<String>,
    errors: Option<XmlErrors>,
    error: Option<XmlError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct XmlErrors {
    error: XmlError,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct XmlError {
    code: Option<String>,
    message: Option<String>,
}

impl ErrorResponse {
    pub fn parse(response: &Response<Bytes>) -> ErrorResponse {
        let json: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let XmlBody { code, message, errors, error } =
            quick_xml::de::from_reader(response.body().as_ref()).unwrap_or_default();
        let xml = error.or(errors.map(|errors| errors.error)).unwrap_or(XmlError { code, message });
        let code = json["__type"].as_str().or(xml.code.as_deref());
        let message = json["message"].as_str().or(json["Message"].as_str()).or(xml.message.as_deref());
        let bucket_region = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        ErrorResponse {
            status: response.status(),
            bucket_region: bucket_region.map(str::to_owned),
            code: code.map_or_else(|| response.status().to_string(), str::to_owned),
            message: message.and_then(|message| message.lines().next()).map(str::to_owned),
        }
    }

    pub fn is_throttling(&self) -> bool {
        match self.status {
            StatusCode::BAD_REQUEST => self.code.contains("Throttling"),
            StatusCode::SERVICE_UNAVAILABLE => self.code.contains("SlowDown"),
            status => status == StatusCode::TOO_MANY_REQUESTS,
        }
    }
}

impl fmt::Display for ErrorResponse {
    /// Honours a precision, which limits the length.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => f.pad(&format!("{}: {message}", self.code)),
            None => f.pad(&self.code),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rejected(body: &str) -> AwsError {
        let response = Response::builder().status(403).body(Bytes::from(body.to_owned())).unwrap();
        AwsError::Rejected(ErrorResponse::parse(&response))
    }

    #[test]
    fn an_error_keeps_only_the_code_and_the_first_line_of_the_message() {
        let cases = [
            (r#"{"__type": "InvalidSignature", "message": "No match.\ncanary"}"#, "InvalidSignature: No match."),
            (r#"{"__type": "AccessDenied", "Message": "No."}"#, "AccessDenied: No."),
            (
                "<?xml version=\"1.0\"?>\n<Error><Code>ExpiredToken</Code><Message>It&apos;s old.</Message>\
                 <Token-0>canary</Token-0></Error>",
                "ExpiredToken: It's old.",
            ),
            ("<ErrorResponse><Errors><Error><Code>Denied</Code></Error></Errors></ErrorResponse>", "Denied"),
            ("<html><body>canary<br></body></html>", "403 Forbidden"),
            ("canary", "403 Forbidden"),
        ];
        for (body, expected) in cases {
            let error = rejected(body);
            assert_eq!(error.to_string(), format!("AWS says {expected}"));
            assert!(!format!("{error:?}").contains("canary"), "{error:?}");
        }
    }

    #[test]
    fn a_long_message_is_cut_short() {
        let error = rejected(&format!(r#"{{"message": "{}"}}"#, "x".repeat(1_000)));
        assert_eq!(error.to_string().len(), "AWS says ".len() + 300);
    }
}
