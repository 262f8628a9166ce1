//! What Docker's `fluentd` log driver sends: the message mode of Fluentd's forward protocol, which is a stream of
//! MessagePack arrays `[tag, time, record, options]`.

use std::io;

use bytes::{Buf, BytesMut};
use rmpv::Value;
use tokio_util::codec::{Decoder, Encoder};

/// Docker cuts lines at 16 KiB, which leaves ample room for labels.
const MESSAGE_MAX: usize = 1 << 20;

#[derive(Debug)]
pub struct Message {
    pub tag: String,
    pub text: Vec<u8>,
    /// `stdout` or `stderr`.
    pub source: String,
    /// The line goes on in the next message from this source.
    pub is_partial: bool,
    /// What to acknowledge it with, if the sender asks for that.
    pub chunk: Option<Value>,
}

pub struct Forward;

impl Decoder for Forward {
    type Item = Message;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Message>> {
        let mut rest = &buffer[..];
        match rmpv::decode::read_value(&mut rest) {
            Ok(value) => {
                buffer.advance(buffer.len() - rest.len());
                message(&value).map(Some).ok_or_else(|| io::Error::other("it is not Docker's fluentd log driver"))
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && buffer.len() <= MESSAGE_MAX => Ok(None),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

/// Sends the acknowledgement of a chunk.
impl Encoder<Value> for Forward {
    type Error = io::Error;

    fn encode(&mut self, chunk: Value, buffer: &mut BytesMut) -> io::Result<()> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &Value::Map(vec![("ack".into(), chunk)]))?;
        buffer.extend(bytes);
        Ok(())
    }
}

fn message(value: &Value) -> Option<Message> {
    let (record, chunk) = (&value[2], &value[3]["chunk"]);
    Some(Message {
        tag: value[0].as_str()?.to_owned(),
        text: record["log"].as_slice()?.to_vec(),
        source: record["source"].as_str().unwrap_or_default().to_owned(),
        is_partial: record["partial_last"].as_str() == Some("false"),
        chunk: (!chunk.is_nil()).then(|| chunk.clone()),
    })
}
