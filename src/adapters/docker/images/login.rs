//! The login for a registry: the task's own, or else that of Docker's `config.json` and its credential helpers.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError, DockerCredential};

use crate::input::decode;
use crate::ports::secrets::{Login, Redactor};
use crate::spec::Image;

const HUB: &str = "https://index.docker.io/v1/";
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

/// It is looked up for each pull, as a helper's token expires. An error says why there is none, and a public image is
/// pulled all the same.
pub async fn find(image: &Image, given: Option<Login>) -> Result<DockerCredentials, String> {
    let server = image.registry().unwrap_or(HUB).to_owned();
    let mut login = DockerCredentials { serveraddress: Some(server.clone()), ..Default::default() };
    let found = match given {
        Some(Login { username, password }) => DockerCredential::UsernamePassword(username, password),
        None => {
            let lookup = tokio::time::timeout(HELPER_TIMEOUT, tokio::task::spawn_blocking(move || configured(&server)));
            lookup.await.ok().and_then(Result::ok).ok_or("Docker's credential helper does not answer")??
        }
    };
    match found {
        DockerCredential::IdentityToken(token) => login.identitytoken = Some(token),
        DockerCredential::UsernamePassword(name, password) => {
            (login.username, login.password) = (Some(name), Some(password))
        }
    }
    Ok(login)
}

pub fn redactor(login: &DockerCredentials) -> Redactor {
    login.password.iter().chain(&login.identitytoken).collect()
}

fn configured(server: &str) -> Result<DockerCredential, String> {
    let dir = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
    let file = dir.unwrap_or_default().join("config.json");
    let none = || {
        format!(
            "{file:?} has no login for {server}, so run `docker login` as the agent's user, or set repositoryCredentials"
        )
    };
    let text = match fs::read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(none()),
        bytes => decode(&bytes.map_err(|error| format!("{file:?} cannot be read: {error}"))?).unwrap_or_default(),
    };
    docker_credential::get_credential_from_reader(text.as_bytes(), server).map_err(|error| match error {
        CredentialRetrievalError::NoCredentialConfigured => none(),
        // What a helper printed may hold a token.
        CredentialRetrievalError::HelperFailure { helper, .. } => {
            format!("{helper} has no login for {server}; run it by hand to see why")
        }
        CredentialRetrievalError::HelperCommunicationError => {
            format!("the credential helper that {file:?} names is not on the agent's PATH")
        }
        other => format!("{file:?} gives no login: {other}"),
    })
}
