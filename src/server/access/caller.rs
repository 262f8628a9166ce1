//! The client that has sent a request, and what it may do.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use tokio_util::sync::CancellationToken;

use crate::engine::EngineHandle;
use crate::model::api_v1::{ApiError, ErrorCode, USER_HEADER};

#[derive(Clone, Default)]
pub struct Caller {
    /// The name for the history. On the socket it is not verified, because whoever can reach that is trusted.
    pub name: Option<String>,
    pub is_read_only: bool,
    /// Is cancelled when the caller's token is revoked.
    pub revoked: CancellationToken,
}

impl Caller {
    /// Fails for a read-only token. `action` completes the words "it cannot".
    pub fn require_full_access(&self, action: &str) -> Result<(), ApiError> {
        if self.is_read_only {
            let message =
                format!("this token is read-only, so it cannot {action}; use one that was made without --read-only");
            return Err(ErrorCode::Forbidden.because(message));
        }
        Ok(())
    }

    /// Returns a handle whose command leaves an event with the caller's name. `action` completes the words "asks to".
    pub fn asks(&self, engine: &EngineHandle, action: impl Into<String>) -> EngineHandle {
        engine.requested(self.name.as_deref(), action.into())
    }

    /// Leaves that event for something that the engine has no part in.
    pub async fn record(&self, engine: &EngineHandle, action: impl Into<String>) -> Result<(), ApiError> {
        Ok(self.asks(engine, action).record_request().await?)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Caller, Infallible> {
        if let Some(of_token) = parts.extensions.get::<Caller>() {
            return Ok(of_token.clone());
        }
        let name = parts.headers.get(USER_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
        Ok(Caller { name: name.map(|name| format!("{name:.64}")), ..Caller::default() })
    }
}
