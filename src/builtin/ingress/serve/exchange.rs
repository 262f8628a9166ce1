//! Follows one request from its head to the end of its answer, and then counts and logs it.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::HeaderValue;
use hyper::{Method, Request, StatusCode, Uri, Version};
use tokio::time::Instant;

use super::access_log::Line;
use super::balancer::{Balancer, Lease};
use super::client::Client;
use super::pool::{Pool, Upstream};
use super::progress::Progress;
use super::refusal::Refusal;
use super::worker::Worker;

pub struct Exchange {
    pub worker: Rc<Worker>,
    pub client: Rc<Client>,
    pub progress: Rc<Progress>,
    pub started: Instant,
    pub host: Option<HeaderValue>,
    pub balancer: Option<Rc<Balancer>>,
    /// The target that was last sent the request.
    pub target: Option<Rc<Pool>>,
    method: Method,
    uri: Uri,
    version: Version,
    /// The status, and when the answer began.
    answer: Option<(StatusCode, Instant)>,
    bytes: u64,
}

impl Exchange {
    pub fn new<B>(
        worker: &Rc<Worker>,
        client: &Rc<Client>,
        progress: &Rc<Progress>,
        request: &Request<B>,
    ) -> Box<Self> {
        Box::new(Exchange {
            worker: worker.clone(),
            client: client.clone(),
            progress: progress.clone(),
            started: progress.moved_at(),
            host: None,
            balancer: None,
            target: None,
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            answer: None,
            bytes: 0,
        })
    }

    /// Counts the request when its answer begins, because a stream may go on for hours.
    pub fn begin_answer(&mut self, status: StatusCode, is_from_target: bool) {
        self.progress.touch();
        let now = self.progress.moved_at();
        self.answer = Some((status, now));
        let Some(balancer) = &self.balancer else { return };
        let service = &balancer.backend.spec.service;
        self.worker.record(|records| {
            records.tally.count_request(service, status, now - self.started);
            match &self.target {
                Some(pool) if is_from_target => {
                    records.tally.count_for_target(&pool.target.run, status.is_server_error());
                }
                _ if status.is_server_error() => records.tally.count_error(service),
                _ => {}
            }
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let status = self.answer.map_or(Refusal::ClientLeft.status(), |(status, _)| status);
        if self.answer.is_none() {
            self.begin_answer(status, false);
        }
        self.progress.is_answered.set(true);
        let line = Line {
            client: self.client.peer_text.as_bytes(),
            method: self.method.as_str(),
            host: self.host.as_ref().map_or(b"-", HeaderValue::as_bytes),
            path: self.uri.path(),
            version: self.version,
            status,
            bytes: self.bytes,
            duration: self.started.elapsed(),
            service: self.balancer.as_ref().map(|balancer| balancer.backend.spec.service.as_str()),
            task: self.target.as_ref().map(|pool| pool.target.run.task.as_str()),
        };
        self.worker.record(|records| records.log.add(&line));
    }
}

/// The body of an answer, on its way to the client.
pub struct Answer {
    source: Source,
    exchange: Box<Exchange>,
}

enum Source {
    Proxy(Option<Bytes>),
    Target { body: Incoming, upstream: Option<Upstream>, lease: Lease, has_ended: bool },
}

impl Answer {
    pub fn from_proxy(exchange: Box<Exchange>, text: Bytes) -> Answer {
        // Over HTTP/2, hyper would send a body in answer to HEAD.
        let has_body = !text.is_empty() && exchange.method != Method::HEAD;
        Answer { source: Source::Proxy(has_body.then_some(text)), exchange }
    }

    pub fn from_target(exchange: Box<Exchange>, body: Incoming, upstream: Upstream, lease: Lease) -> Answer {
        let has_ended = body.is_end_stream() || exchange.method == Method::HEAD;
        Answer { source: Source::Target { body, upstream: Some(upstream), lease, has_ended }, exchange }
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Answer { source, exchange } = self.get_mut();
        let frame = match source {
            Source::Proxy(text) => text.take().map(Frame::data),
            Source::Target { body, has_ended, .. } => {
                let frame = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()?;
                *has_ended = frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream();
                exchange.progress.touch();
                frame
            }
        };
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            exchange.bytes += data.len() as u64;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Proxy(text) => text.is_none(),
            Source::Target { has_ended, .. } => *has_ended,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Proxy(text) => SizeHint::with_exact(text.as_ref().map_or(0, Bytes::len) as u64),
            Source::Target { body, .. } => body.size_hint(),
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Source::Target { upstream, lease, has_ended: true, .. } = &mut self.source
            && self.exchange.progress.is_uploaded()
            && let (Some(upstream), Some((_, answered_at))) = (upstream.take(), self.exchange.answer)
        {
            lease.put_back(upstream, answered_at);
        }
    }
}
