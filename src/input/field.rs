//! Walks a document and collects everything that is wrong with it, each problem with its line and path.
//!
//! A getter returns `None` both for a field that is absent or null and for one that is wrong, which it has then
//! reported. A key that no getter asked for is reported too, so no setting is ignored in silence.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use strum::VariantArray;

use super::document::{Node, Value};
use super::findings::{Findings, Note, NoteKind, Read};
use super::placeholders;
use crate::base::text::{listed, suggestion};
use crate::spec::{Image, Problem, Problems, duration};

/// In one list or object.
const ITEMS_MAX: usize = 5_000;

static ABSENT: Node = Node { line: None, value: Value::Null };

/// One place in a document, which may hold nothing.
#[derive(Clone)]
pub struct Field<'a> {
    findings: &'a RefCell<Findings>,
    node: &'a Node,
    path: String,
    is_required: bool,
}

impl<'a> Field<'a> {
    pub(super) fn root(findings: &'a RefCell<Findings>, node: &'a Node) -> Field<'a> {
        Field { findings, node, path: String::new(), is_required: false }
    }

    fn child(&self, path: String, node: &'a Node) -> Field<'a> {
        self.findings.borrow_mut().lines.extend(node.line.map(|line| (path.clone(), line)));
        Field { findings: self.findings, node, path, is_required: false }
    }

    /// What is under `key`, in this field's place: a wrapper is no part of any path.
    pub fn inside(&self, key: &str) -> Option<Field<'a>> {
        self.node.get(key).map(|node| self.holding(node))
    }

    pub(super) fn node(&self) -> &'a Node {
        self.node
    }

    /// The same place, with another value in it.
    pub(super) fn holding(&self, node: &'a Node) -> Field<'a> {
        Field { node, ..self.clone() }
    }

    /// The same, as if it stood under `key`.
    pub fn as_field(&self, key: &str) -> Field<'a> {
        self.child(Problem::path(&self.path, key), self.node)
    }

    pub fn file(&self) -> PathBuf {
        self.findings.borrow().file.clone()
    }

    /// Where a relative path in this file leads.
    pub fn beside(&self, relative: &str) -> PathBuf {
        self.file().with_file_name("").join(relative)
    }

    /// Reports problems whose paths start from this field.
    pub fn report(&self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            let mut findings = self.findings.borrow_mut();
            let placed = findings.place(if problem.file.is_some() { problem } else { problem.under(&self.path) });
            findings.problems.push(placed);
        }
    }

    pub fn refuse<T>(&self, message: impl Into<String>) -> Option<T> {
        self.report([Problem::new("", message)]);
        None
    }

    /// Refuses the value. If it is a template's, that is the thing to say.
    fn reject<T>(&self, message: impl Into<String>) -> Option<T> {
        let text = self.node.text().unwrap_or_default();
        self.refuse(match (placeholders::function(self.node), placeholders::placeholder_in(text)) {
            (Some(function), _) => format!("{function} is for CloudFormation to work out; write its value here, or give each parameter in it a Default"),
            (_, Some(placeholder)) => placeholders::complaint(placeholder),
            (None, None) => message.into(),
        })
    }

    pub fn note(&self, kind: NoteKind, message: impl Into<String>) {
        let mut findings = self.findings.borrow_mut();
        let about = findings.place(Problem::new(&self.path, message));
        findings.notes.push(Note { kind, about });
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.note(NoteKind::Warning, message);
    }

    pub fn maps_to(&self, equivalent: impl Into<String>) {
        self.note(NoteKind::Mapped, equivalent);
    }

    pub fn only_in_aws(&self) {
        self.note(NoteKind::AwsOnly, "means something only in AWS, and has no effect here");
    }

    /// Takes over the findings about another file.
    pub fn include<T>(&self, other: Result<Read<T>, Problems>) -> Option<T> {
        let read = other.map_err(|problems| self.report(problems.0)).ok()?;
        let mut findings = self.findings.borrow_mut();
        findings.notes.extend(read.notes);
        findings.honoured.extend(read.honoured);
        Some(read.value)
    }

    /// Runs `read`, and gives its result only if it found nothing wrong.
    pub fn if_sound<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<T> {
        let before = self.findings.borrow().problems.len();
        read().filter(|_| self.findings.borrow().problems.len() == before)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.node.value, Value::Text(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    pub fn is_function(&self) -> bool {
        placeholders::function(self.node).is_some()
    }

    pub fn has(&self, key: &str) -> bool {
        self.inside(key).is_some()
    }

    /// Whether it asks for anything. Exports are full of nulls, empty lists and `false`.
    pub fn says_something(&self) -> bool {
        fn says(node: &Node) -> bool {
            match &node.value {
                Value::Null => false,
                Value::Text(text) => !text.is_empty() && !text.eq_ignore_ascii_case("false"),
                Value::List(items) => items.iter().any(says),
                Value::Map(entries) => entries.iter().any(|(_, node)| says(node)),
            }
        }
        says(self.node)
    }

    pub fn required(self) -> Field<'a> {
        if matches!(self.node.value, Value::Null) {
            self.refuse::<()>("this field is required; add it");
        }
        Field { is_required: true, ..self }
    }

    fn raw(&self) -> Option<&'a str> {
        match &self.node.value {
            Value::Null => None,
            Value::Text(text) if text.contains('\0') => self.refuse("it holds a NUL character; remove that"),
            Value::Text(text) => Some(text),
            Value::List(_) | Value::Map(_) => self.reject("write a single value here, not a list or an object"),
        }
    }

    /// Any text may be meant as it is. One that is nothing but a placeholder seldom is.
    pub fn text(&self) -> Option<String> {
        let text = self.raw()?;
        if placeholders::placeholder_in(text) == Some(text) {
            self.warn(format!("{text} looks like a placeholder, and is passed on as it is"));
        }
        Some(text.to_owned())
    }

    /// The text without the space around it. Blank counts as absent.
    fn trimmed(&self) -> Option<&'a str> {
        match self.raw()?.trim() {
            "" if self.is_required => self.refuse("this field is required; give it a value"),
            "" => None,
            word => Some(word),
        }
    }

    /// A text that has no room for a placeholder, such as a path or a reference.
    pub fn word(&self) -> Option<String> {
        let word = self.trimmed()?;
        self.suspect(placeholders::placeholder_in(word).or_else(|| placeholders::capitals_in_arn(word)));
        Some(word.to_owned())
    }

    fn suspect(&self, placeholder: Option<&str>) {
        placeholder.inspect(|it| self.warn(format!("{it} looks like a placeholder, and is taken as it is")));
    }

    pub fn image(&self) -> Option<Image> {
        let text = self.node.text().unwrap_or_default().trim();
        let capitals = placeholders::capitals_in_image(text).filter(|_| placeholders::placeholder_in(text).is_none());
        let image = self.read(|text| {
            text.parse::<Image>().map_err(|invalid| match capitals {
                Some(capitals) => format!("{capitals} looks like a placeholder, and {invalid}"),
                None => invalid.to_string(),
            })
        });
        image.inspect(|_| self.suspect(capitals))
    }

    /// What `read` makes of the text, or else its complaint.
    pub fn read<T, E: Display>(&self, read: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let value = read(self.trimmed()?).map_or_else(|error| self.reject(error.to_string()), Some)?;
        self.word().and(Some(value))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.read(str::parse)
    }

    pub fn flag(&self) -> Option<bool> {
        self.read(|text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false; write one of those")),
        })
    }

    pub fn is_set(&self) -> bool {
        self.flag().unwrap_or(false)
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        self.read(|text| {
            let number = text.trim_end_matches(".0").parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                format!("{text:?} does not fit here; write a whole number from {} to {}", range.start(), range.end())
            })
        })
    }

    pub fn duration(&self) -> Option<Duration> {
        self.read(duration)
    }

    /// One of an enum's variants, in any letter case.
    pub fn choice<T: VariantArray + Display + Copy>(&self) -> Option<T> {
        self.read(|text| {
            let spelled = text.replace('_', "-");
            let chosen = T::VARIANTS.iter().find(|variant| variant.to_string().eq_ignore_ascii_case(&spelled));
            chosen.copied().ok_or_else(|| format!("{text:?} is not known; use one of {}", listed(T::VARIANTS)))
        })
    }

    pub fn list<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Vec<T> {
        let items = match &self.node.value {
            Value::Null => None,
            Value::List(items) => self.within_limit(items),
            Value::Text(_) | Value::Map(_) => self.reject("write a list here, in [ ]"),
        };
        let item = |(index, node)| read(&self.child(format!("{}[{index}]", self.path), node).required());
        items.unwrap_or_default().iter().enumerate().filter_map(item).collect()
    }

    /// A list, or just one item.
    pub fn one_or_more<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Vec<T> {
        if matches!(self.node.value, Value::Text(_) | Value::Map(_)) {
            read(self).into_iter().collect()
        } else {
            self.list(read)
        }
    }

    pub fn objects<T>(&self, read: impl Fn(&mut Object<'_, 'a>) -> Option<T>) -> Vec<T> {
        self.list(|item| item.object(&read))
    }

    fn within_limit<T>(&self, items: &'a [T]) -> Option<&'a [T]> {
        if items.len() > ITEMS_MAX {
            self.refuse(format!("it is over the limit of {ITEMS_MAX} items; split it"))
        } else {
            Some(items)
        }
    }

    fn pairs(&self) -> Option<&'a [(String, Node)]> {
        match &self.node.value {
            Value::Null => None,
            Value::Map(entries) if !self.is_function() => self.within_limit(entries),
            _ => self.reject("write an object here, with keys and values"),
        }
    }

    /// An object whose keys are the user's own.
    pub fn entries(&self) -> Vec<(&'a str, Field<'a>)> {
        let mut seen = BTreeSet::new();
        let entry = |(key, node): &'a (String, Node)| {
            let field = self.child(Problem::path(&self.path, key), node);
            if seen.insert(key) { Some((key.as_str(), field)) } else { field.refuse(TWICE) }
        };
        self.pairs().unwrap_or_default().iter().filter_map(entry).collect()
    }

    pub fn texts(&self) -> BTreeMap<String, String> {
        self.entries().into_iter().map(|(key, value)| (key.to_owned(), value.text().unwrap_or_default())).collect()
    }

    /// An object with known keys. `read` must ask for every one of them before it gives up.
    pub fn object<T>(&self, read: impl FnOnce(&mut Object<'_, 'a>) -> Option<T>) -> Option<T> {
        let mut object = Object { field: self, entries: self.pairs()?, known: Vec::new(), has_extensions: false };
        let value = read(&mut object);
        let Object { entries, known, has_extensions, .. } = object;
        let is_known =
            |key: &str| known.iter().any(|k| k.eq_ignore_ascii_case(key)) || (has_extensions && key.starts_with("x-"));
        for (key, node) in entries.iter().filter(|(key, _)| !is_known(key)) {
            let fix = suggestion(key, known.iter().copied()).unwrap_or_else(|| "remove it or mend its name".to_owned());
            self.child(Problem::path(&self.path, key), node).refuse::<()>(format!("unknown field; {fix}"));
        }
        value
    }
}

const TWICE: &str = "this key is given twice; keep one";

pub struct Object<'f, 'a> {
    field: &'f Field<'a>,
    entries: &'a [(String, Node)],
    known: Vec<&'static str>,
    has_extensions: bool,
}

impl<'a> Object<'_, 'a> {
    /// The field under `key`, in any letter case.
    pub fn get(&mut self, key: &'static str) -> Field<'a> {
        self.known.push(key);
        let path = Problem::path(&self.field.path, key);
        let mut given = self.entries.iter().filter(|(k, _)| k.eq_ignore_ascii_case(key)).map(|(_, node)| node);
        let node = given.next().unwrap_or(&ABSENT);
        if let Some(again) = given.next() {
            self.field.child(path.clone(), again).refuse::<()>(TWICE);
        }
        self.field.child(path, node)
    }

    /// Accepts these keys without a look at their values.
    pub fn pass_over(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
    }

    /// Accepts the keys that begin with `x-`. As in Compose, they hold what YAML's anchors name.
    pub fn pass_over_extensions(&mut self) {
        self.has_extensions = true;
    }

    fn saying_something(&mut self, keys: &[&'static str]) -> Vec<Field<'a>> {
        keys.iter().map(|key| self.get(key)).filter(Field::says_something).collect()
    }

    /// Refuses, by name, fields that are valid but that Longshore cannot honour.
    pub fn not_yet(&mut self, keys: &[&'static str]) {
        for field in self.saying_something(keys) {
            field.refuse::<()>("this field is not supported yet; remove it");
        }
    }

    /// Accepts, with a note, fields that could have no effect outside AWS.
    pub fn only_in_aws(&mut self, keys: &[&'static str]) {
        self.saying_something(keys).iter().for_each(Field::only_in_aws);
    }

    /// Lists as honoured each field that has been read, asks for something, and is neither mapped nor AWS's alone.
    pub fn honour_the_rest(&mut self) {
        for key in &self.known {
            let (path, mut findings) = (Problem::path(&self.field.path, key), self.field.findings.borrow_mut());
            let mut own_notes =
                findings.notes.iter().rev().take_while(|note| note.about.field.starts_with(&self.field.path));
            let is_noted = own_notes.any(|note| note.kind != NoteKind::Warning && note.about.field == path);
            if !is_noted && self.field.inside(key).is_some_and(|field| field.says_something()) {
                findings.honoured.insert((*key).to_owned());
            }
        }
    }
}
