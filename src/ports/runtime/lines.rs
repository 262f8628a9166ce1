//! Joins pieces of a container's output into lines.
//!
//! Docker's log splits a long line into several entries, and an attached stream can be split at any byte.

use super::{Output, Stream};
use crate::base::clock::Timestamp;

/// A longer line is passed on in parts, so that output without newlines takes a bounded amount of memory.
const LINE_MAX: usize = 1 << 20;

/// Buffers the unfinished line of stdout and that of stderr.
#[derive(Default)]
pub struct Lines([PartialLine; 2]);

#[derive(Default)]
struct PartialLine {
    bytes: Vec<u8>,
    /// When the first of the bytes was written.
    began_at: Option<Timestamp>,
}

impl PartialLine {
    /// Removes the first `length` bytes and returns them, unless `length` is zero.
    fn take(&mut self, stream: Stream, length: usize) -> Option<Output> {
        if length == 0 {
            return None;
        }
        let rest = self.bytes.split_off(length);
        let text = std::mem::replace(&mut self.bytes, rest).into();
        Some(Output { stream, text, at: self.began_at })
    }
}

impl Lines {
    /// Adds bytes that were written at the time `at`, and returns the lines that they complete.
    pub fn push(&mut self, stream: Stream, bytes: &[u8], at: Option<Timestamp>) -> Vec<Output> {
        let mut complete = Vec::new();
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.0[stream as usize];
            if line.bytes.is_empty() {
                line.began_at = at;
            }
            line.bytes.extend_from_slice(part);
            if part.ends_with(b"\n") {
                complete.extend(line.take(stream, line.bytes.len()));
            } else if line.bytes.len() >= LINE_MAX {
                complete.extend(self.unfinished(stream));
            }
        }
        complete
    }

    /// Takes the stream's unfinished line, up to its last whole UTF-8 character.
    pub fn unfinished(&mut self, stream: Stream) -> Option<Output> {
        let line = &mut self.0[stream as usize];
        let length = line.bytes.len();
        let partial = (length.saturating_sub(3)..length).find(|start| is_partial_character(&line.bytes[*start..]));
        line.take(stream, partial.unwrap_or(length))
    }

    /// Takes whatever is buffered, for when the output has ended without a newline.
    pub fn finish(&mut self) -> Vec<Output> {
        let mut rest = Vec::new();
        for stream in [Stream::Stdout, Stream::Stderr] {
            let line = &mut self.0[stream as usize];
            rest.extend(line.take(stream, line.bytes.len()));
        }
        rest
    }
}

/// Whether the bytes are the start of one UTF-8 character, without its end.
fn is_partial_character(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_whole_wherever_it_was_cut() {
        let all = "één\n\ntwo €\nend".as_bytes();
        for size in 1..=all.len() {
            let mut lines = Lines::default();
            let mut found: Vec<_> = all.chunks(size).flat_map(|it| lines.push(Stream::Stdout, it, None)).collect();
            found.extend(lines.finish());
            assert_eq!(found.iter().map(|it| &*it.text).collect::<Vec<_>>(), ["één\n", "\n", "two €\n", "end"]);
        }
    }

    #[test]
    fn an_endless_line_comes_in_parts_of_whole_characters() {
        let all = "€".repeat(LINE_MAX);
        let mut lines = Lines::default();
        let mut found: Vec<_> =
            all.as_bytes().chunks(16 << 10).flat_map(|it| lines.push(Stream::Stderr, it, None)).collect();
        assert!(found.len() >= 2);
        found.extend(lines.finish());
        assert!(found.iter().map(|it| &*it.text).collect::<String>() == all);
    }
}
