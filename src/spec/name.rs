//! The names that users give to things. They end up in the URLs of Docker's API, so they can hold only plain
//! characters.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The name of a stack, daemon, service, task family, container or volume.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid name; use 1 to 255 letters, digits, hyphens and underscores")]
pub struct InvalidName(String);

impl Name {
    fn is_valid_char(c: char) -> bool {
        c.is_ascii_alphanumeric() || c == '-' || c == '_'
    }

    /// Makes a valid name from any text, such as a folder's name, by replacing the other characters with hyphens.
    pub fn nearest(text: &str) -> Option<Name> {
        let plain: String = text.chars().map(|c| if Name::is_valid_char(c) { c } else { '-' }).collect();
        plain.trim_matches('-').parse().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Name, InvalidName> {
        let valid = (1..=255).contains(&text.len()) && text.chars().all(Name::is_valid_char);
        if valid { Ok(Name(text.into())) } else { Err(InvalidName(text.to_owned())) }
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Name, InvalidName> {
        text.parse()
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_with_a_letter_has_a_nearest_valid_name() {
        assert_eq!(Name::nearest(".my shop.v2").unwrap().as_str(), "my-shop-v2");
        assert_eq!(Name::nearest("…"), None);
    }
}
