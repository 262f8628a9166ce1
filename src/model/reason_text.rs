//! A message for people that may end by quoting what a container printed.
//!
//! The quote often explains a failure, so the status shows it. It can also hold the container's secrets, so the agent's
//! log and `store export` leave it out.

use std::fmt;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whose output a message quotes.
#[derive(Clone, Copy, strum::VariantArray)]
pub enum Quote {
    HealthCheck,
    DriverLog,
}

impl Quote {
    /// The words before the quote. They are stored, and are how the quote is found in a stored message.
    fn introduction(self) -> &'static str {
        match self {
            Quote::HealthCheck => ": its check says ",
            Quote::DriverLog => "; the driver last printed ",
        }
    }
}

/// The message reads as its whole text. In JSON it is one string.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Stored", into = "Stored")]
#[schemars(with = "String")]
pub struct ReasonText {
    text: String,
    /// Where Longshore's own words end. The rest of the text is the quote.
    own_length: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Stored(String);

impl ReasonText {
    /// Reads a message that was stored or sent as plain text.
    pub fn parse(text: String) -> ReasonText {
        let starts =
            <Quote as strum::VariantArray>::VARIANTS.iter().filter_map(|quote| text.find(quote.introduction()));
        ReasonText { own_length: starts.min().unwrap_or(text.len()), text }
    }

    /// Ends the message with a container's output.
    pub fn quoting(mut self, quote: Quote, output: &str) -> ReasonText {
        self.text += &format!("{}\"{output}\"", quote.introduction());
        self
    }

    /// Puts more of Longshore's own words before the message. Use this rather than `format!`, which would lose track of
    /// the quote.
    pub fn prefixed(&self, words: impl fmt::Display) -> ReasonText {
        let words = words.to_string();
        ReasonText { own_length: words.len() + self.own_length, text: words + &self.text }
    }

    pub fn without_quote(&self) -> &str {
        &self.text[..self.own_length]
    }
}

/// Makes a message that is all Longshore's own words. A quote that has passed through `format!` by mistake fails the
/// tests, and in a release build it is still kept out of the log.
impl From<String> for ReasonText {
    fn from(text: String) -> ReasonText {
        let message = ReasonText::parse(text);
        debug_assert_eq!(message.own_length, message.len(), "a quote has passed through `format!`");
        message
    }
}

impl From<&str> for ReasonText {
    fn from(text: &str) -> ReasonText {
        text.to_owned().into()
    }
}

impl From<Stored> for ReasonText {
    fn from(Stored(text): Stored) -> ReasonText {
        ReasonText::parse(text)
    }
}

impl From<ReasonText> for Stored {
    fn from(message: ReasonText) -> Stored {
        Stored(message.text)
    }
}

impl Deref for ReasonText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for ReasonText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quote_stays_apart_through_a_prefix_and_through_the_store() {
        for quote in [Quote::HealthCheck, Quote::DriverLog] {
            let message = ReasonText::from("db is unhealthy").quoting(quote, "password hunter2").prefixed("container ");
            assert!(message.ends_with("\"password hunter2\""), "{message}");
            assert_eq!(message.without_quote(), "container db is unhealthy");
            assert_eq!(serde_json::from_value::<ReasonText>(serde_json::json!(message)).unwrap(), message);
        }
    }
}
