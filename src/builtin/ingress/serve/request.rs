//! Decides what becomes of a request, in either version of HTTP, and makes its response.

use std::fs;
use std::rc::Rc;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, LOCATION};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};

use super::balancer::{Balancer, Lease, View};
use super::exchange::{Answer, Exchange};
use super::forward::{Forwarded, forward};
use super::refusal::Refusal;
use super::upload::Upload;
use super::{forwarded, headers};
use crate::builtin::ingress::shared::{Entrance, paths};
use crate::model::ingress::Folder;

const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// The target's side of a WebSocket that both sides have agreed to.
pub struct Upgrade {
    pub target: OnUpgrade,
    pub lease: Lease,
}

/// What the head of a request leads to.
pub enum Decision {
    Forward { balancer: Rc<Balancer>, host: HeaderValue, is_websocket: bool },
    Redirect(HeaderValue),
    Challenge(Vec<u8>),
}

/// Checks and routes a request, and gives it the headers that its target will see. `raw_head` is empty for HTTP/2.
pub fn decide(exchange: &mut Exchange, request: &mut Request<Incoming>, raw_head: &[u8]) -> Result<Decision, Refusal> {
    exchange.host = headers::host(request)?;
    headers::check_framing(request, raw_head)?;
    let view = exchange.worker.view();
    let is_trusted = view.routing.trusts(exchange.client.peer);
    let balancer = match &exchange.client.entrance {
        Entrance::Backend(at_first) => {
            // The address may have passed to another port or service since the client connected.
            let key = match view.routing.entrances.get(&exchange.client.endpoint) {
                Some(Entrance::Backend(now)) => now,
                _ => at_first,
            };
            view.balancer(key).ok_or(Refusal::NoTarget)?.clone()
        }
        Entrance::Peers => match exchange.client.from_host.get().map(|from| &**from) {
            Some((host, (key, _))) if !view.routing.removed_hosts.contains(host) => {
                view.balancer(key).ok_or(Refusal::NoTarget)?.clone()
            }
            _ => return Err(Refusal::NoTarget),
        },
        Entrance::Http | Entrance::Https => {
            if let Some(answer) = challenge(&exchange.worker.shared.folder, request) {
                return Ok(Decision::Challenge(answer));
            }
            match route(exchange, &view, request, is_trusted)? {
                Routed::To(balancer) => balancer,
                Routed::Redirect(location) => return Ok(Decision::Redirect(location)),
            }
        }
    };
    exchange.balancer = Some(balancer.clone());
    exchange.client.idle_timeout.set(balancer.backend.spec.idle_timeout);
    let host = match &exchange.host {
        Some(host) => host.clone(),
        None => HeaderValue::from_str(balancer.backend.spec.service.local().as_str()).map_err(|_| Refusal::NoRoute)?,
    };
    let mut is_websocket = false;
    if headers::has_hop_by_hop(request.headers()) {
        let can_upgrade = request.version() == Version::HTTP_11 && request.body().is_end_stream();
        is_websocket = can_upgrade && headers::is_websocket(request.headers());
        headers::clean_request(request.headers_mut());
    }
    request.extensions_mut().clear();
    // Another host's proxy has set these already, for the real client.
    if exchange.client.entrance != Entrance::Peers {
        forwarded::set(request.headers_mut(), &exchange.client, &host, is_trusted);
    }
    if is_websocket {
        headers::add_websocket(request.headers_mut());
    }
    Ok(Decision::Forward { balancer, host, is_websocket })
}

enum Routed {
    To(Rc<Balancer>),
    Redirect(HeaderValue),
}

fn route(exchange: &Exchange, view: &View, request: &Request<Incoming>, is_trusted: bool) -> Result<Routed, Refusal> {
    let host = headers::host_name(exchange.host.as_ref().ok_or(Refusal::NoRoute)?);
    let path = paths::normalize(request.uri().path()).ok_or(Refusal::BadRequest("the path has a dot segment"))?;
    let route = view.routing.route(&host, &path).ok_or(Refusal::NoRoute)?;
    if route.has_tls
        && exchange.client.entrance == Entrance::Http
        && !(is_trusted && forwarded::says_https(request.headers()))
    {
        // A site that asks for TLS is never served in clear text, and a redirect would lead nowhere yet.
        let has_certificate = exchange.worker.shared.certificates.has(&host);
        let port = view.routing.https_port.filter(|_| has_certificate).ok_or(Refusal::NoCertificate)?;
        let port = if port == 443 { String::new() } else { format!(":{port}") };
        let path = headers::path_and_query(request.uri());
        let path = if path.as_str() == "*" { "/" } else { path.as_str() };
        let location = HeaderValue::try_from(format!("https://{host}{port}{path}"));
        return location.map(Routed::Redirect).map_err(|_| Refusal::BadRequest("the path is not valid"));
    }
    Ok(Routed::To(view.balancers[route.backend.ok_or(Refusal::NoTarget)?].clone()))
}

/// Returns the answer to an ACME challenge, if the request asks for one that the agent has put in the folder.
fn challenge(folder: &Folder, request: &Request<Incoming>) -> Option<Vec<u8>> {
    let token = request.uri().path().strip_prefix(CHALLENGE_PATH)?;
    fs::read(folder.challenge(token).filter(|_| request.method() == Method::GET)?).ok()
}

/// Carries out a decision. If the response switches to a WebSocket, `upgrade` is called with the target's side of it.
pub async fn respond(
    mut exchange: Box<Exchange>,
    decision: Result<Decision, Refusal>,
    request: Request<Upload>,
    upgrade: impl FnOnce(Upgrade),
) -> Response<Answer> {
    let (outcome, is_websocket) = match decision {
        Ok(Decision::Forward { balancer, host, is_websocket }) => {
            (forward(&mut exchange, balancer, &host, request).await, is_websocket)
        }
        Ok(Decision::Challenge(answer)) => return own_response(exchange, StatusCode::OK, answer.into()),
        Ok(Decision::Redirect(location)) => {
            let mut response = own_response(exchange, StatusCode::PERMANENT_REDIRECT, Bytes::new());
            response.headers_mut().insert(LOCATION, location);
            return response;
        }
        Err(refusal) => return refuse(exchange, refusal),
    };
    let Forwarded { mut response, upstream, lease } = match outcome {
        Ok(forwarded) => forwarded,
        Err(refusal) => return refuse(exchange, refusal),
    };
    let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_switching && !(is_websocket && headers::is_websocket(response.headers())) {
        return refuse(exchange, Refusal::NoAnswer);
    }
    exchange.begin_answer(response.status(), true);
    *response.version_mut() = Version::HTTP_11;
    headers::clean_response(response.headers_mut());
    if is_switching {
        headers::add_websocket(response.headers_mut());
        upgrade(Upgrade { target: hyper::upgrade::on(&mut response), lease });
        return response.map(|_| Answer::from_proxy(exchange, Bytes::new()));
    }
    response.map(|body| Answer::from_target(exchange, body, upstream, lease))
}

fn refuse(exchange: Box<Exchange>, refusal: Refusal) -> Response<Answer> {
    let service = match &exchange.client.entrance {
        Entrance::Backend((service, _)) if !exchange.client.is_public => Some(service),
        _ => None,
    };
    let text = refusal.text(service);
    own_response(exchange, refusal.status(), text.into())
}

fn own_response(mut exchange: Box<Exchange>, status: StatusCode, text: Bytes) -> Response<Answer> {
    // A limit that has passed would keep this answer from being written.
    exchange.progress.limit(Some(exchange.worker.shared.limits.head_time), None);
    exchange.begin_answer(status, false);
    let mut response = Response::new(Answer::from_proxy(exchange, text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
