//! Walks a document and collects everything that is wrong with it, each problem with its line and path.
//!
//! A getter returns `None` both for a field that is absent or null and for one that is wrong, which it has then
//! reported. A key that no getter asked for is reported too, so no setting is ignored in silence.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use strum::VariantArray;

use super::Read;
use super::document::{Node, Value};
use crate::spec::{Problem, Problems, duration, listed, suggestion};

static ABSENT: Node = Node { line: None, value: Value::Null };

/// The findings about one file.
pub struct Reader {
    file: PathBuf,
    problems: RefCell<Vec<Problem>>,
    notes: RefCell<Vec<Problem>>,
    /// The line of each path that was walked, for problems that are found later, in the model.
    lines: RefCell<BTreeMap<String, usize>>,
}

impl Reader {
    pub fn new(file: &Path) -> Reader {
        Reader { file: file.into(), problems: RefCell::default(), notes: RefCell::default(), lines: RefCell::default() }
    }

    pub fn root<'a>(&'a self, node: &'a Node) -> Field<'a> {
        Field { reader: self, node, path: String::new() }
    }

    pub fn finish<T>(self, value: Option<T>) -> Result<Read<T>, Problems> {
        match (value, self.problems.into_inner()) {
            (Some(value), problems) if problems.is_empty() => Ok(Read { value, notes: self.notes.into_inner() }),
            (_, problems) => Err(Problems(problems)),
        }
    }

    /// Adds the file, and the line of the field or else of the nearest field around it.
    fn place(&self, problem: Problem) -> Problem {
        if problem.file.is_some() {
            return problem;
        }
        let (lines, path) = (self.lines.borrow(), problem.field.as_str());
        let around = path.rmatch_indices(['.', '[']).map(|(end, _)| &path[..end]);
        let line = [path].into_iter().chain(around).find_map(|path| lines.get(path).copied());
        Problem { line, ..problem.in_file(Some(&self.file.to_string_lossy())) }
    }
}

/// One place in a document, which may hold nothing.
pub struct Field<'a> {
    reader: &'a Reader,
    node: &'a Node,
    path: String,
}

impl<'a> Field<'a> {
    fn child(&self, path: String, node: &'a Node) -> Field<'a> {
        self.reader.lines.borrow_mut().extend(node.line.map(|line| (path.clone(), line)));
        Field { reader: self.reader, node, path }
    }

    pub fn file(&self) -> &'a Path {
        &self.reader.file
    }

    /// Where a relative path in this file leads.
    pub fn beside(&self, relative: &str) -> PathBuf {
        self.file().parent().unwrap_or(Path::new("")).join(relative)
    }

    /// Reports problems whose paths start from this field.
    pub fn report(&self, problems: impl IntoIterator<Item = Problem>) {
        let here = |problem: Problem| if problem.file.is_some() { problem } else { problem.under(&self.path) };
        self.reader.problems.borrow_mut().extend(problems.into_iter().map(|p| self.reader.place(here(p))));
    }

    pub fn refuse<T>(&self, message: impl Into<String>) -> Option<T> {
        self.report([Problem::new("", message)]);
        None
    }

    pub fn note(&self, message: impl Into<String>) {
        self.reader.notes.borrow_mut().push(self.reader.place(Problem::new(&self.path, message)));
    }

    /// Takes over the findings about another file.
    pub fn include<T>(&self, other: Result<Read<T>, Problems>) -> Option<T> {
        let read = other.map_err(|problems| self.report(problems.0)).ok()?;
        self.reader.notes.borrow_mut().extend(read.notes);
        Some(read.value)
    }

    /// Runs `read`, and gives its result only if it found nothing wrong.
    pub fn if_sound<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<T> {
        let before = self.reader.problems.borrow().len();
        read().filter(|_| self.reader.problems.borrow().len() == before)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.node.value, Value::Text(_))
    }

    pub fn has(&self, key: &str) -> bool {
        matches!(&self.node.value, Value::Map(entries) if entries.iter().any(|(k, _)| k.eq_ignore_ascii_case(key)))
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
        self
    }

    pub fn text(&self) -> Option<String> {
        match &self.node.value {
            Value::Null => None,
            Value::Text(text) if text.contains('\0') => self.refuse("it holds a NUL character; remove that"),
            Value::Text(text) => Some(text.clone()),
            Value::List(_) | Value::Map(_) => self.refuse("write a single value here, not a list or an object"),
        }
    }

    /// The text without the space around it. Blank counts as absent.
    pub fn word(&self) -> Option<String> {
        self.text().map(|text| text.trim().to_owned()).filter(|word| !word.is_empty())
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.text()?.trim().parse().map_or_else(|error: T::Err| self.refuse(error.to_string()), Some)
    }

    pub fn flag(&self) -> Option<bool> {
        match self.text()?.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            other => self.refuse(format!("{other:?} is neither true nor false; write one of those")),
        }
    }

    pub fn number(&self, max: u32) -> Option<u32> {
        let text = self.text()?;
        let number = text.trim().trim_end_matches(".0").parse().ok().filter(|number| *number <= max);
        number.or_else(|| self.refuse(format!("{text:?} does not fit here; write a whole number from 0 to {max}")))
    }

    pub fn duration(&self) -> Option<Duration> {
        duration(&self.text()?).map_or_else(|error| self.refuse(error.to_string()), Some)
    }

    /// One of an enum's variants, in any letter case.
    pub fn choice<T: VariantArray + Display + Copy>(&self) -> Option<T> {
        let text = self.text()?;
        let spelled = text.trim().replace('_', "-");
        let chosen = T::VARIANTS.iter().find(|variant| variant.to_string().eq_ignore_ascii_case(&spelled));
        chosen.copied().or_else(|| self.refuse(format!("{text:?} is not known; use one of {}", listed(T::VARIANTS))))
    }

    pub fn list<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Vec<T> {
        match &self.node.value {
            Value::Null => Vec::new(),
            Value::List(items) => {
                let item = |(index, node)| read(&self.child(format!("{}[{index}]", self.path), node).required());
                items.iter().enumerate().filter_map(item).collect()
            }
            Value::Text(_) | Value::Map(_) => self.refuse("write a list here, in [ ]").unwrap_or_default(),
        }
    }

    fn pairs(&self) -> Option<&'a [(String, Node)]> {
        match &self.node.value {
            Value::Null => None,
            Value::Map(entries) => Some(entries),
            Value::Text(_) | Value::List(_) => self.refuse("write an object here, with keys and values"),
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
        let mut object = Object { field: self, entries: self.pairs()?, known: Vec::new() };
        let value = read(&mut object);
        let Object { entries, known, .. } = object;
        for (key, node) in entries.iter().filter(|(key, _)| !known.iter().any(|k| k.eq_ignore_ascii_case(key))) {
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
        for field in self.saying_something(keys) {
            field.note("means something only in AWS, and has no effect here");
        }
    }
}
