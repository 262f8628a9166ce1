//! The problems that all the parsers report in the same words: bad syntax, and a document that is too large.

use std::fmt;

use crate::input::placeholders;
use crate::spec::Problem;

/// How deeply the values of a document may nest.
pub const DEPTH_MAX: usize = 64;
/// How many values a document may have.
pub const VALUES_MAX: usize = 100_000;

pub fn too_large(line: Option<usize>) -> Problem {
    let message = format!(
        "it is over the limits of {VALUES_MAX} values, counting each use of an alias, and {DEPTH_MAX} levels of nesting; split it"
    );
    Problem { line, ..Problem::new("", message) }
}

/// Reports a parser's `message`. That says only what the parser expected, so a fix is added if the text shows the
/// cause.
pub fn syntax_error(format: &str, text: &str, line: Option<usize>, message: impl fmt::Display) -> Problem {
    let fix = likely_fix(text, line).map(|fix| format!("; {fix}")).unwrap_or_default();
    Problem { line, ..Problem::new("", format!("this is not valid {format}: {message}{fix}")) }
}

/// Looks for what templates, word processors and web pages leave in a file, and for a schedule without quotes.
fn likely_fix(text: &str, line: Option<usize>) -> Option<String> {
    let failed_line = line.and_then(|line| text.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
    let outside_quotes: String = failed_line.split('"').step_by(2).collect();
    if let Some(placeholder) = placeholders::first_in(&outside_quotes) {
        Some(placeholders::error_message(placeholder))
    } else if outside_quotes.contains(['“', '”', '‘', '’']) {
        Some("replace the curly quotes with straight ones".to_owned())
    } else if failed_line.split_once("schedule:").is_some_and(|(_, value)| value.trim_start().starts_with(['@', '*'])) {
        Some("put the schedule in quotes".to_owned())
    } else if text.starts_with("```") {
        Some("remove the lines with ``` around it".to_owned())
    } else if text.lines().take(line.unwrap_or_default()).any(|line| line.contains('\u{A0}')) {
        Some("replace the no-break spaces, as pasting from a page leaves them, with plain ones".to_owned())
    } else {
        None
    }
}
