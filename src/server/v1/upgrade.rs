//! Turns a request's connection into a stream of another protocol, which lasts until the caller's token is revoked.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;

use crate::model::api_v1::{ApiError, ErrorCode};
use crate::server::access::Caller;

/// Extracts the upgrade that the client may have asked for.
pub struct Upgrade {
    pending: Option<OnUpgrade>,
    caller: Caller,
}

/// An upgrade that the client has asked for.
pub struct Switch {
    pending: OnUpgrade,
    caller: Caller,
    protocol: &'static str,
}

/// The response that grants an upgrade.
pub struct Switched(&'static str);

impl<S: Sync> FromRequestParts<S> for Upgrade {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Upgrade, Infallible> {
        Ok(Upgrade { pending: parts.extensions.remove(), caller: Caller::from_request_parts(parts, state).await? })
    }
}

impl Upgrade {
    pub fn to(self, protocol: &'static str) -> Result<Switch, ApiError> {
        let pending =
            self.pending.ok_or_else(|| ErrorCode::Invalid.because(format!("ask for an upgrade to {protocol}")))?;
        Ok(Switch { pending, caller: self.caller, protocol })
    }
}

impl Switch {
    /// Runs `relay` in a task of its own. Its result is dropped, because an error means that the client has gone.
    pub fn then<F>(self, relay: impl FnOnce(TokioIo<Upgraded>) -> F + Send + 'static) -> Switched
    where
        F: Future + Send,
    {
        tokio::spawn(self.caller.revoked.run_until_cancelled_owned(async move {
            if let Ok(connection) = self.pending.await {
                relay(TokioIo::new(connection)).await;
            }
        }));
        Switched(self.protocol)
    }
}

impl IntoResponse for Switched {
    fn into_response(self) -> Response {
        (StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, self.0)]).into_response()
    }
}
