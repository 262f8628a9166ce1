//! Checks the direction of imports, so that a reader can understand each module from those below it.
//!
//! Test code is exempt. It reads the source as text, which works because rustfmt keeps imports regular.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The top-level modules. Each may import only from those after it.
const LAYERS: [&str; 19] = [
    "cli",
    "sim",
    "builtin",
    "agent",
    "server",
    "client",
    "fleet",
    "engine",
    "task",
    "volume",
    "archive",
    "adapters",
    "ports",
    "telemetry",
    "actor",
    "input",
    "model",
    "spec",
    "base",
];

/// Every other module reaches the outside world through a port, and so can be tested without it.
const MAY_USE_ADAPTERS: [&str; 5] = ["cli", "sim", "builtin", "agent", "adapters"];

/// A path from the crate's root, such as `["engine", "state", "State"]`.
type ModulePath = Vec<String>;

struct Import {
    from: ModulePath,
    to: ModulePath,
    is_reexport: bool,
}

/// Reads each source file under `folder` that is not a test, by its module's path.
fn read_modules(folder: &Path, parent: &[String], modules: &mut BTreeMap<ModulePath, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["tests", "testing", "main"].contains(&name.as_str()) {
            continue;
        }
        let mut module = parent.to_vec();
        if name != "mod" && name != "lib" {
            module.push(name);
        }
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            modules.insert(module, lines.join("\n"));
        }
    }
}

/// Finds each path that begins with `crate::`, `super::` or `self::`, in a `use` or anywhere else.
fn imports_of(module: &ModulePath, code: &str) -> Vec<Import> {
    let mut imports = Vec::new();
    for root in ["crate::", "super::", "self::"] {
        for (start, _) in code.match_indices(root) {
            let before = &code[..start];
            if before.ends_with("::") {
                continue;
            }
            let line = before.rsplit('\n').next().unwrap();
            for path in expand(&code[start..]) {
                let is_reexport = line.starts_with("pub");
                imports.push(Import { from: module.clone(), to: resolve(module, &path), is_reexport });
            }
        }
    }
    imports
}

/// Expands the path at the start of `text`, so that `a::{b, c}` gives `a::b` and `a::c`.
fn expand(text: &str) -> Vec<String> {
    let end = text.find(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':')).unwrap();
    let (path, rest) = text.split_at(end);
    match rest.strip_prefix('{') {
        Some(group) if path.ends_with("::") => {
            let items = group[..group.find('}').unwrap()].split(',').filter_map(|item| item.split_whitespace().next());
            items.map(|item| format!("{path}{item}")).collect()
        }
        _ => vec![path.to_owned()],
    }
}

fn resolve(module: &ModulePath, path: &str) -> ModulePath {
    let mut resolved = module.clone();
    for segment in path.split("::") {
        match segment {
            "crate" => resolved.clear(),
            "super" => resolved.truncate(resolved.len() - 1),
            "self" | "" => {}
            name => resolved.push(name.to_owned()),
        }
    }
    resolved
}

fn source() -> (BTreeSet<ModulePath>, Vec<Import>) {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    let imports = modules.iter().flat_map(|(module, code)| imports_of(module, code)).collect();
    (modules.into_keys().collect(), imports)
}

/// Describes each import that points up the layers, or that reaches an adapter from where it may not.
fn layer_violations(imports: &[Import]) -> BTreeSet<String> {
    let layer = |name: &String| LAYERS.iter().position(|layer| layer == name).expect("a module that is in LAYERS");
    let mut violations = BTreeSet::new();
    for Import { from, to, .. } in imports {
        let (Some(importer), Some(imported)) = (from.first(), to.first()) else { continue };
        let skips_a_port = imported == "adapters" && !MAY_USE_ADAPTERS.contains(&importer.as_str());
        if layer(imported) < layer(importer) || skips_a_port {
            violations.insert(format!("{} imports {}", from.join("::"), to.join("::")));
        }
    }
    violations
}

/// Describes each import between two modules of one folder that is part of a circle.
fn circles(modules: &BTreeSet<ModulePath>, imports: &[Import]) -> BTreeSet<String> {
    let mut reexports = BTreeMap::new();
    for Import { from, to, .. } in imports.iter().filter(|import| import.is_reexport) {
        reexports.insert([from, &to[to.len() - 1..]].concat(), to);
    }
    let mut edges = BTreeSet::new();
    for Import { from, to, .. } in imports {
        let mut to = to;
        while let Some(original) = reexports.get(to).filter(|original| **original != to) {
            to = original;
        }
        let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
        if shared < from.len() && shared < to.len() && modules.contains(&to[..=shared]) {
            edges.insert((&from[..=shared], &to[..=shared]));
        }
    }
    let leads_to = |start: &[String], goal: &[String]| {
        let mut reached = vec![start];
        let mut next = 0;
        while let Some(&module) = reached.get(next) {
            for (from, to) in &edges {
                if *from == module && !reached.contains(to) {
                    reached.push(to);
                }
            }
            next += 1;
        }
        reached.contains(&goal)
    };
    let in_circles = edges.iter().filter(|(from, to)| leads_to(to, from));
    in_circles.map(|(from, to)| format!("{} imports {}", from.join("::"), to.join("::"))).collect()
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let violations = layer_violations(&source().1);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn the_modules_of_a_folder_do_not_import_each_other_in_a_circle() {
    let (modules, imports) = source();
    let circles = circles(&modules, &imports);
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn src_has_no_loose_files() {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap();
    let names: BTreeSet<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(names, LAYERS.iter().chain(&["lib.rs", "main.rs"]).map(|name| (*name).to_owned()).collect());
}

#[test]
fn both_checks_find_a_wrong_import() {
    let files = [
        ("model", "pub use self::a::A;"),
        ("model::a", "use super::b::{B, C};\nuse crate::engine::State;"),
        ("model::b", "fn f(a: super::A) {}"),
        ("server", "use crate::adapters::docker::Docker;"),
    ];
    let files = files.map(|(module, code)| (resolve(&Vec::new(), module), code));
    let imports: Vec<_> = files.iter().flat_map(|(module, code)| imports_of(module, code)).collect();
    assert_eq!(
        Vec::from_iter(layer_violations(&imports)),
        ["model::a imports engine::State", "server imports adapters::docker::Docker"]
    );
    assert_eq!(
        Vec::from_iter(circles(&files.iter().map(|(module, _)| module.clone()).collect(), &imports)),
        ["model::a imports model::b", "model::b imports model::a"]
    );
}
