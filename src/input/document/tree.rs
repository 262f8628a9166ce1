//! The tree that JSON, YAML and TOML are all parsed into.

use crate::spec::Problem;

/// A parsed file.
pub struct Document {
    pub root: Node,
    /// A warning from the parser, if it had to leave out some of the text.
    pub warning: Option<Problem>,
    /// One problem for each placeholder that stands where the syntax allows none. If the rest of the file could not be
    /// parsed either, `root` is null.
    pub placeholders: Vec<Problem>,
}

impl From<Node> for Document {
    fn from(root: Node) -> Document {
        Document { root, warning: None, placeholders: Vec::new() }
    }
}

/// A value, with its line if the parser gives one.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub line: Option<usize>,
    pub value: Value,
    pub origin: Origin,
}

/// Where a value comes from, and how it was written.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The index of its file, in a tree that is merged from several.
    pub file: usize,
    /// It is a YAML scalar without quotes.
    pub is_plain: bool,
    /// The text as the file has it, if the value of a variable has been put into it.
    pub template: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    /// Any scalar, as the user typed it.
    Text(String),
    List(Vec<Node>),
    /// The entries in the order of the file. A key may appear twice.
    Map(Vec<(String, Node)>),
}

impl Node {
    pub const fn new(line: Option<usize>, value: Value) -> Node {
        Node { line, value, origin: Origin { file: 0, is_plain: false, template: None } }
    }

    /// Returns another value that stands in this one's place.
    pub fn with(&self, value: Value) -> Node {
        Node { line: self.line, value, origin: self.origin.clone() }
    }

    /// Returns the items of a list. Any other value has none.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    /// Returns the value under exactly this key.
    pub fn entry(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(own, _)| own == key).map(|(_, node)| node)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// Returns the entries of a map. Any other value has none.
    pub fn entries(&self) -> &[(String, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Returns the value under `key`, which matches in any letter case.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, node)| node)
    }

    /// If this node is a call of a CloudFormation function, returns `Ref X` or `Fn::Name` for a message.
    pub fn cloudformation_function(&self) -> Option<String> {
        match self.entries() {
            [(name, Node { value: Value::Text(target), .. })] if name == "Ref" => Some(format!("Ref {target}")),
            [(name, _)] if name == "Ref" || name.starts_with("Fn::") => Some(name.clone()),
            _ => None,
        }
    }

    /// Counts this value and all those inside it. Returns `None` if they nest deeper than `depth_max`.
    pub fn count_values(&self, depth_max: usize) -> Option<usize> {
        let count_child = |node: &Node| node.count_values(depth_max.checked_sub(1)?);
        let inside = match &self.value {
            Value::Null | Value::Text(_) => Some(0),
            Value::List(items) => items.iter().map(count_child).sum(),
            Value::Map(entries) => entries.iter().map(|(_, node)| count_child(node)).sum(),
        };
        Some(inside? + 1)
    }
}
