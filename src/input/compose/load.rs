//! Loads the files of a project into one tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::dotenv::{self, Format};
use super::interpolate::{self, Lookup, Variables};
use super::merge::{self, OVERRIDE, RESET};
use super::paths;
use crate::base::text::suggestion;
use crate::input::document::{self, DEPTH_MAX, Node, VALUES_MAX, Value, too_large};
use crate::input::findings::shown;
use crate::spec::{Problem, Problems, VolumeSource};

/// The limit on all the text of a project, counting each use of a file and of a service that is extended.
const BYTES_MAX: usize = 64 << 20;

/// One use of a file. A node's origin is the index of one of these.
pub struct File {
    pub path: PathBuf,
    /// Where its relative paths start.
    pub folder: PathBuf,
    pub variables: Rc<Variables>,
}

#[derive(Default)]
pub struct Loader {
    pub files: Vec<File>,
    pub warnings: Vec<Problem>,
    /// As in the options of the reader.
    pub is_remote: bool,
    unset: BTreeSet<String>,
    values: usize,
    bytes: usize,
    /// The files that are being included, and the services that are being extended.
    under_way: Vec<String>,
    /// The files that `extends` has named, by their path and the address of their variables.
    extended: BTreeMap<(PathBuf, *const Variables), Rc<Node>>,
}

impl Loader {
    /// Resolves the path of a mount from the folder of the file that has `node`. For another machine, a path that is
    /// not absolute is marked, so that the client sends what is there.
    pub fn mount_source(&self, node: &Node, written: &str) -> VolumeSource {
        let path = paths::resolve(&self.file(node).folder, written).to_string_lossy().into_owned();
        if self.is_remote && !written.starts_with('/') {
            VolumeSource::Beside { path, sha256: None }
        } else {
            VolumeSource::Host { path }
        }
    }

    /// Returns the variables of these files, under those of `outer`.
    pub fn variables(&mut self, outer: &Variables, files: &[PathBuf]) -> Result<Variables, Problem> {
        let mut found = Variables::new();
        for file in files {
            self.env_file(file, Format::Dotenv, &|name| outer.get(name).cloned(), &mut found)?;
        }
        found.extend(outer.clone());
        self.count_variables(&found)?;
        Ok(found)
    }

    /// Adds the variables of a file to `found`.
    pub fn env_file(
        &mut self,
        path: &Path,
        format: Format,
        outer: Lookup<'_>,
        found: &mut Variables,
    ) -> Result<(), Problem> {
        let in_file = |problem: Problem| problem.in_file(Some(&shown(path)));
        let text = document::read_text(path).map_err(in_file)?;
        for (line, name) in dotenv::parse(&text, format, outer, found).map_err(in_file)? {
            self.warn_of_unset(&name, in_file(Problem { line: Some(line), ..Problem::default() }));
        }
        self.count(0, text.len()).and_then(|()| self.count_variables(found)).map_err(in_file)
    }

    /// Merges the files, each over those before it. Their relative paths all start from `folder`.
    pub fn project(&mut self, paths: &[PathBuf], folder: &Path, variables: &Rc<Variables>) -> Result<Node, Problems> {
        let mut project = Node::default();
        for path in paths {
            let own = self.load(path, folder, variables)?;
            let mut root = self.includes(&own)?;
            let mut extended = own.clone();
            for (name, service) in entries_mut(&mut extended, "services") {
                if service.entry("extends").is_some() {
                    *service = self.extend(&own, name, service)?;
                }
            }
            merge::merge(&mut root, extended, &[]);
            merge::merge(&mut project, root, &[]);
        }
        merge::remove_tags(&mut project);
        Ok(project)
    }

    /// Parses one file, and fills in its variables.
    fn load(&mut self, path: &Path, folder: &Path, variables: &Rc<Variables>) -> Result<Node, Problems> {
        let in_file = |problem: Problem| problem.in_file(Some(&shown(path)));
        let is_blank =
            |text: String| text.lines().all(|line| line.trim_start().starts_with('#') || line.trim().is_empty());
        let mut root = match document::load(path) {
            Ok(document) if document.placeholders.is_empty() => document.root,
            Ok(document) => {
                let message = "this is not valid YAML: put the value that has a brace in quotes";
                return Err(
                    in_file(Problem { line: document.placeholders[0].line, ..Problem::new("", message) }).into()
                );
            }
            // An override file often has nothing but comments.
            Err(_) if !self.files.is_empty() && document::read_text(path).is_ok_and(is_blank) => Node::default(),
            Err(problem) => return Err(in_file(problem).into()),
        };
        if !matches!(root.value, Value::Map(_) | Value::Null) {
            return Err(in_file(Problem::new("", "this is no Compose file; begin it with `services:`")).into());
        }
        self.files.push(File { path: path.to_owned(), folder: folder.to_owned(), variables: variables.clone() });
        let mut problems = Vec::new();
        self.interpolate(&mut root, "", &mut problems).map_err(in_file)?;
        Problems::truncate(&mut problems);
        Problems::fail_if_any(problems)?;
        merge::lengthen(&mut root, &mut Vec::new());
        Ok(root)
    }

    /// Also marks each node as one of the latest file. The error is that of a project over the limits.
    fn interpolate(&mut self, node: &mut Node, path: &str, problems: &mut Vec<Problem>) -> Result<(), Problem> {
        node.origin.file = self.files.len() - 1;
        if merge::tagged(node).is_some_and(|(tag, _)| tag != RESET && tag != OVERRIDE) {
            problems.push(self.problem(node, path, "Compose has only the tags !reset and !override; remove this one"));
        }
        let variables = self.file(node).variables.clone();
        match node
            .text()
            .filter(|text| text.contains('$'))
            .map(|it| interpolate::expand(it, &|name| variables.get(name).cloned()))
        {
            Some(Ok(expanded)) => {
                for name in &expanded.unset {
                    self.warn_of_unset(name, self.problem(node, path, ""));
                }
                node.origin.is_plain = false;
                node.origin.template = node.text().filter(|_| expanded.has_values).map(str::to_owned);
                node.value = Value::Text(expanded.text);
            }
            Some(Err(message)) => problems.push(self.problem(node, path, message)),
            None => {}
        }
        self.count(1, node.text().map_or(0, str::len) + path.len())?;
        match &mut node.value {
            Value::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.interpolate(item, &format!("{path}[{index}]"), problems)?;
                }
            }
            Value::Map(entries) => {
                for (key, child) in entries {
                    self.interpolate(
                        child,
                        &Problem::path(path, if key.starts_with("Fn::") { "" } else { key }),
                        problems,
                    )?;
                }
            }
            Value::Null | Value::Text(_) => {}
        }
        Ok(())
    }

    /// Returns what the file includes. Each entry is a project of its own, with its own folder and `.env`.
    fn includes(&mut self, root: &Node) -> Result<Node, Problems> {
        let mut included = Node::default();
        let Some(list) = root.entry("include").filter(|list| !list.is_null()) else { return Ok(included) };
        let fix = "write a list of paths, or of objects with `path`, `env_file` and `project_directory`";
        if !matches!(list.value, Value::List(_)) {
            return Err(self.problem(list, "include", fix).into());
        }
        for entry in list.items() {
            let is_known =
                |key: &str| ["path", "env_file", "project_directory"].contains(&key) || key.starts_with("x-");
            let paths = self.paths(entry.entry("path").or(Some(entry)), "include")?;
            if paths.is_empty() || !entry.entries().iter().all(|(key, _)| is_known(key)) {
                return Err(self.problem(entry, "include", fix).into());
            }
            let stated_folder = self.paths(entry.entry("project_directory"), "include")?.pop();
            let folder = stated_folder.unwrap_or_else(|| paths::clean(&paths[0].with_file_name("")));
            let stated = Some(self.paths(entry.entry("env_file"), "include")?).filter(|files| !files.is_empty());
            let outer = self.file(entry).variables.clone();
            let variables = self.variables(&outer, &stated.unwrap_or_else(|| paths::default_env_file(&folder)))?;

            self.enter(shown(&paths[0]), entry, "include")?;
            let mut project = self.project(&paths, &folder, &Rc::new(variables))?;
            self.under_way.pop();
            if let Value::Map(sections) = &mut project.value {
                sections.retain(|(key, _)| !["name", "version", "include"].contains(&key.as_str()));
            }
            merge::merge(&mut included, project, &[]);
        }
        Ok(included)
    }

    /// Returns the service merged over the one that it extends. `root` is the file that has it.
    fn extend(&mut self, root: &Node, name: &str, service: &Node) -> Result<Node, Problems> {
        let mut own = service.clone();
        self.count_copy(&own).map_err(|problem| self.problem(service, &format!("services.{name}"), problem.message))?;
        let Value::Map(keys) = &mut own.value else { return Ok(own) };
        let Some((_, extends)) = keys.extract_if(.., |(key, _)| key == "extends").last() else { return Ok(own) };
        let path = format!("services.{name}.extends");
        let has_known_keys = extends.entries().iter().all(|(key, _)| key == "service" || key == "file");
        let Some(base_name) = extends.entry("service").and_then(Node::text).filter(|_| has_known_keys) else {
            return Err(self.problem(&extends, &path, "write a service's name, or {file: PATH, service: NAME}").into());
        };
        let other_root = self.paths(extends.entry("file"), &path)?.pop().map(|file| self.extended_file(file, &extends));
        let other_root = other_root.transpose()?;
        let root = other_root.as_deref().unwrap_or(root);
        let Some(base) = root.entry("services").and_then(|services| services.entry(base_name)) else {
            let names = root.entry("services").into_iter().flat_map(Node::entries).map(|(name, _)| name.as_str());
            let fix = suggestion(base_name, names).unwrap_or_else(|| "name one that it has".to_owned());
            let message = format!("{} has no service {base_name}; {fix}", shown(&self.file(root).path));
            return Err(self.problem(&extends, &path, message).into());
        };

        self.enter(format!("service {base_name} of {}", shown(&self.file(root).path)), &extends, &path)?;
        let mut merged = self.extend(root, base_name, base)?;
        self.under_way.pop();
        (merged.line, merged.origin) = (own.line, own.origin.clone());
        merge::merge(&mut merged, own, &["services", name]);
        Ok(merged)
    }

    fn extended_file(&mut self, path: PathBuf, named_by: &Node) -> Result<Rc<Node>, Problems> {
        let variables = self.file(named_by).variables.clone();
        let key = (path.clone(), Rc::as_ptr(&variables));
        if !self.extended.contains_key(&key) {
            let root = self.load(&path, &paths::clean(&path.with_file_name("")), &variables)?;
            self.extended.insert(key.clone(), Rc::new(root));
        }
        Ok(self.extended[&key].clone())
    }

    /// Resolves one path or a list of them, each of which must exist.
    fn paths(&self, node: Option<&Node>, field: &str) -> Result<Vec<PathBuf>, Problem> {
        let nodes = node.into_iter().flat_map(|node| [node].into_iter().chain(node.items()));
        let resolve = |(node, written): (&Node, &str)| {
            let path = paths::resolve(&self.file(node).folder, written);
            let fix = if written.contains("://") { "fetch it first, as only files are read" } else { "check the path" };
            if path.exists() {
                Ok(path)
            } else {
                Err(self.problem(node, field, format!("there is no file {path:?}; {fix}")))
            }
        };
        nodes.filter_map(|node| Some((node, node.text()?))).map(resolve).collect()
    }

    fn enter(&mut self, what: String, at: &Node, field: &str) -> Result<(), Problem> {
        if self.under_way.contains(&what) {
            return Err(self.problem(at, field, format!("this leads back to {what}; remove one step of the cycle")));
        }
        if self.under_way.len() >= DEPTH_MAX {
            return Err(self.problem(at, field, too_large(None).message));
        }
        self.under_way.push(what);
        Ok(())
    }

    /// Counts one more copy of these variables against the project's limit.
    pub fn count_variables(&mut self, variables: &Variables) -> Result<(), Problem> {
        self.count(0, variables.iter().map(|(name, value)| name.len() + value.len()).sum())
    }

    /// Whether the project has been found to be over its limit, which has then been reported.
    pub fn is_too_large(&self) -> bool {
        self.bytes > BYTES_MAX
    }

    fn count_copy(&mut self, node: &Node) -> Result<(), Problem> {
        self.count(1, node.text().map_or(0, str::len))?;
        let mut children = node.items().iter().chain(node.entries().iter().map(|(_, child)| child));
        children.try_for_each(|child| self.count_copy(child))
    }

    fn count(&mut self, values: usize, bytes: usize) -> Result<(), Problem> {
        self.values += values;
        self.bytes += bytes;
        if self.bytes > BYTES_MAX {
            return Err(Problem::new(
                "",
                format!("the project is over the limit of {} MiB; split it", BYTES_MAX >> 20),
            ));
        }
        if self.values > VALUES_MAX {
            return Err(Problem::new("", format!("with all the files of its project, {}", too_large(None).message)));
        }
        Ok(())
    }

    pub fn file(&self, node: &Node) -> &File {
        &self.files[node.origin.file]
    }

    fn problem(&self, node: &Node, field: &str, message: impl Into<String>) -> Problem {
        Problem { line: node.line, ..Problem::new(field, message).in_file(Some(&shown(&self.file(node).path))) }
    }

    fn warn_of_unset(&mut self, name: &str, at: Problem) {
        if self.unset.len() < Problems::MAX && self.unset.insert(name.to_owned()) {
            let message = format!("the variable {name} is not set, and counts as empty; write $$ for a dollar sign");
            self.warnings.push(Problem { message, ..at });
        }
    }
}

/// The entries of the map under `key`.
fn entries_mut<'a>(root: &'a mut Node, key: &str) -> &'a mut [(String, Node)] {
    let Value::Map(sections) = &mut root.value else { return &mut [] };
    match sections.iter_mut().find(|(own, _)| own == key) {
        Some((_, Node { value: Value::Map(entries), .. })) => entries,
        _ => &mut [],
    }
}
