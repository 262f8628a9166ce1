//! Sends HTTP requests to the agent's Unix socket, and decodes the responses.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Body, Method, Response, Upgraded};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::error::{ClientError, Result};
use crate::model::api_v1::{PREFIX, SOCKET_FILE, USER_HEADER};

/// How long the head of a response may take. The agent responds as soon as a request is on disk, so only a frozen agent
/// takes this long. The body has no limit, because it can be an endless stream.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long [`retry_through_restart`] waits for the agent to come back.
const RESTART_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_BACKOFF: Duration = Duration::from_millis(50);

/// The items of a response that has one JSON value on each line.
pub type Items<T> = BoxStream<'static, Result<T>>;

/// Sends requests to the agent of one state directory. Each request has a connection of its own, so none is sent on a
/// connection to an agent that has since gone.
#[derive(Clone)]
pub struct Transport {
    state_dir: PathBuf,
    response_timeout: Duration,
    /// The requests are about the agent's fleet, and not its host.
    pub is_for_fleet: bool,
}

impl Transport {
    pub fn new(state_dir: &Path) -> Transport {
        Transport { state_dir: state_dir.to_owned(), response_timeout: RESPONSE_TIMEOUT, is_for_fleet: false }
    }

    /// Returns a transport that waits for as long as it takes if the request pulls images, which can take hours. The
    /// agent itself gives up on a pull that stalls.
    pub fn pulling_if(&self, pulls: bool) -> Transport {
        Transport { response_timeout: if pulls { Duration::MAX } else { self.response_timeout }, ..self.clone() }
    }

    /// Sends a `GET` with a query, and decodes the JSON response.
    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: impl Serialize) -> Result<T> {
        json(self.send_query(route, query).await?).await
    }

    /// Sends a `GET` with a query, and decodes each line of the response as it arrives.
    pub async fn get_lines<T>(&self, route: &str, query: impl Serialize) -> Result<Items<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let body = Body::from(self.send_query(route, query).await?).into_data_stream();
        let bytes = StreamReader::new(TryStreamExt::map_err(body, |error| io::Error::other(reason(&error))));
        let lines = FramedRead::new(bytes, LinesCodec::new());
        Ok(lines.map(|line| Ok(serde_json::from_str(&line.map_err(ClientError::lost)?)?)).boxed())
    }

    /// Sends a `POST` with a JSON body, and decodes the JSON response.
    pub async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        json(self.send(Method::POST, route, HeaderMap::new(), serde_json::to_vec(body)?).await?).await
    }

    /// Sends a request with no query and no body, and decodes the JSON response.
    pub async fn call<T: DeserializeOwned>(&self, method: Method, route: &str) -> Result<T> {
        json(self.send(method, route, HeaderMap::new(), Vec::new()).await?).await
    }

    /// Sends a `POST` with a JSON body, and upgrades the connection to `protocol`.
    pub async fn upgrade(&self, route: &str, protocol: &'static str, body: &impl Serialize) -> Result<Upgraded> {
        let headers = HeaderMap::from_iter([
            (header::CONNECTION, HeaderValue::from_static("upgrade")),
            (header::UPGRADE, HeaderValue::from_static(protocol)),
        ]);
        self.send(Method::POST, route, headers, serde_json::to_vec(body)?).await?.upgrade().await.map_err(lost)
    }

    async fn send_query(&self, route: &str, query: impl Serialize) -> Result<Response> {
        let query = serde_urlencoded::to_string(query).map_err(ClientError::lost)?;
        self.send(Method::GET, &format!("{route}?{query}"), HeaderMap::new(), Vec::new()).await
    }

    async fn send(&self, method: Method, route: &str, mut headers: HeaderMap, body: Vec<u8>) -> Result<Response> {
        if let Ok(user) = HeaderValue::from_bytes(user_name().as_bytes()) {
            headers.insert(USER_HEADER, user);
        }
        // A socket's path may have only 108 bytes, so the socket is reached through a descriptor of its directory.
        let directory = File::open(&self.state_dir).map_err(|error| self.connect_error(&error))?;
        let socket = format!("/proc/self/fd/{}/{SOCKET_FILE}", directory.as_raw_fd());
        let scope = if self.is_for_fleet { "/fleet" } else { "" };
        let request = http_client(socket)?.request(method, format!("http://longshore{PREFIX}{scope}/{route}"));
        let response = match timeout(self.response_timeout, request.headers(headers).body(body).send()).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) if error.is_connect() => return Err(self.connect_error(&error)),
            Ok(Err(error)) => return Err(lost(error)),
            Err(_) => return Err(ClientError::lost("it does not answer")),
        };
        if response.status().is_success() || response.status().is_informational() {
            Ok(response)
        } else {
            Err(ClientError::Refused(json(response).await?))
        }
    }

    fn connect_error(&self, error: &(dyn Error + 'static)) -> ClientError {
        match find_cause::<io::Error>(error).map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => ClientError::Forbidden(self.state_dir.clone()),
            _ => ClientError::NoAgent(self.state_dir.clone()),
        }
    }
}

/// Repeats a call to an agent that was there a moment ago, until the agent is back or [`RESTART_TIMEOUT`] has passed.
pub async fn retry_through_restart<T, F: Future<Output = Result<T>>>(call: impl FnMut() -> F) -> Result<T> {
    let deadline = Instant::now() + RESTART_TIMEOUT;
    let result = call
        .retry(ConstantBuilder::new().with_delay(RETRY_BACKOFF).without_max_times())
        .when(|error| matches!(error, ClientError::NoAgent(_) | ClientError::Lost(_)) && Instant::now() < deadline)
        .await;
    match result {
        Err(ClientError::NoAgent(_)) => Err(ClientError::lost("it has stopped")),
        result => result,
    }
}

/// The user who runs this process, or who has run it through `sudo`.
pub fn user_name() -> String {
    let named = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    named.filter(|name| !name.is_empty()).unwrap_or_else(|| match rustix::process::geteuid() {
        user if user.is_root() => "root".to_owned(),
        user => format!("uid {}", user.as_raw()),
    })
}

fn http_client(socket: String) -> Result<reqwest::Client> {
    // reqwest sets TLS up even for plain HTTP. That takes a provider, and an empty list of roots keeps it from reading
    // the system's. The provider is the one that `adapters::secrets` installs, so either may come first.
    #[allow(deprecated, reason = "the other provider is a large C library, and this executable is also an image")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().unix_socket(socket).no_proxy().tls_certs_only([]).build().map_err(lost)
}

async fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    Ok(serde_json::from_slice(&response.bytes().await.map_err(lost)?)?)
}

fn lost(error: reqwest::Error) -> ClientError {
    ClientError::Lost(reason(&error))
}

/// Says what happened to the connection. reqwest's own message only names the URL, which means nothing to a user.
fn reason(error: &reqwest::Error) -> String {
    find_cause::<hyper::Error>(error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// Finds the first error of type `E` among `error` and its sources.
fn find_cause<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::UnixListener;

    use super::*;
    use crate::model::api_v1::ErrorCode;

    /// Listens in `state_dir`, and sends each of `responses` on a connection of its own.
    fn fake_agent(state_dir: &Path, responses: &'static [&'static str]) -> Transport {
        let directory = File::open(state_dir).unwrap();
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET_FILE}", directory.as_raw_fd())).unwrap();
        tokio::spawn(async move {
            for response in responses {
                let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                while !lines.next_line().await.unwrap().unwrap().is_empty() {}
                lines.get_mut().write_all(response.as_bytes()).await.unwrap();
            }
        });
        Transport::new(state_dir)
    }

    #[tokio::test]
    async fn a_missing_directory_or_socket_means_that_no_agent_runs() {
        let dir = tempfile::tempdir().unwrap();
        for state_dir in [dir.path().to_owned(), dir.path().join("missing")] {
            let result = Transport::new(&state_dir).get::<u32>("status", ()).await;
            assert!(matches!(result, Err(ClientError::NoAgent(named)) if named == state_dir));
        }
    }

    #[tokio::test]
    async fn the_socket_is_reached_in_a_directory_with_a_long_path() {
        let dir = tempfile::tempdir().unwrap();
        let state_dir = dir.path().join("x".repeat(200));
        std::fs::create_dir(&state_dir).unwrap();
        let agent = fake_agent(&state_dir, &["HTTP/1.1 200 OK\r\n\r\n7"]);
        assert_eq!(agent.get::<u32>("status", ()).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn an_error_response_keeps_its_code_and_is_not_retried() {
        const CONFLICT: &str =
            concat!("HTTP/1.1 409 Conflict\r\n\r\n", r#"{"code":"drained","message":"no","problems":[]}"#);
        let dir = tempfile::tempdir().unwrap();
        let agent = fake_agent(dir.path(), &[CONFLICT, "HTTP/1.1 200 OK\r\n\r\n7"]);
        let result = retry_through_restart(|| agent.get::<u32>("status", ())).await;
        assert!(matches!(result, Err(ClientError::Refused(error)) if error.code == ErrorCode::Drained));
    }

    #[tokio::test]
    async fn a_connection_that_closes_early_is_lost_and_is_retried() {
        let dir = tempfile::tempdir().unwrap();
        let agent = fake_agent(dir.path(), &["", "", "HTTP/1.1 200 OK\r\n\r\n7"]);
        let error = agent.get::<u32>("status", ()).await.unwrap_err();
        assert!(error.to_string().starts_with("lost the agent (connection closed before message completed)"));
        assert_eq!(retry_through_restart(|| agent.get::<u32>("status", ())).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_stream_that_is_cut_gives_its_whole_lines_and_then_is_lost() {
        let dir = tempfile::tempdir().unwrap();
        let agent = fake_agent(dir.path(), &["HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\n1\n2\r\n"]);
        let mut lines = agent.get_lines::<u32>("events", ()).await.unwrap();
        assert_eq!(lines.try_next().await.unwrap(), Some(1));
        assert!(matches!(lines.try_next().await, Err(ClientError::Lost(_))));
    }
}
