//! Verifies a request's Signature Version 4, by signing it again with AWS's own library.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use axum::http::request::Parts;
use subtle::ConstantTimeEq;

use super::error::{Fault, Result};

/// As in AWS. It also bounds how long a request that was overheard can be sent again.
const SKEW_MAX: Duration = Duration::from_secs(300);
/// Without the target, a signed request could be sent again as another operation.
const MUST_BE_SIGNED: [&str; 3] = ["host", "x-amz-date", "x-amz-target"];

/// What the `Authorization` header says.
struct Claim<'a> {
    key_id: &'a str,
    region: &'a str,
    headers: Vec<&'a str>,
    signature: &'a str,
}

impl<'a> Claim<'a> {
    fn parse(header: &'a str) -> Option<Claim<'a>> {
        let parts = header.strip_prefix("AWS4-HMAC-SHA256 ")?.split(',').filter_map(|part| part.trim().split_once('='));
        let part = |wanted| parts.clone().find(|(name, _)| *name == wanted).map(|(_, value)| value);
        let ["aws4_request", "ecs", region, _date, key_id] =
            part("Credential")?.rsplitn(5, '/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Claim {
            key_id,
            region,
            headers: part("SignedHeaders")?.split(';').collect(),
            signature: part("Signature")?,
        })
    }
}

pub fn verify(keys: &Credentials, now: SystemTime, request: &Parts, body: &[u8]) -> Result<()> {
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let unsigned =
        || Fault::MissingAuthenticationToken.because("the request is not signed; give the client the keys under [ecs]");
    let claim = Claim::parse(header("authorization").ok_or_else(unsigned)?)
        .filter(|claim| MUST_BE_SIGNED.iter().all(|name| claim.headers.contains(name)))
        .ok_or_else(|| Fault::InvalidSignature.because("sign it with SigV4 for ecs, with its host, date and target"))?;
    if !bool::from(claim.key_id.as_bytes().ct_eq(keys.access_key_id().as_bytes())) {
        return Err(Fault::UnrecognizedClient.because("the access key id is not the one under [ecs]"));
    }
    let signed_at =
        header("x-amz-date").and_then(|date| SystemTime::try_from(date.parse::<jiff::Timestamp>().ok()?).ok());
    let is_fresh = |at: &SystemTime| now.duration_since(*at).unwrap_or_else(|ahead| ahead.duration()) <= SKEW_MAX;
    let stale = || {
        Fault::InvalidSignature.because("the signature's time is more than 5 minutes from this host's; set the clocks")
    };
    let expected = signature(keys, signed_at.filter(is_fresh).ok_or_else(stale)?, &claim, request, body);
    match expected.is_some_and(|expected| expected.as_bytes().ct_eq(claim.signature.as_bytes()).into()) {
        true => Ok(()),
        false => Err(Fault::InvalidSignature.because("the signature does not match; check the secret access key")),
    }
}

fn signature(keys: &Credentials, at: SystemTime, claim: &Claim<'_>, request: &Parts, body: &[u8]) -> Option<String> {
    let (identity, mut settings) = (keys.clone().into(), SigningSettings::default());
    settings.excluded_headers = None;
    let params =
        SigningParams::builder().identity(&identity).region(claim.region).name("ecs").time(at).settings(settings);
    let signed = request.headers.iter().filter(|(name, _)| claim.headers.contains(&name.as_str()));
    let headers =
        signed.map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))).collect::<Option<Vec<_>>>()?;
    // The library wants a whole URL, and signs the `Host` header in the place of its authority.
    let url = format!("http://host{}", request.uri.path_and_query()?);
    let request =
        SignableRequest::new(request.method.as_str(), url, headers.into_iter(), SignableBody::Bytes(body)).ok()?;
    Some(sign(request, &params.build().ok()?.into()).ok()?.signature().to_owned())
}
