//! A text that is kept as the user wrote it, whether or not it can be parsed.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// No expression and no name of a zone needs more characters.
const LENGTH_MAX: usize = 256;

/// A text, with its meaning or with what is wrong with it. Only the text is stored and compared.
///
/// Reading one from JSON never fails, because a zone that was known when it was stored can be gone from the host later,
/// and that must not keep the store from opening.
#[derive(Clone, Debug)]
pub struct Parsed<T> {
    text: String,
    value: Result<T, String>,
}

impl<T> Parsed<T> {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn value(&self) -> Result<&T, &str> {
        self.value.as_ref().map_err(String::as_str)
    }
}

impl<T: FromStr<Err = String>> From<String> for Parsed<T> {
    fn from(text: String) -> Parsed<T> {
        let value =
            if text.len() > LENGTH_MAX { Err(format!("keep this to {LENGTH_MAX} characters")) } else { text.parse() };
        Parsed { text, value }
    }
}

impl<T> PartialEq for Parsed<T> {
    fn eq(&self, other: &Parsed<T>) -> bool {
        self.text == other.text
    }
}

impl<T> Eq for Parsed<T> {}

impl<T> JsonSchema for Parsed<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

impl<T> Serialize for Parsed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Parsed<T>, D::Error> {
        String::deserialize(deserializer).map(Parsed::from)
    }
}
