//! The protocol that a connection speaks after `POST /exec` has upgraded it.
//!
//! Both sides send frames. A frame is its length in four big-endian bytes, then one byte for its kind, then its
//! content.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

use crate::model::Stream;

/// The value of the `Upgrade` header.
pub const EXEC_PROTOCOL: &str = "longshore-exec";
/// The same for a connection that carries a container's input as plain bytes.
pub const INPUT_PROTOCOL: &str = "longshore-input";

/// One message. The client sends `Input` and `Resize`, and the server sends the others.
#[derive(Debug)]
pub enum Frame {
    /// Bytes for the command's standard input. An empty frame closes the input.
    Input(Bytes),
    Output(Stream, Bytes),
    /// The terminal's new size, in rows and columns.
    Resize([u16; 2]),
    /// The command's exit code. This is the last frame.
    Exit(i32),
    /// Why the exit code is not known. This is the last frame.
    Failed(String),
}

/// Encodes and decodes frames.
#[derive(Default)]
pub struct FrameCodec(LengthDelimitedCodec);

impl Encoder<Frame> for FrameCodec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, buffer: &mut BytesMut) -> io::Result<()> {
        let (kind, content): (u8, Vec<u8>) = match frame {
            Frame::Input(bytes) => (0, bytes.into()),
            Frame::Output(Stream::Stdout, bytes) => (1, bytes.into()),
            Frame::Output(Stream::Stderr, bytes) => (2, bytes.into()),
            Frame::Resize(size) => (3, size.map(u16::to_be_bytes).concat()),
            Frame::Exit(code) => (4, code.to_be_bytes().into()),
            Frame::Failed(why) => (5, why.into()),
        };
        self.0.encode(Bytes::from([vec![kind], content].concat()), buffer)
    }
}

impl Decoder for FrameCodec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut content) = self.0.decode(buffer)?.map(BytesMut::freeze) else { return Ok(None) };
        Ok(Some(match content.try_get_u8()? {
            0 => Frame::Input(content),
            1 => Frame::Output(Stream::Stdout, content),
            2 => Frame::Output(Stream::Stderr, content),
            3 => Frame::Resize([content.try_get_u16()?, content.try_get_u16()?]),
            4 => Frame::Exit(content.try_get_i32()?),
            5 => Frame::Failed(String::from_utf8_lossy(&content).into_owned()),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }))
    }
}
