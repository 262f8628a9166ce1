//! Parses JSON into a tree, also when it was pasted from a terminal or a web page.

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseErrorKind;

use super::errors::{syntax_error, too_large};
use super::text::LineIndex;
use super::tree::{Document, Node, Value};
use crate::spec::Problem;

/// How many lines may come before or after pasted JSON. A prompt, a command of several lines and a warning take fewer.
const LINES_AROUND_MAX: usize = 12;

pub fn parse(text: &str) -> Result<Node, Problem> {
    // Comments and trailing commas are accepted, because they are unambiguous. A missing comma may be a real mistake.
    let options = jsonc_parser::ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    };
    let parsed =
        jsonc_parser::parse_to_ast(text, &Default::default(), &options).map_err(|error| match error.kind() {
            ParseErrorKind::NestingDepthExceeded => too_large(Some(error.line_display())),
            ParseErrorKind::ExpectedComma => {
                // The parser points just past the last good value. Report the line of the next one, as editors do.
                let next = text.len() - text.get(error.range().start..).unwrap_or_default().trim_start().len();
                let fix = format!("a comma is missing; add one after the value on line {}", error.line_display());
                syntax_error("JSON", text, Some(LineIndex::new(text).line_at(next)), fix)
            }
            kind => syntax_error("JSON", text, Some(error.line_display()), kind.to_string().to_lowercase()),
        })?;
    Ok(parsed.value.map(|value| to_node(value, &LineIndex::new(text))).unwrap_or_default())
}

/// Parses JSON that was copied from a terminal together with a prompt or other lines around it. Returns `None` if the
/// text does not look like that.
pub fn parse_pasted(text: &str) -> Option<Result<Document, Problem>> {
    let opens_json = |line: &str| line.starts_with('{') || line.trim_end() == "[" || line.starts_with("[{");
    let has_json_key = |line: &str| line.contains("\":");
    let looks_like_json = |line: &str| line.starts_with([' ', '\t', '{', '}', ']', '"']) || has_json_key(line);

    let lines: Vec<_> = text.lines().collect();
    let first = lines.iter().take(LINES_AROUND_MAX).position(|line| opens_json(line))?;
    if lines[..first].iter().any(|line| has_json_key(line)) {
        return None;
    }
    let from_the_end = lines[first + 1..].iter().rev().take(LINES_AROUND_MAX);
    let json = first..lines.len() - from_the_end.take_while(|line| !looks_like_json(line)).count();
    let first_left_out = (0..lines.len()).find(|index| !json.contains(index) && !lines[*index].trim().is_empty())?;

    let warning = Problem {
        line: Some(first_left_out + 1),
        ..Problem::new("", "the text around the JSON, such as a prompt line, is left out")
    };
    // Empty lines stand in for the ones before the JSON, so that line numbers stay right.
    let root = parse(&("\n".repeat(first) + &lines[json].join("\n")));
    Some(root.map(|root| Document { warning: Some(warning), ..root.into() }))
}

fn to_node(value: ast::Value<'_>, lines: &LineIndex) -> Node {
    let line = Some(lines.line_at(value.range().start));
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
        ast::Value::NumberLit(number) => Value::Text(number.value.to_owned()),
        ast::Value::BooleanLit(flag) => Value::Text(flag.value.to_string()),
        ast::Value::Array(list) => Value::List(list.elements.into_iter().map(|item| to_node(item, lines)).collect()),
        ast::Value::Object(map) => Value::Map(
            map.properties.into_iter().map(|entry| (entry.name.into_string(), to_node(entry.value, lines))).collect(),
        ),
    };
    Node::new(line, value)
}
