//! Prints the output of containers, each line to the stream that it was written to.

use std::io::{self, IsTerminal, Write};

use super::output;
use crate::model::RuntimeId;
use crate::model::api_v1::LogLine;
use crate::ports::runtime::Stream;

/// What stands before each line.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Label {
    #[default]
    None,
    Container,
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

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub label: Label,
    pub timestamps: bool,
    pub json: bool,
    /// The user has given the container the terminal, so it may steer it.
    pub is_trusted: bool,
}

impl Style {
    /// Whether anything is printed beside each line, so that it matters where lines begin.
    pub fn needs_lines(self) -> bool {
        self.json || self.timestamps || self.label != Label::None
    }

    /// A pipe gets the bytes as they are. A terminal gets nothing that could steer it.
    pub fn filters(self, stream: Stream) -> bool {
        !self.is_trusted
            && if stream == Stream::Stdout { io::stdout().is_terminal() } else { io::stderr().is_terminal() }
    }
}

pub struct Printer {
    style: Style,
    is_filtered: [bool; 2],
    /// For each stream, the container whose line has a prefix and no end yet.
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
        let (mut shown, is_complete) = (Vec::new(), line.text.ends_with('\n'));
        if self.style.needs_lines() {
            let next = (!is_complete).then(|| line.runtime_id.clone());
            match std::mem::replace(&mut self.unfinished[line.stream as usize], next) {
                Some(writer) if writer == line.runtime_id => {}
                other => {
                    shown.extend(other.map(|_| b'\n'));
                    shown.extend(self.style.label.of(line).bytes());
                    if let Some(at) = line.at.filter(|_| self.style.timestamps) {
                        write!(shown, "{} ", humantime::format_rfc3339_nanos(at.0))?;
                    }
                }
            }
        }
        if self.is_filtered[line.stream as usize] {
            shown.extend(output::plain_output(&line.text).bytes().chain(is_complete.then_some(b'\n')));
        } else {
            shown.extend_from_slice(line.text.exact());
        }
        write(line.stream, &shown)
    }

    /// Ends the lines that have a prefix and no newline.
    pub fn finish(self) -> io::Result<()> {
        let mut streams = [Stream::Stdout, Stream::Stderr].into_iter().zip(self.unfinished);
        streams.try_for_each(|(stream, writer)| writer.map_or(Ok(()), |_| write(stream, b"\n")))
    }
}

fn write(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    }
}
