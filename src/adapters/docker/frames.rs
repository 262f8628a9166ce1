//! Decodes the three formats in which Docker sends a container's output.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::ports::runtime::Stream;

const HEADER_BYTES: usize = 8;
// The first byte of a header. The values 0 and 1 both mean stdout.
const KIND_STDERR: u8 = 2;
const KIND_DOCKER_ERROR: u8 = 3;

/// Splits Docker's response into pieces of output, each with its stream.
pub enum Frames {
    /// The output of a container without a terminal. Each frame has a header: one byte for its stream, three bytes of
    /// padding, and four bytes for its length.
    Multiplexed,
    /// The attached output of a terminal, which is plain bytes.
    Terminal,
    /// The log of a terminal, which has no frames. Each entry begins with a timestamp and a space. It ends at a newline
    /// or, within a long line, where the same timestamp appears again.
    TerminalLog {
        /// How many bytes of the present entry have already been searched for its end.
        searched: usize,
    },
}

impl Decoder for Frames {
    type Item = (Stream, Bytes);
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<(Stream, Bytes)>> {
        let length = match self {
            Frames::Multiplexed => return multiplexed(buffer),
            Frames::Terminal if buffer.is_empty() => None,
            Frames::Terminal => Some(buffer.len()),
            Frames::TerminalLog { searched } => entry_length(buffer, searched),
        };
        Ok(length.map(|length| (Stream::Stdout, buffer.split_to(length).freeze())))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<(Stream, Bytes)>> {
        let frame = self.decode(buffer)?;
        if frame.is_some() || buffer.is_empty() {
            return Ok(frame);
        }
        match self {
            Frames::Multiplexed => Err(io::Error::other("the output ends within a frame")),
            Frames::Terminal | Frames::TerminalLog { .. } => Ok(Some((Stream::Stdout, buffer.split().freeze()))),
        }
    }
}

fn multiplexed(buffer: &mut BytesMut) -> io::Result<Option<(Stream, Bytes)>> {
    let Some(&[kind, _, _, _, a, b, c, d]) = buffer.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    if kind > KIND_DOCKER_ERROR {
        return Err(io::Error::other("the output is not in frames"));
    }
    if buffer.len() < HEADER_BYTES + length {
        return Ok(None);
    }
    buffer.advance(HEADER_BYTES);
    let content = buffer.split_to(length).freeze();
    match kind {
        KIND_STDERR => Ok(Some((Stream::Stderr, content))),
        KIND_DOCKER_ERROR => Err(io::Error::other(String::from_utf8_lossy(&content).trim().to_owned())),
        _ => Ok(Some((Stream::Stdout, content))),
    }
}

/// Returns the length of the first entry of a terminal's log, or `None` if its end has not arrived.
fn entry_length(buffer: &[u8], searched: &mut usize) -> Option<usize> {
    let stamp = &buffer[..=buffer.iter().position(|byte| *byte == b' ')?];
    for at in stamp.len().max(*searched)..buffer.len() {
        let length = if buffer[at] == b'\n' {
            at + 1
        } else if buffer[at] == stamp[0] && buffer[at..].starts_with(stamp) {
            at
        } else {
            continue;
        };
        *searched = 0;
        return Some(length);
    }
    // The last few bytes are searched again, because they may be the start of the next timestamp.
    *searched = buffer.len() - stamp.len();
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(mut frames: Frames, all: &[u8], size: usize) -> io::Result<Vec<(Stream, Bytes)>> {
        let mut buffer = BytesMut::new();
        let mut found = Vec::new();
        for chunk in all.chunks(size) {
            buffer.extend_from_slice(chunk);
            while let Some(frame) = frames.decode(&mut buffer)? {
                found.push(frame);
            }
        }
        found.extend(frames.decode_eof(&mut buffer)?);
        Ok(found)
    }

    #[test]
    fn frames_are_the_same_wherever_a_read_ends() {
        for size in 1..30 {
            let frames = decoded(Frames::Multiplexed, b"\x01\0\0\0\0\0\0\x02\xff\n\x02\0\0\0\0\0\0\x01\x01", size);
            let expected = [(Stream::Stdout, Bytes::from_static(b"\xff\n")), (Stream::Stderr, "\x01".into())];
            assert_eq!(frames.unwrap(), expected);
            let entries = decoded(Frames::TerminalLog { searched: 0 }, b"T01 long T01 line\nT02 \x01 end", size);
            let entries: Vec<_> = entries.unwrap().into_iter().map(|(_, entry)| entry).collect();
            assert_eq!(entries, ["T01 long ", "T01 line\n", "T02 \x01 end"]);
        }
    }

    #[test]
    fn a_cut_frame_and_an_error_of_dockers_are_not_output() {
        assert!(decoded(Frames::Multiplexed, b"\x01\0\0\0\0\0\0\x02a", 4).is_err());
        assert_eq!(decoded(Frames::Multiplexed, b"\x03\0\0\0\0\0\0\x04bad\n", 4).unwrap_err().to_string(), "bad");
    }
}
