//! Joins two readings of one container's output, so that each piece comes once.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use futures::stream::{self, Stream, StreamExt};

use crate::base::clock::Timestamp;
use crate::ports::runtime;
use crate::ports::runtime::{Output, Result};

/// Stdout and stderr are stamped apart, so a piece can be a little older than the one before it.
const OVERLAP: Duration = Duration::from_secs(1);

/// How far one stream has been read. The parts of a long line share a stamp, so they are counted.
#[derive(Clone, Copy)]
struct Mark {
    at: Option<Timestamp>,
    parts: usize,
}

/// `first`, and then what it lacks of a reading that `again` makes from a given time. Nothing up to `left_out` is
/// wanted from that, nor are its errors: the container may have been removed by then.
pub fn with_the_rest<S: Stream<Item = Result<Output>>>(
    first: S,
    left_out: Option<Timestamp>,
    again: impl FnOnce(Timestamp) -> S,
) -> impl Stream<Item = Result<Output>> {
    let index = |piece: &Output| usize::from(piece.stream == runtime::Stream::Stderr);
    let marks = Arc::new(Mutex::new([Mark { at: left_out, parts: usize::MAX }; 2]));
    let noted = marks.clone();
    let first = first.inspect(move |piece| {
        let Ok(piece) = piece else { return };
        let mark = &mut noted.lock().unwrap_or_else(PoisonError::into_inner)[index(piece)];
        *mark = Mark { at: piece.at, parts: if mark.at == piece.at { mark.parts.saturating_add(1) } else { 1 } };
    });
    let rest = async move {
        let mut marks = *marks.lock().unwrap_or_else(PoisonError::into_inner);
        let since = marks[0].at.max(marks[1].at).map_or(UNIX_EPOCH, |last| last.0 - OVERLAP);
        again(Timestamp(since)).filter(move |piece| {
            let is_new = piece.as_ref().is_ok_and(|piece| {
                let mark = &mut marks[index(piece)];
                let is_a_known_part = piece.at == mark.at && mark.parts > 0;
                mark.parts -= usize::from(is_a_known_part);
                piece.at >= mark.at && !is_a_known_part
            });
            std::future::ready(is_new)
        })
    };
    first.chain(stream::once(rest).flatten())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::runtime::Stream::{Stderr, Stdout};

    fn at(milliseconds: u64) -> Timestamp {
        Timestamp(UNIX_EPOCH + Duration::from_secs(100) + Duration::from_millis(milliseconds))
    }

    fn log() -> Vec<Output> {
        let pieces = [(Stdout, 0), (Stderr, 1), (Stdout, 2_000), (Stdout, 2_000), (Stderr, 1_999), (Stdout, 2_001)];
        let piece = |(number, (stream, time)): (usize, _)| Output {
            stream,
            text: number.to_string().as_str().into(),
            at: Some(at(time)),
        };
        pieces.into_iter().enumerate().map(piece).collect()
    }

    fn joined(first: &[Output], left_out: Option<Timestamp>) -> String {
        let reading = |pieces: Vec<Output>| stream::iter(pieces.into_iter().map(Ok));
        let again = |since| reading(log().into_iter().filter(|piece| piece.at > Some(since)).collect());
        let whole = with_the_rest(reading(first.to_vec()), left_out, again);
        futures::executor::block_on(whole.map(|piece| piece.unwrap().text.to_string()).collect())
    }

    #[test]
    fn each_piece_comes_once_wherever_the_first_reading_ends() {
        for end in 0..=log().len() {
            assert_eq!(joined(&log()[..end], None), "012345", "after {end}");
        }
    }

    #[test]
    fn what_a_tail_left_out_stays_out() {
        assert_eq!(joined(&[], Some(at(500))), "2345");
    }
}
