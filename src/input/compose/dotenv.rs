//! Parses `.env` and the files of `env_file`. No error quotes such a file, because it often holds secrets.
//!
//! The crates for this format each have a dialect of their own, in which some passwords would read otherwise than they
//! do to Compose.

use super::interpolate::{Lookup, Variables, expand};
use crate::spec::Problem;

/// The limit on the values of one file, once their variables are filled in.
const BYTES_MAX: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Dotenv,
    /// A value is all that follows the first `=`.
    Raw,
}

/// Adds the file's variables to `found`. In a value, those of `outer` outrank them. Returns the names that a value uses
/// and that are not set, each with its line.
pub fn parse(
    text: &str,
    format: Format,
    outer: Lookup<'_>,
    found: &mut Variables,
) -> Result<Vec<(usize, String)>, Problem> {
    let (mut rest, mut line, mut bytes, mut unset) = (text, 1, 0, Vec::new());
    while !rest.is_empty() {
        let at_line = |message: String| Problem { line: Some(line), ..Problem::new("", message) };
        let (statement, after) = match format {
            Format::Dotenv => statement(rest).map_err(|message| at_line(message.to_owned()))?,
            Format::Raw => raw_statement(rest),
        };
        match statement {
            Statement::Nothing => {}
            Statement::Inherited(name) => found.extend(outer(name).map(|value| (name.to_owned(), value))),
            Statement::Literal(name, value) => drop(found.insert(name.to_owned(), value)),
            Statement::Template(name, template) => {
                let lookup = |name: &str| outer(name).or_else(|| found.get(name).cloned());
                let value = expand(&template, &lookup).map_err(|message| at_line(format!("{name}: {message}")))?;
                unset.extend(value.unset.into_iter().map(|name| (line, name)));
                bytes += value.text.len();
                found.insert(name.to_owned(), value.text);
            }
        }
        if bytes > BYTES_MAX {
            return Err(at_line(format!("its values are over the limit of {} MiB; shorten them", BYTES_MAX >> 20)));
        }
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(unset)
}

enum Statement<'a> {
    Nothing,
    /// A name alone takes its value from outside.
    Inherited(&'a str),
    Literal(&'a str, String),
    Template(&'a str, String),
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn raw_statement(text: &str) -> (Statement<'_>, &str) {
    let (line, rest) = split_line(text);
    let statement = match line.trim_start().split_once('=') {
        _ if line.trim().is_empty() || line.trim_start().starts_with('#') => Statement::Nothing,
        Some((name, value)) => Statement::Literal(name, value.to_owned()),
        None => Statement::Inherited(line.trim()),
    };
    (statement, rest)
}

/// Reads the statement that the text begins with, and returns what follows it.
fn statement(text: &str) -> Result<(Statement<'_>, &str), &'static str> {
    let is_blank = |c: char| (c.is_whitespace() && c != '\n') || c == '\u{FEFF}';
    let text = text.trim_start_matches(is_blank);
    if text.is_empty() || text.starts_with(['#', '\n']) {
        return Ok((Statement::Nothing, split_line(text).1));
    }
    let text = text.strip_prefix("export").filter(|rest| rest.starts_with(is_blank)).unwrap_or(text);
    let (name, rest) = text.split_at(text.find(['=', ':', '\n']).unwrap_or(text.len()));
    let name = name.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c)) {
        return Err("this line is not NAME=VALUE; correct it, or begin it with #");
    }
    let Some(value) = rest.strip_prefix(['=', ':']) else { return Ok((Statement::Inherited(name), rest)) };
    let value = value.trim_start_matches(is_blank);
    let unclosed = "the quote that begins this value is never closed; close it";
    if let Some(quoted) = value.strip_prefix('\'') {
        let (value, rest) = until_quote(quoted, '\'').ok_or(unclosed)?;
        Ok((Statement::Literal(name, value), rest))
    } else if let Some(quoted) = value.strip_prefix('"') {
        let (value, rest) = until_quote(quoted, '"').ok_or(unclosed)?;
        Ok((Statement::Template(name, value), rest))
    } else {
        let (value, rest) = split_line(value);
        let value = value.split_once(" #").map_or(value, |(value, _)| value);
        Ok((Statement::Template(name, value.trim_end().to_owned()), rest))
    }
}

/// In single quotes, only the quote itself can be escaped.
fn until_quote(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' => match (chars.next()?, quote) {
                (c, _) if c == quote => value.push(c),
                ('$', '"') => value.push_str("$$"),
                (c, '"') if let Some(index) = "abfnrtv\\".find(c) => {
                    value.push(b"\x07\x08\x0C\n\r\t\x0B\\"[index].into());
                }
                (c, _) => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}
