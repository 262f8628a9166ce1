//! Merges one Compose file, or one service, over another.
//!
//! Maps are merged and lists are joined, with the exceptions here. Where a list can have one entry for each target, as
//! `volumes` does, its reader keeps the last.

use std::collections::BTreeMap;

use crate::input::document::{Node, Value};

/// The YAML parser turns a tag into a map with one of these keys.
pub const RESET: &str = "Fn::reset";
pub const OVERRIDE: &str = "Fn::override";

/// The keys that take a map, or else a list of `KEY=VALUE`.
const MAPPINGS: [&str; 7] = ["environment", "labels", "annotations", "sysctls", "args", "additional_contexts", "ssh"];
/// The keys that take a list, or else one text.
const LISTS: [&str; 6] = ["dns", "dns_opt", "dns_search", "env_file", "label_file", "tmpfs"];

/// Returns the tag and the value under it, if the node has a tag.
pub fn tagged(node: &Node) -> Option<(&str, &Node)> {
    match node.entries() {
        [(tag, value)] if tag.starts_with("Fn::") => Some((tag, value)),
        _ => None,
    }
}

/// Rewrites each short form in a file's tree into the long one, so that two files can be merged whichever they use.
pub fn lengthen(node: &mut Node, path: &mut Vec<String>) {
    let keys: Vec<_> = path.iter().map(String::as_str).collect();
    let is_in_extension = keys.iter().enumerate().any(|(depth, key)| depth != 1 && key.starts_with("x-"));
    if is_in_extension {
        return;
    }
    if let Some(value) = long_form(node, &keys) {
        node.value = value;
    }
    let is_tagged = tagged(node).is_some();
    if let Value::Map(entries) = &mut node.value {
        for (key, child) in entries {
            path.extend((!is_tagged).then(|| key.clone()));
            lengthen(child, path);
            path.pop_if(|_| !is_tagged);
        }
    }
}

fn long_form(node: &Node, path: &[&str]) -> Option<Value> {
    let text = |text: &str| node.with(Value::Text(text.to_owned()));
    let by_item = |entry: &dyn Fn(&Node, &str) -> (String, Value)| {
        let entries = node.items().iter().map(|item| {
            let (key, value) = entry(item, item.text()?);
            let mut value = item.with(value);
            value.origin.is_plain = false;
            Some((key, value))
        });
        Some(Value::Map(entries.collect::<Option<BTreeMap<_, _>>>()?.into_iter().collect()))
    };
    match (path, &node.value) {
        (["services", _, "build"], Value::Text(context)) => Some(Value::Map(vec![("context".into(), text(context))])),
        (["services", _, "extends"], Value::Text(name)) => Some(Value::Map(vec![("service".into(), text(name))])),
        (["services", _, key], Value::Text(_)) if LISTS.contains(key) => Some(Value::List(vec![node.clone()])),
        (["services", _, "networks"], Value::List(_)) => by_item(&|_, name| (name.to_owned(), Value::Null)),
        (["services", _, "depends_on"], Value::List(_)) => by_item(&|item, name| {
            let field = |key: &str, text: &str| (key.to_owned(), item.with(Value::Text(text.to_owned())));
            (name.to_owned(), Value::Map(vec![field("condition", "service_started"), field("required", "true")]))
        }),
        ([_, _, "extra_hosts"] | [_, _, "build", "extra_hosts"], Value::Map(hosts)) if tagged(node).is_none() => {
            let addresses = hosts.iter().flat_map(|(host, value)| {
                let all = if value.text().is_some() { std::slice::from_ref(value) } else { value.items() };
                all.iter().map(move |it| it.with(Value::Text(format!("{host}={}", it.text().unwrap_or_default()))))
            });
            Some(Value::List(addresses.collect()))
        }
        (_, Value::List(_)) if is_mapping(path) => by_item(&|_, pair| match pair.split_once('=') {
            Some((key, value)) => (key.to_owned(), Value::Text(value.to_owned())),
            None => (pair.to_owned(), Value::Null),
        }),
        _ => None,
    }
}

fn is_mapping(path: &[&str]) -> bool {
    matches!(path, [_, _, key] | [_, _, "build" | "deploy", key] if MAPPINGS.contains(key))
}

/// Merges `over` into `base`, both of which are at `path`. A tag stays, so that it also applies to an earlier file.
pub fn merge(base: &mut Node, over: Node, path: &[&str]) {
    if let Some((tag, inner)) = tagged(base) {
        *base = if tag == RESET { base.with(Value::Null) } else { inner.clone() };
    }
    let drivers = [&*base, &over].map(|logging| logging.entry("driver").and_then(Node::text));
    let is_replaced = match path {
        ["services", _, "command" | "entrypoint"] | ["services", _, "healthcheck", "test"] => true,
        ["services", _, "ulimits", _] => true,
        ["services", _, "logging"] => matches!(drivers, [Some(one), Some(other)] if one != other),
        [parent @ .., _] => is_mapping(parent),
        [] => false,
    };
    if is_replaced || tagged(&over).is_some() {
        *base = over;
        return;
    }
    let Node { line, value, origin } = over;
    match (&mut base.value, value) {
        (_, Value::Null) => {}
        (Value::List(items), Value::List(more)) => items.extend(more),
        (Value::Map(entries), Value::Map(more)) => {
            let positions: BTreeMap<_, _> = entries.iter().map(|(key, _)| key.clone()).zip(0..).collect();
            for (key, node) in more {
                match positions.get(&key) {
                    Some(&at) => merge(&mut entries[at].1, node, &[path, &[key.as_str()]].concat()),
                    None => entries.push((key, node)),
                }
            }
        }
        (_, value) => *base = Node { line, value, origin },
    }
}

/// Drops what is reset, and takes the tag off what overrides.
pub fn remove_tags(node: &mut Node) {
    if let Some((OVERRIDE, inner)) = tagged(node) {
        *node = inner.clone();
    }
    let is_kept = |child: &mut Node| {
        let is_reset = matches!(tagged(child), Some((RESET, _)));
        remove_tags(child);
        !is_reset
    };
    match &mut node.value {
        Value::List(items) => items.retain_mut(is_kept),
        Value::Map(entries) => entries.retain_mut(|(_, child)| is_kept(child)),
        Value::Null | Value::Text(_) => {}
    }
}
