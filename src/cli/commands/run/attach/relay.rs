//! Reads an attached container's output no faster than it is written, and loses none at its exit.
//!
//! A slow reader holds the container up. But once its process has exited, Docker waits only two seconds for the last
//! of the output, and then drops it without a word. So while the reader is behind, Docker is asked whether the container
//! still runs, and whenever it does not say so at once, all that it can be holding is read ahead.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};

use super::backlog::Backlog;
use crate::base::clock::Timestamp;
use crate::model::RuntimeId;
use crate::ports::runtime;
use crate::ports::runtime::{Attach, RuntimeError, Status, Stream};

/// How far the reader may be behind before the container is held up.
pub const READ_AHEAD: usize = 1 << 20;
/// More than Docker and its pipes hold of both streams together.
const HELD_BY_DOCKER: usize = 6 << 20;
/// The backlog grows beyond this for nothing, not even a Docker that is always slow to answer.
const BACKLOG_MAX: usize = 1 << 30;
/// Docker answers nothing about a container while it handles its exit. These two add up to well under [`EXIT_GRACE`].
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const CHECK_PATIENCE: Duration = Duration::from_millis(400);
/// How long after an exit Docker goes on copying.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// Docker's copying is held up only while it has this much that we have not read.
const DOCKER_BUFFER: usize = 1_000_000;

/// How an attachment has ended.
#[derive(Default)]
pub struct Ended {
    pub error: Option<RuntimeError>,
    /// When the last [`DOCKER_BUFFER`] bytes arrived, and how many each time.
    arrivals: VecDeque<(Timestamp, usize)>,
    bytes: usize,
}

impl Ended {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Whether Docker was still held up when it stopped copying, as when this process was suspended.
    pub fn was_too_late_for(&self, exit: Timestamp) -> bool {
        self.bytes >= DOCKER_BUFFER && self.arrivals.front().is_some_and(|(at, _)| at.since(exit) >= EXIT_GRACE)
    }

    fn arrived(&mut self, now: Timestamp, bytes: usize) {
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

/// `deliver` adds to the backlog. `never_runs` ends the wait for a container that has printed nothing.
pub async fn output(
    (docker, id): (&dyn Attach, &RuntimeId),
    mut chunks: BoxStream<'static, runtime::Result<(Stream, Bytes)>>,
    backlog: &Backlog,
    mut deliver: impl FnMut(Stream, Bytes),
    never_runs: impl Future<Output = ()>,
) -> Ended {
    let (mut ended, mut allowance) = (Ended::default(), 0_usize);
    let (mut checks, mut never_runs) = (checks(docker, id), pin!(never_runs));
    loop {
        let is_behind = backlog.bytes() >= READ_AHEAD && (allowance == 0 || backlog.bytes() >= BACKLOG_MAX);
        tokio::select! {
            biased;
            chunk = chunks.next(), if !is_behind => match chunk {
                Some(Ok((stream, bytes))) => {
                    allowance = allowance.saturating_sub(bytes.len());
                    ended.arrived(Timestamp(SystemTime::now()), bytes.len());
                    deliver(stream, bytes);
                }
                Some(Err(error)) => return Ended { error: Some(error), ..ended },
                None => return ended,
            },
            () = backlog.below(READ_AHEAD), if is_behind => {}
            Some(runs) = checks.next(), if is_behind => allowance = if runs { 0 } else { HELD_BY_DOCKER },
            () = &mut never_runs, if ended.is_empty() => return ended,
        }
    }
}

/// Says again and again whether the container is known not to have exited.
fn checks<'a>(docker: &'a dyn Attach, id: &'a RuntimeId) -> BoxStream<'a, bool> {
    let ask = move |()| {
        let is_alive = |status| matches!(status, Ok(Some(Status::Running(_) | Status::Created { .. })));
        let answer = docker.status(id).map(is_alive).shared();
        let prompt = timeout(CHECK_PATIENCE, answer.clone()).map(|answer| answer.unwrap_or(false));
        // A late answer is waited for, so that a hung Docker is not asked over and over.
        prompt.into_stream().chain(answer.into_stream())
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
            let mut ended = Ended::default();
            (0..300).for_each(|_| ended.arrived(at(1_000), 10_000));
            (0..late_bytes / 100).for_each(|_| ended.arrived(at(9_000), 100));
            [5_000, 8_000].map(|exit| ended.was_too_late_for(at(exit)))
        };
        assert_eq!([is_in_doubt(900_000), is_in_doubt(1_000_000)], [[false, false], [true, false]]);
    }
}
