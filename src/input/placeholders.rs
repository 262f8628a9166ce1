//! Recognises what a template tool was meant to fill in.

use std::ops::Range;

use super::document::{Node, Value};

/// No placeholder is longer, so a text full of openings costs no more than any other.
const LENGTH_MAX: usize = 200;
const MARKERS: [&str; 4] = ["REPLACE_ME", "REPLACEME", "CHANGE_ME", "CHANGEME"];

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Such as `REGION` or `APP_NAME`.
fn is_in_capitals(word: &str) -> bool {
    word.len() > 2
        && word.starts_with(|c: char| c.is_ascii_uppercase())
        && word.chars().all(|c| (is_word(c) || c == '-') && !c.is_ascii_lowercase())
}

/// Where the placeholder that begins at `start` ends.
fn end_of(text: &str, start: usize) -> Option<usize> {
    let rest = &text[start..text.floor_char_boundary(start + LENGTH_MAX)];
    let closed_by = |close: &str| rest[1..].find(close).map(|end| 1 + end + close.len());
    let word = || 1 + rest[1..].find(|c| !is_word(c)).unwrap_or(rest.len() - 1);
    let length = match rest.as_bytes() {
        // `{{.Name}}` is for Docker to fill in.
        [b'{', b'{', ..] if !rest[2..].trim_start().starts_with('.') => closed_by("}}"),
        [b'$', b'{', b'{', ..] => closed_by("}}"),
        [b'$', b'{', ..] => closed_by("}"),
        [b'$', b'A'..=b'Z', ..] => Some(word()),
        [b'<', b'A'..=b'Z' | b'a'..=b'z', ..] => {
            closed_by(">").filter(|end| rest[1..end - 1].chars().all(|c| is_word(c) || " -".contains(c)))
        }
        [b'%', ..] => closed_by("%").filter(|end| is_in_capitals(&rest[1..end - 1])),
        _ if MARKERS.iter().any(|marker| rest.starts_with(marker)) && !text[..start].ends_with(is_word) => Some(word()),
        _ => None,
    };
    length.map(|length| start + length)
}

/// The first `{{x}}`, `${X}`, `$X`, `<X>`, `%NAME%` or `REPLACE_ME` in the text.
pub fn placeholder_in(text: &str) -> Option<&str> {
    text.match_indices(['{', '$', '<', '%', 'R', 'C'])
        .take(1_000)
        .find_map(|(start, _)| Some(&text[start..end_of(text, start)?]))
}

/// Capitals in an ARN's partition, region or account, where AWS has none.
pub fn capitals_in_arn(text: &str) -> Option<&str> {
    text.strip_prefix("arn:")?.split(':').take(4).find(|part| is_in_capitals(part))
}

/// Capitals in an image's registry or repository. A tag may well have them.
pub fn capitals_in_image(text: &str) -> Option<&str> {
    let (folders, last) = text.rsplit_once('/').unwrap_or(("", text));
    folders.split(['/', '.', ':']).chain(last.split([':', '@']).take(1)).find(|part| is_in_capitals(part))
}

/// The placeholders outside quotes and comments that the format has no room for. In YAML those are the ones that begin
/// a value with a brace, or have one inside `[ ]` or `{ }`.
pub fn unquoted(text: &str, is_json: bool) -> Vec<Range<usize>> {
    let (mut found, mut at, mut depth) = (Vec::new(), 0, 0_usize);
    while let Some(first) = text[at..].chars().next() {
        let (rest, follows_a_word) =
            (&text[at..], text[..at].ends_with(|c: char| !c.is_whitespace() && !"[{,:".contains(c)));
        let is_comment = if is_json { rest.starts_with("//") } else { first == '#' && !follows_a_word };
        at = if is_comment {
            at + rest.find('\n').unwrap_or(rest.len())
        } else if ['"', '\''].contains(&first) && !follows_a_word {
            at + quoted_length(rest, first)
        } else if let Some(end) = end_of(text, at) {
            let begins_a_value = || text[..at].trim_end_matches(' ').ends_with([':', '-']);
            if is_json || (depth > 0 && text[at..end].contains('{')) || (first == '{' && begins_a_value()) {
                found.push(at..end);
            }
            end
        } else {
            depth = match first {
                '[' | '{' => depth + 1,
                ']' | '}' => depth.saturating_sub(1),
                _ => depth,
            };
            at + first.len_utf8()
        };
    }
    found
}

/// Up to the closing quote, or else to the end of the line.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let closes = |(_, c): &(usize, char)| {
        let is_end = *c == '\n' || (*c == quote && !is_escaped);
        is_escaped = *c == '\\' && !is_escaped;
        is_end
    };
    text.char_indices().skip(1).find(closes).map_or(text.len(), |(end, _)| end + 1)
}

pub fn complaint(placeholder: &str) -> String {
    format!("{placeholder} is a placeholder that has not been filled in; write its value, as nothing is expanded here")
}

/// CloudFormation's `Ref X` or `Fn::Name`, if that is what the node is.
pub fn function(node: &Node) -> Option<String> {
    let Value::Map(entries) = &node.value else { return None };
    match entries.as_slice() {
        [(name, Node { value: Value::Text(target), .. })] if name == "Ref" => Some(format!("Ref {target}")),
        [(name, _)] if name == "Ref" || name.starts_with("Fn::") => Some(name.clone()),
        _ => None,
    }
}
