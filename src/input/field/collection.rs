//! The getters for a field that holds a list or an object.

use std::collections::{BTreeMap, BTreeSet};

use super::Field;
use crate::base::text::suggestion;
use crate::input::document::{Node, Value};
use crate::input::findings::NoteKind;
use crate::spec::{Name, Problem};

/// The most items that one list or object may have.
const ITEMS_MAX: usize = 5_000;
const DUPLICATE_KEY: &str = "this key is given twice; keep one";

/// The value of a key that an object does not have.
static ABSENT: Node = Node::new(None, Value::Null);
static EMPTY: Node = Node::new(None, Value::Map(Vec::new()));

impl<'a> Field<'a> {
    /// Reads each item of a list, and leaves out those for which `read` returns `None`.
    pub fn list<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Vec<T> {
        let items = match &self.node.value {
            Value::Null => None,
            Value::List(items) => self.check_length(items),
            Value::Text(_) | Value::Map(_) => self.reject_value("write a list here, in [ ]"),
        };
        let mut values = Vec::new();
        for (index, node) in items.unwrap_or_default().iter().enumerate() {
            let item = self.child(format!("{}[{index}]", self.path), node).required();
            values.extend(read(&item));
        }
        values
    }

    /// Reads a list, or a single item that is written without one.
    pub fn one_or_more<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Vec<T> {
        match self.node.value {
            Value::Text(_) | Value::Map(_) => read(self).into_iter().collect(),
            Value::Null | Value::List(_) => self.list(read),
        }
    }

    /// Reads an object with fixed keys, and reports each key that `read` did not ask for as unknown. So `read` must ask
    /// for every key before it returns, even if it returns `None`.
    pub fn object<T>(&self, read: impl FnOnce(&mut Object<'_, 'a>) -> Option<T>) -> Option<T> {
        let entries = self.map_entries()?;
        let allows_extensions = self.is_in_compose_file();
        let mut object = Object { field: self, entries, known_keys: Vec::new(), allows_extensions };
        let value = read(&mut object);
        object.report_unknown_keys();
        value
    }

    /// Reads an object whose keys are all optional, and which may therefore be null.
    pub fn object_or_empty<T>(&self, read: impl FnOnce(&mut Object<'_, 'a>) -> Option<T>) -> Option<T> {
        if self.node.is_null() { self.with_node(&EMPTY).object(read) } else { self.object(read) }
    }

    /// Returns the field under `key`, without reading the object.
    pub fn field(&self, key: &str) -> Field<'a> {
        self.child_at_key(key, self.node.get(key).unwrap_or(&ABSENT))
    }

    /// Reads a list of objects with fixed keys.
    pub fn objects<T>(&self, read: impl Fn(&mut Object<'_, 'a>) -> Option<T>) -> Vec<T> {
        self.list(|item| item.object(&read))
    }

    /// Returns the entries of an object whose keys the user chooses.
    pub fn entries(&self) -> Vec<(&'a str, Field<'a>)> {
        let mut entries = Vec::new();
        let mut seen = BTreeSet::new();
        for (key, node) in self.map_entries().unwrap_or_default() {
            let field = self.child_at_key(key, node);
            if seen.insert(key) {
                entries.push((key.as_str(), field));
            } else {
                field.error(DUPLICATE_KEY);
            }
        }
        entries
    }

    /// Returns the entries of an object whose keys are names. Any other key is reported when its turn comes.
    pub fn named_entries(&self) -> impl Iterator<Item = (Name, Field<'a>)> {
        self.entries().into_iter().filter_map(|(key, entry)| match key.parse::<Name>() {
            Ok(name) => Some((name, entry)),
            Err(invalid) => entry.reject(invalid.to_string()),
        })
    }

    /// Reads each value of an object whose keys the user chooses, and leaves out those for which `read` returns `None`.
    pub fn map_values<T>(&self, read: impl Fn(Field<'a>) -> Option<T>) -> BTreeMap<String, T> {
        self.entries().into_iter().filter_map(|(key, value)| Some((key.to_owned(), read(value)?))).collect()
    }

    /// Reads an object of free texts, such as labels. A null value counts as an empty text.
    pub fn text_map(&self) -> BTreeMap<String, String> {
        self.map_values(|value| Some(value.text().unwrap_or_default()))
    }

    fn map_entries(&self) -> Option<&'a [(String, Node)]> {
        match &self.node.value {
            Value::Null => None,
            Value::Map(entries) if !self.is_cloudformation_function() => self.check_length(entries),
            _ => self.reject_value("write an object here, with keys and values"),
        }
    }

    fn check_length<T>(&self, items: &'a [T]) -> Option<&'a [T]> {
        if items.len() > ITEMS_MAX {
            return self.reject(format!("it is over the limit of {ITEMS_MAX} items; split it"));
        }
        Some(items)
    }
}

/// An object with fixed keys, which remembers the keys that its reader has asked for.
pub struct Object<'f, 'a> {
    field: &'f Field<'a>,
    entries: &'a [(String, Node)],
    known_keys: Vec<&'static str>,
    allows_extensions: bool,
}

impl<'a> Object<'_, 'a> {
    /// Returns the field under `key`, which matches in any letter case.
    pub fn get(&mut self, key: &'static str) -> Field<'a> {
        self.known_keys.push(key);
        let mut matching = self.entries.iter().filter(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, node)| node);
        let node = matching.next().unwrap_or(&ABSENT);
        if let Some(duplicate) = matching.next() {
            self.field.child_at_key(key, duplicate).error(DUPLICATE_KEY);
        }
        self.field.child_at_key(key, node)
    }

    /// Returns the field under `key` if the object has it, without accepting that key.
    pub fn peek(&self, key: &str) -> Option<Field<'a>> {
        self.field.has(key).then(|| self.field.field(key))
    }

    /// Accepts these keys without reading their values.
    pub fn ignore(&mut self, keys: &[&'static str]) {
        self.known_keys.extend(keys);
    }

    /// Accepts the keys that begin with `x-`. As in Compose, users put YAML anchors under them.
    pub fn ignore_extensions(&mut self) {
        self.allows_extensions = true;
    }

    /// Rejects fields that are valid in the format, but that Longshore does not support.
    pub fn reject_unsupported(&mut self, keys: &[&'static str]) {
        for field in self.specified_fields(keys) {
            field.error("this field is not supported yet; remove it");
        }
    }

    /// Accepts, with a note, fields that can have no effect outside AWS.
    pub fn accept_aws_only(&mut self, keys: &[&'static str]) {
        for field in self.specified_fields(keys) {
            field.note_aws_only();
        }
    }

    pub fn specified_fields(&mut self, keys: &[&'static str]) -> Vec<Field<'a>> {
        keys.iter().map(|key| self.get(key)).filter(Field::is_specified).collect()
    }

    /// Records as honoured each field that has been read and is specified, unless it was noted as mapped or AWS-only.
    pub fn record_honoured(&self) {
        let mut findings = self.field.findings.borrow_mut();
        for key in &self.known_keys {
            let path = Problem::path(&self.field.path, key);
            // The notes about this object are the latest ones, so the search stops at the first note about another.
            let mut own_notes =
                findings.notes.iter().rev().take_while(|note| note.about.field.starts_with(&self.field.path));
            let is_noted = own_notes.any(|note| note.kind != NoteKind::Warning && note.about.field == path);
            if !is_noted && self.field.peek(key).is_some_and(|field| field.is_specified()) {
                findings.honoured.insert((*key).to_owned());
            }
        }
    }

    fn report_unknown_keys(&self) {
        for (key, node) in self.entries {
            let is_known = self.known_keys.iter().any(|known| known.eq_ignore_ascii_case(key));
            let is_ours = key == "x-longshore" && self.field.is_in_compose_file();
            if is_known || (self.allows_extensions && key.starts_with("x-") && !is_ours) {
                continue;
            }
            let fix = suggestion(key, self.known_keys.iter().copied());
            let fix = fix.as_deref().unwrap_or("remove it or correct its name");
            self.field.child_at_key(key, node).error(format!("unknown field; {fix}"));
        }
    }
}
