//! Parses TOML into a tree. Its nodes have no line numbers.

use std::net::SocketAddr;

use super::errors::syntax_error;
use super::text::LineIndex;
use super::tree::{Node, Value};
use crate::spec::Problem;

pub fn parse(text: &str) -> Result<Node, Problem> {
    match text.parse::<toml::Table>() {
        Ok(table) => Ok(to_node(toml::Value::Table(table))),
        Err(error) => {
            let line = error.span().map(|span| LineIndex::new(text).line_at(span.start));
            Err(syntax_error("TOML", text, line, error.message()))
        }
    }
}

/// Builds the tree of a file that sets only `section.key`. A list is written as in TOML, and any other value is taken
/// as it is, without quotes.
pub fn parse_setting(section: &str, key: &str, value: &str) -> Result<Node, Problem> {
    let is_ipv6_address = value.trim().parse::<SocketAddr>().is_ok();
    let value = if value.trim_start().starts_with('[') && !is_ipv6_address {
        value.trim().parse().map_err(|_| Problem::new("", "this is not a list; write it as [\"a\", \"b\"]"))?
    } else {
        toml::Value::from(value)
    };
    let map = |key: &str, node| Node::new(None, Value::Map(vec![(key.to_owned(), node)]));
    Ok(map(section, map(key, to_node(value))))
}

fn to_node(value: toml::Value) -> Node {
    let value = match value {
        toml::Value::String(text) => Value::Text(text),
        toml::Value::Integer(number) => Value::Text(number.to_string()),
        toml::Value::Float(number) => Value::Text(number.to_string()),
        toml::Value::Boolean(flag) => Value::Text(flag.to_string()),
        toml::Value::Datetime(time) => Value::Text(time.to_string()),
        toml::Value::Array(list) => Value::List(list.into_iter().map(to_node).collect()),
        toml::Value::Table(map) => Value::Map(map.into_iter().map(|(key, value)| (key, to_node(value))).collect()),
    };
    Node::new(None, value)
}
