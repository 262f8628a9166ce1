//! Parses YAML into a tree. A tag such as `!Ref` becomes the object that CloudFormation's JSON has in its place.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, Spanned, Tagged};

use super::errors::{DEPTH_MAX, VALUES_MAX, syntax_error, too_large};
use super::tree::{Node, Value};
use crate::spec::Problem;

/// A YAML value with its position and its tag.
type Item = Spanned<Tagged<Yaml>>;

pub fn parse(text: &str) -> Result<Node, Problem> {
    // The budget counts the nodes behind an alias at each use of it, and counts keys as well as values.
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
        if is_over_a_limit(&error) {
            too_large(line)
        } else {
            syntax_error("YAML", text, line, error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        }
    })?;
    // A `---` with nothing after it does not count as a document.
    let mut roots = documents.into_iter().map(|root| to_node(root, text)).filter(|root| !root.is_null());
    let root = roots.next().unwrap_or_default();
    match roots.next() {
        Some(Node { line, .. }) => {
            Err(Problem { line, ..Problem::new("", "a second YAML document begins here; give it a file of its own") })
        }
        None => Ok(root),
    }
}

fn is_over_a_limit(error: &Error) -> bool {
    match error.original_error() {
        Error::Budget { .. }
        | Error::AliasReplayCounterOverflow { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => true,
        // The scanner reads ahead, and so can reach its own limit on nesting before the budget counts anything.
        Error::ExternalMessage { source, .. } => match source.as_ref() {
            ExternalMessageSource::Parser(error) => matches!(error.kind(), ErrorKind::RecursionLimitExceeded),
            _ => false,
        },
        _ => false,
    }
}

fn to_node(item: Item, text: &str) -> Node {
    let line = Some(item.referenced.line() as usize);
    let Tagged(value, tag) = item.value;
    let span = item.defined.span();
    let range = span.byte_offset().zip(span.byte_len()).map(|(at, len)| at as usize..(at + len) as usize);
    let written = range.and_then(|range| text.get(range));
    let value = match value {
        Yaml::Null => Value::Null,
        Yaml::Text(text) => Value::Text(text),
        Yaml::Typed(parsed) => Value::Text(written.map_or(parsed, str::to_owned)),
        Yaml::List(items) => Value::List(items.into_iter().map(|item| to_node(item, text)).collect()),
        Yaml::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| {
                (key.value, Node { line: Some(key.referenced.line() as usize), ..to_node(value, text) })
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
    };
    let function = match tag.as_deref().and_then(|tag| tag.strip_prefix('!')) {
        None | Some("") => {
            let mut node = Node::new(line, value);
            node.origin.is_plain = tag.is_none() && written.is_some() && node.text() == written;
            return node;
        }
        Some("Ref") => "Ref".to_owned(),
        Some(name) => format!("Fn::{name}"),
    };
    Node::new(line, Value::Map(vec![(function, Node::new(line, value))]))
}

/// A value as the YAML library delivers it.
enum Yaml {
    Null,
    Text(String),
    /// A scalar that YAML parses as a number or a boolean. Parsing loses its spelling, so that is looked up in the
    /// source.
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
