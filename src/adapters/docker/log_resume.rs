//! Continues one read of a container's log with a second, so that each entry is delivered exactly once.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use futures::stream::{self, Stream, StreamExt};

use crate::base::clock::Timestamp;
use crate::ports::runtime;
use crate::ports::runtime::{Output, Result};

/// The second read starts this long before the latest entry of the first. Docker stamps stdout and stderr separately,
/// so an entry can be slightly older than the one before it.
const OVERLAP: Duration = Duration::from_secs(1);

/// How far stdout or stderr has been read.
#[derive(Clone, Copy)]
struct Position {
    /// The timestamp of the latest entry.
    at: Option<Timestamp>,
    /// How many entries with that timestamp have been read. The parts of a long line all have the same one.
    count: usize,
}

impl Position {
    /// Moves past an entry of the first read.
    fn advance(&mut self, entry: &Output) {
        self.count = if self.at == entry.at { self.count.saturating_add(1) } else { 1 };
        self.at = entry.at;
    }

    /// Whether the first read already had this entry of the second read. Each entry must be passed once, in order.
    fn skip(&mut self, entry: &Output) -> bool {
        if entry.at == self.at && self.count > 0 {
            self.count -= 1;
            return true;
        }
        entry.at < self.at
    }
}

/// Yields `first`, then reopens the log from a given time with `reopen`, and yields the entries that `first` missed.
///
/// Entries up to `skip_until` do not count as missed, because the caller asked only for a tail. Errors of the second
/// read are dropped, because the container may have been removed by then.
pub fn resume<S: Stream<Item = Result<Output>>>(
    first: S,
    skip_until: Option<Timestamp>,
    reopen: impl FnOnce(Timestamp) -> S,
) -> impl Stream<Item = Result<Output>> {
    let index = |entry: &Output| usize::from(entry.stream == runtime::Stream::Stderr);
    let positions = Arc::new(Mutex::new([Position { at: skip_until, count: usize::MAX }; 2]));
    let recorded = positions.clone();
    let first = first.map(move |result| {
        if let Ok(entry) = &result {
            recorded.lock().unwrap_or_else(PoisonError::into_inner)[index(entry)].advance(entry);
        }
        result
    });
    // This block runs only when `first` has ended.
    let second = async move {
        let mut positions = *positions.lock().unwrap_or_else(PoisonError::into_inner);
        let since = positions[0].at.max(positions[1].at).map_or(UNIX_EPOCH, |latest| latest.0 - OVERLAP);
        reopen(Timestamp(since)).filter(move |result| {
            std::future::ready(result.as_ref().is_ok_and(|entry| !positions[index(entry)].skip(entry)))
        })
    };
    first.chain(stream::once(second).flatten())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::runtime::Stream::{Stderr, Stdout};

    fn at(milliseconds: u64) -> Timestamp {
        Timestamp(UNIX_EPOCH + Duration::from_secs(100) + Duration::from_millis(milliseconds))
    }

    fn log() -> Vec<Output> {
        let entries = [(Stdout, 0), (Stderr, 1), (Stdout, 2_000), (Stdout, 2_000), (Stderr, 1_999), (Stdout, 2_001)];
        let entry = |(number, (stream, time)): (usize, _)| Output {
            stream,
            text: number.to_string().as_str().into(),
            at: Some(at(time)),
        };
        entries.into_iter().enumerate().map(entry).collect()
    }

    fn joined(first: &[Output], skip_until: Option<Timestamp>) -> String {
        let read = |entries: Vec<Output>| stream::iter(entries.into_iter().map(Ok));
        let reopen = |since| read(log().into_iter().filter(|entry| entry.at > Some(since)).collect());
        let whole = resume(read(first.to_vec()), skip_until, reopen);
        futures::executor::block_on(whole.map(|entry| entry.unwrap().text.to_string()).collect())
    }

    #[test]
    fn each_entry_comes_once_wherever_the_first_read_ends() {
        for end in 0..=log().len() {
            assert_eq!(joined(&log()[..end], None), "012345", "after {end}");
        }
    }

    #[test]
    fn what_a_tail_left_out_stays_out() {
        assert_eq!(joined(&[], Some(at(500))), "2345");
    }
}
