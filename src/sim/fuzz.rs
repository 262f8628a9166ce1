//! What must hold of each parser that Longshore has of its own, whatever bytes it is given. `tests/fuzz/run` looks for
//! bytes that break it, and the tests here keep those that it has found.

use std::fs;
use std::path::Path;

use bytes::BytesMut;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, Encoder};

use crate::builtin::log_sink::{ForwardCodec, LogFiles};
use crate::input::{self, ComposeOptions, Input, Read};
use crate::model::api_v1::FrameCodec;
use crate::spec::Problems;

/// Gives the bytes to the parser of this name, and panics if that misbehaves. `folder` is for the parser's files.
pub fn fuzz(parser: &str, bytes: &[u8], folder: &Path) {
    let write = |name: &str, content: &[u8]| {
        fs::write(folder.join(name), content).expect("the folder is writable");
        folder.join(name)
    };
    let compose = |file| Input::ComposeFiles(vec![file]).stack(&ComposeOptions::default());
    match parser {
        "task" => reaches_the_agent_unchanged(input::task(&write("task.json", bytes))),
        "stack" => reaches_the_agent_unchanged(input::stack(&write("longshore.yaml", bytes))),
        "compose" => {
            write(".env", b"A=1\nEMPTY=\nWORDS=two words\n");
            reaches_the_agent_unchanged(compose(write("compose.yaml", bytes)));
        }
        // ECS and Compose each have their own rules for these files.
        "env" => {
            reaches_the_agent_unchanged(input::env_file::beside(&write("app.env", bytes)));
            reaches_the_agent_unchanged(compose(write(
                "compose.yaml",
                b"services: {a: {image: a, env_file: app.env}}",
            )));
        }
        "frames" => frames_survive_encoding(bytes),
        "log-sink" => lines_stay_in_their_folder(bytes, &folder.join("logs")),
        _ => panic!("there is no parser {parser}"),
    }
}

/// A file is either refused with a reason, or means the same after the JSON in which it is sent and stored.
fn reaches_the_agent_unchanged<T>(read: Result<Read<T>, Problems>)
where
    T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug,
{
    match read {
        Ok(Read { value, .. }) => {
            let json = serde_json::to_string(&value).expect("a definition can be sent");
            assert_eq!(serde_json::from_str::<T>(&json).expect("the agent can read it"), value);
        }
        Err(problems) => assert!(!problems.0.is_empty() && problems.0.iter().all(|it| !it.message.is_empty())),
    }
}

/// Decodes up to the first error, with the bytes arriving in pieces of this size.
fn decode<D: Decoder>(mut codec: D, bytes: &[u8], size: usize) -> Vec<D::Item> {
    let (mut buffer, mut items) = (BytesMut::new(), Vec::new());
    for piece in bytes.chunks(size.max(1)) {
        buffer.extend_from_slice(piece);
        loop {
            match codec.decode(&mut buffer) {
                Ok(Some(item)) => items.push(item),
                Ok(None) => break,
                Err(_) => return items,
            }
        }
    }
    items
}

fn frames_survive_encoding(bytes: &[u8]) {
    let frames = decode(FrameCodec::default(), bytes, bytes.len());
    let (meaning, mut encoded) = (format!("{frames:?}"), BytesMut::new());
    for frame in frames {
        FrameCodec::default().encode(frame, &mut encoded).expect("a frame that was read can be written");
    }
    for again in [bytes, &encoded] {
        assert_eq!(format!("{:?}", decode(FrameCodec::default(), again, 3)), meaning);
    }
}

fn lines_stay_in_their_folder(bytes: &[u8], folder: &Path) {
    let messages = decode(ForwardCodec, bytes, bytes.len());
    assert_eq!(format!("{:?}", decode(ForwardCodec, bytes, 61)), format!("{messages:?}"));
    let text: usize = messages.iter().map(|message| message.text.len()).sum();
    fs::create_dir(folder).expect("the folder is writable");
    let mut files = LogFiles::new(folder, false);
    for message in messages {
        files.append(message).expect("any tag makes a file's name");
    }
    let lines = files.finish().expect("any tag makes a file's name");
    let written = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|file| file.metadata().ok());
    assert_eq!(written.map(|file| file.len()).sum::<u64>(), text as u64 + lines);
    fs::remove_dir_all(folder).expect("the folder is writable");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_and_what_has_been_found_pass() {
        let parsers: Vec<_> =
            fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/inputs")).unwrap().collect();
        assert_eq!(parsers.len(), 6);
        for parser in parsers.into_iter().map(Result::unwrap) {
            for input in fs::read_dir(parser.path()).unwrap().map(Result::unwrap) {
                println!("{:?}", input.path());
                let folder = tempfile::tempdir().unwrap();
                fuzz(parser.file_name().to_str().unwrap(), &fs::read(input.path()).unwrap(), folder.path());
            }
        }
    }
}
