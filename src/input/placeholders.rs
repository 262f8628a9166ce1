//! Recognises placeholders that a template tool or a person was meant to fill in, such as `${IMAGE}`.

use std::ops::Range;

/// How far the end of a placeholder is searched for. With this limit, a text that is full of unclosed `${` takes no
/// longer to scan than any other.
const LENGTH_MAX: usize = 200;
const MARKERS: [&str; 4] = ["REPLACE_ME", "REPLACEME", "CHANGE_ME", "CHANGEME"];

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether `word` is written like `REGION` or `APP_NAME`.
fn is_in_capitals(word: &str) -> bool {
    word.len() > 2
        && word.starts_with(|c: char| c.is_ascii_uppercase())
        && word.chars().all(|c| (is_word_char(c) || c == '-') && !c.is_ascii_lowercase())
}

/// Returns the end of the placeholder that begins at `start`, if one does.
fn placeholder_end(text: &str, start: usize) -> Option<usize> {
    let rest = &text[start..text.floor_char_boundary(start + LENGTH_MAX)];
    let length_through = |close: &str| rest[1..].find(close).map(|end| 1 + end + close.len());
    let word_length = || 1 + rest[1..].find(|c| !is_word_char(c)).unwrap_or(rest.len() - 1);
    let length = match rest.as_bytes() {
        // `{{.Name}}` is not a placeholder, because Docker fills it in.
        [b'{', b'{', ..] if !rest[2..].trim_start().starts_with('.') => length_through("}}"),
        [b'$', b'{', b'{', ..] => length_through("}}"),
        [b'$', b'{', ..] => length_through("}"),
        [b'$', b'A'..=b'Z', ..] => Some(word_length()),
        [b'<', b'A'..=b'Z' | b'a'..=b'z', ..] => {
            length_through(">").filter(|end| rest[1..end - 1].chars().all(|c| is_word_char(c) || " -".contains(c)))
        }
        [b'%', ..] => length_through("%").filter(|end| is_in_capitals(&rest[1..end - 1])),
        _ if MARKERS.iter().any(|marker| rest.starts_with(marker)) && !text[..start].ends_with(is_word_char) => {
            Some(word_length())
        }
        _ => None,
    };
    length.map(|length| start + length)
}

/// Returns the first `{{x}}`, `${X}`, `$X`, `<X>`, `%NAME%` or `REPLACE_ME` in the text.
pub fn first_in(text: &str) -> Option<&str> {
    text.match_indices(['{', '$', '<', '%', 'R', 'C'])
        .take(1_000)
        .find_map(|(start, _)| Some(&text[start..placeholder_end(text, start)?]))
}

/// Returns a word in capitals from an ARN's partition, service, region or account, where AWS never has one.
pub fn capitals_in_arn(text: &str) -> Option<&str> {
    text.strip_prefix("arn:")?.split(':').take(4).find(|part| is_in_capitals(part))
}

/// Returns a word in capitals from an image's registry or repository. The tag is not searched, because a real one may
/// be in capitals.
pub fn capitals_in_image(text: &str) -> Option<&str> {
    let (folders, last) = text.rsplit_once('/').unwrap_or(("", text));
    folders.split(['/', '.', ':']).chain(last.split([':', '@']).take(1)).find(|part| is_in_capitals(part))
}

/// Finds the placeholders outside quotes and comments that are syntax errors. In JSON, all of them are. In YAML, they
/// are the ones that begin a value with a brace, or that have a brace inside `[ ]` or `{ }`.
pub fn find_unquoted(text: &str, is_json: bool) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut at = 0;
    let mut bracket_depth = 0_usize;
    while let Some(next) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        let follows_a_word = before.ends_with(|c: char| !c.is_whitespace() && !"[{,:".contains(c));
        let begins_a_comment = if is_json { rest.starts_with("//") } else { next == '#' && !follows_a_word };
        if begins_a_comment {
            at += rest.find('\n').unwrap_or(rest.len());
        } else if matches!(next, '"' | '\'') && !follows_a_word {
            at += quoted_length(rest, next);
        } else if let Some(end) = placeholder_end(text, at) {
            let has_brace_in_brackets = bracket_depth > 0 && text[at..end].contains('{');
            let begins_value_with_brace = next == '{' && before.trim_end_matches(' ').ends_with([':', '-']);
            if is_json || has_brace_in_brackets || begins_value_with_brace {
                found.push(at..end);
            }
            at = end;
        } else {
            match next {
                '[' | '{' => bracket_depth += 1,
                ']' | '}' => bracket_depth = bracket_depth.saturating_sub(1),
                _ => {}
            }
            at += next.len_utf8();
        }
    }
    found
}

/// Returns the length of the quoted string that `text` begins with. An unclosed string ends with its line.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (offset, c) in text.char_indices().skip(1) {
        if c == '\n' || (c == quote && !is_escaped) {
            return offset + 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    text.len()
}

/// Returns the message for a placeholder that makes a value or a file invalid.
pub fn error_message(placeholder: &str) -> String {
    format!("{placeholder} is a placeholder that has not been filled in; write its value, as nothing is expanded here")
}
