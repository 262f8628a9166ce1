//! Recognises what a template tool was meant to fill in.

use super::document::{Node, Value};

/// The first `{{x}}`, `${X}`, `$X` or `<X>` in the text.
pub fn placeholder_in(text: &str) -> Option<&str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.match_indices(['{', '$', '<']).take(100).find_map(|(start, _)| {
        let rest = &text[start..];
        let closed_by = |close: &str| rest.find(close).map(|end| end + close.len());
        let length = match rest.as_bytes() {
            // `{{.Name}}` is for Docker to fill in.
            [b'{', b'{', ..] if !rest[2..].trim_start().starts_with('.') => closed_by("}}"),
            [b'$', b'{', b'{', ..] => closed_by("}}"),
            [b'$', b'{', ..] => closed_by("}"),
            [b'$', b'A'..=b'Z', ..] => Some(1 + rest[1..].find(|c| !is_word(c)).unwrap_or(rest.len() - 1)),
            [b'<', b'A'..=b'Z' | b'a'..=b'z', ..] => {
                closed_by(">").filter(|end| rest[1..end - 1].chars().all(|c| is_word(c) || " -".contains(c)))
            }
            _ => None,
        };
        length.map(|length| &rest[..length])
    })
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
