//! The references by which a definition names its secrets. A definition never holds their values.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The secrets that one container uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SecretRefs {
    /// The secrets that become environment variables, by variable name.
    pub variables: BTreeMap<String, SecretRef>,
    /// The secrets that become files in [`SecretRefs::FOLDER`], by file name.
    pub files: BTreeMap<String, SecretRef>,
    pub environment_files: Vec<EnvironmentFile>,
    /// The login for the image's registry. Its value is JSON with `username` and `password`.
    pub registry_login: Option<SecretRef>,
}

impl SecretRefs {
    /// The folder in the container that holds its secret files.
    pub const FOLDER: &str = "/run/secrets";
}

/// An entry of a container's `environmentFiles`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum EnvironmentFile {
    /// A file that the agent fetches as it does a secret.
    Fetched(SecretRef),
    /// A file on the host. With the digest, a change to its variables is a change to the definition.
    Beside { path: String, sha256: String },
}

impl EnvironmentFile {
    /// Returns the reference of a file that is fetched.
    pub fn reference(&self) -> Option<&SecretRef> {
        if let EnvironmentFile::Fetched(from) = self { Some(from) } else { None }
    }
}

/// A `valueFrom`: a name, or the ARN of a Secrets Manager secret, an SSM parameter or an S3 object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct SecretRef(String);

/// The service that an ARN names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AwsService {
    SecretsManager,
    Ssm,
    S3,
}

/// The parts of a [`SecretRef`].
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Locator<'a> {
    /// The reference without its `:json-key:version-stage:version-id`.
    pub id: &'a str,
    /// This is `None` unless the reference is an ARN.
    pub service: Option<AwsService>,
    pub region: Option<&'a str>,
    /// The secret's name, the parameter's path, or `BUCKET/KEY`.
    pub name: &'a str,
    pub json_key: Option<&'a str>,
    pub version_stage: Option<&'a str>,
    pub version_id: Option<&'a str>,
}

impl SecretRef {
    /// Splits the reference into its parts.
    pub fn locator(&self) -> Locator<'_> {
        locate(&self.0).unwrap_or_default()
    }
}

/// Splits a reference into its parts. Returns `None` if it is malformed, or is the ARN of some other service.
fn locate(text: &str) -> Option<Locator<'_>> {
    let plain = Locator { id: text, name: text, ..Locator::default() };
    // A placeholder such as `${AWS::Region}` has colons of its own, so the reference is not split. The reader warns
    // about the placeholder, and the secret is later not found.
    if text.contains("${") {
        return Some(plain);
    }
    let Some(arn) = text.strip_prefix("arn:") else {
        // A name with one colon is an SSM parameter and its version, and has no selectors.
        return if text.matches(':').count() > 1 { with_selectors(plain, text) } else { Some(plain) };
    };
    let [_partition, service, region, _account, resource] = arn.splitn(5, ':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let in_service = |service| Locator { service: Some(service), region: non_empty(region), ..plain };
    match service {
        "secretsmanager" => with_selectors(in_service(AwsService::SecretsManager), resource.strip_prefix("secret:")?),
        "ssm" => Some(Locator { name: resource.strip_prefix("parameter/")?, ..in_service(AwsService::Ssm) }),
        "s3" if resource.contains('/') => Some(Locator { name: resource, ..in_service(AwsService::S3) }),
        _ => None,
    }
}

/// Fills in the name and selectors from `tail`, which is the end of `locator.id` and has the form
/// `NAME[:json-key[:version-stage[:version-id]]]`.
fn with_selectors<'a>(locator: Locator<'a>, tail: &'a str) -> Option<Locator<'a>> {
    let mut parts = tail.split(':');
    let name = parts.next()?;
    let json_key = parts.next().and_then(non_empty);
    let version_stage = parts.next().and_then(non_empty);
    let version_id = parts.next().and_then(non_empty);
    if parts.next().is_some() {
        return None;
    }
    let id = &locator.id[..locator.id.len() - tail.len() + name.len()];
    Some(Locator { id, name, json_key, version_stage, version_id, ..locator })
}

fn non_empty(part: &str) -> Option<&str> {
    if part.is_empty() { None } else { Some(part) }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this does not name a secret; give a name without \"..\", or the ARN of a Secrets Manager secret, an SSM parameter or an S3 object"
)]
pub struct InvalidSecretRef;

impl FromStr for SecretRef {
    type Err = InvalidSecretRef;

    /// The name becomes a path in the secrets folder and an argument of the secrets command. It must therefore neither
    /// lead out of that folder nor look like a flag.
    fn from_str(text: &str) -> Result<SecretRef, InvalidSecretRef> {
        let Locator { name, version_stage, version_id, .. } = locate(text).ok_or(InvalidSecretRef)?;
        let is_safe_argument = text.len() <= 2048 && !text.starts_with('-') && !text.contains(char::is_control);
        let is_safe_path = !name.trim_matches('/').is_empty()
            && name.split('/').all(|part| part != "..")
            && [version_stage, version_id].iter().flatten().all(|version| !version.contains('/'));
        if is_safe_argument && is_safe_path { Ok(SecretRef(text.to_owned())) } else { Err(InvalidSecretRef) }
    }
}

impl TryFrom<String> for SecretRef {
    type Error = InvalidSecretRef;

    fn try_from(text: String) -> Result<SecretRef, InvalidSecretRef> {
        text.parse()
    }
}

impl fmt::Display for SecretRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_taken_apart() {
        let arn = "arn:aws:secretsmanager:eu-west-1:1:secret:prod/db-AbCdEf";
        let parts = |text| {
            locate(text)
                .map(|parts| (parts.id, parts.name, parts.json_key, parts.version_stage, parts.version_id))
                .unwrap()
        };
        let keyed = format!("{arn}:password::");
        let staged = format!("{arn}::AWSPREVIOUS:");
        assert_eq!(parts(&keyed), (arn, "prod/db-AbCdEf", Some("password"), None, None));
        assert_eq!(parts(&staged), (arn, "prod/db-AbCdEf", None, Some("AWSPREVIOUS"), None));
        assert_eq!(parts("db:user::"), ("db", "db", Some("user"), None, None));
        assert_eq!(parts("/prod/db:3"), ("/prod/db:3", "/prod/db:3", None, None, None));
        assert_eq!(parts("arn:aws:ssm:r:1:parameter/a/b").1, "a/b");
        assert_eq!(parts("arn:aws:s3:::bucket/a:b.env").1, "bucket/a:b.env");
    }

    #[test]
    fn a_reference_can_neither_leave_the_folder_nor_pass_for_a_flag() {
        for text in [
            "",
            "/",
            "../x",
            "a/../../x",
            "--help",
            "a::/../../x:",
            "a\nb",
            "arn:aws:ssm:r:1:parameter/../x",
            "arn:aws:sqs:r:1:q",
        ] {
            assert!(text.parse::<SecretRef>().is_err(), "{text:?}");
        }
    }
}
