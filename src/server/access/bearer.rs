//! Admits the requests that have a token, and ends their streams when it is revoked.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::tokens::Tokens;
use crate::engine::EngineHandle;
use crate::model::api_v1::{ApiError, ErrorCode};

/// The token in a request's `Authorization` header.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Guards all of `routes`. A read-only token may send only `GET`, so a new route that changes something is closed to it
/// without another word.
pub fn require_token(routes: Router, tokens: Arc<Tokens>, engine: EngineHandle) -> Router {
    Router::new().fallback_service(routes).layer(from_fn_with_state((tokens, engine), admit))
}

async fn admit(
    State((tokens, engine)): State<(Arc<Tokens>, EngineHandle)>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let token = bearer_token(request.headers()).ok_or_else(|| {
        ErrorCode::Unauthorized.because("send `Authorization: Bearer` with a token from `longshore token create`")
    })?;
    let caller = tokens.caller(token).ok_or_else(|| {
        ErrorCode::Unauthorized.because("the token is unknown or revoked; make one with `longshore token create`")
    })?;
    let only_reads = [Method::GET, Method::HEAD].contains(request.method());
    if !only_reads {
        caller.require_full_access("change anything")?;
    }
    let revoked = caller.revoked.clone();
    request.extensions_mut().insert(caller);
    let response = next.run(request.map(|body| until(revoked.clone(), body))).await;
    if !only_reads && !response.status().is_client_error() {
        // A change that is acknowledged has the event with its token's name on disk.
        engine.history().await;
    }
    // A response of a known length is complete already, as that to a token which has just revoked itself is.
    let is_complete = response.body().size_hint().exact().is_some();
    Ok(if is_complete { response } else { response.map(|body| until(revoked, body)) })
}

/// Breaks a body off with an error, so that its reader does not take it for complete.
fn until(revoked: CancellationToken, body: Body) -> Body {
    let chunks = body.into_data_stream().take_until(revoked.clone().cancelled_owned());
    let last =
        stream::once(async move { revoked.is_cancelled().then(|| Err(axum::Error::new("the token is revoked"))) });
    Body::from_stream(chunks.chain(last.filter_map(std::future::ready)))
}
