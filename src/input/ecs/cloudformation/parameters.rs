//! Evaluates `Ref`, `Fn::Sub` and `Fn::Join` where they need nothing but the defaults of the template's parameters.

use std::collections::{BTreeMap, BTreeSet};

use crate::input::document::{Node, Value};

/// The most bytes that evaluation may produce. A default can be used many times, so a small file could otherwise
/// expand to any size.
const EXPANSION_MAX: usize = 16 << 20;

#[derive(Clone, Copy)]
struct ParameterDefault<'a> {
    text: &'a str,
    /// Whether the text is a list with commas between its items.
    is_list: bool,
}

pub struct Evaluator<'a> {
    defaults: BTreeMap<&'a str, ParameterDefault<'a>>,
    /// The names of the parameters whose defaults have been used.
    pub used_defaults: BTreeSet<&'a str>,
    bytes_left: usize,
}

impl<'a> Evaluator<'a> {
    pub fn new(template: &'a Node) -> Evaluator<'a> {
        let mut defaults = BTreeMap::new();
        for (name, parameter) in template.get("Parameters").map(Node::entries).unwrap_or_default() {
            let Some(text) = parameter.get("Default").and_then(Node::text) else { continue };
            let kind = parameter.get("Type").and_then(Node::text).unwrap_or_default();
            // The default of this type is not a value, but the name under which SSM keeps the value.
            if kind.starts_with("AWS::SSM::Parameter::Value") {
                continue;
            }
            let is_list = kind == "CommaDelimitedList" || kind.starts_with("List<");
            defaults.insert(name.as_str(), ParameterDefault { text, is_list });
        }
        Evaluator { defaults, used_defaults: BTreeSet::new(), bytes_left: EXPANSION_MAX }
    }

    /// Returns a copy of `node` with functions replaced by their values. A function that cannot be evaluated stays,
    /// because it is an error only in a field that has an effect here.
    pub fn evaluate(&mut self, node: &Node) -> Node {
        let value = match &node.value {
            Value::Null | Value::Text(_) => node.value.clone(),
            Value::List(items) => {
                Value::List(items.iter().filter(|item| !is_no_value(item)).map(|item| self.evaluate(item)).collect())
            }
            Value::Map(_) if is_no_value(node) => Value::Null,
            Value::Map(entries) => {
                let entries: Vec<_> = entries.iter().map(|(key, inner)| (key.clone(), self.evaluate(inner))).collect();
                let result = match entries.as_slice() {
                    [(function, argument)] => self.call(function, argument),
                    _ => None,
                };
                result.unwrap_or(Value::Map(entries))
            }
        };
        node.with(value)
    }

    /// Whether evaluation has reached [`EXPANSION_MAX`], and so has left some functions as they were.
    pub fn is_over_budget(&self) -> bool {
        self.bytes_left == 0
    }

    fn call(&mut self, function: &str, argument: &Node) -> Option<Value> {
        match (function, &argument.value) {
            ("Ref", Value::Text(name)) => {
                let ParameterDefault { text, is_list } = self.use_default(name)?;
                if !is_list {
                    return Some(Value::Text(text.to_owned()));
                }
                self.charge(text.matches(',').count() * size_of::<Node>())?;
                let item = |text: &str| argument.with(Value::Text(text.trim().to_owned()));
                Some(Value::List(text.split(',').map(item).collect()))
            }
            ("Fn::Sub", Value::Text(text)) => self.substitute(text, &[]),
            ("Fn::Sub", Value::List(parts)) => {
                let [text, variables] = parts.as_slice() else { return None };
                self.substitute(text.text()?, variables.entries())
            }
            ("Fn::Join", Value::List(parts)) => {
                let [separator, Node { value: Value::List(items), .. }] = parts.as_slice() else { return None };
                let separator = separator.text()?;
                self.charge(separator.len().saturating_mul(items.len()))?;
                Some(Value::Text(items.iter().map(Node::text).collect::<Option<Vec<_>>>()?.join(separator)))
            }
            _ => None,
        }
    }

    /// Replaces each `${name}` with one of `variables`, or else with a parameter's default. `${!x}` is an escape for
    /// `${x}` itself.
    fn substitute(&mut self, text: &str, variables: &[(String, Node)]) -> Option<Value> {
        let variables: BTreeMap<_, _> = variables.iter().map(|(name, value)| (name.as_str(), value)).collect();
        let mut pieces = text.split("${");
        let mut result = pieces.next()?.to_owned();
        for piece in pieces {
            if let Some(literal) = piece.strip_prefix('!') {
                result.extend(["${", literal]);
                continue;
            }
            let (name, rest) = piece.split_once('}')?;
            let value = if let Some(variable) = variables.get(name) {
                let value = variable.text()?;
                self.charge(value.len())?;
                value
            } else {
                self.use_default(name).filter(|default| !default.is_list)?.text
            };
            result.extend([value, rest]);
        }
        Some(Value::Text(result))
    }

    fn use_default(&mut self, name: &str) -> Option<ParameterDefault<'a>> {
        let (&name, &default) = self.defaults.get_key_value(name)?;
        self.charge(default.text.len())?;
        self.used_defaults.insert(name);
        Some(default)
    }

    /// Takes `bytes` from the budget, and returns `None` if that uses it up.
    fn charge(&mut self, bytes: usize) -> Option<()> {
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        if self.is_over_budget() { None } else { Some(()) }
    }
}

/// Whether the node is `Ref AWS::NoValue`, which removes its field or item.
fn is_no_value(node: &Node) -> bool {
    matches!(node.entries(), [(function, name)] if function == "Ref" && name.text() == Some("AWS::NoValue"))
}
