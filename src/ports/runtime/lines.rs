//! Makes lines of a container's output. Docker's log cuts a long line into pieces, and an attached stream is cut
//! anywhere.

use super::{Output, Stream};
use crate::base::clock::Timestamp;

/// A longer line is passed on in parts, so that output without newlines takes bounded memory.
const LINE_MAX: usize = 1 << 20;

/// For each stream, the start of a line whose end has not come, and when it was written.
#[derive(Default)]
pub struct Lines([(Vec<u8>, Option<Timestamp>); 2]);

impl Lines {
    /// Gives the lines that these bytes complete.
    pub fn push(&mut self, stream: Stream, bytes: &[u8], at: Option<Timestamp>) -> Vec<Output> {
        let mut complete = Vec::new();
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            let (line, began) = &mut self.0[stream as usize];
            if line.is_empty() {
                *began = at;
            }
            line.extend_from_slice(part);
            if part.ends_with(b"\n") {
                complete.push(Output { stream, text: std::mem::take(line).into(), at: *began });
            } else if line.len() >= LINE_MAX {
                complete.extend(self.unfinished(stream));
            }
        }
        complete
    }

    /// Takes what there is of the present line, up to its last whole character.
    pub fn unfinished(&mut self, stream: Stream) -> Option<Output> {
        let (line, at) = &mut self.0[stream as usize];
        let is_cut = |bytes| str::from_utf8(bytes).is_err_and(|it| it.valid_up_to() == 0 && it.error_len().is_none());
        let end = (line.len().saturating_sub(3)..line.len()).find(|start| is_cut(&line[*start..]));
        let rest = line.split_off(end.unwrap_or(line.len()));
        let taken = std::mem::replace(line, rest);
        (!taken.is_empty()).then(|| Output { stream, text: taken.into(), at: *at })
    }

    /// Takes the last lines, which have no newline.
    pub fn finish(&mut self) -> Vec<Output> {
        let lines = [Stream::Stdout, Stream::Stderr].into_iter().zip(std::mem::take(&mut self.0));
        let lines = lines.filter(|(_, (line, _))| !line.is_empty());
        lines.map(|(stream, (line, at))| Output { stream, text: line.into(), at }).collect()
    }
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
        let (all, mut lines) = ("€".repeat(LINE_MAX), Lines::default());
        let mut found: Vec<_> =
            all.as_bytes().chunks(16 << 10).flat_map(|it| lines.push(Stream::Stderr, it, None)).collect();
        assert!(found.len() >= 2);
        found.extend(lines.finish());
        assert!(found.iter().map(|it| &*it.text).collect::<String>() == all);
    }
}
