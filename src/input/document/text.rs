//! Reads a file or standard input as text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::spec::Problem;

/// The largest file that is read. This is generous: ECS allows a task definition 64 KiB.
const SIZE_MAX: u64 = 4 << 20;
/// The path that stands for standard input.
pub const STDIN: &str = "-";

/// Reads the text at `path`, with `\n` in place of any other line ending.
pub fn read_text(path: &Path) -> Result<String, Problem> {
    let bytes =
        read_bytes(path).map_err(|error| Problem::new("", format!("cannot read it: {error}; check the path")))?;
    if bytes.len() as u64 > SIZE_MAX {
        return Err(Problem::new("", format!("it is over the limit of {} MiB; check the path", SIZE_MAX >> 20)));
    }
    let text = decode(&bytes).ok_or_else(|| Problem::new("", "it is not Unicode text; save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads at most one byte more than the limit, which is enough to tell that a file is over it.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    /// A file is read once to tell its format, and a pipe cannot be read again.
    static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(bytes) = pipes.get(path) {
        return Ok(bytes.clone());
    }
    let source: Box<dyn Read> = if path == STDIN { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(SIZE_MAX + 1).read_to_end(&mut bytes)?;
    if path == STDIN || !path.is_file() {
        pipes.insert(path.to_owned(), bytes.clone());
    }
    Ok(bytes)
}

/// Decodes UTF-8, or UTF-16 that has a byte order mark, as PowerShell writes it. Returns `None` for bytes that are not
/// text, which means that they are malformed or contain a NUL.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') { None } else { Some(text.into_owned()) }
}

/// Finds the line number for a byte offset in a text. It holds the offset of each line's end.
pub struct LineIndex(Vec<usize>);

impl LineIndex {
    pub fn new(text: &str) -> LineIndex {
        LineIndex(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    /// Returns the line that has the byte at `offset`. The first line is 1.
    pub fn line_at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        for bytes in [&b"\xC3\xA9"[..], b"\xEF\xBB\xBF\xC3\xA9", b"\xFF\xFE\xE9\0", b"\xFE\xFF\0\xE9"] {
            assert_eq!(decode(bytes).as_deref(), Some("é"), "{bytes:?}");
        }
    }

    #[test]
    fn bytes_that_are_not_unicode_text_are_rejected() {
        let cases: [(&str, &[u8]); 5] = [
            ("Latin-1", b"caf\xE9"),
            ("UTF-16 without a byte order mark", b"a\0b\0"),
            ("UTF-16 with a lone surrogate", b"\xFF\xFE\x3D\xD8"),
            ("UTF-16 that ends in half a character", b"\xFF\xFEa\0b"),
            ("UTF-32", b"\xFF\xFE\0\0a\0\0\0"),
        ];
        for (what, bytes) in cases {
            assert_eq!(decode(bytes), None, "{what}");
        }
    }
}
