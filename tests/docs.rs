//! Checks that every relative link in the Markdown files leads to a file, that every `#anchor` leads to a heading, and
//! that the source paths which the developers' pages name exist.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn every_link_in_the_manual_resolves() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = pages_in(root);
    let mut folders = vec![root.join("docs")];
    while let Some(folder) = folders.pop() {
        pages.extend(pages_in(&folder));
        folders.extend(entries(&folder).filter(|path| path.is_dir()));
    }
    assert!(pages.contains(&root.join("docs/how-to/install.md")));

    let mut broken = Vec::new();
    for page in &pages {
        for link in links(&fs::read_to_string(page).unwrap()) {
            if !link.contains("://") && !resolves(page, link) {
                broken.push(format!("{}: {link}", page.strip_prefix(root).unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}

#[test]
fn every_source_path_in_the_developers_pages_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for page in ["docs/architecture.md", "CONTRIBUTING.md"] {
        let text = fs::read_to_string(root.join(page)).unwrap();
        let code = prose(&text).flat_map(|line| line.split('`').skip(1).step_by(2));
        // A key of the store, such as `host/`, has no second slash and no extension.
        let is_path = |code: &&str| code.ends_with(".rs") || code.starts_with("src/") || code.matches('/').count() > 1;
        let paths: Vec<_> =
            code.filter(is_path).filter(|path| *path == path.to_lowercase() && !path.contains([' ', '*'])).collect();
        assert!(paths.len() > 10, "{page}: {paths:?}");
        for path in paths {
            assert!(root.join(path).exists() || root.join("src").join(path).exists(), "{page} names {path}");
        }
    }
}

#[test]
fn links_and_headings_count_only_outside_code_blocks() {
    let page = "## 2. `ps --json`\n[a](a.md#b) and ![c](c.svg)\n  ```sh\n# a comment\n[d](d.md)\n  ```\n";
    assert_eq!(links(page), ["a.md#b", "c.svg"]);
    assert_eq!(anchors(page), ["2-ps---json"]);
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder).filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).iter().any(|found| found == anchor))
}

/// Returns the lines that are not in a fenced code block.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

fn links(page: &str) -> Vec<&str> {
    prose(page).flat_map(|line| line.split("](").skip(1)).filter_map(|rest| Some(rest.split_once(')')?.0)).collect()
}

/// Returns the anchor that GitHub gives each heading: lower case, without punctuation, with a hyphen for each space.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    for line in prose(page).filter(|line| line.starts_with('#')) {
        let mut anchor = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|character| character.is_alphanumeric() || character == '-' || character == '_');
        anchors.push(anchor);
    }
    anchors
}
