//! Finds the login for a registry: the task's own, or else one from Docker's `config.json` and its credential helpers.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError, DockerCredential};

use crate::input::decode;
use crate::ports::secrets::{Login, Redactor};
use crate::spec::Image;

/// The key under which `docker login` saves the login for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

/// Why there is no login for a registry. The pull goes ahead without one, because the image may be public.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(
        "{file:?} has no login for {server}, so run `docker login` as the agent's user, or set repositoryCredentials"
    )]
    NotConfigured { file: PathBuf, server: String },
    #[error("{file:?} cannot be read: {source}")]
    Unreadable { file: PathBuf, source: io::Error },
    #[error("{file:?} gives no login: {source}")]
    Invalid { file: PathBuf, source: CredentialRetrievalError },
    #[error("the credential helper that {file:?} names is not on the agent's PATH")]
    HelperMissing { file: PathBuf },
    /// The helper's output is not kept, because it may contain a token.
    #[error("{helper} has no login for {server}; run it by hand to see why")]
    HelperFailed { helper: String, server: String },
    #[error("Docker's credential helper does not answer")]
    HelperTimeout,
}

/// Finds the login for the image's registry. It is not cached, because a credential helper's token expires.
pub async fn find(image: &Image, task_login: Option<Login>) -> Result<DockerCredentials, LoginError> {
    let server = image.registry().unwrap_or(DOCKER_HUB).to_owned();
    let anonymous = DockerCredentials { serveraddress: Some(server.clone()), ..Default::default() };
    let credential = match task_login {
        Some(Login { username, password }) => DockerCredential::UsernamePassword(username, password),
        None => {
            let lookup = tokio::task::spawn_blocking(move || from_docker_config(server));
            let Ok(Ok(credential)) = tokio::time::timeout(HELPER_TIMEOUT, lookup).await else {
                return Err(LoginError::HelperTimeout);
            };
            credential?
        }
    };
    Ok(match credential {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..anonymous },
        DockerCredential::UsernamePassword(username, password) => {
            DockerCredentials { username: Some(username), password: Some(password), ..anonymous }
        }
    })
}

/// Returns a redactor for the login's password or token.
pub fn redactor(login: &DockerCredentials) -> Redactor {
    login.password.iter().chain(&login.identitytoken).collect()
}

fn from_docker_config(server: String) -> Result<DockerCredential, LoginError> {
    let dir = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
    let file = dir.unwrap_or_default().join("config.json");
    let text = match fs::read(&file) {
        Ok(bytes) => decode(&bytes).unwrap_or_default(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(LoginError::NotConfigured { file, server });
        }
        Err(source) => return Err(LoginError::Unreadable { file, source }),
    };
    docker_credential::get_credential_from_reader(text.as_bytes(), &server).map_err(|error| match error {
        CredentialRetrievalError::NoCredentialConfigured => LoginError::NotConfigured { file, server },
        CredentialRetrievalError::HelperFailure { helper, .. } => LoginError::HelperFailed { helper, server },
        CredentialRetrievalError::HelperCommunicationError => LoginError::HelperMissing { file },
        source => LoginError::Invalid { file, source },
    })
}
