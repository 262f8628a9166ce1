//! The routes on a host's advertised port. What a caller may do follows from its certificate.
//!
//! | Caller | May |
//! |---|---|
//! | anyone with a token | join |
//! | a host | poll, report, and renew its certificate |
//! | a manager | also send commands and calls, and use the host's own API |

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use backon::{ConstantBuilder, Retryable};
use serde_json::Value;
use tower::ServiceExt;

use super::enrolment::{Welcome, issue};
use super::host_calls::{Callee, HostCall};
use super::running::Running;
use crate::adapters::fleet::seal;
use crate::fleet::leader::{LeaderHandle, Refusal};
use crate::model::HostId;
use crate::model::api_v1::{ApiError, ErrorCode};
use crate::model::fleet::{ANY_MANAGER, Command, HostReport, ID_SUFFIX, Join, Overview, Poll, PollReply};
use crate::ports::fleet::Etcd;
use crate::server::listener::ClientNames;
use crate::server::v1::{JsonBody, read_body};

/// The most that is read from a caller who has shown no certificate.
const JOIN_BYTES_MAX: usize = 1 << 20;

enum Failure {
    NotLeader,
    Refused(ApiError),
}

type Answer<T> = Result<Json<T>, Failure>;

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Failure {
        Failure::Refused(error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        match refusal {
            Refusal::NotLeader => Failure::NotLeader,
            Refusal::Deposed => ErrorCode::Unavailable.because(refusal.to_string()).into(),
            Refusal::Refused(error) => ApiError::from(error).into(),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Failure::NotLeader => StatusCode::MISDIRECTED_REQUEST.into_response(),
            Failure::Refused(error) => error.into_response(),
        }
    }
}

pub fn routes(running: Arc<Running>, callee: Callee, for_managers: Router) -> Router {
    let call = async move |State(running): State<Arc<Running>>,
                           _: Caller,
                           Extension(names): Extension<ClientNames>,
                           JsonBody(call): JsonBody<HostCall>| {
        check_manager(&running, &names)?;
        Ok::<_, Failure>(Json(callee.answer(call).await))
    };
    let own_api =
        async move |State(running): State<Arc<Running>>, Extension(names): Extension<ClientNames>, request: Request| {
            check_manager(&running, &names)?;
            Ok::<_, Failure>(for_managers.oneshot(request).await.into_response())
        };
    let routes = Router::new().route("/join", post(join)).route("/poll", post(poll)).route("/report", post(report));
    let routes = routes.route("/renew", post(renew)).route("/command", post(command)).route("/call", post(call));
    Router::new().nest("/fleet/v1", routes).fallback(own_api).with_state(running)
}

fn forbidden() -> Failure {
    ErrorCode::Invalid.because("the caller's certificate does not allow this").into()
}

/// The host that has called. It is extracted before the body, so a stranger's body is never read.
struct Caller(HostId);

impl Caller {
    fn of(ClientNames(names): &ClientNames) -> Result<Caller, Failure> {
        names.iter().find_map(|name| HostId::parse(name.strip_suffix(ID_SUFFIX)?)).map(Caller).ok_or_else(forbidden)
    }
}

impl<S: Sync> axum::extract::FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, _: &S) -> Result<Caller, Failure> {
        Caller::of(parts.extensions.get().ok_or_else(forbidden)?)
    }
}

fn check_manager(running: &Running, names: &ClientNames) -> Result<(), Failure> {
    let Caller(host) = Caller::of(names)?;
    let is_manager =
        names.0.iter().any(|name| name == ANY_MANAGER) && !running.member.orders.borrow().removed.contains(&host);
    if is_manager { Ok(()) } else { Err(forbidden()) }
}

fn leader(running: &Running) -> Result<&LeaderHandle, Failure> {
    running.leading.as_ref().map(|(handle, _)| handle).ok_or(Failure::NotLeader)
}

async fn poll(
    State(running): State<Arc<Running>>,
    Caller(host): Caller,
    JsonBody(poll): JsonBody<Poll>,
) -> Answer<PollReply> {
    let (mut reply, record) = leader(&running)?.poll(host, poll).await?;
    if let (PollReply::Orders(orders), Some(record)) = (&mut reply, record)
        && !orders.secrets.is_empty()
    {
        let key = &running.manager()?.keys.seal_key;
        let reseal = |(name, sealed): (&String, &String)| {
            Some((name.clone(), seal(&record.profile.seal_key, &key.open(sealed)?)?))
        };
        Arc::make_mut(orders).secrets = orders.secrets.iter().filter_map(reseal).collect();
    }
    Ok(Json(reply))
}

async fn report(
    State(running): State<Arc<Running>>,
    Caller(host): Caller,
    JsonBody(report): JsonBody<HostReport>,
) -> Answer<()> {
    Ok(Json(leader(&running)?.report(host, report).await?))
}

async fn renew(
    State(running): State<Arc<Running>>,
    Caller(host): Caller,
    JsonBody(key): JsonBody<String>,
) -> Answer<String> {
    let record = leader(&running)?.host(host.clone()).await?.ok_or_else(forbidden)?;
    Ok(Json(issue(&running.manager()?.keys, &host, &hex::decode(key).map_err(|_| forbidden())?, record.is_manager)?))
}

async fn command(
    State(running): State<Arc<Running>>,
    _: Caller,
    Extension(names): Extension<ClientNames>,
    JsonBody((command, by)): JsonBody<(Command, Option<String>)>,
) -> Answer<Value> {
    check_manager(&running, &names)?;
    Ok(Json(leader(&running)?.execute(command, by).await?))
}

async fn join(State(running): State<Arc<Running>>, request: Request) -> Answer<Welcome> {
    let Some((leader, etcd)) = &running.leading else { return Err(Failure::NotLeader) };
    let join: Join =
        serde_json::from_slice(&read_body(request.into_body(), JOIN_BYTES_MAX).await?).map_err(|_| forbidden())?;
    let (host, public_key) = (HostId::parse(join.host.as_str()).ok_or_else(forbidden)?, join.public_key.clone());
    let is_manager = leader.execute(Command::Join(join), None).await? == true;
    let mut managers = Vec::from_iter(running.member.orders.borrow().managers.values().copied());
    if is_manager {
        let overview: Overview =
            serde_json::from_value(leader.execute(Command::Overview, None).await?).map_err(|_| forbidden())?;
        managers = overview.hosts.iter().filter(|host| host.is_manager).map(|host| host.address).collect();
        // etcd takes a new member only while all the others are there and have caught up.
        let added = (|| etcd.maintain(&managers))
            .retry(ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(40))
            .await;
        added.map_err(|why| {
            ErrorCode::InUse.because(format!(
                "etcd takes no new member: {why}; remove this host and any manager that is lost, and join again"
            ))
        })?;
    }
    let keys = &running.manager()?.keys;
    let certificate = issue(keys, &host, &public_key, is_manager)?;
    Ok(Json(Welcome {
        fleet: running.membership.fleet.clone(),
        certificate,
        managers,
        keys: is_manager.then(|| keys.clone()),
    }))
}
