//! Docker's address, and a client for it that is made on first use, because Docker may start after the agent.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use bollard::BollardRequest;
use bollard::models::{ContainerSummary, ImageInspect};
use bollard::query_parameters::ListContainersOptions;

use super::error::{CallError, with_timeout};
use super::{lenient, peer};
use crate::ports::runtime::READ_TIMEOUT;

const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";
/// bollard has one timeout for all requests. Each of our calls has its own, so bollard's must never expire first.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1 << 26);

/// A handle to the Docker daemon. Clones share one client.
#[derive(Clone)]
pub struct Connection {
    address: Arc<str>,
    /// This stays empty until the socket exists, because bollard cannot make a client before then.
    client: Arc<OnceLock<bollard::Docker>>,
}

impl Connection {
    /// Uses the address in `DOCKER_HOST`, or else Docker's default socket.
    pub fn from_environment() -> Connection {
        let address = std::env::var("DOCKER_HOST").ok().filter(|address| !address.is_empty());
        Connection { address: address.as_deref().unwrap_or(DEFAULT_ADDRESS).into(), client: Arc::default() }
    }

    /// Returns the address in the format of `DOCKER_HOST`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Returns the client. Its requests name no API version, so each Docker answers in its own version.
    pub(super) fn get(&self) -> Result<&bollard::Docker, CallError> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = bollard::Docker::connect_with_host(&self.address).map_err(CallError::Client)?;
        Ok(self.client.get_or_init(|| client.with_timeout(CLIENT_TIMEOUT).with_request_modifier(with_url_safe_login)))
    }

    /// Inspects the image with this name or id. Gives `None` if it is not on the host.
    pub(super) async fn image(&self, reference: &str) -> Result<Option<ImageInspect>, CallError> {
        match with_timeout(READ_TIMEOUT, self.get()?.inspect_image(reference)).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Lists containers, including any whose state bollard does not know.
    pub(super) async fn containers(&self, options: ListContainersOptions) -> Result<Vec<ContainerSummary>, CallError> {
        lenient::list(with_timeout(READ_TIMEOUT, self.get()?.list_containers(Some(options))).await)
    }

    /// Returns the pid of the process that answers on Docker's socket, if that is a Unix socket. The pid is 0 if the
    /// process is in another pid namespace.
    pub async fn process(&self) -> Option<i32> {
        peer::server_pid(self.address.strip_prefix("unix://")?).await
    }
}

/// Re-encodes a registry login. bollard writes it in the standard base64 alphabet, but Docker reads only the URL-safe
/// one, and pulls anonymously if it cannot decode the login.
fn with_url_safe_login(mut request: BollardRequest) -> BollardRequest {
    if let Some(header) = request.headers_mut().get_mut("X-Registry-Auth")
        && let Ok(login) = STANDARD.decode(header.as_bytes())
        && let Ok(rewritten) = URL_SAFE.encode(login).try_into()
    {
        *header = rewritten;
    }
    request
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;
    use tokio::time::Instant;

    use super::*;
    use crate::adapters::docker::Docker;
    use crate::ports::runtime::{Runtime, WRITE_TIMEOUT};
    use crate::spec::Config;

    /// bollard gives up on any call after two minutes, unless it is told otherwise.
    #[tokio::test(start_paused = true)]
    async fn a_stop_waits_for_docker_through_a_grace_of_minutes() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("docker.sock");
        let _never_answers = UnixListener::bind(&socket).unwrap();
        let connection = Connection { address: format!("unix://{}", socket.display()).into(), client: Arc::default() };
        let docker = Docker::new(connection, "5171a7ed0000".into(), dir.path(), &Config::default(), Default::default());
        let grace = Duration::from_secs(600);
        let began = Instant::now();
        docker.stop(&"id".into(), grace).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), (grace + WRITE_TIMEOUT).as_secs());
    }
}
