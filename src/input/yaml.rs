//! YAML as a tree. A tag such as `!Ref` becomes the object that CloudFormation's JSON has in its place.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Spanned, Tagged};

use super::document::{DEPTH_MAX, Node, VALUES_MAX, Value, syntax, too_big};
use crate::spec::Problem;

type Item = Spanned<Tagged<Yaml>>;

pub fn parse(text: &str) -> Result<Node, Problem> {
    // What an alias repeats counts each time.
    let budget = serde_saphyr::budget! {
        max_nodes: 2 * VALUES_MAX,
        max_depth: DEPTH_MAX,
        max_total_scalar_bytes: 16 << 20,
        enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        with_snippet: false,
        reject_unsupported_tags: false,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
    };
    let documents = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line() as usize);
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        if ["too large or too complex", "recursion limit"].iter().any(|words| message.contains(words)) {
            too_big(line)
        } else {
            syntax("YAML", text, line, message)
        }
    })?;
    // A `---` with nothing behind it begins no document.
    let mut roots =
        documents.into_iter().map(|root| node(root, text)).filter(|root| !matches!(root.value, Value::Null));
    let root = roots.next().unwrap_or_default();
    match roots.next() {
        Some(Node { line, .. }) => {
            Err(Problem { line, ..Problem::new("", "a second YAML document begins here; give it a file of its own") })
        }
        None => Ok(root),
    }
}

fn node(item: Item, text: &str) -> Node {
    let (line, Tagged(value, tag)) = (Some(item.referenced.line() as usize), item.value);
    let value = match value {
        Yaml::Null => Value::Null,
        Yaml::Text(text) => Value::Text(text),
        Yaml::Typed(meaning) => {
            let span = item.defined.span();
            let range = span.byte_offset().zip(span.byte_len()).map(|(at, len)| at as usize..(at + len) as usize);
            Value::Text(range.and_then(|range| text.get(range)).map_or(meaning, str::to_owned))
        }
        Yaml::List(items) => Value::List(items.into_iter().map(|item| node(item, text)).collect()),
        Yaml::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| {
                (key.value, Node { line: Some(key.referenced.line() as usize), ..node(value, text) })
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
    };
    let function = match tag.as_deref().and_then(|tag| tag.strip_prefix('!')) {
        None | Some("") => return Node { line, value },
        Some("Ref") => "Ref".to_owned(),
        Some(name) => format!("Fn::{name}"),
    };
    Node { line, value: Value::Map(vec![(function, Node { line, value })]) }
}

enum Yaml {
    Null,
    Text(String),
    /// A scalar that YAML takes for a number or a boolean. Its spelling is looked up in the source.
    Typed(String),
    List(Vec<Item>),
    Map(Vec<(Spanned<String>, Item)>),
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Yaml, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Yaml, E> {
            Ok(Yaml::Typed(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    visit_typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Yaml, E> {
        Ok(Yaml::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Yaml::Map)
    }
}
