//! Verifies a request's Signature Version 4, by computing the signature again and comparing the two.
//!
//! The hashes and the encoding rules come from reqsign, which also signs the agent's own calls to AWS. Its signer
//! cannot be used here, because that always signs at the current time, and adds a header that ECS clients do not send.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use axum::http::request::Parts;
use itertools::Itertools;
use jiff::Timestamp;
use percent_encoding::utf8_percent_encode;
use reqsign_aws_v4::constants::{AWS_QUERY_ENCODE_SET, AWS_URI_ENCODE_SET};
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256, hmac_sha256};
use subtle::ConstantTimeEq;

use super::error::{ErrorKind, Result};
use crate::spec::EcsKey;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// How far a request's time may be from this host's, as in AWS. It also limits how long a request can be replayed.
const SKEW_MAX: Duration = Duration::from_secs(300);
/// If the target were not signed, a request could be replayed as another operation.
const MUST_BE_SIGNED: [&str; 3] = ["host", "x-amz-date", "x-amz-target"];

/// The access keys that clients sign with, by their ids.
pub type Keys = BTreeMap<String, EcsKey>;

/// The parts of an `Authorization` header.
struct Authorization<'a> {
    key_id: &'a str,
    region: &'a str,
    /// The names of the signed headers, sorted and without repetition.
    signed_headers: Vec<&'a str>,
    signature: &'a str,
}

impl<'a> Authorization<'a> {
    /// Parses the header, which must be for ECS and must cover all of [`MUST_BE_SIGNED`].
    fn parse(header: &'a str) -> Option<Authorization<'a>> {
        let fields = header.strip_prefix(ALGORITHM)?.strip_prefix(' ')?.split(',');
        let field = |name| fields.clone().find_map(|field| field.trim().strip_prefix(name));
        // The credential is split from its end, because a key id may contain slashes.
        let Some(("aws4_request", "ecs", region, _date, key_id)) =
            field("Credential=")?.rsplitn(5, '/').collect_tuple()
        else {
            return None;
        };
        let signed_headers: Vec<_> = field("SignedHeaders=")?.split(';').sorted().dedup().collect();
        if !MUST_BE_SIGNED.iter().all(|name| signed_headers.contains(name)) {
            return None;
        }
        Some(Authorization { key_id, region, signed_headers, signature: field("Signature=")? })
    }
}

/// Checks that the request and its body were signed with one of `keys`, at a time close to `now`, and returns that key.
pub fn verify<'a>(keys: &'a Keys, now: SystemTime, request: &Parts, body: &[u8]) -> Result<&'a EcsKey> {
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let Some(authorization) = header("authorization") else {
        let message = "the request is not signed; give the client the keys under [ecs]";
        return Err(ErrorKind::MissingAuthenticationToken.because(message));
    };
    let Some(authorization) = Authorization::parse(authorization) else {
        return Err(ErrorKind::InvalidSignature.because("sign it with SigV4 for ecs, with its host, date and target"));
    };
    let Some((_, key)) = keys.iter().find(|(id, _)| equal_in_constant_time(authorization.key_id, id)) else {
        return Err(ErrorKind::UnrecognizedClient.because("the access key id is not among those under [ecs]"));
    };
    let signed_at = header("x-amz-date").and_then(|date| date.parse().ok());
    let Some(signed_at) = signed_at.filter(|signed_at| is_fresh(*signed_at, now)) else {
        let message = "the signature's time is more than 5 minutes from this host's; set the clocks";
        return Err(ErrorKind::InvalidSignature.because(message));
    };
    if let Some(canonical) = canonical_request(request, &authorization.signed_headers, body) {
        let expected = signature(&key.secret, signed_at, authorization.region, &canonical);
        if equal_in_constant_time(&expected, authorization.signature) {
            return Ok(key);
        }
    }
    Err(ErrorKind::InvalidSignature.because("the signature does not match; check the secret access key"))
}

/// The AWS service that a request is signed for, whether or not its signature is right.
pub fn signed_service(request: &Parts) -> Option<&str> {
    let (scope, _) = request.headers.get("authorization")?.to_str().ok()?.split_once("/aws4_request")?;
    scope.rsplit('/').next()
}

fn equal_in_constant_time(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

fn is_fresh(signed_at: Timestamp, now: SystemTime) -> bool {
    let Ok(signed_at) = SystemTime::try_from(signed_at) else { return false };
    now.duration_since(signed_at).unwrap_or_else(|ahead| ahead.duration()) <= SKEW_MAX
}

/// Builds the text that a signature covers. The result is `None` if a signed header is missing or is not ASCII.
///
/// The hash is always that of the real body, even if `x-amz-content-sha256` says that the payload is unsigned.
fn canonical_request(request: &Parts, signed_headers: &[&str], body: &[u8]) -> Option<String> {
    // For every service but S3, the path is encoded a second time.
    let path = request.uri.path().split('/').map(|segment| utf8_percent_encode(segment, &AWS_URI_ENCODE_SET)).join("/");
    let query = canonical_query(request.uri.query().unwrap_or_default())?;
    let headers = canonical_headers(&request.headers, signed_headers)?;
    let names = signed_headers.join(";");
    Some(format!("{}\n{path}\n{query}\n{headers}\n{names}\n{}", request.method, hex_sha256(body)))
}

fn canonical_query(query: &str) -> Option<String> {
    let encode = |text: &str| utf8_percent_encode(text, &AWS_QUERY_ENCODE_SET).to_string();
    let pairs: Vec<(String, String)> = serde_urlencoded::from_str(query).ok()?;
    let encoded = pairs.iter().map(|(name, value)| (encode(name), encode(value)));
    Some(encoded.sorted().map(|(name, value)| format!("{name}={value}")).join("&"))
}

/// Writes a line for each header. All the values of a repeated header count, and each run of spaces becomes one space.
fn canonical_headers(headers: &HeaderMap, names: &[&str]) -> Option<String> {
    let mut lines = String::new();
    for &name in names {
        let mut values = Vec::new();
        for value in headers.get_all(name) {
            values.push(value.to_str().ok()?.split_ascii_whitespace().join(" "));
        }
        if values.is_empty() {
            return None;
        }
        lines += &format!("{name}:{}\n", values.join(","));
    }
    Some(lines)
}

fn signature(secret_key: &str, signed_at: Timestamp, region: &str, canonical_request: &str) -> String {
    let date = signed_at.strftime("%Y%m%d").to_string();
    let scope = [date.as_str(), region, "ecs", "aws4_request"];
    let mut key = format!("AWS4{secret_key}").into_bytes();
    for part in scope {
        key = hmac_sha256(&key, part.as_bytes());
    }
    let time = signed_at.strftime("%Y%m%dT%H%M%SZ");
    let string_to_sign =
        format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), hex_sha256(canonical_request.as_bytes()));
    hex_hmac_sha256(&key, string_to_sign.as_bytes())
}

#[cfg(test)]
mod tests {
    //! botocore 1.45.9 made each signature here, at `SIGNED_AT` and with the keys `dummy-id` and `dummy-secret`.

    use axum::http::{HeaderValue, Method, Request};

    use super::*;

    const SIGNED_AT: &str = "20260102T030405Z";
    const LIST_TASKS_BODY: &str = r#"{"cluster": "default"}"#;

    fn request(uri: &str, headers: &[(&str, &str)]) -> Parts {
        let mut request = Request::post(uri).header("host", "127.0.0.1:8900").header("x-amz-date", SIGNED_AT);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request.body(()).unwrap().into_parts().0
    }

    /// What boto3 sends for `list_tasks(cluster="default")`.
    fn list_tasks() -> Parts {
        let authorization = "AWS4-HMAC-SHA256 Credential=dummy-id/20260102/eu-west-1/ecs/aws4_request, \
            SignedHeaders=content-type;host;x-amz-date;x-amz-target, \
            Signature=c4d8bffe6ab0a7417ebf0bb49301dd03a289b162c3261c20ffe32a0bca7cf312";
        let headers = [
            ("x-amz-target", "AmazonEC2ContainerServiceV20141113.ListTasks"),
            ("content-type", "application/x-amz-json-1.1"),
            ("user-agent", "Boto3/1.45.8"),
            ("amz-sdk-request", "attempt=1; max=3"),
            ("authorization", authorization),
        ];
        request("/", &headers)
    }

    /// Verifies a request on a host that has these keys, and whose clock is `skew` seconds ahead of the client's.
    fn verify_on_host((id, secret): (&str, &str), skew: i64, request: &Parts, body: &str) -> Option<ErrorKind> {
        let now = Timestamp::from_second(SIGNED_AT.parse::<Timestamp>().unwrap().as_second() + skew).unwrap();
        let keys = Keys::from([(id.to_owned(), EcsKey { secret: secret.to_owned(), is_read_only: false })]);
        verify(&keys, SystemTime::try_from(now).unwrap(), request, body.as_bytes()).err().map(|error| error.kind)
    }

    fn kind(request: &Parts, body: &str) -> Option<ErrorKind> {
        verify_on_host(("dummy-id", "dummy-secret"), 0, request, body)
    }

    #[test]
    fn a_request_from_boto3_is_accepted_within_five_minutes_of_its_time() {
        let refused = Some(ErrorKind::InvalidSignature);
        for (skew, expected) in [(0, None), (300, None), (-300, None), (301, refused), (-301, refused)] {
            let kind = verify_on_host(("dummy-id", "dummy-secret"), skew, &list_tasks(), LIST_TASKS_BODY);
            assert_eq!(kind, expected, "{skew}");
        }
    }

    #[test]
    fn a_path_a_query_a_token_and_a_repeated_header_are_signed_as_botocore_signs_them() {
        let authorization = "AWS4-HMAC-SHA256 Credential=dummy-id/20260102/us-east-1/ecs/aws4_request, \
            SignedHeaders=host;x-amz-date;x-amz-security-token;x-amz-target;x-note, \
            Signature=13a75bd1cb83a82febed1a7aa43cb2817268f855743280e2be00b32dd1be84e4";
        let headers = [
            ("x-amz-target", "AmazonEC2ContainerServiceV20141113.ListClusters"),
            ("x-note", "two   words"),
            ("x-note", "again"),
            ("x-amz-security-token", "dummy-token"),
            ("authorization", authorization),
        ];
        assert_eq!(kind(&request("/my%20ecs/?b=2&a=x%2Fy&a-b=", &headers), "{}"), None);
    }

    #[test]
    fn other_keys_are_refused() {
        let kind = |keys| verify_on_host(keys, 0, &list_tasks(), LIST_TASKS_BODY);
        assert_eq!(kind(("other-id", "dummy-secret")), Some(ErrorKind::UnrecognizedClient));
        assert_eq!(kind(("dummy-id", "other-secret")), Some(ErrorKind::InvalidSignature));
    }

    #[test]
    fn a_change_to_anything_that_is_signed_is_refused() {
        let mut changed = Vec::new();
        for name in ["content-type", "host", "x-amz-date", "x-amz-target"] {
            // The value is a fresh date, so that `x-amz-date` too is refused for its signature alone.
            let other = HeaderValue::from_static("20260102T030406Z");
            let [mut replaced, mut repeated, mut removed] = [list_tasks(), list_tasks(), list_tasks()];
            replaced.headers.insert(name, other.clone());
            repeated.headers.append(name, other);
            removed.headers.remove(name);
            changed.extend([replaced, repeated, removed]);
        }
        let [mut method, mut path, mut query] = [list_tasks(), list_tasks(), list_tasks()];
        method.method = Method::PUT;
        path.uri = "/other".parse().unwrap();
        query.uri = "/?other=1".parse().unwrap();
        changed.extend([method, path, query]);
        for request in changed {
            assert_eq!(kind(&request, LIST_TASKS_BODY), Some(ErrorKind::InvalidSignature), "{request:?}");
        }
        assert_eq!(kind(&list_tasks(), r#"{"cluster": "other"}"#), Some(ErrorKind::InvalidSignature));
    }

    #[test]
    fn a_missing_or_altered_authorization_is_refused() {
        let mut request = list_tasks();
        let valid = request.headers.remove("authorization").unwrap().to_str().unwrap().to_owned();
        assert_eq!(kind(&request, LIST_TASKS_BODY), Some(ErrorKind::MissingAuthenticationToken));
        let altered = [
            valid.replace("eu-west-1", "us-east-1"),
            valid.replace("/ecs/", "/s3/"),
            valid.replace("SHA256", "SHA1"),
            valid.replace("content-type;", ""),
            valid.replace("content-type;", "content type;"),
            valid[..valid.len() - 1].to_owned(),
            valid[..valid.len() - 64].to_owned(),
        ];
        for authorization in altered {
            request.headers.insert("authorization", authorization.parse().unwrap());
            assert_eq!(kind(&request, LIST_TASKS_BODY), Some(ErrorKind::InvalidSignature), "{authorization}");
        }
    }

    #[test]
    fn a_valid_signature_that_leaves_out_the_target_or_the_body_is_refused() {
        let without_target = "AWS4-HMAC-SHA256 Credential=dummy-id/20260102/us-east-1/ecs/aws4_request, \
            SignedHeaders=host;x-amz-date, \
            Signature=6c0d37271ed1bc723a65d38b298899238800289cef23a6d0ac7c39022bf317f4";
        let headers = [("x-amz-target", "T"), ("authorization", without_target)];
        assert_eq!(kind(&request("/", &headers), "{}"), Some(ErrorKind::InvalidSignature));

        let without_body = "AWS4-HMAC-SHA256 Credential=dummy-id/20260102/us-east-1/ecs/aws4_request, \
            SignedHeaders=host;x-amz-content-sha256;x-amz-date;x-amz-target, \
            Signature=1b4849d828711c41221be57d3d52bcbbaef1545539c479fe4c95b888539bde00";
        let headers =
            [("x-amz-target", "T"), ("x-amz-content-sha256", "UNSIGNED-PAYLOAD"), ("authorization", without_body)];
        assert_eq!(kind(&request("/", &headers), "{}"), Some(ErrorKind::InvalidSignature));
    }
}
