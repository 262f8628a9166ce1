//! The forms in which Docker sends a container's output.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::ports::runtime::Stream;

const HEADER: usize = 8;

pub enum Frames {
    /// Each frame has a header: a byte for its stream, three of padding, and four for its length.
    Multiplexed,
    /// Plain bytes.
    Terminal,
    /// The log of a terminal has no frames. Each entry begins with a timestamp and a space, and ends with a newline or,
    /// in a long line, where the same timestamp comes again. So many bytes of the present one have been searched.
    TerminalLog { searched: usize },
}

impl Decoder for Frames {
    type Item = (Stream, Bytes);
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<(Stream, Bytes)>> {
        let length = match self {
            Frames::Multiplexed => return multiplexed(buffer),
            Frames::Terminal => Some(buffer.len()).filter(|length| *length > 0),
            Frames::TerminalLog { searched } => entry_length(buffer, searched),
        };
        Ok(length.map(|length| (Stream::Stdout, buffer.split_to(length).freeze())))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<(Stream, Bytes)>> {
        match (self.decode(buffer)?, self) {
            (None, _) if buffer.is_empty() => Ok(None),
            (None, Frames::Multiplexed) => Err(io::Error::other("the output ends within a frame")),
            (None, _) => Ok(Some((Stream::Stdout, buffer.split().freeze()))),
            (frame, _) => Ok(frame),
        }
    }
}

fn multiplexed(buffer: &mut BytesMut) -> io::Result<Option<(Stream, Bytes)>> {
    let Some(&[kind, _, _, _, a, b, c, d]) = buffer.first_chunk::<HEADER>() else { return Ok(None) };
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    if kind > 3 {
        return Err(io::Error::other("the output is not in frames"));
    }
    if buffer.len() < HEADER + length {
        return Ok(None);
    }
    buffer.advance(HEADER);
    let content = buffer.split_to(length).freeze();
    match kind {
        2 => Ok(Some((Stream::Stderr, content))),
        // Docker's own error.
        3 => Err(io::Error::other(String::from_utf8_lossy(&content).trim().to_owned())),
        _ => Ok(Some((Stream::Stdout, content))),
    }
}

fn entry_length(buffer: &[u8], searched: &mut usize) -> Option<usize> {
    let stamp = &buffer[..=buffer.iter().position(|byte| *byte == b' ')?];
    let length = (stamp.len().max(*searched)..buffer.len()).find_map(|at| match buffer[at] {
        b'\n' => Some(at + 1),
        byte => (byte == stamp[0] && buffer[at..].starts_with(stamp)).then_some(at),
    });
    // The next timestamp may have arrived in part.
    *searched = if length.is_some() { 0 } else { buffer.len() - stamp.len() };
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(mut frames: Frames, all: &[u8], size: usize) -> io::Result<Vec<(Stream, Bytes)>> {
        let (mut buffer, mut found) = (BytesMut::new(), Vec::new());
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
