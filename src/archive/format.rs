//! The file that holds one container's output.
//!
//! ```text
//! 2030-01-31T08:00:00.000000000Z stdout F a whole line
//! 2030-01-31T08:00:01.000000000Z stderr P a part of a line, whose newline is not the container's
//! {"run":{"task":"3f9a…","attempt":1},"name":"web",…}
//! ```
//!
//! The entries are in the log format of Kubernetes' CRI, so `grep` works on them. The last line describes the file.
//! Later releases read these files, so a new field needs a default.

use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{Kind, Output, RunId, RuntimeId, Stream};
use crate::spec::Name;

pub const FILE_SUFFIX: &str = ".log";

/// Describes the output that is kept of one container.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptLog {
    pub run: RunId,
    /// The container's position in its task.
    pub index: usize,
    pub kind: Kind,
    /// The workload's name, or a one-off's family.
    pub name: Name,
    pub stack: Option<Name>,
    pub replica: u32,
    pub container: Name,
    pub runtime_id: RuntimeId,
    pub exited_at: Option<Timestamp>,
    pub kept_at: Timestamp,
    pub entries: u32,
    /// Why the beginning of the output is missing, if it is.
    pub cut: Option<Cut>,
    /// Why the end of the output is missing, if it is.
    pub error: Option<String>,
    /// The run of this name that was kept last before this one. Once that is deleted, this is the only trace of it.
    pub previous: Option<EndedRun>,
}

/// The output before a time is missing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub before: Timestamp,
    pub cause: CutCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CutCause {
    Rotated,
    TooLarge,
    TooSlow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndedRun {
    pub run: RunId,
    pub at: Timestamp,
}

impl KeptLog {
    pub fn file_name(&self) -> String {
        format!("{}_{}{FILE_SUFFIX}", self.run.flat(), self.index)
    }

    pub fn ended_at(&self) -> Timestamp {
        self.exited_at.unwrap_or(self.kept_at)
    }

    /// Appends the file's last line.
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        serde_json::to_writer(&mut *buffer, self).expect("a description holds nothing that JSON cannot");
        buffer.push(b'\n');
    }
}

pub fn is_last_line(line: &[u8]) -> bool {
    line.starts_with(b"{")
}

pub fn encode_entry(output: &Output, buffer: &mut Vec<u8>) {
    for part in output.text.exact().split_inclusive(|byte| *byte == b'\n') {
        match output.at {
            Some(at) => write!(buffer, "{}", humantime::format_rfc3339_nanos(at.0)).expect("a year of four digits"),
            None => buffer.push(b'-'),
        }
        buffer.extend(match output.stream {
            Stream::Stdout => b" stdout",
            Stream::Stderr => b" stderr",
        });
        match part.strip_suffix(b"\n") {
            Some(line) => buffer.extend(b" F ".iter().chain(line)),
            None => buffer.extend(b" P ".iter().chain(part)),
        }
        buffer.push(b'\n');
    }
}

/// Parses a line with its newline. Gives `None` if it is damaged.
pub fn decode_entry(line: &[u8]) -> Option<Output> {
    let mut fields = line.splitn(4, |byte| *byte == b' ');
    let at = match str::from_utf8(fields.next()?).ok()? {
        "-" => None,
        time => Some(Timestamp(humantime::parse_rfc3339(time).ok()?)),
    };
    let stream = match fields.next()? {
        b"stdout" => Stream::Stdout,
        b"stderr" => Stream::Stderr,
        _ => return None,
    };
    let text = match (fields.next()?, fields.next()?) {
        (b"F", line) => line,
        (b"P", part) => part.strip_suffix(b"\n")?,
        _ => return None,
    };
    Some(Output { stream, text: text.to_vec().into(), at })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::golden;

    #[test]
    fn a_file_keeps_its_bytes() {
        let file = golden::read("kept.log");
        let mut written = Vec::new();
        for line in file.as_bytes().split_inclusive(|byte| *byte == b'\n') {
            if is_last_line(line) {
                serde_json::from_slice::<KeptLog>(line).unwrap().encode(&mut written);
            } else {
                encode_entry(&decode_entry(line).unwrap(), &mut written);
            }
        }
        assert_eq!(String::from_utf8(written).unwrap(), file);
    }
}
