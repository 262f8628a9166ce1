//! Adapts the API's types to axum: extracts a request's body and query, and turns an [`ApiError`] into a response.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::base::clock::Roughly;
use crate::model::api_v1::{ApiError, ErrorCode, upload_time};
use crate::ports::runtime::RuntimeError;
use crate::server::listener::REQUEST_TIMEOUT;
use crate::spec::Name;

const MAX_BODY_BYTES: usize = 32 << 20;

/// Reads a whole body, unless it has more than `limit` bytes or takes longer than [`REQUEST_TIMEOUT`].
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    read_within(body, limit, |_| Duration::ZERO).await
}

/// Does the same, and allows `extra_time` for the bytes that have come.
async fn read_within(mut body: Body, limit: usize, extra_time: fn(usize) -> Duration) -> Result<Bytes, ApiError> {
    let too_large = || ErrorCode::TooLarge.because(format!("the request is over the limit of {} MiB", limit >> 20));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (began, mut content) = (Instant::now(), Vec::new());
    loop {
        let time = REQUEST_TIMEOUT + extra_time(content.len());
        let frame = match timeout_at(began + time, body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => return Ok(content.into()),
            Ok(Some(Err(error))) => {
                return Err(ErrorCode::Invalid.because(format!("the request's body cannot be read: {error}")));
            }
            Err(_) => return Err(ErrorCode::TooSlow.because(format!("the request took more than {}", Roughly(time)))),
        };
        content.extend_from_slice(&frame.into_data().unwrap_or_default());
        if content.len() > limit {
            return Err(too_large());
        }
    }
}

/// Extracts a JSON body. An empty body counts as `{}` and no content type is required, so a plain `curl -X POST` works.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<JsonBody<T>, ApiError> {
        let body = read_within(request.into_body(), MAX_BODY_BYTES, upload_time).await?;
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

/// Parses a name from a route's path.
pub fn parse_name(text: &str) -> Result<Name, ApiError> {
    text.parse::<Name>().map_err(|invalid| ErrorCode::Invalid.because(invalid.to_string()))
}

pub fn docker_error(error: RuntimeError) -> ApiError {
    ErrorCode::Docker.because(error.to_string())
}

pub type JsonResult<T> = Result<Json<T>, ApiError>;

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.code {
            ErrorCode::Invalid => StatusCode::BAD_REQUEST,
            ErrorCode::Unauthorized => {
                return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Json(self)).into_response();
            }
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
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
