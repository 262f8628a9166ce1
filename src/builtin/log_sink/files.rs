//! Joins the parts of long lines, and appends each line to the file for its tag.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::forward::Message;
use crate::spec::Name;

/// A line that grows beyond this many bytes is written as several lines.
const LINE_MAX: usize = 16 << 20;

/// The files that one connection writes to.
pub struct LogFiles<'a> {
    dir: &'a Path,
    /// Whether each line is also printed.
    echo: bool,
    /// The open files, by tag.
    open: BTreeMap<String, File>,
    /// The beginnings of long lines, by tag and source.
    partial: BTreeMap<(String, String), Vec<u8>>,
    lines_written: u64,
}

impl<'a> LogFiles<'a> {
    pub fn new(dir: &'a Path, echo: bool) -> LogFiles<'a> {
        LogFiles { dir, echo, open: BTreeMap::new(), partial: BTreeMap::new(), lines_written: 0 }
    }

    /// Writes the message's line, or keeps it until the rest of the line arrives.
    pub fn append(&mut self, Message { tag, text, source, is_partial, .. }: Message) -> io::Result<()> {
        let key = (tag, source);
        let mut line = self.partial.remove(&key).unwrap_or_default();
        line.extend(text);
        if is_partial && line.len() < LINE_MAX {
            self.partial.insert(key, line);
            return Ok(());
        }
        self.write_line(key.0, line)
    }

    /// Writes the lines that are still incomplete, and returns the total number of lines written.
    pub fn finish(mut self) -> io::Result<u64> {
        for ((tag, _), line) in std::mem::take(&mut self.partial) {
            self.write_line(tag, line)?;
        }
        Ok(self.lines_written)
    }

    /// Appends a line with a single write, so that the lines of containers that share a tag are never interleaved.
    fn write_line(&mut self, tag: String, mut line: Vec<u8>) -> io::Result<()> {
        let name = Name::nearest(&format!("{tag:.200}")).map_or_else(|| "untagged".to_owned(), |name| name.to_string());
        let path = self.dir.join(format!("{name}.log"));
        let cannot_write = |error| io::Error::other(format!("cannot write {path:?}: {error}"));
        if self.echo {
            println!("received from {name}: {}", String::from_utf8_lossy(&line));
        }
        line.push(b'\n');
        let mut file = match self.open.remove(&tag) {
            Some(file) => file,
            None => File::options().create(true).append(true).open(&path).map_err(cannot_write)?,
        };
        file.write_all(&line).map_err(cannot_write)?;
        self.open.insert(tag, file);
        self.lines_written += 1;
        Ok(())
    }
}
