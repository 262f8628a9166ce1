//! Fills in `$NAME`, `${NAME}` and the forms with `-`, `?` and `+`. No error quotes a variable's value.

use std::collections::BTreeMap;

use crate::input::document::DEPTH_MAX;

/// The limit on one text. The kernel gives a program no longer argument or variable than an eighth of this.
const LENGTH_MAX: usize = 1 << 20;
const INVALID: &str = "a `${` here is not a variable; write ${NAME} or ${NAME:-DEFAULT}, or $$ for a dollar sign";

pub type Variables = BTreeMap<String, String>;
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, Default)]
pub struct Expanded {
    pub text: String,
    /// The text has the value of a variable in it.
    pub has_values: bool,
    /// The variables that are not set and have no default.
    pub unset: Vec<String>,
}

pub fn expand(template: &str, lookup: Lookup<'_>) -> Result<Expanded, String> {
    let mut expanded = Expanded::default();
    expanded.append(template, lookup, DEPTH_MAX)?;
    Ok(expanded)
}

impl Expanded {
    fn append(&mut self, mut rest: &str, lookup: Lookup<'_>, depth_left: usize) -> Result<(), String> {
        while let Some((before, after)) = rest.split_once('$') {
            self.text.push_str(before);
            rest = if let Some(braced) = after.strip_prefix('{') {
                let (inside, rest) = split_at_closing_brace(braced).ok_or(INVALID)?;
                let too_deep = format!("its defaults nest deeper than {DEPTH_MAX} levels; write it more simply");
                self.append_braced(inside, lookup, depth_left.checked_sub(1).ok_or(too_deep)?)?;
                rest
            } else if let Some((name, rest)) = split_name(after) {
                self.append_variable(name, lookup(name));
                rest
            } else {
                self.text.push('$');
                after.strip_prefix('$').unwrap_or(after)
            };
            if self.text.len() > LENGTH_MAX {
                return Err(format!(
                    "with its variables, it is over the limit of {} MiB; shorten it",
                    LENGTH_MAX >> 20
                ));
            }
        }
        self.text.push_str(rest);
        Ok(())
    }

    fn append_braced(&mut self, inside: &str, lookup: Lookup<'_>, depth_left: usize) -> Result<(), String> {
        let (name, form) = split_name(inside).ok_or(INVALID)?;
        // With a colon, a variable that is empty counts as not set.
        let value = lookup(name).filter(|value| !value.is_empty() || !form.starts_with(':'));
        match (form.strip_prefix(':').unwrap_or(form).split_at_checked(1), &value) {
            _ if form.is_empty() => self.append_variable(name, value),
            (Some(("-" | "?", _)), Some(_)) => self.append_variable(name, value),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => self.append(other, lookup, depth_left)?,
            (Some(("+", _)), None) => {}
            (Some(("?", reason)), None) => {
                let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
                return Err(format!("the variable {name} is required{reason}; set it in .env or in the environment"));
            }
            _ => return Err(INVALID.to_owned()),
        }
        Ok(())
    }

    fn append_variable(&mut self, name: &str, value: Option<String>) {
        match value {
            Some(value) => {
                self.has_values |= !value.is_empty();
                self.text.push_str(&value);
            }
            None => self.unset.push(name.to_owned()),
        }
    }
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    (end > 0 && !text.starts_with(|c: char| c.is_ascii_digit())).then(|| text.split_at(end))
}

/// Braces in a default come in pairs. If they do not, the last one closes the variable.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let paired = text.match_indices(['{', '}']).find(|(_, brace)| {
        depth += if *brace == "{" { 1 } else { -1 };
        depth == 0
    });
    let end = paired.map(|(at, _)| at).or_else(|| text.rfind('}'))?;
    Some((&text[..end], &text[end + 1..]))
}
