//! Resolves all the secret references of one container to their values.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::hashes::Form;
use super::{FetchedSecrets, Redactor, Secret, SecretError, SecretHashes, Secrets};
use crate::input::{decode, env_file};
use crate::spec::{AwsService, ContainerDefinition, EnvironmentFile, RouterFile, SecretRef, TaskDefinition};

/// The values that one container needs. Its `Debug` output shows none of them.
#[derive(Default)]
pub struct ResolvedSecrets {
    /// The variables from environment files. The definition's `environment` overrides them.
    pub defaults: BTreeMap<String, String>,
    /// The variables from `secrets`. They override the definition's `environment`.
    pub variables: BTreeMap<String, String>,
    /// The content of each file in `/run/secrets`, by its name.
    pub files: BTreeMap<String, Vec<u8>>,
    pub log_options: BTreeMap<String, String>,
    pub login: Option<Login>,
    /// The configuration file that a FireLens log router includes.
    pub router_file: Option<Vec<u8>>,
    /// The hashes of the values that the container gets. It does not get the login, which is only for the pull.
    pub hashes: SecretHashes,
}

/// A login for an image registry.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Deserialize)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for ResolvedSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResolvedSecrets").finish_non_exhaustive()
    }
}

impl ResolvedSecrets {
    /// Reads every secret that `container` refers to. All but the registry's login are read together. `stored` has
    /// the copies of its environment files, by their digests.
    pub async fn gather(
        secrets: &dyn Secrets,
        task: &TaskDefinition,
        container: &ContainerDefinition,
        stored: &BTreeMap<&String, Vec<u8>>,
    ) -> Result<ResolvedSecrets, SecretError> {
        let declared = &container.secrets;
        let mut variables: Vec<_> =
            declared.variables.iter().map(|(name, reference)| (name.clone(), reference)).collect();
        let mut router_file = None;
        if let Some(firelens) = &container.firelens {
            // A log router gets, as variables, the secret log options of the containers that log through it.
            variables.extend(task.router_secrets().into_iter().map(|(_, _, name, reference)| (name, reference)));
            if let Some(RouterFile::Fetched(reference)) = &firelens.include {
                router_file = Some(reference);
            }
        }
        let mut log_options = Vec::new();
        if let Some(logs) = &container.log_configuration
            && container.routed_logs().is_none()
        {
            log_options.extend(logs.secret_options.iter().map(|(key, reference)| (key.clone(), reference)));
        }

        let mut uses = Vec::new();
        uses.extend(variables.iter().chain(&log_options).map(|(_, reference)| (*reference, Form::Text)));
        uses.extend(declared.files.values().chain(router_file).map(|reference| (reference, Form::File)));
        uses.extend(declared.environment_files.iter().filter_map(|file| Some((file.reference()?, Form::Variables))));
        let fetched = FetchedSecrets::all(secrets, uses.iter().map(|(reference, _)| *reference).collect()).await?;

        let mut resolved = ResolvedSecrets { hashes: hash_each(secrets, &fetched, &uses).await, ..Default::default() };
        for (name, reference) in variables {
            resolved.variables.insert(name, fetched.text(reference)?);
        }
        for (key, reference) in log_options {
            resolved.log_options.insert(key, fetched.text(reference)?);
        }
        if let Some(reference) = router_file {
            resolved.router_file = Some(fetched.bytes(reference)?);
        }
        for (name, reference) in &declared.files {
            resolved.files.insert(name.clone(), fetched.bytes(reference)?);
        }
        // As in ECS, the first file that sets a variable wins, so it is applied last.
        for file in declared.environment_files.iter().rev() {
            let text = match file {
                EnvironmentFile::Fetched(reference) => fetched.text(reference)?,
                EnvironmentFile::Beside { path, sha256 } if stored.contains_key(sha256) => {
                    environment_text(path, &stored[sha256])?
                }
                EnvironmentFile::Beside { path, .. } => environment_text(path, &secrets.read_file(path).await?)?,
            };
            resolved.defaults.extend(env_file::variables(&text).0);
        }
        if let Some(reference) = &declared.registry_login {
            resolved.login = Some(read_login(secrets, reference).await?);
        }
        Ok(resolved)
    }

    /// Returns a redactor for the values that are passed to Docker, which might repeat them in an error.
    pub fn redactor(&self) -> Redactor {
        let mut redactor: Redactor = self.variables.values().chain(self.log_options.values()).collect();
        for value in self.defaults.values() {
            redactor.add_unless_short(value);
        }
        redactor
    }
}

async fn hash_each(secrets: &dyn Secrets, fetched: &FetchedSecrets<'_>, uses: &[(&SecretRef, Form)]) -> SecretHashes {
    let mut hashes = SecretHashes::default();
    if !uses.is_empty()
        && let Some(key) = secrets.hash_key().await
    {
        for &(reference, form) in uses {
            if let Some(hash) = fetched.hash(&key, reference, form) {
                hashes.insert(reference.clone(), hash);
            }
        }
    }
    hashes
}

fn environment_text(path: &str, bytes: &[u8]) -> Result<String, SecretError> {
    decode(bytes).ok_or_else(|| SecretError::new(&path, "it is not Unicode text; save it as UTF-8"))
}

/// Reads the login for a registry.
pub async fn read_login(secrets: &dyn Secrets, reference: &SecretRef) -> Result<Login, SecretError> {
    parse_login(reference, secrets.fetch_each(&[reference], AwsService::SecretsManager).await?.swap_remove(0))
}

pub fn parse_login(reference: &SecretRef, secret: Secret) -> Result<Login, SecretError> {
    let json = FetchedSecrets([(reference, secret)].into()).text(reference)?;
    // The parser's error is dropped, because it can quote the password.
    serde_json::from_str(&json)
        .map_err(|_| SecretError::new(reference, "a registry's login is JSON with username and password"))
}
