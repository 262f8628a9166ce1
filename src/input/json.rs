//! JSON as a tree, also as it is pasted from a terminal or a page.

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseErrorKind;

use super::document::{Document, Lines, Node, Value, syntax, too_big};
use crate::spec::Problem;

/// A prompt, a command over several lines and a warning are fewer.
const LINES_AROUND_MAX: usize = 12;

pub fn parse(text: &str) -> Result<Node, Problem> {
    // Comments and trailing commas mean one thing only. A missing comma may well be a mistake.
    let options = jsonc_parser::ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    };
    let parsed =
        jsonc_parser::parse_to_ast(text, &Default::default(), &options).map_err(|error| match error.kind() {
            ParseErrorKind::NestingDepthExceeded => too_big(Some(error.line_display())),
            ParseErrorKind::ExpectedComma => {
                // The parser points behind the last good value. Editors and other parsers point at what follows.
                let next = text.len() - text.get(error.range().start..).unwrap_or_default().trim_start().len();
                let fix = format!("a comma is missing; add one after the value on line {}", error.line_display());
                syntax("JSON", text, Some(Lines::of(text).at(next)), fix)
            }
            kind => syntax("JSON", text, Some(error.line_display()), kind.to_string().to_lowercase()),
        })?;
    Ok(parsed.value.map(|value| node(value, &Lines::of(text))).unwrap_or_default())
}

/// The JSON between a prompt line and whatever came after it. `None` if the text does not look like that.
pub fn parse_pasted(text: &str) -> Option<Result<Document, Problem>> {
    let lines: Vec<_> = text.lines().collect();
    let opens = |line: &&str| line.starts_with('{') || line.trim_end() == "[" || line.starts_with("[{");
    let first = lines.iter().take(LINES_AROUND_MAX).position(opens)?;
    let is_foreign = |line: &&&str| !line.starts_with([' ', '\t', '{', '}', ']', '"']) && !line.contains("\":");
    let after = lines[first + 1..].iter().rev().take(LINES_AROUND_MAX).take_while(is_foreign).count();
    let (end, is_part_of_it) = (lines.len() - after, |line: &&str| line.contains("\":"));
    let left_out = lines.iter().enumerate().find(|(n, line)| !(first..end).contains(n) && !line.trim().is_empty());
    let (line, _) = left_out.filter(|_| !lines[..first].iter().any(is_part_of_it))?;

    let left_out = Problem {
        line: Some(line + 1),
        ..Problem::new("", "the text around the JSON, such as a prompt line, is left out")
    };
    let root = parse(&("\n".repeat(first) + &lines[first..end].join("\n")));
    Some(root.map(|root| Document { warning: Some(left_out), ..root.into() }))
}

fn node(value: ast::Value<'_>, lines: &Lines) -> Node {
    let line = Some(lines.at(value.range().start));
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
        ast::Value::NumberLit(number) => Value::Text(number.value.to_owned()),
        ast::Value::BooleanLit(flag) => Value::Text(flag.value.to_string()),
        ast::Value::Array(list) => Value::List(list.elements.into_iter().map(|item| node(item, lines)).collect()),
        ast::Value::Object(map) => Value::Map(
            map.properties.into_iter().map(|entry| (entry.name.into_string(), node(entry.value, lines))).collect(),
        ),
    };
    Node { line, value }
}
