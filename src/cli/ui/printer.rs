//! Prints the output of containers, each line to the stream that it was written to.

use std::io::{self, IsTerminal, Write};

use super::output;
use crate::model::RuntimeId;
use crate::model::api_v1::LogLine;
use crate::ports::runtime::Stream;

/// The prefix of each line, which says where the line came from.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Label {
    #[default]
    None,
    Container,
    /// The task's name, the task's id and the container's name.
    Everything,
}

impl Label {
    pub fn of(self, line: &LogLine) -> String {
        match self {
            Label::None => String::new(),
            Label::Container => format!("{} | ", line.container),
            Label::Everything => format!("{} {:.6} {} | ", line.name, line.task, line.container),
        }
    }
}

/// How lines are printed.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub label: Label,
    pub timestamps: bool,
    pub json: bool,
    /// The user has given the terminal to the container, so its control characters are passed on.
    pub is_trusted: bool,
}

impl Style {
    /// Whether anything is printed beside each line, so that it matters where lines begin.
    pub fn needs_lines(self) -> bool {
        self.json || self.timestamps || self.label != Label::None
    }

    /// Whether control characters are filtered out of this stream. A pipe gets the bytes as they are.
    pub fn filters(self, stream: Stream) -> bool {
        let is_terminal = match stream {
            Stream::Stdout => io::stdout().is_terminal(),
            Stream::Stderr => io::stderr().is_terminal(),
        };
        is_terminal && !self.is_trusted
    }
}

/// Prints lines in a [`Style`]. Its arrays are indexed by [`Stream`].
pub struct Printer {
    style: Style,
    is_filtered: [bool; 2],
    /// The container whose line has been begun with a prefix, and has not ended yet.
    unfinished: [Option<RuntimeId>; 2],
}

impl Printer {
    pub fn new(style: Style) -> Printer {
        let is_filtered = [Stream::Stdout, Stream::Stderr].map(|stream| style.filters(stream));
        Printer { style, is_filtered, unfinished: [None, None] }
    }

    pub fn print(&mut self, line: &LogLine) -> io::Result<()> {
        if self.style.json {
            return output::print_json_line(line);
        }
        let is_complete = line.text.ends_with('\n');
        let mut bytes = Vec::new();
        if self.style.needs_lines() {
            let unfinished = &mut self.unfinished[line.stream as usize];
            let continues_line = unfinished.as_ref() == Some(&line.runtime_id);
            if !continues_line {
                if unfinished.is_some() {
                    bytes.push(b'\n');
                }
                bytes.extend(self.style.label.of(line).bytes());
                if self.style.timestamps
                    && let Some(at) = line.at
                {
                    write!(bytes, "{} ", humantime::format_rfc3339_nanos(at.0))?;
                }
            }
            *unfinished = if is_complete { None } else { Some(line.runtime_id.clone()) };
        }
        if self.is_filtered[line.stream as usize] {
            bytes.extend(output::sanitize_log_line(&line.text).bytes());
            if is_complete {
                bytes.push(b'\n');
            }
        } else {
            bytes.extend_from_slice(line.text.exact());
        }
        write(line.stream, &bytes)
    }

    /// Ends the lines that have a prefix and no newline.
    pub fn finish(self) -> io::Result<()> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if self.unfinished[stream as usize].is_some() {
                write(stream, b"\n")?;
            }
        }
        Ok(())
    }
}

/// Writes the bytes as they are, and flushes them.
pub fn write(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    }
}
