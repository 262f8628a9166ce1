//! Writes to the user. Names, errors and health checks can hold any text, and none of it may steer a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use tabwriter::TabWriter;

/// Whether a terminal would act on it, or reorder the text around it.
fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with its control characters spelled out.
pub fn plain(text: impl Display) -> String {
    let mut plain = String::new();
    for c in text.to_string().chars() {
        if steers(c) { plain.extend(c.escape_default()) } else { plain.push(c) }
    }
    plain
}

/// A line of a container's output, as a terminal may be shown it.
pub fn plain_output(line: &str) -> String {
    console::strip_ansi_codes(line.trim_end_matches(['\n', '\r'])).split('\t').map(plain).collect::<Vec<_>>().join("\t")
}

/// A line of data.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain(line))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain_json(&serde_json::to_string_pretty(value)?))
}

pub fn print_json_line(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain_json(&serde_json::to_string(value)?))
}

/// The same JSON value. JSON itself escapes only the characters below U+0020.
pub fn plain_json(json: &str) -> String {
    let mut plain = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && steers(c) { plain += &format!("\\u{:04x}", u32::from(c)) } else { plain.push(c) }
    }
    plain
}

pub fn print_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    table(rows).iter().try_for_each(print)
}

/// A line of progress. That nobody reads it is no reason to stop.
pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(line));
}

/// The rows as lines, with their columns aligned.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let text: String = rows.into_iter().map(|row| row.map(plain).join("\t") + "\n").collect();
    let mut aligner = TabWriter::new(Vec::new());
    let aligned = aligner.write_all(text.as_bytes()).ok().and_then(|()| aligner.into_inner().ok());
    let aligned = aligned.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or(text);
    aligned.lines().map(|line| line.trim_end().to_owned()).collect()
}

/// `1 daemon`, `2 daemons`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_steers_the_terminal_or_breaks_a_table() {
        assert_eq!(plain("a\u{1b}[2J\nb\u{202E}é"), r"a\u{1b}[2J\nb\u{202e}é");
        assert_eq!(plain_output("\u{1b}[31mred\u{1b}[0m\tbell\u{7}\r\n"), "red\tbell\\u{7}");
        assert_eq!(plain_json("[\n\"\u{9b}\u{7f}é\u{202E}\"]"), "[\n\"\\u009b\\u007fé\\u202e\"]");
        assert_eq!(table([["a\tb", "c"], ["d", "e"]].map(|row| row.map(String::from))), [r"a\tb  c", "d     e"]);
    }
}
