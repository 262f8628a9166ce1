//! Checks the head of a request, and rewrites the headers that concern only one hop.

use std::borrow::Cow;

use hyper::body::Body;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, Entry, HOST, HeaderMap, HeaderName, HeaderValue, TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, Uri, Version};

use super::refusal::Refusal;

/// Returns the host that a request is for, with its port if it has one. Only HTTP/1.0 may leave it out.
pub fn host<B>(request: &Request<B>) -> Result<Option<HeaderValue>, Refusal> {
    const INVALID: Refusal = Refusal::BadRequest("the host is not valid");
    let mut values = request.headers().get_all(HOST).iter();
    let header = values.next();
    if values.next().is_some() {
        return Err(Refusal::BadRequest("the request has two Host headers"));
    }
    let host = match (request.uri().authority(), header) {
        (Some(authority), Some(header))
            if request.version() == Version::HTTP_2
                && !header.as_bytes().eq_ignore_ascii_case(authority.as_str().as_bytes()) =>
        {
            return Err(Refusal::BadRequest("Host differs from :authority"));
        }
        // A target in absolute form overrides the header.
        (Some(authority), _) => HeaderValue::from_str(authority.as_str()).map_err(|_| INVALID)?,
        (None, Some(header)) => header.clone(),
        (None, None) if request.version() == Version::HTTP_10 => return Ok(None),
        (None, None) => return Err(Refusal::BadRequest("the request has no Host header")),
    };
    let (name, port) = split_port(host.as_bytes());
    let is_name_valid = match name {
        [b'[', address @ .., b']'] => address.iter().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)),
        _ => name.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_')),
    };
    if !is_name_valid || !(1..=255).contains(&name.len()) || port.len() > 5 {
        return Err(INVALID);
    }
    Ok(Some(host))
}

fn split_port(host: &[u8]) -> (&[u8], &[u8]) {
    match host.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if host[colon] == b':' => (&host[..colon], &host[colon + 1..]),
        _ => (host, &[]),
    }
}

/// Returns a valid host as routes have it: in lower case, and without a port or a final dot.
pub fn host_name(host: &HeaderValue) -> Cow<'_, str> {
    let name = str::from_utf8(split_port(host.as_bytes()).0).unwrap_or_default();
    let name = name.strip_suffix('.').unwrap_or(name);
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

/// Refuses a request whose end, or whose target, another server might see differently.
///
/// hyper refuses lengths that differ. Beside `Transfer-Encoding` it drops `Content-Length` without a trace, so that is
/// looked for in the bytes of the head.
pub fn check_framing<B>(request: &Request<B>, raw_head: &[u8]) -> Result<(), Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Refusal::Connect);
    }
    let path = request.uri().path();
    if !(path.starts_with('/') || path == "*" && request.method() == Method::OPTIONS) {
        return Err(Refusal::BadRequest("the path does not begin with a slash"));
    }
    let mut codings = request.headers().get_all(TRANSFER_ENCODING).iter();
    let Some(coding) = codings.next() else { return Ok(()) };
    if codings.next().is_some() || !coding.as_bytes().eq_ignore_ascii_case(b"chunked") {
        return Err(Refusal::BadRequest("the only transfer coding that is supported is chunked"));
    }
    let name = b"\ncontent-length:";
    let raw_head = &raw_head[..end_of_head(raw_head, 0).unwrap_or(raw_head.len())];
    if raw_head.windows(name.len()).any(|window| window.eq_ignore_ascii_case(name)) {
        return Err(Refusal::BadRequest("the request has both Content-Length and Transfer-Encoding"));
    }
    Ok(())
}

/// Finds the end of the first empty line, which is not within the first `searched` bytes.
pub fn end_of_head(bytes: &[u8], searched: usize) -> Option<usize> {
    let is_end = |end: &usize| bytes[*end] == b'\n' && matches!(bytes[..*end], [.., b'\n'] | [.., b'\n', b'\r']);
    (searched..bytes.len()).find(is_end).map(|end| end + 1)
}

fn tokens(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

/// Returns whether one of a header's comma-separated values is the token.
pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    headers.get_all(name).iter().flat_map(tokens).any(|one| one.eq_ignore_ascii_case(token.as_bytes()))
}

/// Returns whether the headers ask for a WebSocket, or agree to one. No other upgrade is passed on, because the
/// requests in an upgraded `h2c` connection would escape the routes.
pub fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, UPGRADE, "websocket") && has_token(headers, CONNECTION, "upgrade")
}

pub fn add_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Removes the headers whose names meet a condition.
pub fn remove_where(headers: &mut HeaderMap, condition: impl Fn(&str) -> bool) {
    let mut names = Vec::new();
    for name in headers.keys() {
        if condition(name.as_str()) {
            names.push(name.clone());
        }
    }
    for name in names {
        headers.remove(name);
    }
}

/// Returns whether a header concerns only one hop. hyper itself answers `Expect`, once a target reads the body.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "expect" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" | "http2-settings")
        || matches!(name, "proxy-connection" | "proxy-authenticate" | "proxy-authorization")
}

/// Returns whether there is any header that concerns only one hop. Most messages have none, and one pass over the names
/// costs less than a look-up for each.
pub fn has_hop_by_hop(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| is_hop_by_hop(name.as_str()))
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if let Entry::Occupied(entry) = headers.entry(CONNECTION) {
        let mut named = Vec::new();
        for token in entry.iter().flat_map(tokens).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive")) {
            named.extend(HeaderName::from_bytes(token));
        }
        entry.remove();
        for name in named {
            headers.remove(name);
        }
    }
    remove_where(headers, is_hop_by_hop);
}

/// Removes from a request what was meant for the proxy alone.
pub fn clean_request(headers: &mut HeaderMap) {
    let takes_trailers = has_token(headers, TE, "trailers");
    strip_hop_by_hop(headers);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

pub fn clean_response(headers: &mut HeaderMap) {
    if has_hop_by_hop(headers) {
        // A body that was read by its chunks need not have the length that is stated beside them.
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
        strip_hop_by_hop(headers);
    }
}

/// Puts a request in the form of HTTP/1.1, whichever form it has.
pub fn address_as_http1<B: Body>(request: &mut Request<B>, host: &HeaderValue) {
    if request.uri().authority().is_some() {
        *request.uri_mut() = path_and_query(request.uri()).into();
    }
    let is_chunked = request.body().size_hint().exact().is_none();
    let was_http2 = std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_2;
    let headers = request.headers_mut();
    if headers.get(HOST) != Some(host) {
        headers.insert(HOST, host.clone());
    }
    // Without this header, hyper would leave out the body of a GET.
    if is_chunked {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 may split the cookies over several headers, and HTTP/1.1 may not.
    if was_http2 && let Some(cookies) = joined(headers, &COOKIE, b"; ") {
        headers.insert(COOKIE, cookies);
    }
}

/// Puts a request in the form of HTTP/2, whichever form it has.
pub fn address_as_http2<B>(request: &mut Request<B>, host: &HeaderValue) -> Result<(), Refusal> {
    let uri = Uri::builder().scheme("http").authority(host.as_bytes()).path_and_query(path_and_query(request.uri()));
    *request.uri_mut() = uri.build().map_err(|_| Refusal::BadRequest("the host is not valid"))?;
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().remove(HOST);
    Ok(())
}

/// Returns the path and query of a target. One in absolute form may have an empty path, which means the root.
pub fn path_and_query(uri: &Uri) -> PathAndQuery {
    let root = PathAndQuery::from_static("/");
    match uri.path_and_query() {
        Some(given) if given.as_str().starts_with('?') => format!("/{}", given.as_str()).try_into().unwrap_or(root),
        Some(given) => given.clone(),
        None => root,
    }
}

/// Returns all of a header's values as one.
pub fn joined(headers: &HeaderMap, name: &HeaderName, separator: &[u8]) -> Option<HeaderValue> {
    let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
    if values.is_empty() { None } else { HeaderValue::from_bytes(&values.join(separator)).ok() }
}
