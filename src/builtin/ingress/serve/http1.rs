//! Serves an HTTP/1.1 connection.
//!
//! The proxy waits for each head itself, and then lends the connection to hyper for that one request. So an idle
//! connection holds none of hyper's buffers, a head has a time limit apart from the idle timeout, and its raw bytes can
//! be checked.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::client::Client;
use super::exchange::Exchange;
use super::progress::{Progress, UploadState};
use super::request::{self, Upgrade};
use super::stream::Stream;
use super::upload::Upload;
use super::worker::Worker;
use super::{headers, tunnel};
use crate::builtin::ingress::shared::{Limits, Phase};

/// How long a closing connection is still read. Closing with unread bytes would send a reset, which can overtake the
/// last answer.
const LINGER: Duration = Duration::from_secs(2);

/// What becomes of a connection after a request.
#[derive(Default)]
enum Next {
    #[default]
    Abort,
    Close,
    KeepAlive,
    Upgrade(Upgrade),
}

/// Waits for a head, and returns it with whatever has arrived after it. The head is incomplete if it is too large or
/// cannot be HTTP, and hyper then answers with the error.
pub async fn read_head(worker: &Worker, client: &Client, stream: &mut Stream) -> Option<Bytes> {
    client.progress.limit(client.idle_timeout.get(), None);
    let mut bytes = Vec::new();
    loop {
        let searched = bytes.len();
        if client.progress.within(poll_fn(|cx| stream.poll_append(cx, &mut bytes))).await?.ok()? == 0 {
            return None;
        }
        if searched == 0 {
            // Some clients send a line break after a body.
            bytes.drain(..bytes.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        }
        let Some(first) = bytes.first() else { continue };
        let is_hopeless = !first.is_ascii_graphic() || bytes.len() >= Limits::HEAD_BYTES;
        if bytes.ends_with(b"\r\n\r\n") || is_hopeless || headers::end_of_head(&bytes, searched).is_some() {
            return Some(bytes.into());
        }
        if searched == 0 {
            client.progress.limit(None, Some(worker.shared.limits.head_time));
        }
    }
}

pub async fn serve(worker: &Rc<Worker>, client: &Rc<Client>, stream: &mut Stream, mut head: Bytes) {
    loop {
        client.open_requests.set(1);
        // The boxes keep the state of a request out of an idle connection.
        match Box::pin(serve_request(worker, client, stream, head)).await {
            Next::Abort => return,
            Next::Close => return Box::pin(close(client, stream)).await,
            Next::Upgrade(upgrade) => return Box::pin(tunnel::websocket(worker, client, stream, upgrade)).await,
            Next::KeepAlive => client.open_requests.set(0),
        }
        match read_head(worker, client, stream).await {
            Some(next) => head = next,
            None => return Box::pin(close(client, stream)).await,
        }
    }
}

async fn serve_request(worker: &Rc<Worker>, client: &Rc<Client>, stream: &mut Stream, head: Bytes) -> Next {
    let progress = &client.progress;
    progress.limit(Some(worker.shared.limits.head_time), None);
    progress.is_answered.set(false);
    progress.upload_timeout.set(Some(worker.shared.limits.upload_stall));
    stream.unread(head.clone());

    let (next, is_written) = (Cell::new(Next::Abort), Cell::new(false));
    let service = service_fn(|mut request: Request<Incoming>| {
        let mut exchange = Exchange::new(worker, client, progress, &request);
        let is_last =
            request.version() < Version::HTTP_11 || headers::has_token(request.headers(), CONNECTION, "close");
        let decision = request::decide(&mut exchange, &mut request, &head);
        let is_last = is_last || matches!(decision, Err(refusal) if refusal.is_malformed());
        let request = request.map(|body| Upload::new(body, progress));
        let next = &next;
        async move {
            let upgrade = |upgrade| next.set(Next::Upgrade(upgrade));
            let mut response = request::respond(exchange, decision, request, upgrade).await;
            if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                // Unless the body has been read to its end, nobody knows where the next request begins.
                if is_last || !progress.is_uploaded() || worker.phase.get() != Phase::Serving {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                    next.set(Next::Close);
                } else {
                    next.set(Next::KeepAlive);
                }
            }
            Ok::<_, Infallible>(response)
        }
    });
    let lent = TokioIo::new(Lent { stream, progress, is_written: &is_written });
    let mut builder = Builder::new();
    builder.max_header_size(Limits::HEAD_BYTES).max_buf_size(2 * Limits::HEAD_BYTES);
    let mut connection = builder.serve_connection(lent, service);
    let has_ended_early = poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
        _ if is_written.get() => Poll::Ready(false),
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending => progress.poll_expired(cx).map(|()| true),
    });
    if has_ended_early.await {
        // If no answer has begun, hyper has sent its own for a malformed head. An answer that is cut short ends
        // abruptly, so that the client cannot take it for whole.
        return if matches!(next.take(), Next::Abort) { Next::Close } else { Next::Abort };
    }
    let unread = connection.into_parts().read_buf;
    stream.unread(unread);
    next.take()
}

async fn close(client: &Client, stream: &mut Stream) {
    client.open_requests.set(0);
    client.progress.upload.set(UploadState::Complete);
    client.progress.limit(None, Some(LINGER));
    let close = async {
        stream.shutdown().await?;
        while poll_fn(|cx| stream.poll_append(cx, &mut Vec::new())).await? > 0 {}
        io::Result::Ok(())
    };
    client.progress.within(pin!(close)).await;
}

/// The connection as hyper sees it during one request. It offers no vectored write, which for a small answer costs more
/// than a copy.
struct Lent<'a> {
    stream: &'a mut Stream,
    progress: &'a Progress,
    is_written: &'a Cell<bool>,
}

impl AsyncRead for Lent<'_> {
    /// Hides the end of the client's side, at which hyper would drop the request.
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.progress.is_half_closed.get() {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut *self.stream).poll_read(cx, buffer))?;
            if buffer.filled().len() > before {
                return Poll::Ready(Ok(()));
            }
            self.progress.is_half_closed.set(true);
        }
        Poll::Pending
    }
}

impl AsyncWrite for Lent<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write(cx, bytes)
    }

    /// hyper flushes only once it has written all that it holds, and reads the next head only after that flush. So the
    /// flush after an answer never completes, which leaves the next request unread.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut *self.stream).poll_flush(cx))?;
        if !self.progress.is_answered.get() {
            return Poll::Ready(Ok(()));
        }
        self.is_written.set(true);
        Poll::Pending
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
