//! The names that users give to things. They end up in the URLs of Docker's API, so they can hold only plain
//! characters.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

/// The name of a stack, daemon, service, task family, container or volume.
///
/// A service or a job whose name another stack had first is known on the host by the *qualified* name `STACK/NAME`.
/// Only the agent gives such names, so `FromStr` refuses them, and the rules refuse them in a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

    /// Parses the name of a Docker volume, which can also have dots after its first character.
    pub fn of_volume(text: &str) -> Result<Name, InvalidName> {
        let is_valid = !text.starts_with('.') && text.replace('.', "-").parse::<Name>().is_ok();
        if is_valid { Ok(Name(text.into())) } else { Err(InvalidName(text.to_owned())) }
    }

    /// Deserializes a name that follows [`Name::of_volume`].
    pub(super) fn deserialize_volume<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
        let text = String::deserialize(deserializer)?;
        Name::of_volume(&text).or_else(|_| Name::try_from(text)).map_err(serde::de::Error::custom)
    }

    /// The name `STACK/NAME`.
    pub fn in_stack(&self, stack: &Name) -> Name {
        Name(format!("{stack}/{}", self.local()).into())
    }

    /// Parses a reference to a workload, which is `NAME` or `STACK/NAME`.
    pub fn parse_qualified(text: &str) -> Result<Name, InvalidName> {
        match text.split_once('/') {
            Some((stack, name)) => Ok(name.parse::<Name>()?.in_stack(&stack.parse()?)),
            None => text.parse(),
        }
    }

    /// The stack in a qualified name.
    pub fn qualifier(&self) -> Option<&str> {
        Some(self.0.split_once('/')?.0)
    }

    pub fn is_qualified(&self) -> bool {
        self.qualifier().is_some()
    }

    /// The name without its stack, as the stack file has it.
    pub fn local(&self) -> Name {
        self.0.split_once('/').map_or_else(|| self.clone(), |(_, name)| Name(name.into()))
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
        Name::parse_qualified(&text)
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
