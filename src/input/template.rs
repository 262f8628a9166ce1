//! Works out the functions of a CloudFormation template that need nothing but its parameters' defaults.

use std::collections::{BTreeMap, BTreeSet};

use super::document::{Node, Value};

/// A default can be used many times, and all that is made of them together is at most this many bytes.
const EXPANSION_MAX: usize = 16 << 20;

pub struct Defaults<'a> {
    /// With whether each is a list.
    known: BTreeMap<&'a str, (&'a str, bool)>,
    pub used: BTreeSet<&'a str>,
    room: usize,
}

impl<'a> Defaults<'a> {
    pub fn of(template: &'a Node) -> Defaults<'a> {
        let default = |(name, parameter): &'a (String, Node)| {
            let kind = parameter.get("Type").and_then(Node::text).unwrap_or_default();
            // The default of such a one is where AWS keeps the value.
            let is_indirect = kind.starts_with("AWS::SSM::Parameter::Value");
            let is_list = kind == "CommaDelimitedList" || kind.starts_with("List<");
            Some((name.as_str(), (parameter.get("Default")?.text().filter(|_| !is_indirect)?, is_list)))
        };
        let parameters = template.get("Parameters").map(Node::entries).unwrap_or_default();
        Defaults { known: parameters.iter().filter_map(default).collect(), used: BTreeSet::new(), room: EXPANSION_MAX }
    }

    /// A function that cannot be worked out stays, for the reader of its field to judge.
    pub fn filled(&mut self, node: &Node) -> Node {
        let value = match &node.value {
            Value::Null | Value::Text(_) => node.value.clone(),
            Value::List(items) => {
                Value::List(items.iter().filter(|item| !is_no_value(item)).map(|item| self.filled(item)).collect())
            }
            Value::Map(_) if is_no_value(node) => Value::Null,
            Value::Map(entries) => {
                let entries: Vec<_> = entries.iter().map(|(key, inner)| (key.clone(), self.filled(inner))).collect();
                let worked_out = match entries.as_slice() {
                    [(function, argument)] => self.call(function, argument),
                    _ => None,
                };
                worked_out.unwrap_or(Value::Map(entries))
            }
        };
        Node { line: node.line, value }
    }

    fn call(&mut self, function: &str, argument: &Node) -> Option<Value> {
        match (function, &argument.value) {
            ("Ref", Value::Text(name)) => Some(match self.default(name)? {
                (text, false) => Value::Text(text.to_owned()),
                (text, true) => {
                    self.spend(text.matches(',').count() * size_of::<Node>())?;
                    let item = |text: &str| Node { line: argument.line, value: Value::Text(text.trim().to_owned()) };
                    Value::List(text.split(',').map(item).collect())
                }
            }),
            ("Fn::Sub", Value::Text(text)) => self.substituted(text, &[]),
            ("Fn::Sub", Value::List(parts)) => {
                let [text, variables] = parts.as_slice() else { return None };
                self.substituted(text.text()?, variables.entries())
            }
            ("Fn::Join", Value::List(parts)) => {
                let [between, Node { value: Value::List(items), .. }] = parts.as_slice() else { return None };
                self.spend(between.text()?.len().saturating_mul(items.len()))?;
                Some(Value::Text(items.iter().map(Node::text).collect::<Option<Vec<_>>>()?.join(between.text()?)))
            }
            _ => None,
        }
    }

    /// `${!x}` stands for `${x}` itself.
    fn substituted(&mut self, text: &str, variables: &[(String, Node)]) -> Option<Value> {
        let variables: BTreeMap<_, _> = variables.iter().map(|(name, value)| (name.as_str(), value)).collect();
        let mut pieces = text.split("${");
        let mut whole = pieces.next()?.to_owned();
        for piece in pieces {
            if let Some(literal) = piece.strip_prefix('!') {
                whole.extend(["${", literal]);
                continue;
            }
            let (name, rest) = piece.split_once('}')?;
            let value = match variables.get(name) {
                Some(value) => value.text().filter(|value| self.spend(value.len()).is_some())?,
                None => self.default(name).filter(|(_, is_list)| !is_list)?.0,
            };
            whole.extend([value, rest]);
        }
        Some(Value::Text(whole))
    }

    fn default(&mut self, name: &str) -> Option<(&'a str, bool)> {
        let (&name, &(text, is_list)) = self.known.get_key_value(name)?;
        self.spend(text.len())?;
        self.used.insert(name);
        Some((text, is_list))
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.room = self.room.saturating_sub(bytes);
        (!self.is_spent()).then_some(())
    }

    pub fn is_spent(&self) -> bool {
        self.room == 0
    }
}

fn is_no_value(node: &Node) -> bool {
    matches!(node.entries(), [(function, name)] if function == "Ref" && name.text() == Some("AWS::NoValue"))
}
