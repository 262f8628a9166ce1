//! Implements the roles port, with STS or with the roles command.

use async_trait::async_trait;
use serde::Deserialize;
use tokio::process::Command;

use super::aws::AwsClient;
use super::{READ_TIMEOUT, local};
use crate::base::clock::Timestamp;
use crate::ports::roles::{Credentials, Roles};
use crate::spec::{Config, RoleSource, RolesConfig};

/// The command finds the name for the role's session in this variable.
const SESSION_VARIABLE: &str = "LONGSHORE_ROLE_SESSION";

pub struct RoleSources {
    config: RolesConfig,
    aws: AwsClient,
}

/// The fields that STS and a `credential_process` have in common.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: String,
}

/// What `aws sts assume-role` prints, and what the XML of STS has under its root.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assumed {
    credentials: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StsResponse {
    assume_role_result: Assumed,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Printed {
    Plain(Issued),
    Nested(Assumed),
}

impl RoleSources {
    /// Calls nothing, and reads no credentials yet.
    pub fn new(config: &Config) -> RoleSources {
        RoleSources { config: config.roles.clone(), aws: AwsClient::new(config.secrets.uses_instance_role) }
    }

    /// The errors of the parsers are dropped, because they can quote what they read.
    async fn issue(&self, role: &str, session: &str) -> Result<Issued, String> {
        let (Some(RoleSource::Command), [program, arguments @ ..]) = (self.config.source, &self.config.command[..])
        else {
            let body = self.aws.assume_role(role, session, self.config.duration).await.map_err(|it| it.to_string())?;
            let response: StsResponse =
                quick_xml::de::from_reader(&body[..]).map_err(|_| "the answer of STS has no credentials")?;
            return Ok(response.assume_role_result.credentials);
        };
        let output =
            local::output_of(Command::new(program).args(arguments).arg(role).env(SESSION_VARIABLE, session)).await;
        let output = output.map_err(|error| format!("the roles command {program:?} failed ({error})"))?;
        match serde_json::from_slice(&output) {
            Ok(Printed::Plain(issued) | Printed::Nested(Assumed { credentials: issued })) => Ok(issued),
            Err(_) => Err(format!(
                "the roles command {program:?} must print JSON with AccessKeyId, SecretAccessKey, SessionToken and \
                 Expiration"
            )),
        }
    }
}

#[async_trait]
impl Roles for RoleSources {
    async fn assume(&self, role: &str, session: &str) -> Result<Credentials, String> {
        let issued = tokio::time::timeout(READ_TIMEOUT, self.issue(role, session)).await;
        let Issued { access_key_id, secret_access_key, session_token, expiration } =
            issued.map_err(|_| format!("no answer came within {} s", READ_TIMEOUT.as_secs()))??;
        let expiration: jiff::Timestamp =
            expiration.parse().map_err(|_| "the Expiration is not a time like 2030-01-02T03:04:05Z")?;
        let expires_at = Timestamp::from_unix_time(expiration.as_second());
        Ok(Credentials { access_key_id, secret_access_key, session_token, expires_at })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn assume_with(script: &str) -> Result<Credentials, String> {
        let command = ["sh", "-c", script, "sh"].map(str::to_owned).into();
        let roles = RolesConfig { source: Some(RoleSource::Command), command, ..RolesConfig::default() };
        RoleSources::new(&Config { roles, ..Config::default() }).assume("web; true", "task-1").await
    }

    #[tokio::test]
    async fn the_command_gets_the_role_as_one_argument_and_may_print_either_form() {
        let fields = r#"{"AccessKeyId":"%s","SecretAccessKey":"s","SessionToken":"%s",
            "Expiration":"2030-01-02T04:04:05+01:00"}"#;
        for form in [fields.to_owned(), format!(r#"{{"Credentials":{fields}}}"#)] {
            let given = assume_with(&format!(r#"printf '{form}' "$1" "$LONGSHORE_ROLE_SESSION""#)).await.unwrap();
            assert_eq!([given.access_key_id, given.session_token], ["web; true", "task-1"]);
            assert!(given.expires_at.to_string().starts_with("2030-01-02T03:04:05"));
        }
    }

    #[tokio::test]
    async fn an_error_quotes_nothing_that_the_command_has_printed() {
        for script in [r#"echo '{"SecretAccessKey":"c4nary"}'"#, "echo c4nary; exit 1"] {
            let error = assume_with(script).await.err().unwrap();
            assert!(error.contains("the roles command") && !error.contains("c4nary"), "{error}");
        }
    }
}
