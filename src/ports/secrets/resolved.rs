//! The values behind all the references of one container.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::{Fetched, Redactor, SecretError, Secrets};
use crate::input::{decode, env_file};
use crate::spec::{ContainerDefinition, EnvironmentFile, RouterFile, SecretRef, TaskDefinition};

#[derive(Default)]
pub struct ResolvedSecrets {
    /// From the environment files. `environment` outranks these, and `variables` outrank that.
    pub defaults: BTreeMap<String, String>,
    pub variables: BTreeMap<String, String>,
    pub files: BTreeMap<String, Vec<u8>>,
    pub log_options: BTreeMap<String, String>,
    pub login: Option<Login>,
    pub router_file: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for ResolvedSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supplies").finish_non_exhaustive()
    }
}

impl ResolvedSecrets {
    pub async fn gather(
        secrets: &dyn Secrets,
        task: &TaskDefinition,
        container: &ContainerDefinition,
    ) -> Result<ResolvedSecrets, SecretError> {
        let (named, mut resolved) = (&container.secrets, ResolvedSecrets::default());
        let routed = task.router_secrets().into_iter().filter(|_| container.firelens.is_some());
        let variables = named.variables.iter().map(|(name, from)| (name.clone(), from));
        let variables: Vec<_> = variables.chain(routed.map(|(_, _, name, from)| (name, from))).collect();
        let logs = container.log_configuration.iter().filter(|_| container.routed_logs().is_none());
        let log_options: Vec<_> =
            logs.flat_map(|logs| &logs.secret_options).map(|(key, from)| (key.clone(), from)).collect();
        let router_file = match container.firelens.as_ref().and_then(|it| it.include.as_ref()) {
            Some(RouterFile::Fetched(from)) => Some(from),
            _ => None,
        };
        let mut all: Vec<_> = variables.iter().chain(&log_options).map(|(_, from)| *from).collect();
        all.extend(named.files.values().chain(router_file));
        all.extend(named.environment_files.iter().filter_map(EnvironmentFile::reference));
        let fetched = Fetched::all(secrets, all).await?;

        (resolved.variables, resolved.log_options) = (texts(&fetched, variables)?, texts(&fetched, log_options)?);
        resolved.router_file = router_file.map(|from| fetched.bytes(from)).transpose()?;
        for (name, from) in &named.files {
            resolved.files.insert(name.clone(), fetched.bytes(from)?);
        }
        // As in ECS, the first file wins.
        for file in named.environment_files.iter().rev() {
            resolved.defaults.extend(env_file::variables(&content(&fetched, file).await?).0);
        }
        if let Some(from) = &named.registry_login {
            let misshapen = |_| SecretError::new(from, "a registry's login is JSON with username and password");
            let login = Fetched::login(secrets, from).await?.text(from)?;
            resolved.login = Some(serde_json::from_str(&login).map_err(misshapen)?);
        }
        Ok(resolved)
    }

    /// Hides those that Docker is given.
    pub fn redactor(&self) -> Redactor {
        let mut redactor: Redactor = self.variables.values().chain(self.log_options.values()).collect();
        self.defaults.values().for_each(|value| redactor.add_unless_short(value));
        redactor
    }
}

fn texts(fetched: &Fetched<'_>, named: Vec<(String, &SecretRef)>) -> Result<BTreeMap<String, String>, SecretError> {
    named.into_iter().map(|(name, from)| Ok((name, fetched.text(from)?))).collect()
}

async fn content(fetched: &Fetched<'_>, file: &EnvironmentFile) -> Result<String, SecretError> {
    match file {
        EnvironmentFile::Fetched(from) => fetched.text(from),
        EnvironmentFile::Beside { path, .. } => {
            let bytes =
                crate::adapters::secrets::read(path.as_ref()).await.map_err(|error| SecretError::new(path, error))?;
            decode(&bytes).ok_or_else(|| SecretError::new(path, "it is not Unicode text; save it as UTF-8"))
        }
    }
}
