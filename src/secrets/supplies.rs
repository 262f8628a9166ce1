//! The values behind all the references of one container.

use std::collections::BTreeMap;
use std::fmt;

use futures::future::try_join_all;
use serde::Deserialize;

use super::{SecretError, Secrets, Veil};
use crate::spec::read::{decode, env_file};
use crate::spec::{ContainerDefinition, EnvironmentFile, RouterFile, SecretRef, TaskDefinition};

#[derive(Default)]
pub struct Supplies {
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

impl fmt::Debug for Supplies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supplies").finish_non_exhaustive()
    }
}

impl Supplies {
    pub async fn gather(
        secrets: &dyn Secrets,
        task: &TaskDefinition,
        container: &ContainerDefinition,
    ) -> Result<Supplies, SecretError> {
        let (named, mut supplies) = (&container.secrets, Supplies::default());
        let routed = task.router_secrets().into_iter().filter(|_| container.firelens.is_some());
        let variables = named.variables.iter().map(|(name, from)| (name.clone(), from));
        supplies.variables =
            texts(secrets, variables.chain(routed.map(|(_, _, name, from)| (name, from))).collect()).await?;
        if let Some(logs) = container.log_configuration.as_ref().filter(|_| container.routed_logs().is_none()) {
            supplies.log_options =
                texts(secrets, logs.secret_options.iter().map(|(key, from)| (key.clone(), from)).collect()).await?;
        }
        for (name, from) in &named.files {
            supplies.files.insert(name.clone(), secrets.bytes(from).await?);
        }
        // As in ECS, the first file wins.
        for file in named.environment_files.iter().rev() {
            supplies.defaults.extend(env_file::variables(&content(secrets, file).await?).0);
        }
        if let Some(from) = &named.registry_login {
            let misshapen = |_| SecretError::new(from, "a registry's login is JSON with username and password");
            supplies.login = Some(serde_json::from_str(&secrets.text(from).await?).map_err(misshapen)?);
        }
        if let Some(RouterFile::Fetched(from)) = container.firelens.as_ref().and_then(|it| it.include.as_ref()) {
            supplies.router_file = Some(secrets.bytes(from).await?);
        }
        Ok(supplies)
    }

    /// Hides those that Docker is given.
    pub fn veil(&self) -> Veil {
        let mut veil: Veil = self.variables.values().chain(self.log_options.values()).collect();
        self.defaults.values().for_each(|value| veil.add_unless_short(value));
        veil
    }
}

async fn texts(
    secrets: &dyn Secrets,
    named: Vec<(String, &SecretRef)>,
) -> Result<BTreeMap<String, String>, SecretError> {
    let (names, fetches): (Vec<_>, Vec<_>) = named.into_iter().map(|(name, from)| (name, secrets.text(from))).unzip();
    Ok(names.into_iter().zip(try_join_all(fetches).await?).collect())
}

async fn content(secrets: &dyn Secrets, file: &EnvironmentFile) -> Result<String, SecretError> {
    match file {
        EnvironmentFile::Fetched(from) => secrets.text(from).await,
        EnvironmentFile::Beside { path, .. } => {
            let bytes = super::sources::read(path.as_ref()).await.map_err(|error| SecretError::new(path, error))?;
            decode(&bytes).ok_or_else(|| SecretError::new(path, "it is not Unicode text; save it as UTF-8"))
        }
    }
}
