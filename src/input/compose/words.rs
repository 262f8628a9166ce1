//! Splits a `command` that is written as one text into its words.
//!
//! Compose's rules are not a shell's, and so not those of any crate: `#` begins no comment, a backslash escapes any
//! character, and the first operator ends the command.

/// Returns the words, and whether an operator such as `&&` has cut the text short.
pub fn split(text: &str) -> Result<(Vec<String>, bool), &'static str> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut closing = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, closing) {
            ('\\', _) if closing != Some('\'') => {
                let escaped = match chars.next().ok_or("it ends in a backslash; remove that")? {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                };
                word.get_or_insert_default().push(escaped);
            }
            ('\'' | '"', Some(quote)) if c == quote => closing = None,
            (_, Some(end)) => {
                word.get_or_insert_default().push(c);
                closing = closing.filter(|_| c != end);
            }
            (' ' | '\t' | '\r' | '\n', None) => words.extend(word.take()),
            (';' | '&' | '|' | '<' | '>', None) => {
                let is_descriptor = |word: &String| c == '>' && word.starts_with(|c: char| c.is_ascii_digit());
                words.extend(word.filter(|word| !is_descriptor(word)));
                return Ok((words, true));
            }
            ('\'' | '"', None) => {
                word.get_or_insert_default();
                closing = Some(c);
            }
            (_, None) => {
                word.get_or_insert_default().push(c);
                closing = [('`', '`'), ('(', ')')].into_iter().find(|(open, _)| *open == c).map(|(_, close)| close);
            }
        }
    }
    if closing.is_some() {
        return Err("a quote or a bracket is never closed; close it, or write the command as a list");
    }
    words.extend(word);
    Ok((words, false))
}
