//! The rules for names that their type does not enforce.

use crate::spec::{Name, Problem, Problems};

/// Objects to each name of the form `STACK/NAME`, which only the agent may give.
pub fn check_plain<'a>(field: &str, names: impl IntoIterator<Item = &'a Name>) -> Vec<Problem> {
    let invalid = names.into_iter().filter_map(|name| name.as_str().parse::<Name>().err());
    invalid.take(Problems::MAX).map(|invalid| Problem::new(field, invalid.to_string())).collect()
}

/// Whether the text can be an alias. The limit leaves room for `.STACK.internal` within that of DNS.
pub fn is_host_name(text: &str) -> bool {
    text.len() <= 180 && text.split('.').all(|label| label.len() <= 63 && label.parse::<Name>().is_ok())
}
