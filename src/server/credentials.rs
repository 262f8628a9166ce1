//! The endpoint at which a container gets the credentials of its task's role, by the protocol of AWS's SDKs.
//!
//! The token in a request names one run, and the answer is for that run's role alone. Credentials are renewed when
//! half of their life has passed, so an application always holds some that outlast a long outage of the agent or of
//! their source.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::base::clock::Timestamp;
use crate::engine::EngineHandle;
use crate::model::{self, RunId};
use crate::ports::roles::{Credentials, Roles};
use crate::ports::runtime::MetadataEndpoint;
use crate::spec::RolesConfig;

/// The source is asked for one run no more often than this, however often that run asks.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// How long a request waits for new credentials while the old ones are still good. SDKs give up after a second or two.
const RENEWAL_WAIT: Duration = Duration::from_millis(500);

type Refusal = (StatusCode, Json<Value>);
type Attempt = Shared<BoxFuture<'static, Result<Credentials, String>>>;

struct Server {
    engine: EngineHandle,
    endpoint: Arc<dyn MetadataEndpoint>,
    roles: Arc<dyn Roles>,
    config: RolesConfig,
    leases: Mutex<BTreeMap<RunId, Lease>>,
}

/// What is known of one run's credentials.
#[derive(Clone)]
struct Lease {
    /// The latest call on the source, and when it began on either clock.
    attempt: Attempt,
    began: (Instant, Timestamp),
    /// What the last call before it that succeeded has given.
    earlier: Option<Credentials>,
}

pub fn routes(
    engine: EngineHandle,
    endpoint: Arc<dyn MetadataEndpoint>,
    roles: Arc<dyn Roles>,
    config: RolesConfig,
) -> Router {
    let server = Server { engine, endpoint, roles, config, leases: Mutex::default() };
    Router::new().route("/credentials", get(respond)).with_state(Arc::new(server))
}

fn refuse(status: StatusCode, message: impl Into<String>) -> Refusal {
    let code = status.canonical_reason().unwrap_or_default().replace(' ', "");
    (status, Json(json!({"code": code, "message": message.into()})))
}

async fn respond(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<Json<Value>, Refusal> {
    let (run, role) = server.authorize(&headers).await?;
    let Lease { attempt, earlier, .. } = server.lease(&run, &role);
    let is_good = |credentials: &Credentials| credentials.expires_at > server.engine.now();
    let credentials = match earlier.filter(is_good) {
        Some(earlier) => tokio::time::timeout(RENEWAL_WAIT, attempt).await.ok().and_then(Result::ok).unwrap_or(earlier),
        None => attempt.await.map_err(|error| refuse(StatusCode::SERVICE_UNAVAILABLE, error))?,
    };
    Ok(Json(json!({
        "RoleArn": role,
        "AccessKeyId": credentials.access_key_id,
        "SecretAccessKey": credentials.secret_access_key,
        "Token": credentials.session_token,
        "Expiration": credentials.expires_at.to_string(),
    })))
}

impl Server {
    /// Finds the run whose token the request has, and its role.
    async fn authorize(&self, headers: &HeaderMap) -> Result<(RunId, String), Refusal> {
        let unknown = || refuse(StatusCode::FORBIDDEN, "the token is not that of a running task with a role");
        let token = headers.get(header::AUTHORIZATION).and_then(|token| token.to_str().ok());
        let (id, _) = token.and_then(|token| self.endpoint.owner(token)).ok_or_else(unknown)?;
        let runs = self.engine.runs(Some(vec![id.clone()])).await;
        let run = runs.map_err(|error| refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?.pop();
        let run = run.filter(|run| run.status.state != model::State::Stopped).ok_or_else(unknown)?;
        let role = run.assignment.task.role.clone().ok_or_else(unknown)?;
        match self.config.check_task(&run.assignment.task) {
            Some(problem) => Err(refuse(StatusCode::FORBIDDEN, problem.message)),
            None => Ok((id, role)),
        }
    }

    /// Gives the run's lease, after beginning a call on the source if one is due.
    fn lease(&self, run: &RunId, role: &str) -> Lease {
        let now = self.engine.now();
        let mut leases = self.leases.lock().unwrap_or_else(PoisonError::into_inner);
        let mut earlier = None;
        if let Some(lease) = leases.get(run) {
            let (began, began_at) = lease.began;
            let is_due = match lease.attempt.peek() {
                None => false,
                Some(Ok(given)) => now.since(began_at) >= given.expires_at.since(now),
                Some(Err(_)) => true,
            };
            if !is_due || began.elapsed() < RETRY_DELAY {
                return lease.clone();
            }
            earlier = lease.attempt.peek().and_then(|outcome| outcome.clone().ok()).or(lease.earlier.clone());
        } else {
            let snapshot = self.engine.snapshot();
            let live = snapshot.tasks.iter().filter(|task| task.state != model::State::Stopped);
            let attempts: BTreeMap<_, _> = live.map(|task| (&task.id, task.attempt)).collect();
            leases.retain(|id, _| attempts.get(&id.task).is_some_and(|attempt| id.attempt + 1 >= *attempt));
        }
        let attempt = assume(self.roles.clone(), self.engine.clone(), run.clone(), role.to_owned()).boxed().shared();
        // The call has a task of its own, so that it goes on when the client gives up and is done when that asks again.
        tokio::spawn(attempt.clone());
        let lease = Lease { attempt, began: (Instant::now(), now), earlier };
        leases.insert(run.clone(), lease.clone());
        lease
    }
}

async fn assume(roles: Arc<dyn Roles>, engine: EngineHandle, run: RunId, role: String) -> Result<Credentials, String> {
    let error = match roles.assume(&role, &run.long()).await {
        Ok(credentials) if credentials.expires_at > engine.now() => return Ok(credentials),
        Ok(_) => "the credentials have expired already; check this host's clock".to_owned(),
        Err(error) => error,
    };
    tracing::warn!("task {} gets no credentials for the role {role:?}: {}", run.task, error.escape_debug());
    Err(error)
}
