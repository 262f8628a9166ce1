//! What a container prints: usually text, but possibly any bytes.

use std::ops::Deref;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::clock::Timestamp;

/// A piece of a container's output, usually one line with its newline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub stream: Stream,
    pub text: Text,
    /// When the container wrote it, if that is known.
    pub at: Option<Timestamp>,
}

/// One of a process's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Output that dereferences to a string, with U+FFFD in place of invalid UTF-8, and that also keeps the exact bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Text {
    text: String,
    /// The exact bytes, which are kept only if they are not valid UTF-8.
    #[serde(default, rename = "base64", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    bytes: Option<Base64>,
}

impl Text {
    /// The bytes as the container wrote them.
    pub fn exact(&self) -> &[u8] {
        self.bytes.as_ref().map_or(self.text.as_bytes(), |bytes| &bytes.0)
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Text {
        match String::from_utf8(bytes) {
            Ok(text) => Text { text, bytes: None },
            Err(error) => Text {
                text: String::from_utf8_lossy(error.as_bytes()).into_owned(),
                bytes: Some(Base64(error.into_bytes())),
            },
        }
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Text {
        Text { text: text.to_owned(), bytes: None }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Base64(Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Base64, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Base64).map_err(serde::de::Error::custom)
    }
}
