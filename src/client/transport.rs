//! Sends HTTP requests to the agent, and decodes the responses.

use std::io;
use std::time::Duration;

use axum::body::Body;
use backon::{ConstantBuilder, Retryable};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1;
use hyper::header;
use hyper::http::request::Builder;
use hyper::upgrade::Upgraded;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::endpoint::Endpoint;
use super::error::{ClientError, Result};
use crate::model::api_v1::{ApiError, PREFIX, USER_HEADER, upload_time};

/// How long the head of a response may take. The agent responds as soon as a request is on disk, so only a frozen agent
/// takes this long. The body has no limit, because it can be an endless stream.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long [`retry_through_restart`] waits for the agent to come back.
const RESTART_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_BACKOFF: Duration = Duration::from_millis(50);

/// The items of a response that has one JSON value on each line.
pub type Items<T> = BoxStream<'static, Result<T>>;

/// Sends requests to one agent. Each request has a connection of its own, so none is sent on a connection to an agent
/// that has since gone.
#[derive(Clone)]
pub struct Transport {
    pub endpoint: Endpoint,
    response_timeout: Duration,
    /// The requests are about the agent's fleet, and not its host.
    pub is_for_fleet: bool,
}

impl Transport {
    pub fn new(endpoint: Endpoint) -> Transport {
        Transport { endpoint, response_timeout: RESPONSE_TIMEOUT, is_for_fleet: false }
    }

    /// Returns a transport that waits for as long as it takes if the request moves images, which can take hours. The
    /// agent itself gives up on a pull that stalls.
    pub fn pulling_if(&self, pulls: bool) -> Transport {
        Transport { response_timeout: if pulls { Duration::MAX } else { self.response_timeout }, ..self.clone() }
    }

    /// Sends a `GET` with a query, and decodes the JSON response.
    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: impl Serialize) -> Result<T> {
        json(self.send(self.request(Method::GET, &with_query(route, query)?), Body::empty()).await?).await
    }

    /// Sends a `GET` with a query, and decodes each line of the response as it arrives.
    pub async fn get_lines<T>(&self, route: &str, query: impl Serialize) -> Result<Items<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let response = self.send(self.request(Method::GET, &with_query(route, query)?), Body::empty()).await?;
        let bytes = StreamReader::new(TryStreamExt::map_err(response.into_body().into_data_stream(), io::Error::other));
        let lines = FramedRead::new(bytes, LinesCodec::new());
        Ok(lines.map(|line| Ok(serde_json::from_str(&line.map_err(ClientError::lost)?)?)).boxed())
    }

    /// Sends a `POST` with a JSON body, and decodes the JSON response.
    pub async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        json(self.send(self.request(Method::POST, route), serde_json::to_vec(body)?.into()).await?).await
    }

    /// Sends a `POST` with a query and any body, and decodes the JSON response.
    pub async fn upload<T: DeserializeOwned>(&self, route: &str, query: impl Serialize, body: Body) -> Result<T> {
        json(self.send(self.request(Method::POST, &with_query(route, query)?), body).await?).await
    }

    /// Sends a request with no query and no body, and decodes the JSON response.
    pub async fn call<T: DeserializeOwned>(&self, method: Method, route: &str) -> Result<T> {
        json(self.send(self.request(method, route), Body::empty()).await?).await
    }

    /// Sends a `POST` with a JSON body, and upgrades the connection to `protocol`.
    pub async fn upgrade(
        &self,
        route: &str,
        protocol: &'static str,
        body: &impl Serialize,
    ) -> Result<TokioIo<Upgraded>> {
        let request =
            self.request(Method::POST, route).header(header::CONNECTION, "upgrade").header(header::UPGRADE, protocol);
        let response = self.send(request, serde_json::to_vec(body)?.into()).await?;
        hyper::upgrade::on(response).await.map(TokioIo::new).map_err(ClientError::lost)
    }

    /// Begins a request to a route under `/api/v1`, with the headers that say who sends it.
    pub fn request(&self, method: Method, route: &str) -> Builder {
        let path = format!("{PREFIX}{}/{route}", if self.is_for_fleet { "/fleet" } else { "" });
        let request = Request::builder().method(method);
        match &self.endpoint {
            Endpoint::Listener(listener) => request
                .uri(format!("{}{path}", listener.base_path()))
                .header(header::HOST, listener.authority())
                .header(header::AUTHORIZATION, &listener.authorization),
            Endpoint::Socket(_) | Endpoint::Ssh(_) => request
                .uri(path)
                .header(header::HOST, "longshore")
                .header(USER_HEADER, user_name().replace(char::is_control, "").into_bytes()),
        }
    }

    /// Gives the response, whatever its status.
    pub async fn exchange(&self, request: Builder, body: Body) -> Result<Response<Incoming>> {
        let time = self.response_timeout.saturating_add(upload_time(body.size_hint().lower() as usize));
        let request = request.body(body).map_err(ClientError::lost)?;
        let connection = TokioIo::new(self.endpoint.connect().await?);
        let (mut sender, connection) = http1::handshake(connection).await.map_err(ClientError::lost)?;
        tokio::spawn(connection.with_upgrades());
        let response = timeout(time, sender.send_request(request)).await;
        response.map_err(|_| ClientError::lost("it does not answer"))?.map_err(ClientError::lost)
    }

    async fn send(&self, request: Builder, body: Body) -> Result<Response<Incoming>> {
        let response = self.exchange(request, body).await?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        Err(match json::<ApiError>(response).await {
            Ok(refusal) => refusal.into(),
            // A proxy in front of the agent answers in its own words.
            Err(ClientError::Garbled(_)) if status.is_server_error() => {
                ClientError::lost(format!("a proxy answers {status}"))
            }
            Err(ClientError::Garbled(_)) => {
                ClientError::Unusable(format!("something other than an agent answers {status}; check the address"))
            }
            Err(error) => error,
        })
    }
}

fn with_query(route: &str, query: impl Serialize) -> Result<String> {
    Ok(format!("{route}?{}", serde_urlencoded::to_string(query).map_err(ClientError::lost)?))
}

/// Repeats a call to an agent that was there a moment ago, until the agent is back or [`RESTART_TIMEOUT`] has passed.
pub async fn retry_through_restart<T, F: Future<Output = Result<T>>>(call: impl FnMut() -> F) -> Result<T> {
    let deadline = Instant::now() + RESTART_TIMEOUT;
    let result = call
        .retry(ConstantBuilder::new().with_delay(RETRY_BACKOFF).without_max_times())
        .when(|error| {
            matches!(error, ClientError::NoAgent(_) | ClientError::Unreachable(_) | ClientError::Lost(_))
                && Instant::now() < deadline
        })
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

async fn json<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T> {
    Ok(serde_json::from_slice(&response.into_body().collect().await.map_err(ClientError::lost)?.to_bytes())?)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::UnixListener;

    use super::*;
    use crate::base::os::SocketPath;
    use crate::model::api_v1::{ErrorCode, SOCKET_FILE};

    /// Listens in `state_dir`, and sends each of `responses` on a connection of its own.
    fn fake_agent(state_dir: &Path, responses: &'static [&'static str]) -> Transport {
        let listener = UnixListener::bind(SocketPath::to(&state_dir.join(SOCKET_FILE)).unwrap().as_path()).unwrap();
        tokio::spawn(async move {
            for response in responses {
                let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                while !lines.next_line().await.unwrap().unwrap().is_empty() {}
                lines.get_mut().write_all(response.as_bytes()).await.unwrap();
            }
        });
        Transport::new(Endpoint::Socket(state_dir.to_owned()))
    }

    #[tokio::test]
    async fn a_missing_directory_or_socket_means_that_no_agent_runs() {
        let dir = tempfile::tempdir().unwrap();
        for state_dir in [dir.path().to_owned(), dir.path().join("missing")] {
            let result = Transport::new(Endpoint::Socket(state_dir.clone())).get::<u32>("status", ()).await;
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
