//! A response that streams one JSON value on each line.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use serde::Serialize;

pub struct Lines<T>(BoxStream<'static, T>);

impl<T> Lines<T> {
    pub fn of(items: impl Stream<Item = T> + Send + 'static) -> Lines<T> {
        Lines(items.boxed())
    }
}

impl<T: Serialize + 'static> IntoResponse for Lines<T> {
    fn into_response(self) -> Response {
        let lines = self.0.map(|item| serde_json::to_string(&item).map(|line| line + "\n"));
        ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
    }
}
