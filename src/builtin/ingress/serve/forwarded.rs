//! The headers that tell a target who the client is, and how it has connected.

use hyper::header::{FORWARDED, HeaderMap, HeaderName, HeaderValue};

use super::client::Client;
use super::headers::{joined, remove_where};
use crate::builtin::ingress::shared::Entrance;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Returns whether a trusted proxy says that its own client has used HTTPS.
pub fn says_https(headers: &HeaderMap) -> bool {
    let first = headers.get(PROTO).and_then(|value| value.as_bytes().split(|byte| *byte == b',').next());
    first.is_some_and(|scheme| scheme.trim_ascii().eq_ignore_ascii_case(b"https"))
}

/// Sets the forwarding headers. Those of a trusted proxy are kept, and its address is added to their lists.
pub fn set(headers: &mut HeaderMap, client: &Client, host: &HeaderValue, is_trusted: bool) {
    let scheme = if client.entrance == Entrance::Https { "https" } else { "http" };
    let lists = [(FOR, client.peer_text.clone()), (FORWARDED, element(client, host, scheme))];
    if !is_trusted {
        remove_where(headers, is_forwarding_header);
        for (name, value) in lists {
            headers.insert(name, value);
        }
        headers.insert(REAL_IP, client.peer_text.clone());
        headers.insert(HOST, host.clone());
        headers.insert(PORT, client.port_text.clone());
        headers.insert(PROTO, HeaderValue::from_static(scheme));
        return;
    }
    // The trusted proxy vouches for the last address of its list only, and has passed on what it does not know.
    remove_where(headers, |name| name.contains('_') && is_forwarding_header(name));
    let real_ip = last_address(headers).unwrap_or_else(|| client.peer_text.clone());
    let port = if scheme == "http" && says_https(headers) { 443 } else { client.port };
    for (name, value) in lists {
        headers.append(&name, value);
        if let Some(list) = joined(headers, &name, b", ") {
            headers.insert(name, list);
        }
    }
    headers.entry(REAL_IP).or_insert(real_ip);
    headers.entry(HOST).or_insert_with(|| host.clone());
    headers.entry(PORT).or_insert_with(|| port.into());
    headers.entry(PROTO).or_insert(HeaderValue::from_static(scheme));
}

/// Also matches the spellings with underscores, which CGI and its heirs take for the same headers.
fn is_forwarding_header(name: &str) -> bool {
    match name.as_bytes() {
        [b'x', b'-' | b'_', rest @ ..] => {
            rest.starts_with(b"forwarded-")
                || rest.starts_with(b"forwarded_")
                || matches!(rest, b"real-ip" | b"real_ip")
        }
        name => name == b"forwarded",
    }
}

fn last_address(headers: &HeaderMap) -> Option<HeaderValue> {
    let list = headers.get_all(FOR).iter().next_back()?;
    HeaderValue::from_bytes(list.as_bytes().rsplit(|byte| *byte == b',').next()?.trim_ascii()).ok()
}

/// Returns this hop's element of `Forwarded`. The host has been checked, so it needs no escapes.
fn element(client: &Client, host: &HeaderValue, scheme: &str) -> HeaderValue {
    let (open, close): (&[u8], &[u8]) = if client.peer.is_ipv6() { (b"for=\"[", b"]\"") } else { (b"for=", b"") };
    let peer = client.peer_text.as_bytes();
    let text = [open, peer, close, b";host=\"", host.as_bytes(), b"\";proto=", scheme.as_bytes()].concat();
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static("for=unknown"))
}
