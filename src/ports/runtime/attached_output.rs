//! Reads an attached container's output no faster than it is written, and loses none at the container's exit.
//!
//! A slow reader blocks the container. But once the container's process has exited, Docker waits only two seconds for
//! the rest of the output to be read, and then drops it silently. So while the reader is behind, this module keeps
//! asking Docker whether the container still runs. Unless Docker says yes at once, it reads ahead all that Docker can
//! be holding.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Attach, Result, RuntimeError, Stream};
use crate::base::clock::Timestamp;
use crate::model::{ContainerPhase, RuntimeId};

/// How many bytes the reader may be behind before the container is blocked.
const READ_AHEAD: usize = 1 << 20;
/// An upper bound on the bytes that Docker and its pipes hold of both streams together.
const DOCKER_HOLDS_MAX: usize = 6 << 20;
/// The queue never grows beyond this, even if Docker is always slow to answer.
const QUEUE_MAX: usize = 1 << 30;
/// Docker does not answer about a container while it handles that container's exit, so a timeout may mean an exit. The
/// interval and the timeout add up to well under [`EXIT_GRACE`].
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const CHECK_TIMEOUT: Duration = Duration::from_millis(400);
/// How long after an exit Docker goes on copying.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// Docker's copying blocks only while it holds this many unread bytes.
const DOCKER_BUFFER: usize = 1_000_000;

/// How many bytes of output have been read and not yet written. Clones share the count.
#[derive(Clone, Default)]
pub struct Backlog(watch::Sender<usize>);

impl Backlog {
    pub fn add(&self, bytes: usize) {
        self.0.send_modify(|count| *count += bytes);
    }

    pub fn remove(&self, bytes: usize) {
        self.0.send_modify(|count| *count -= bytes);
    }

    pub fn bytes(&self) -> usize {
        *self.0.borrow()
    }

    /// Waits until the reader has caught up enough for more to be read.
    pub async fn has_room(&self) {
        let _ = self.0.subscribe().wait_for(|bytes| *bytes < READ_AHEAD).await;
    }
}

/// How the reading of an attachment went.
#[derive(Default)]
pub struct Summary {
    pub error: Option<RuntimeError>,
    /// When the last [`DOCKER_BUFFER`] bytes arrived, and how many each time.
    arrivals: VecDeque<(Timestamp, usize)>,
    bytes: usize,
}

impl Summary {
    /// Whether no output has arrived.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Whether Docker was still blocked when it stopped copying, as happens if this process is suspended.
    pub fn was_too_late_for(&self, exit: Timestamp) -> bool {
        self.bytes >= DOCKER_BUFFER && self.arrivals.front().is_some_and(|(at, _)| at.since(exit) >= EXIT_GRACE)
    }

    fn record_arrival(&mut self, now: Timestamp, bytes: usize) {
        self.bytes += bytes;
        match self.arrivals.back_mut() {
            // Small arrivals are counted together, at the later time.
            Some(last) if last.1 < 4 << 10 => *last = (now, last.1 + bytes),
            _ => self.arrivals.push_back((now, bytes)),
        }
        while let Some((_, old)) = self.arrivals.pop_front_if(|(_, old)| self.bytes - *old >= DOCKER_BUFFER) {
            self.bytes -= old;
        }
    }
}

/// Reads the output until it ends, and passes it to `deliver`, which adds it to the queue. If `never_starts` completes
/// before any output has arrived, that ends the reading too.
pub async fn read_output(
    docker: &dyn Attach,
    id: &RuntimeId,
    mut chunks: BoxStream<'static, Result<(Stream, Bytes)>>,
    queue: &Backlog,
    mut deliver: impl FnMut(Stream, Bytes),
    never_starts: impl Future<Output = ()>,
) -> Summary {
    let mut summary = Summary::default();
    // How many more bytes may be read ahead of a slow reader, because the container may have exited.
    let mut allowance = 0_usize;
    let mut checks = liveness_checks(docker, id);
    let mut never_starts = pin!(never_starts);
    loop {
        let is_behind = queue.bytes() >= READ_AHEAD && (allowance == 0 || queue.bytes() >= QUEUE_MAX);
        tokio::select! {
            biased;
            chunk = chunks.next(), if !is_behind => match chunk {
                Some(Ok((stream, bytes))) => {
                    allowance = allowance.saturating_sub(bytes.len());
                    summary.record_arrival(docker.now(), bytes.len());
                    deliver(stream, bytes);
                }
                Some(Err(error)) => return Summary { error: Some(error), ..summary },
                None => return summary,
            },
            () = queue.has_room(), if is_behind => {}
            Some(is_alive) = checks.next(), if is_behind => allowance = if is_alive { 0 } else { DOCKER_HOLDS_MAX },
            () = &mut never_starts, if summary.is_empty() => return summary,
        }
    }
}

/// Keeps asking Docker about the container, and yields whether the container is known not to have exited.
fn liveness_checks<'a>(docker: &'a dyn Attach, id: &'a RuntimeId) -> BoxStream<'a, bool> {
    let ask = move |()| {
        let is_alive = |status| matches!(status, Ok(Some(ContainerPhase::Running | ContainerPhase::Created)));
        let answer = docker.phase(id).map(is_alive).shared();
        let in_time = timeout(CHECK_TIMEOUT, answer.clone()).map(|answer| answer.unwrap_or(false));
        // A late answer is waited for, so that a hung Docker is not asked over and over.
        in_time.into_stream().chain(answer.into_stream())
    };
    stream::repeat(CHECK_INTERVAL).then(sleep).flat_map(ask).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::Now;

    #[test]
    fn output_is_in_doubt_only_if_a_full_buffer_was_read_after_dockers_grace() {
        let at = |ms| Now::at_ms(ms).wall;
        let is_in_doubt = |late_bytes: usize| {
            let mut summary = Summary::default();
            for _ in 0..300 {
                summary.record_arrival(at(1_000), 10_000);
            }
            for _ in 0..late_bytes / 100 {
                summary.record_arrival(at(9_000), 100);
            }
            [5_000, 8_000].map(|exit| summary.was_too_late_for(at(exit)))
        };
        assert_eq!([is_in_doubt(900_000), is_in_doubt(1_000_000)], [[false, false], [true, false]]);
    }
}
