//! Adapts the API's types to axum: extracts a request's body and query, and turns an [`ApiError`] into a response.

use std::convert::Infallible;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use crate::base::clock::Roughly;
use crate::model::api_v1::{ApiError, ErrorCode, USER_HEADER};
use crate::server::listener::REQUEST_TIMEOUT;

const MAX_BODY_BYTES: usize = 32 << 20;

/// Reads a whole body, unless it has more than `limit` bytes or takes longer than [`REQUEST_TIMEOUT`].
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let too_large = || ErrorCode::TooLarge.because(format!("the request is over the limit of {} MiB", limit >> 20));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(REQUEST_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(ErrorCode::Invalid.because(format!("the request's body cannot be read: {error}"))),
        Err(_) => Err(ErrorCode::TooSlow.because(format!("the request took more than {}", Roughly(REQUEST_TIMEOUT)))),
    }
}

/// Extracts a JSON body. An empty body counts as `{}` and no content type is required, so a plain `curl -X POST` works.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<JsonBody<T>, ApiError> {
        let body = read_body(request.into_body(), MAX_BODY_BYTES).await?;
        let parsed = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body });
        parsed
            .map(JsonBody)
            .map_err(|error| ErrorCode::Invalid.because(format!("the request's body is not valid: {error}")))
    }
}

/// Extracts a query string.
pub struct QueryParams<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<QueryParams<T>, ApiError> {
        let parsed = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        parsed.map(QueryParams).map_err(|error| ErrorCode::Invalid.because(format!("the query is not valid: {error}")))
    }
}

/// Extracts the user whom the client names. Whoever can reach the socket is trusted, so the name is not verified.
pub struct User(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<User, Infallible> {
        let name = parts.headers.get(USER_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
        Ok(User(name.map(|name| format!("{name:.64}"))))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.code {
            ErrorCode::Invalid => StatusCode::BAD_REQUEST,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::TooSlow => StatusCode::REQUEST_TIMEOUT,
            ErrorCode::Drained | ErrorCode::InUse => StatusCode::CONFLICT,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::Docker => StatusCode::BAD_GATEWAY,
            ErrorCode::Store => StatusCode::INSUFFICIENT_STORAGE,
            ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self)).into_response()
    }
}
