//! Calls on the agents of other hosts, by HTTP with mutual TLS. It implements the ports to the leader and to the hosts.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use rustls::ClientConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::base::text::root_cause;
use crate::model::api_v1::{ApiError, ErrorCode};
use crate::model::fleet::{ANY_HOST, ANY_MANAGER, HostPort, HostReport, Orders, Poll, PollReply, Profile};
use crate::ports::fleet::{Hosts, Leader, POLL_TIME};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the leader may take for a poll or a report, apart from holding it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

const FENCE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// No manager has taken the request.
    #[error("{0}")]
    NoLeader(String),
    #[error("the request may or may not have taken effect, because its answer was lost: {0}")]
    Lost(String),
    #[error(transparent)]
    Refused(ApiError),
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> ApiError {
        match error {
            CallError::Refused(error) => error,
            CallError::NoLeader(why) => ErrorCode::Unavailable.because(format!(
                "the fleet has no leader ({why}); its hosts go on as they are until most of its managers are back"
            )),
            lost => ErrorCode::Unavailable.because(lost.to_string()),
        }
    }
}

pub struct Peers {
    tls: Arc<ClientConfig>,
    first_managers: Vec<SocketAddr>,
    orders: watch::Receiver<Arc<Orders>>,
    /// The position among the managers of the one that has last answered as the leader.
    leader: AtomicUsize,
    clients: Mutex<BTreeMap<(&'static str, SocketAddr), Client>>,
    fence_command: Vec<String>,
}

impl Peers {
    pub fn new(
        tls: Arc<ClientConfig>,
        first_managers: Vec<SocketAddr>,
        orders: watch::Receiver<Arc<Orders>>,
        fence_command: Vec<String>,
    ) -> Peers {
        Peers { tls, first_managers, orders, leader: AtomicUsize::new(0), clients: Mutex::default(), fence_command }
    }

    /// Begins a request to the agent at this address, whose certificate must have this name.
    fn request(
        &self,
        name: &'static str,
        address: SocketAddr,
        method: Method,
        path: &str,
    ) -> Result<RequestBuilder, CallError> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let client = match clients.get(&(name, address)) {
            Some(client) => client.clone(),
            None => {
                let builder = Client::builder()
                    .tls_backend_preconfigured(ClientConfig::clone(&self.tls))
                    .no_proxy()
                    .resolve(name, address);
                // An agent closes a connection that has been idle for 10 s.
                let builder = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(Duration::from_secs(2));
                let client = builder.redirect(reqwest::redirect::Policy::none()).build();
                client.map_err(|error| CallError::NoLeader(root_cause(&error)))?
            }
        };
        clients.insert((name, address), client.clone());
        Ok(client.request(method, format!("https://{name}:{}{path}", address.port())))
    }

    /// Begins a request to any host.
    pub fn to_host(&self, address: SocketAddr, method: Method, path: &str) -> Result<RequestBuilder, CallError> {
        self.request(ANY_HOST, address, method, path)
    }

    /// Turns an answer that is no success into an error.
    pub async fn send(request: RequestBuilder) -> Result<Response, CallError> {
        let response = request.send().await.map_err(|error| match error.is_connect() {
            true => CallError::NoLeader(root_cause(&error)),
            false => CallError::Lost(root_cause(&error)),
        })?;
        match response.status() {
            StatusCode::MISDIRECTED_REQUEST => Err(CallError::NoLeader("it does not lead".to_owned())),
            status if status.is_success() || status.is_informational() => Ok(response),
            _ => Err(CallError::Refused(Peers::json(response).await?)),
        }
    }

    pub async fn json<T: DeserializeOwned>(response: Response) -> Result<T, CallError> {
        let body = response.bytes().await.map_err(|error| CallError::Lost(root_cause(&error)))?;
        serde_json::from_slice(&body)
            .map_err(|error| CallError::Lost(format!("it cannot be read at byte {}", error.column())))
    }

    /// Posts to each manager in turn until one leads. It sends nothing again that may have been taken.
    pub async fn call_leader<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
        time: Duration,
    ) -> Result<T, CallError> {
        let mut managers: Vec<_> = self.orders.borrow().managers.values().copied().collect();
        if managers.is_empty() {
            managers.clone_from(&self.first_managers);
        }
        let body =
            bytes::Bytes::from(serde_json::to_vec(body).map_err(|error| CallError::NoLeader(error.to_string()))?);
        let (first, mut reasons) = (self.leader.load(Ordering::Relaxed), Vec::new());
        for position in (first..first + managers.len()).map(|position| position % managers.len()) {
            let request = self.request(ANY_MANAGER, managers[position], Method::POST, &format!("/fleet/v1/{route}"))?;
            let outcome = Peers::send(request.body(body.clone()).timeout(time)).await;
            let is_leader = matches!(outcome, Ok(_) | Err(CallError::Refused(_)));
            self.leader.store(position + usize::from(!is_leader), Ordering::Relaxed);
            match outcome {
                Err(CallError::NoLeader(why)) => reasons.push(format!("{}: {why}", managers[position])),
                outcome => return Peers::json(outcome?).await,
            }
        }
        Err(CallError::NoLeader(reasons.join("; ")))
    }
}

#[async_trait]
impl Leader for Peers {
    async fn poll(&self, poll: &Poll) -> Result<PollReply, String> {
        self.call_leader("poll", poll, POLL_TIME + ANSWER_TIMEOUT).await.map_err(|error| error.to_string())
    }

    async fn report(&self, report: &HostReport) -> Result<(), String> {
        self.call_leader("report", report, ANSWER_TIMEOUT).await.map_err(|error| error.to_string())
    }
}

#[async_trait]
impl Hosts for Peers {
    /// A busy host can be slow to shake hands, so it gets far longer for that than to accept the connection.
    async fn probe(&self, address: SocketAddr) -> bool {
        let Ok(Ok(socket)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(HostPort::Proxy.of(address))).await else {
            return false;
        };
        let handshake =
            TlsConnector::from(self.tls.clone()).connect(ANY_HOST.try_into().expect("a valid name"), socket);
        matches!(timeout(CONNECT_TIMEOUT * 5, handshake).await, Ok(Ok(_)))
    }

    fn can_fence(&self) -> bool {
        !self.fence_command.is_empty()
    }

    async fn fence(&self, host: &Profile) -> Result<(), String> {
        let (program, arguments) = self.fence_command.split_first().ok_or("there is none")?;
        let mut command = Command::new(program);
        command.args(arguments).arg(host.name.as_str()).arg(host.address.ip().to_string());
        match timeout(FENCE_TIMEOUT, command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).status())
            .await
        {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(status.to_string()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("it took more than {} s", FENCE_TIMEOUT.as_secs())),
        }
    }
}
