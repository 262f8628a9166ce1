//! Walks a document and reports everything that is wrong with it, each problem with its line and path.
//!
//! A reader does not stop at the first error, which is why serde cannot do this job. A getter returns `None` both for
//! a field that is absent or null and for one that is invalid, and in the second case it has reported the problem. A
//! key that no reader asks for is reported too, so that no setting is silently ignored.
//!
//! This file has the cursor and its reports. [`scalar`] has the getters for single values, and [`collection`] those for
//! lists and objects.

mod collection;
mod scalar;

use std::cell::RefCell;
use std::path::PathBuf;

pub use self::collection::Object;
use super::document::{Node, Value};
use super::findings::{Findings, NamedMapping, NoteKind, Read};
use super::placeholders;
use crate::spec::{Problem, Problems};

/// A cursor at one path of a document. If the document has nothing there, the field is null.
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

    /// Makes a cursor at `path`, and records the line of that path.
    fn child(&self, path: String, node: &'a Node) -> Field<'a> {
        if let Some(line) = node.line {
            self.findings.borrow_mut().lines.insert(path.clone(), (node.origin.file, line));
        }
        Field { findings: self.findings, node, path, is_required: false }
    }

    fn child_at_key(&self, key: &str, node: &'a Node) -> Field<'a> {
        self.child(Problem::path(&self.path, key), node)
    }

    /// Returns the value under `key` with this field's own path. A wrapper, such as `taskDefinition`, thus stays out of
    /// the paths in messages.
    pub fn peek(&self, key: &str) -> Option<Field<'a>> {
        self.node.get(key).map(|node| self.with_node(node))
    }

    /// Returns a field with the same path and another value.
    pub fn with_node(&self, node: &'a Node) -> Field<'a> {
        Field { node, ..self.clone() }
    }

    /// Returns a field with the same value, and with `key` added to its path.
    pub fn at_key(&self, key: &str) -> Field<'a> {
        self.child_at_key(key, self.node)
    }

    /// Reports the field if it is absent. Its getters then also report it if it is blank.
    pub fn required(self) -> Field<'a> {
        if self.node.is_null() {
            self.error("this field is required; add it");
        }
        Field { is_required: true, ..self }
    }

    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// Returns the path of the file that has this field.
    pub fn file(&self) -> PathBuf {
        self.findings.borrow().files[self.node.origin.file].clone()
    }

    /// Resolves a path that is written in the file, starting from the file's folder.
    pub fn resolve_path(&self, relative: &str) -> PathBuf {
        self.file().with_file_name("").join(relative)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.node.value, Value::Text(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    pub fn is_cloudformation_function(&self) -> bool {
        self.cloudformation_function().is_some()
    }

    /// In a Compose file, `Ref` is a key like any other.
    fn cloudformation_function(&self) -> Option<String> {
        self.node.cloudformation_function().filter(|_| !self.findings.borrow().is_compose)
    }

    pub fn has(&self, key: &str) -> bool {
        self.node.get(key).is_some()
    }

    /// Whether the field asks for anything. Exported definitions are full of nulls, empty lists and `false`, which do
    /// not.
    pub fn is_specified(&self) -> bool {
        is_specified(self.node)
    }

    /// Reports problems whose paths start at this field. A problem that names a file is from another one, and keeps
    /// its path.
    pub fn report(&self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            let mut findings = self.findings.borrow_mut();
            let problem = if problem.file.is_some() { problem } else { findings.locate(problem.under(&self.path)) };
            findings.problems.push(problem);
        }
    }

    /// Reports an error at this field. It quotes the field as it is written, and never the value of a variable.
    pub fn error(&self, message: impl Into<String>) {
        let mut message = message.into();
        if let Some((text, template)) = self.node.text().zip(self.node.origin.template.as_ref()) {
            message = message.replace(&format!("{:?}", text.trim()), &format!("the value of {template:?}"));
        }
        self.report([Problem::new("", message)]);
    }

    /// Reports an error at this field, and returns `None` for the reader to return.
    pub fn reject<T>(&self, message: impl Into<String>) -> Option<T> {
        self.error(message);
        None
    }

    /// Rejects the value with `message`, unless it is a CloudFormation function or has a placeholder. That is then the
    /// real cause, and is reported instead.
    fn reject_value<T>(&self, message: impl Into<String>) -> Option<T> {
        if let Some(function) = self.cloudformation_function() {
            let fix = "write its value here, or give each parameter in it a Default";
            self.reject(format!("{function} is for CloudFormation to work out; {fix}"))
        } else if let Some(placeholder) = self.node.text().and_then(|text| self.placeholder_in(text)) {
            self.reject(placeholders::error_message(placeholder))
        } else {
            self.reject(message)
        }
    }

    fn is_in_compose_file(&self) -> bool {
        self.findings.borrow().is_compose
    }

    fn placeholder_in<'t>(&self, text: &'t str) -> Option<&'t str> {
        if self.is_in_compose_file() { None } else { placeholders::first_in(text) }
    }

    fn note(&self, kind: NoteKind, message: impl Into<String>) {
        self.findings.borrow_mut().add_note(kind, Problem::new(&self.path, message));
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.note(NoteKind::Warning, message);
    }

    /// Notes that the field has a local equivalent of what it does in ECS.
    pub fn note_mapped(&self, equivalent: impl Into<String>) {
        self.note(NoteKind::Mapped, equivalent);
    }

    pub fn note_aws_only(&self) {
        self.note(NoteKind::AwsOnly, "means something only in AWS, and has no effect here");
    }

    pub fn record_named_mapping(&self, mapping: NamedMapping) {
        self.findings.borrow_mut().named_mappings.push(mapping);
    }

    /// Runs `read`, and also returns the named port mappings that it came across.
    pub fn with_named_mappings<T>(&self, read: impl FnOnce() -> T) -> (T, Vec<NamedMapping>) {
        let earlier = self.findings.borrow().named_mappings.len();
        let value = read();
        (value, self.findings.borrow_mut().named_mappings.split_off(earlier))
    }

    /// Adds the problems or notes of a file that this field refers to, and returns that file's value.
    pub fn merge_findings<T>(&self, other_file: Result<Read<T>, Problems>) -> Option<T> {
        match other_file {
            Ok(read) => {
                let mut findings = self.findings.borrow_mut();
                findings.notes.extend(read.notes);
                findings.honoured.extend(read.honoured);
                findings.named_mappings.extend(read.named_mappings);
                Some(read.value)
            }
            Err(problems) => {
                self.report(problems.0);
                None
            }
        }
    }

    /// Looks for a suggestion, unless there are so many problems that it would not be shown.
    pub fn suggest(&self, find: impl FnOnce() -> Option<String>) -> Option<String> {
        if self.findings.borrow().problems.len() > Problems::MAX { None } else { find() }
    }

    /// Runs `read`, and returns its result only if it reported no problem.
    pub fn if_valid<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<T> {
        let problems_before = self.findings.borrow().problems.len();
        let value = read();
        if self.findings.borrow().problems.len() == problems_before { value } else { None }
    }
}

fn is_specified(node: &Node) -> bool {
    match &node.value {
        Value::Null => false,
        Value::Text(text) => !text.is_empty() && !text.eq_ignore_ascii_case("false"),
        Value::List(items) => items.iter().any(is_specified),
        Value::Map(entries) => entries.iter().any(|(_, node)| is_specified(node)),
    }
}
