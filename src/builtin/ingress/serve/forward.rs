//! Sends a request to a target, and to another if that is safe.
//!
//! A request goes elsewhere whenever no byte of it was sent. After that it does so only if it is idempotent and has no
//! body.

use std::pin::pin;
use std::rc::Rc;

use hyper::body::{Body, Incoming};
use hyper::header::HeaderValue;
use hyper::{Request, Response};
use tokio::time::Instant;

use super::balancer::{Balancer, Lease};
use super::exchange::Exchange;
use super::headers::{address_as_http1, address_as_http2};
use super::pool::Upstream;
use super::progress::UploadState;
use super::refusal::Refusal;
use super::search::Search;
use super::upload::Upload;

/// The most times that a request is sent. One that crashes the application must not go round all its tasks.
const SENDS_MAX: u32 = 3;

pub struct Forwarded {
    pub response: Response<Incoming>,
    pub upstream: Upstream,
    pub lease: Lease,
}

pub async fn forward(
    exchange: &mut Exchange,
    balancer: Rc<Balancer>,
    host: &HeaderValue,
    mut request: Request<Upload>,
) -> Result<Forwarded, Refusal> {
    let (worker, progress) = (exchange.worker.clone(), exchange.progress.clone());
    let (idle_timeout, request_timeout) = (balancer.backend.spec.idle_timeout, balancer.backend.spec.request_timeout);
    let is_replayable = request.method().is_idempotent() && request.body().is_end_stream();
    let mut search = Search::new(balancer, exchange.client.last_hop());
    let mut may_reuse = true;
    let mut sends = 0;
    loop {
        // The hold and the connect have limits of their own.
        progress.suspend();
        let lease = search.next(&worker).await.ok_or(Refusal::NoTarget)?;
        let since = if is_replayable { None } else { Instant::now().checked_sub(worker.shared.limits.fresh_for) };
        let reused = if may_reuse { lease.reuse(since) } else { None };
        let is_reused = reused.is_some();
        let mut upstream = match reused {
            Some(upstream) => upstream,
            None => {
                let open = Box::pin(lease.open(&worker.shared.descriptors, exchange.client.is_public));
                let Ok(upstream) = open.await else {
                    search.avoid(lease);
                    continue;
                };
                worker.has_upstreams.notify_one();
                upstream
            }
        };

        match upstream {
            Upstream::Http1(_) => address_as_http1(&mut request, host),
            Upstream::Http2(_) => address_as_http2(&mut request, host)?,
        }
        let copy = (is_replayable && sends + 1 < SENDS_MAX).then(|| copy_head(&request));
        exchange.target = Some(Rc::clone(&lease));
        progress.limit(idle_timeout, request_timeout);
        let outcome = progress.within(pin!(upstream.send(request))).await;
        let blame_target = || worker.record(|records| records.tally.count_for_target(&lease.target.run, true));
        let unsent = match outcome {
            Some(Ok(response)) => return Ok(Forwarded { response, upstream, lease }),
            Some(Err(mut error)) => error.take_message(),
            None if progress.is_half_closed.get() => return Err(Refusal::ClientLeft),
            None if progress.upload.get() == UploadState::WaitingForClient => return Err(Refusal::StalledBody),
            None => {
                blame_target();
                return Err(Refusal::Timeout);
            }
        };
        request = match (unsent, copy) {
            (Some(unsent), _) => unsent,
            _ if progress.upload.get() == UploadState::Failed => {
                return Err(Refusal::BadRequest("the body is malformed or incomplete"));
            }
            (None, Some(copy)) => {
                // The target may have closed a connection for being idle just as the request was sent.
                if !is_reused {
                    blame_target();
                }
                sends += 1;
                copy
            }
            (None, None) => {
                blame_target();
                return Err(Refusal::NoAnswer);
            }
        };
        may_reuse = false;
        if !is_reused {
            search.avoid(lease);
        }
    }
}

fn copy_head(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}
