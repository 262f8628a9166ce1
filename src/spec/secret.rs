//! How a definition names its secrets. Their values are no part of the model.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{ContainerDefinition, RouterFile, TaskDefinition};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SecretRefs {
    pub variables: BTreeMap<String, SecretRef>,
    /// By their names in [`SecretRefs::FOLDER`].
    pub files: BTreeMap<String, SecretRef>,
    pub environment_files: Vec<EnvironmentFile>,
    /// JSON with `username` and `password`.
    pub registry_login: Option<SecretRef>,
}

impl SecretRefs {
    pub const FOLDER: &str = "/run/secrets";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum EnvironmentFile {
    Fetched(SecretRef),
    /// The digest makes its variables part of the definition.
    Beside {
        path: String,
        sha256: String,
    },
}

impl EnvironmentFile {
    pub fn reference(&self) -> Option<&SecretRef> {
        if let EnvironmentFile::Fetched(from) = self { Some(from) } else { None }
    }
}

impl ContainerDefinition {
    pub fn has_secrets(&self) -> bool {
        let fetches_config =
            matches!(self.firelens.as_ref().and_then(|it| it.include.as_ref()), Some(RouterFile::Fetched(_)));
        self.secrets != SecretRefs::default()
            || self.log_configuration.as_ref().is_some_and(|logs| !logs.secret_options.is_empty())
            || fetches_config
    }
}

impl TaskDefinition {
    pub fn has_secrets(&self) -> bool {
        self.containers.iter().any(ContainerDefinition::has_secrets)
    }
}

/// A `valueFrom`: a name, or the ARN of a Secrets Manager secret, an SSM parameter or an S3 object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretRef(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AwsService {
    SecretsManager,
    Ssm,
    S3,
}

/// What a reference says.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Locator<'a> {
    /// The reference without its `:json-key:version-stage:version-id`.
    pub id: &'a str,
    /// `None` unless it is an ARN.
    pub service: Option<AwsService>,
    pub region: Option<&'a str>,
    /// The secret's name, the parameter's path, or `BUCKET/KEY`.
    pub name: &'a str,
    pub json_key: Option<&'a str>,
    pub version_stage: Option<&'a str>,
    pub version_id: Option<&'a str>,
}

impl SecretRef {
    pub fn locator(&self) -> Locator<'_> {
        locate(&self.0).unwrap_or_default()
    }
}

fn locate(text: &str) -> Option<Locator<'_>> {
    fn given(part: &str) -> Option<&str> {
        Some(part).filter(|part| !part.is_empty())
    }
    /// `name` is the end of `plain.id`, and may itself end in the three selectors, or in the first of them.
    fn selecting<'a>(plain: Locator<'a>, name: &'a str) -> Option<Locator<'a>> {
        let mut parts = name.split(':');
        let (bare, [json_key, version_stage, version_id]) =
            (parts.next()?, [(); 3].map(|()| parts.next().and_then(given)));
        let id = &plain.id[..plain.id.len() - name.len() + bare.len()];
        parts.next().is_none().then_some(Locator { id, name: bare, json_key, version_stage, version_id, ..plain })
    }

    let whole = Locator { id: text, name: text, ..Locator::default() };
    // A placeholder such as `${AWS::Region}` has colons of its own. It is noted, and then is just not found.
    if text.contains("${") {
        return Some(whole);
    }
    let Some(arn) = text.strip_prefix("arn:") else {
        // With one colon, it is an SSM parameter and its version.
        return if text.matches(':').count() > 1 { selecting(whole, text) } else { Some(whole) };
    };
    let [_partition, service, region, _account, resource] = arn.splitn(5, ':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let of = |service| Locator { service: Some(service), region: given(region), ..whole };
    match service {
        "secretsmanager" => selecting(of(AwsService::SecretsManager), resource.strip_prefix("secret:")?),
        "ssm" => Some(Locator { name: resource.strip_prefix("parameter/")?, ..of(AwsService::Ssm) }),
        "s3" => resource.contains('/').then(|| Locator { name: resource, ..of(AwsService::S3) }),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this does not name a secret; give a name without \"..\", or the ARN of a Secrets Manager secret, an SSM parameter or an S3 object"
)]
pub struct InvalidSecretRef;

impl FromStr for SecretRef {
    type Err = InvalidSecretRef;

    /// The name becomes a path in the secrets folder, and an argument of the secrets command.
    fn from_str(text: &str) -> Result<SecretRef, InvalidSecretRef> {
        let stays_inside = |name: &str| !name.trim_matches('/').is_empty() && name.split('/').all(|part| part != "..");
        let is_plain = text.len() <= 2048 && !text.starts_with('-') && !text.contains(char::is_control);
        let is_usable = |it: Locator<'_>| {
            stays_inside(it.name) && ![it.version_stage, it.version_id].iter().flatten().any(|it| it.contains('/'))
        };
        let is_valid = is_plain && locate(text).is_some_and(is_usable);
        if is_valid { Ok(SecretRef(text.to_owned())) } else { Err(InvalidSecretRef) }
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
        let parts =
            |text| locate(text).map(|it| (it.id, it.name, it.json_key, it.version_stage, it.version_id)).unwrap();
        let (keyed, staged) = (format!("{arn}:password::"), format!("{arn}::AWSPREVIOUS:"));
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
