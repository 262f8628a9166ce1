//! Writes text, tables and JSON for the user. Names, errors and the output of health checks can hold any text, so every
//! character that could control a terminal is escaped.

use std::fmt::Display;
use std::io::{self, Write};

use itertools::Itertools;
use serde::Serialize;
use tabwriter::TabWriter;

/// Whether a terminal would act on the character, or reorder the text around it.
fn controls_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Gives the text on one line, with its control characters escaped.
pub fn escape(text: impl Display) -> String {
    let mut escaped = String::new();
    for c in text.to_string().chars() {
        if controls_terminal(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// Makes a line of a container's output safe for a terminal. Tabs stay, and ANSI codes and the line ending go.
pub fn sanitize_log_line(line: &str) -> String {
    console::strip_ansi_codes(line.trim_end_matches(['\n', '\r'])).split('\t').map(escape).join("\t")
}

/// Escapes the control characters above U+0020, which JSON allows in strings. The JSON value stays the same.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && controls_terminal(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    escaped
}

/// Prints a line of data on stdout.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape(line))
}

/// Prints a line of progress on stderr. A failed write is ignored, because it is no reason to stop the command.
pub fn eprint(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(line));
}

pub fn print_lines(lines: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
    lines.into_iter().try_for_each(print)
}

/// Prints indented JSON.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_json(&serde_json::to_string_pretty(value)?))
}

/// Prints JSON on one line.
pub fn print_json_line(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_json(&serde_json::to_string(value)?))
}

/// Gives the rows as lines, with their columns aligned.
pub fn align<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(writer, "{}", row.map(escape).join("\t")).expect("a write to memory succeeds");
    }
    let aligned = writer.into_inner().expect("a write to memory succeeds");
    String::from_utf8_lossy(&aligned).lines().map(|line| line.trim_end().to_owned()).collect()
}

/// Gives the lines of a table with a header.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    align([header.map(String::from)].into_iter().chain(rows))
}

/// Gives a line for each label and its value, with the values aligned. A field with an empty value is left out.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Vec<String> {
    align(fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [label.to_owned(), value]))
}

/// Gives the value as text, or an empty string if there is none.
pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Gives a count with its noun, as in `1 daemon` or `2 daemons`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_controls_the_terminal_or_breaks_a_table() {
        assert_eq!(escape("a\u{1b}[2J\nb\u{202E}é"), r"a\u{1b}[2J\nb\u{202e}é");
        assert_eq!(sanitize_log_line("\u{1b}[31mred\u{1b}[0m\tbell\u{7}\r\n"), "red\tbell\\u{7}");
        assert_eq!(escape_json("[\n\"\u{9b}\u{7f}é\u{202E}\"]"), "[\n\"\\u009b\\u007fé\\u202e\"]");
        assert_eq!(align([["a\tb", "c"], ["d", "e"]].map(|row| row.map(String::from))), [r"a\tb  c", "d     e"]);
    }
}
