//! Decodes what Docker's `fluentd` log driver sends. That is the message mode of Fluentd's forward protocol: a stream
//! of MessagePack arrays `[tag, time, record, options]`.

use std::io;

use bytes::{Buf, BytesMut};
use rmpv::Value;
use tokio_util::codec::{Decoder, Encoder};

/// The largest message, in bytes. Docker splits lines at 16 KiB, so this leaves ample space for labels.
const MESSAGE_MAX: usize = 1 << 20;

/// One log line, or one part of a long line.
#[derive(Debug)]
pub struct Message {
    pub tag: String,
    pub text: Vec<u8>,
    /// `stdout` or `stderr`.
    pub source: String,
    /// Whether the line continues in the next message from this source.
    pub is_partial: bool,
    /// The id with which to acknowledge the message, if the sender asks for an acknowledgement.
    pub chunk: Option<Value>,
}

/// The codec of the forward protocol.
pub struct ForwardCodec;

impl Decoder for ForwardCodec {
    type Item = Message;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Message>> {
        let mut rest = &buffer[..];
        match rmpv::decode::read_value(&mut rest) {
            Ok(value) => {
                buffer.advance(buffer.len() - rest.len());
                parse_message(&value).map(Some).ok_or_else(|| io::Error::other("it is not Docker's fluentd log driver"))
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && buffer.len() <= MESSAGE_MAX => Ok(None),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

/// Sends the acknowledgement of a chunk.
impl Encoder<Value> for ForwardCodec {
    type Error = io::Error;

    fn encode(&mut self, chunk: Value, buffer: &mut BytesMut) -> io::Result<()> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &Value::Map(vec![("ack".into(), chunk)]))?;
        buffer.extend(bytes);
        Ok(())
    }
}

fn parse_message(value: &Value) -> Option<Message> {
    let record = &value[2];
    let chunk = &value[3]["chunk"];
    Some(Message {
        tag: value[0].as_str()?.to_owned(),
        text: record["log"].as_slice()?.to_vec(),
        source: record["source"].as_str().unwrap_or_default().to_owned(),
        is_partial: record["partial_last"].as_str() == Some("false"),
        chunk: if chunk.is_nil() { None } else { Some(chunk.clone()) },
    })
}
