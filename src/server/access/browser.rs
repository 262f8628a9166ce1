//! Keeps other sites from using a browser against a listener.
//!
//! No credential is a cookie, so a browser adds none to a forged request. These checks are a second line behind that.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};

use crate::base::tls;
use crate::model::api_v1::{ApiError, ErrorCode};

/// The pages load only their own files, and `require-trusted-types-for` makes it an error to parse any text as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const RESPONSE_HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// The names under which a listener answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Hosts {
    /// Only `localhost` and loopback addresses, because another name that leads here is DNS rebinding.
    Loopback,
    /// Any name. With TLS, the browser itself checks that the name is the listener's.
    Any,
}

pub fn for_own_pages_only(routes: Router, hosts: Hosts) -> Router {
    Router::new().fallback_service(routes).layer(from_fn_with_state(hosts, admit))
}

async fn admit(State(hosts): State<Hosts>, request: Request, next: Next) -> Response {
    let mut response = match check(hosts, &request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(hosts: Hosts, request: &Request) -> Result<(), ApiError> {
    let headers = request.headers();
    if hosts == Hosts::Loopback && !is_loopback(text(headers, "host").unwrap_or_default()) {
        let message = "without TLS, this port answers only as localhost or 127.0.0.1; send that as the Host header";
        return Err(ErrorCode::Forbidden.because(message));
    }
    // Any site may link to the front page, which holds no data.
    let is_link = request.method() == Method::GET && request.uri().path() == "/";
    if !is_link && is_from_another_site(headers) {
        return Err(ErrorCode::Forbidden.because("a page of another site may not call this API"));
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| tls::is_loopback(&authority.host().to_ascii_lowercase()))
}

/// A client that is no browser sends neither header.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(headers, "host")),
        (None, None) => false,
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}
