//! A table of routes, from which both the router and the OpenAPI document are made.

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, on};

use super::openapi::{Operation, Signature};
use crate::model::api_v1::{ApiError, ErrorCode, PREFIX};

pub struct Table<S> {
    router: Router<S>,
    operations: Vec<Operation>,
}

impl<S: Clone + Send + Sync + 'static> Table<S> {
    pub fn new() -> Table<S> {
        Table { router: Router::new(), operations: Vec::new() }
    }

    /// Adds a route that changes nothing, and that a read-only token may call.
    pub fn get<T: 'static, A>(
        self,
        path: &str,
        handler: impl Handler<T, S> + Signature<A>,
        summary: &'static str,
    ) -> Self {
        self.route(Method::GET, path, handler, summary)
    }

    pub fn post<T: 'static, A>(
        self,
        path: &str,
        handler: impl Handler<T, S> + Signature<A>,
        summary: &'static str,
    ) -> Self {
        self.route(Method::POST, path, handler, summary)
    }

    pub fn delete<T: 'static, A>(
        self,
        path: &str,
        handler: impl Handler<T, S> + Signature<A>,
        summary: &'static str,
    ) -> Self {
        self.route(Method::DELETE, path, handler, summary)
    }

    fn route<T: 'static, A, H>(mut self, method: Method, path: &str, handler: H, summary: &'static str) -> Self
    where
        H: Handler<T, S> + Signature<A>,
    {
        let filter = MethodFilter::try_from(method.clone()).expect("a standard method");
        self.router = self.router.route(&format!("{PREFIX}{path}"), on(filter, handler));
        self.operations.push(Operation { method, path: path.to_owned(), summary, describe: H::describe });
        self
    }

    pub fn into_router(self, state: S) -> Router {
        self.router.method_not_allowed_fallback(unknown_route).with_state(state)
    }

    pub fn into_operations(self) -> Vec<Operation> {
        self.operations
    }
}

pub async fn unknown_route() -> ApiError {
    ErrorCode::NotFound.because("this agent has no such route; check its version and the method")
}
