//! Serves an HTTP/2 connection, with a task for each stream.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::client::Client;
use super::exchange::Exchange;
use super::progress::Progress;
use super::request;
use super::stream::Stream;
use super::upload::Upload;
use super::worker::Worker;
use crate::builtin::ingress::shared::{Limits, Phase};

/// What a client of HTTP/2 sends first, up to the first empty line.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";

const STREAMS_MAX: u32 = 128;

/// These bound the bytes that a client can make the proxy hold.
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
const SEND_BUFFER_BYTES: usize = 64 * 1024;

/// How long a client has to acknowledge the GOAWAY of a connection that has been idle for too long.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs each stream within its time limits. hyper stops polling an answer that the client does not read, so only the
/// stream's task can enforce them.
#[derive(Clone)]
struct Streams(Rc<StreamsState>);

struct StreamsState {
    client: Rc<Client>,
    /// hyper calls the service for a request, and then at once asks for the task that this belongs to.
    starting: Cell<Option<Rc<Progress>>>,
    all_ended: Notify,
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let progress = self.0.starting.take().unwrap_or_else(|| Rc::new(Progress::new()));
        let open = OpenStream(self.0.clone());
        open.0.client.open_requests.update(|count| count + 1);
        open.0.client.progress.suspend();
        let mut stream = Box::pin(stream);
        spawn_local(async move {
            let stream = std::future::poll_fn(|cx| {
                open.0.client.progress.touch();
                stream.poll_unpin(cx)
            });
            progress.within(stream).await;
            drop(open);
        });
    }
}

struct OpenStream(Rc<StreamsState>);

impl Drop for OpenStream {
    fn drop(&mut self) {
        let client = &self.0.client;
        client.open_requests.update(|count| count - 1);
        if !client.is_busy() {
            client.progress.limit(client.idle_timeout.get(), None);
            self.0.all_ended.notify_one();
        }
    }
}

pub async fn serve(worker: &Rc<Worker>, client: &Rc<Client>, stream: Stream) {
    let state = Rc::new(StreamsState { client: client.clone(), starting: Cell::new(None), all_ended: Notify::new() });
    let service = service_fn(|mut request: Request<Incoming>| {
        let progress = Rc::new(Progress::new());
        let mut exchange = Exchange::new(worker, client, &progress, &request);
        let decision = request::decide(&mut exchange, &mut request, &[]);
        let request = request.map(|body| Upload::new(body, &progress));
        state.starting.set(Some(progress));
        request::respond(exchange, decision, request, drop).map(Ok::<_, Infallible>)
    });
    let connection = Builder::new(Streams(state.clone()))
        .max_concurrent_streams(STREAMS_MAX)
        .max_header_list_size(Limits::HEAD_BYTES as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    client.progress.limit(client.idle_timeout.get(), None);
    let (mut is_closing, mut has_expired) = (false, false);
    loop {
        if !is_closing && (has_expired || worker.phase.get() != Phase::Serving) {
            is_closing = true;
            connection.as_mut().graceful_shutdown();
        }
        tokio::select! {
            biased;
            ended = client.progress.within(connection.as_mut()) => {
                if ended.is_some() || has_expired {
                    return;
                }
                has_expired = true;
                client.progress.limit(Some(GOAWAY_TIMEOUT), None);
            }
            // The idle timeout applies again, which the next poll sets the timer for.
            () = state.all_ended.notified() => {}
            () = worker.changed.notified(), if !is_closing => {}
        }
    }
}
